#!/usr/bin/env python3
"""Measures `gpir serve` on Linux, and prints each figure beside its goal for one H100.

The exit status is 1 if a row misses its goal or cannot be run. With other sizes than the defaults,
only the goals that hold at any size are judged. docs/performance.md describes the rows.
"""

import argparse
import json
import os
import random
import shutil
import statistics
import subprocess
import sys
import tempfile
import time
from collections import Counter
from collections.abc import Callable, Iterable, Iterator
from contextlib import ExitStack
from dataclasses import dataclass
from pathlib import Path

import bench_build
from service_processes import (
    LOOPBACK,
    Generator,
    Report,
    RunError,
    Server,
    cpu_seconds,
    load_balancer,
    run,
)

# Each flag that scales the run, with the value that the goals are for.
FULL_SCALE = {
    "mib": (2048, "the database's size, in MiB"),
    "large_mib": (32_768, "the size of the large database of the row large-load, in MiB"),
    "hashes": (100_000_000, "the keys in the list of hashes"),
    "oprf_hashes": (10_000_000, "the keys in the encrypted list of hashes"),
    "clients": (4000, "the clients of a closed loop; the row oprf takes half as many"),
    "rate": (20_000, "the lookups a second of an open loop"),
    "seconds": (30, "the length of a load; the row reloads takes four times as long"),
    "lookups": (10_000_000, "the lookups of the row soak"),
}
# Random data repeats after this many bytes. It is a prime, so no two records are the same.
PERIOD_BYTES = 33_554_467
RELOADS = 12
# How many of an encrypted list's keys the load may ask for.
KNOWN_KEYS = 10_000
# Memory is flat if it grows by less than this factor from the third reload to the last.
FLAT_GROWTH = 1.1
# Memory before a reload is the median of readings at these times, in intervals between reloads. One
# reading would depend on how long ago the server returned its free memory, which it does every 2 s.
MEMORY_READINGS = [-step / 50 for step in reversed(range(20))]
SOAK_COUNTS = ["verified", "wrong", "false_not_found", "failed", "refused", "busy", "stale"]


@dataclass
class Result:
    figures: str
    # Whether a goal for speed is met. `None` if the row has none.
    is_fast: bool | None = None
    # Whether the goals that hold at any size are met.
    is_sound: bool = True


def random_bytes(total: int, seed: int) -> Iterator[bytes]:
    period = random.Random(seed).randbytes(min(total, PERIOD_BYTES))
    return (period[:left] for left in range(total, 0, -len(period)))


def describe(report: Report) -> str:
    latency, warm_up = report["latency_ms"], report["warm_up_latency_ms"]
    start = f" (warm-up: at most {warm_up['max']:.0f} ms)" if warm_up else ""
    return (
        f"{report['qps']:,.0f} queries/s, median {latency['p50']:.1f} ms, "
        f"p99 {latency['p99']:.1f} ms{start}; {report['wrong']} wrong, "
        f"{report['failed']} failed, {report['refused']} refused"
    )


def answers_all(report: Report) -> bool:
    return not (report["wrong"] or report["failed"] or report["refused"])


