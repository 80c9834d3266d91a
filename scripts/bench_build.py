#!/usr/bin/env python3
"""Times `gpir build` and `gpir update` on synthetic HASH:COUNT lists, and prints a table."""

import argparse
import os
import random
import shutil
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from pathlib import Path

FLAGS = ["--delimiter", ":", "--no-header", "--key", "1", "--value", "2"]
CHUNK_LINES = 50_000
CHANGED_KEYS = 1000


def synthetic_list(lines: int, counts_from: int = 0) -> Iterator[bytes]:
    """Distinct hashes of 40 digits, the same on every run, with counts that are mostly small."""
    source = random.Random(0)
    pairs = [(source.getrandbits(128), int(source.paretovariate(0.7))) for _ in range(CHUNK_LINES)]
    chunk = [b"########%032X:%d\r\n" % (tail, counts_from + count) for tail, count in pairs]
    whole = b"".join(chunk)
    # gpir hashes every key, so chunks that differ only in their first digits are as good as any.
    for number, left in enumerate(range(lines, 0, -CHUNK_LINES)):
        text = whole if left >= CHUNK_LINES else b"".join(chunk[:left])
        yield text.replace(b"########", b"%08X" % number)


def write_list(path: Path, lines: int, counts_from: int = 0) -> None:
    with path.open("wb") as file:
        file.writelines(synthetic_list(lines, counts_from))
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


def run(gpir: str, lines: int, folder: Path, key_flags: list[str | Path]) -> None:
    source, db = folder / "hashes.txt", folder / "hashes.gpir"
    write_list(source, lines)
    build: list[str | Path] = [gpir, "build", source, "-o", db, *FLAGS, *key_flags]
    measure(f"Build {lines:,} lines", build, f"wrote {lines} key", db)
    changed = min(lines, CHANGED_KEYS)
    write_list(source, changed, counts_from=1)
    update: list[str | Path] = [gpir, "update", db, "--upsert", source, *key_flags]
    measure(f"Update {changed:,} of them", update, f"added 0, replaced {changed} ", db)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, epilog="GPIR_BIN names the binary.")
    parser.add_argument("lines", type=int, nargs="*", default=[10**7, 10**8], help="list sizes")
    parser.add_argument("--folder", type=Path, default=".", help="needs 100 bytes for each line")
    parser.add_argument("--print", type=int, metavar="LINES", help="only print such a list")
    parser.add_argument("--encrypt", action="store_true", help="build with a new OPRF key")
    args = parser.parse_args()
    if args.print is not None:
        sys.stdout.buffer.writelines(synthetic_list(args.print))
        return
    gpir = shutil.which(os.environ.get("GPIR_BIN", "gpir"))
    if gpir is None:
        parser.error("cannot find gpir; set GPIR_BIN to the binary, such as target/release/gpir")
    if min(args.lines) < 1 or not args.folder.is_dir():
        parser.error("sizes must be positive, and --folder must exist")

    print("| Step | Wall, s | CPU, s | Peak memory, MiB | File, MiB |\n|---|--:|--:|--:|--:|")
    with tempfile.TemporaryDirectory(dir=args.folder) as folder:
        key_flags: list[str | Path] = []
        if args.encrypt:
            key = Path(folder, "oprf.key")
            subprocess.run([gpir, "keygen", "-o", key], check=True, capture_output=True)
            key_flags = ["--oprf-key", key]
        for lines in args.lines:
            run(gpir, lines, Path(folder), key_flags)


if __name__ == "__main__":
    main()
