#!/usr/bin/env python3
"""Times `gpir build` and `gpir update` on made-up HASH:COUNT lists, and prints a table."""

import argparse
import os
import random
import shutil
import subprocess
import sys
import tempfile
import time
from pathlib import Path

FLAGS = ["--delimiter", ":", "--no-header", "--key", "1", "--value", "2"]
CHUNK_LINES = 50_000
CHANGED_KEYS = 1000


def write_list(path: Path, lines: int, counts_from: int = 0) -> None:
    """Random SHA-1 hashes, the same on every run, with counts that are mostly small."""
    source = random.Random(0)
    counts = [f":{counts_from + int(source.paretovariate(0.7))}\r\n" for _ in range(CHUNK_LINES)]
    with path.open("w", encoding="ascii", newline="") as file:
        for start in range(0, lines, CHUNK_LINES):
            hashes = source.randbytes(20 * CHUNK_LINES).hex(" ", 20).upper().split()
            file.write("".join(map(str.__add__, hashes[: lines - start], counts)))
        # Otherwise the list would still be going to disk while the clock runs.
        file.flush()
        os.fsync(file.fileno())


def measure(name: str, command: list[str | Path], expected: str, db: Path) -> None:
    start = time.monotonic()
    with subprocess.Popen(command, stderr=subprocess.PIPE, text=True) as child:
        assert child.stderr is not None
        notes = child.stderr.read()
        _, status, usage = os.wait4(child.pid, 0)
    wall = time.monotonic() - start
    if status != 0 or expected not in notes:
        sys.exit(f"error: {name} did not report {expected!r}:\n{notes}")
    cpu = usage.ru_utime + usage.ru_stime
    peak = usage.ru_maxrss / (2**20 if sys.platform == "darwin" else 2**10)
    size = db.stat().st_size / 2**20
    print(f"| {name} | {wall:.2f} | {cpu:.2f} | {peak:,.0f} | {size:,.0f} |", flush=True)


def run(gpir: str, lines: int, folder: Path) -> None:
    source, db = folder / "hashes.txt", folder / "hashes.gpir"
    write_list(source, lines)
    build: list[str | Path] = [gpir, "build", source, "-o", db, *FLAGS]
    measure(f"Build {lines:,} lines", build, f"wrote {lines} key(s)", db)
    changed = min(lines, CHANGED_KEYS)
    write_list(source, changed, counts_from=1)
    update: list[str | Path] = [gpir, "update", db, "--upsert", source]
    measure(f"Update {changed:,} of them", update, f"added 0, replaced {changed} ", db)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, epilog="GPIR_BIN names the binary.")
    parser.add_argument("lines", type=int, nargs="*", default=[10**7, 10**8], help="list sizes")
    parser.add_argument("--folder", type=Path, default=".", help="needs 100 bytes for each line")
    parser.add_argument("--keep", type=Path, metavar="DB", help="keep the last database here")
    args = parser.parse_args()
    gpir = shutil.which(os.environ.get("GPIR_BIN", "gpir"))
    if gpir is None:
        parser.error("cannot find gpir; set GPIR_BIN to the binary, such as target/release/gpir")
    if min(args.lines) < 1 or not args.folder.is_dir():
        parser.error("sizes must be positive, and --folder must exist")

    print("| Step | Wall, s | CPU, s | Peak memory, MiB | File, MiB |\n|---|--:|--:|--:|--:|")
    with tempfile.TemporaryDirectory(dir=args.folder) as folder:
        for lines in args.lines:
            run(gpir, lines, Path(folder))
        if args.keep:
            shutil.move(Path(folder, "hashes.gpir"), args.keep)


if __name__ == "__main__":
    main()