class Bench:
    """The rows' measurements. Databases stay in `args.folder`, and all else is in `scratch`."""

    def __init__(self, gpir: str, args: argparse.Namespace, scratch: Path) -> None:
        self.gpir, self.args, self.scratch = gpir, args, scratch
        self.has_compiled = False
        self.updates = 0

    def build(self, name: str, content: Iterable[bytes], flags: list[str]) -> Path:
        db: Path = self.args.folder / name
        if not db.exists():
            print(f"building {db}", file=sys.stderr)
            command = [self.gpir, "build", "-", "-o", str(db), *flags]
            with subprocess.Popen(command, stdin=subprocess.PIPE) as builder:
                assert builder.stdin is not None
                builder.stdin.writelines(content)
            if builder.returncode != 0:
                raise RunError(f"cannot build {db}")
        return db

    def records(self, mib: int, seed: int = 0) -> Path:
        content = random_bytes(mib << 20, seed)
        return self.build(f"records-{mib}-{seed}.gpir", content, ["--record-size", "2000"])

    def hashes(self) -> Path:
        content = bench_build.synthetic_list(self.args.hashes)
        return self.build(f"hashes-{self.args.hashes}.gpir", content, bench_build.FLAGS)

    def put_live(self, db: Path) -> Path:
        """Makes `db` the file that is served and replaced, by renaming a link to it."""
        live, link = self.scratch / "live.gpir", self.scratch / "next.gpir"
        link.unlink(missing_ok=True)
        link.hardlink_to(db)
        return link.replace(live)

    def server(self, db: Path, *flags: str | Path) -> Server:
        self.has_compiled = True
        return Server(self.gpir, db, [*flags, *self.args.server_flags])

    def generator(self, url: str, db: Path, seconds: int, *flags: str | Path) -> Generator:
        return Generator(self.gpir, url, db, ["--seconds", str(seconds), *flags])

    def load_seconds(self, mib: int) -> float:
        db = self.records(mib)
        # Reading the file brings it into the page cache.
        with db.open("rb") as file:
            while file.read(1 << 24):
                pass
        with self.server(db) as server:
            return server.load_seconds

    def timed_load(self, mib: int, goal: float, is_first: bool = False) -> Result:
        if not (is_first or self.has_compiled):
            self.load_seconds(self.args.mib)
        seconds = self.load_seconds(mib)
        return Result(f"{seconds:.2f} s", seconds <= goal)

    def steady_load(
        self, db: Path, server_flags: list[str | Path], *flags: str | Path
    ) -> tuple[Report, str]:
        with (
            self.server(db, *server_flags) as server,
            self.generator(server.url, db, self.args.seconds, *flags) as generator,
        ):
            before = cpu_seconds(server.process.pid)
            report = generator.finish()
            server_cpu = cpu_seconds(server.process.pid) - before
        micros = [1e6 * cpu / report["verified"] for cpu in (server_cpu, report["cpu_s"])]
        cpu = f"CPU for a lookup {micros[0]:,.0f} µs in the server, {micros[1]:,.0f} in the load"
        return report, f"{describe(report)}; {cpu}"

    def closed_loop(self, goal: float, is_tls: bool = False) -> Result:
        server_flags: list[str | Path] = []
        flags: list[str | Path] = ["--clients", str(self.args.clients)]
        if is_tls:
            cert, key = self.scratch / "cert.pem", self.scratch / "key.pem"
            run(
                *("openssl", "req", "-x509", "-nodes", "-subj", "/CN=gpir", "-days", "1"),
                *("-newkey", "ec", "-pkeyopt", "ec_paramgen_curve:P-256"),
                *("-addext", f"subjectAltName=IP:{LOOPBACK}"),
                *("-addext", "basicConstraints=critical,CA:FALSE", "-keyout", key, "-out", cert),
            )
            server_flags += ["--tls-cert", cert, "--tls-key", key]
            flags += ["--ca-cert", cert]
        report, figures = self.steady_load(self.records(self.args.mib), server_flags, *flags)
        is_prompt = is_tls or report["latency_ms"]["p99"] < 250
        return Result(figures, report["qps"] >= goal and is_prompt, answers_all(report))

    def open_loop(self) -> Result:
        db = self.records(self.args.mib)
        report, figures = self.steady_load(db, [], "--rate", str(self.args.rate))
        return Result(figures, report["latency_ms"]["p99"] < 20, answers_all(report))

    def oprf(self) -> Result:
        """Whole lookups in an encrypted list: an OPRF request for one key, and then its query."""
        count = self.args.oprf_hashes
        name, key = f"encrypted-{count}.gpir", self.args.folder / f"encrypted-{count}.key"
        if not key.exists():
            (self.args.folder / name).unlink(missing_ok=True)
            run(self.gpir, "keygen", "-o", key)
        flags = [*bench_build.FLAGS, "--oprf-key", str(key)]
        db = self.build(name, bench_build.synthetic_list(count), flags)
        known = self.scratch / "known.txt"
        lines = b"".join(bench_build.synthetic_list(min(count, KNOWN_KEYS))).split()
        known.write_bytes(b"\n".join(line.split(b":")[0] for line in lines))

        clients = str(max(1, self.args.clients // 2))
        report, figures = self.steady_load(
            db, ["--oprf-key", key], "--oprf-key", key, "--keys-from", known, "--clients", clients
        )
        verified, misses, proofs = report["verified"], report["misses"], report["proofs"]
        figures += f"; {proofs:,} proofs verified, {verified - misses:,} keys found"
        is_whole = proofs == verified and misses < verified
        return Result(figures, report["qps"] >= 15_000, answers_all(report) and is_whole)

    def write_changes(self) -> tuple[Path, str, str]:
        """Writes new counts for 1,000 hashes. Returns the file, and one hash with its new count."""
        self.updates += 1
        changes = self.scratch / "changes.txt"
        changed = min(self.args.hashes, bench_build.CHANGED_KEYS)
        bench_build.write_list(changes, changed, counts_from=self.updates)
        key, count = changes.read_text().split()[-1].split(":")
        return changes, key, count

    def update(self) -> Result:
        live, (changes, key, count) = self.put_live(self.hashes()), self.write_changes()
        with self.server(live) as server:
            start = time.monotonic()
            run(self.gpir, "update", live, "--upsert", changes)
            updated = time.monotonic() - start
            server.reload()
            row = json.loads(run(self.gpir, "get", server.url, "--key", key))
            seconds = time.monotonic() - start
        is_new = list(row.values()) == [count]
        figures = f"{seconds:.2f} s, of which the update takes {updated:.2f} s"
        return Result(figures if is_new else f"got {row}, not {count}", seconds <= 6, is_new)

    def reloads(self) -> Result:
        versions = [self.records(self.args.mib, seed) for seed in (0, 1)]
        live, seconds, memory = self.put_live(versions[0]), 4 * self.args.seconds, []
        with (
            self.server(live) as server,
            self.generator(server.url, live, seconds, "--rate", str(self.args.rate)) as generator,
        ):
            for number in range(RELOADS):
                readings = []
                for offset in MEMORY_READINGS:
                    generator.sleep_until((number + 0.5 + offset) * seconds / RELOADS)
                    readings.append(server.resident_mib())
                memory.append(statistics.median(readings))
                self.put_live(versions[(number + 1) % 2])
                server.reload()
            # The last reload is due half an interval before the end.
            kept_pace = time.monotonic() - generator.started <= seconds * (1 + 0.5 / RELOADS)
            report = generator.finish()
        figures = (
            f"{describe(report)}; {RELOADS} reloads{'' if kept_pace else ', behind time'}; "
            f"MiB before each: {' '.join(f'{mib:.0f}' for mib in memory)}"
        )
        is_flat = memory[-1] < FLAT_GROWTH * memory[2]
        return Result(figures, kept_pace and is_flat, answers_all(report) and report["stale"] > 0)

    def soak(self) -> Result:
        """Rounds of overload, each with an update, a reload of every replica, and a kill of one."""
        live, nginx, clients = self.put_live(self.hashes()), self.args.nginx, self.args.clients
        count = 2 if nginx else 1
        totals = Counter[str]()
        with ExitStack() as stack:
            queue = str(max(1, clients // (4 * count)))
            replicas = [
                stack.enter_context(self.server(live, "--queue", queue)) for _ in range(count)
            ]
            url = replicas[0].url
            if nginx:
                url = stack.enter_context(load_balancer(nginx, replicas, clients))
            seconds = 2 * self.args.seconds
            while not totals["wrong"] and (
                totals["verified"] < self.args.lookups or not totals["kills"]
            ):
                with self.generator(url, live, seconds, "--clients", str(clients)) as generator:
                    run(self.gpir, "update", live, "--upsert", self.write_changes()[0])
                    for replica in replicas:
                        replica.reload()
                    generator.sleep_until(seconds / 2)
                    if time.monotonic() < generator.started + seconds:
                        totals["kills"] += 1
                    else:
                        # The reloads outlasted the load, so the next round must be longer.
                        seconds *= 2
                    replicas[0].kill()
                    replicas[0].start()
                    report = generator.finish()
                totals.update({name: report[name] for name in SOAK_COUNTS})
        figures = (
            '{verified:,} verified, {wrong} wrong, {false_not_found} false "not found", '
            "{failed:,} failed, {refused:,} refused; busy responses {busy:,}, "
            "changes of layout {stale:,}, kills {kills}; "
        ).format_map(totals) + ("two replicas behind nginx" if nginx else "one server, no nginx")
        was_disturbed = all(totals[name] for name in ("busy", "stale", "kills"))
        return Result(figures, None, was_disturbed and not totals["wrong"])


# Each row's goal and measurement. The first load must come first.
ROWS: dict[str, tuple[str, Callable[[Bench], Result]]] = {
    "first-load": ("5 s", lambda bench: bench.timed_load(bench.args.mib, 5, is_first=True)),
    "load": ("1.5 s", lambda bench: bench.timed_load(bench.args.mib, 1.5)),
    "clients": ("40,000 queries/s, p99 under 250 ms", lambda bench: bench.closed_loop(40_000)),
    "tls": ("30,000 queries/s", lambda bench: bench.closed_loop(30_000, is_tls=True)),
    "rate": ("p99 under 20 ms", Bench.open_loop),
    "reloads": ("No failed lookup, flat memory", Bench.reloads),
    "update": ("6 s", Bench.update),
    "oprf": ("15,000 lookups/s", Bench.oprf),
    "large-load": ("20 s", lambda bench: bench.timed_load(bench.args.large_mib, 20)),
    "soak": ('0 wrong, 0 false "not found"', Bench.soak),
}


def positive(text: str) -> int:
    if int(text) < 1:
        raise argparse.ArgumentTypeError("it must be at least 1")
    return int(text)


def parse_args() -> tuple[str, argparse.Namespace]:
    parser = argparse.ArgumentParser(description=__doc__, epilog="GPIR_BIN names the binary.")
    parser.add_argument("--rows", nargs="+", choices=ROWS, default=ROWS, help="default: all")
    for name, (value, meaning) in FULL_SCALE.items():
        flag, text = f"--{name.replace('_', '-')}", f"{meaning} (default: {value})"
        parser.add_argument(flag, type=positive, default=value, metavar="N", help=text)
    text = "where the databases are built, and kept for later runs; the defaults take 42 GiB"
    parser.add_argument("--folder", type=Path, required=True, help=text)
    text = "nginx, for two replicas in the row soak; '' runs one server (default: found on PATH)"
    nginx = shutil.which("nginx") or shutil.which("/usr/sbin/nginx")
    parser.add_argument("--nginx", default=nginx, metavar="PATH", help=text)
    parser.add_argument("server_flags", nargs="*", help="after --, more flags for `gpir serve`")
    args = parser.parse_args()
    gpir = shutil.which(os.environ.get("GPIR_BIN", "gpir"))
    if gpir is None:
        parser.error("cannot find gpir; set GPIR_BIN to the binary, such as target/release/gpir")
    return gpir, args


def main() -> int:
    gpir, args = parse_args()
    args.folder.mkdir(parents=True, exist_ok=True)
    is_full_scale = all(vars(args)[name] == value for name, (value, _) in FULL_SCALE.items())
    print(run(gpir, "devices"), file=sys.stderr)
    print("| Row | Goal | Measured | Verdict |\n|---|---|---|---|", flush=True)
    status = 0
    with tempfile.TemporaryDirectory(dir=args.folder.resolve()) as scratch:
        # With empty caches, the first load compiles the kernels as a new machine would.
        os.environ.update(XDG_CACHE_HOME=f"{scratch}/cache", CUDA_CACHE_PATH=f"{scratch}/cuda")
        os.environ.pop("GPIR_TOKEN", None)
        bench = Bench(gpir, args, Path(scratch))
        for name, (goal, measure) in ROWS.items():
            if name not in args.rows:
                continue
            try:
                result = measure(bench)
            except (RunError, OSError) as error:
                result = Result(f"not measured: {' '.join(str(error).split())}", is_sound=False)
            if not result.is_sound or (is_full_scale and result.is_fast is False):
                verdict, status = "MISSED", 1
            else:
                verdict = "met" if is_full_scale else "scaled"
            print(f"| {name} | {goal} | {result.figures} | {verdict} |", flush=True)
    return status


if __name__ == "__main__":
    sys.exit(main())
