#!/usr/bin/env python3
"""Print one batch's DRAM traffic for each tree level of `compact`, under both kinds of kernel.

Needs a CUDA device and Nsight Compute (ncu). GPIR_BIN names the gpir binary.
"""

import argparse
import csv
import json
import os
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

KINDS = ("op", "stage")
KERNELS = "regex:expand_level|complete_selectors|fold_round|row_select|transpose_[qp]"
METRICS = "dram__bytes_read.sum,dram__bytes_write.sum"
POINTS = 16384


@dataclass
class Launch:
    """One kernel launch, as ncu saw it."""

    name: str
    grid: list[int]
    dram_bytes: int = 0

    def nodes_finished(self) -> int:
        """Count the tree nodes that this launch is the last one for."""
        if self.name.endswith("_stage"):
            return self.grid[0]
        return self.grid[1] if self.name.endswith("_accumulate") else 0


def profile_launches(bench: list[str], count: int, log: Path) -> list[Launch]:
    """Run the first `count` launches under ncu, with the caches and clocks left alone."""
    ncu = ["ncu", "--csv", "--print-units", "base", "--log-file", str(log), "--kill", "yes"]
    ncu += ["--cache-control", "none", "--clock-control", "none", "--metrics", METRICS]
    ncu += ["--kernel-name", KERNELS, "--launch-count", str(count)]
    subprocess.run([*ncu, *bench], check=False, stdout=subprocess.DEVNULL)
    launches: dict[str, Launch] = {}
    for row in csv.DictReader(line for line in log.read_text().splitlines() if line[:1] == '"'):
        grid = [int(size) for size in row["Grid Size"].strip("()").split(",")]
        launch = launches.setdefault(row["ID"], Launch(row["Kernel Name"], grid))
        launch.dram_bytes += int(row["Metric Value"].replace(",", ""))
    if len(launches) < count:
        sys.exit(f"error: ncu saw {len(launches)} of {count} launches:\n{log.read_text()[-500:]}")
    return list(launches.values())


def level_bytes(launches: Iterator[Launch], nodes: int) -> int:
    """Add up the launches that finish the next `nodes` nodes."""
    total = 0
    while nodes > 0:
        launch = next(launches)
        total += launch.dram_bytes
        nodes -= launch.nodes_finished()
    return total


def measure(gpir: str, flags: list[str], db: str, plan: Any, kind: str) -> list[int]:
    """Give the bytes of each level, then those of RowSel."""
    queries = max(4, 2 ** (plan["batch"] - 1).bit_length())
    slices = max(2, POINTS * queries // (32 * plan["profile"]["slice_points"]))
    row_select = 1 if plan["rowsel"] == "p-major" else 3 * slices
    # Each of two streams takes operation-level work in pieces of 256 MiB, at four launches each.
    pieces = sum(3 + level["working_set_bytes"] // 2**28 for level in plan["levels"])
    count = row_select + (4 * pieces if kind == "op" else 2 * len(plan["levels"]))
    with tempfile.TemporaryDirectory() as folder:
        # Without a graph, launches come in the order of the steps.
        profile = Path(folder, "profile.json")
        profile.write_text(json.dumps({**plan["profile"], "graphs": False}))
        bench = [gpir, "bench", "--db", db, *flags, "--kernels", kind, "--profile", str(profile)]
        launches = profile_launches(bench, count, Path(folder, "ncu.csv"))
    is_row_select = ("row_select", "transpose")
    trees = (launch for launch in launches if not launch.name.startswith(is_row_select))
    selects = [launch for launch in launches if launch.name.startswith(is_row_select)]
    levels = [level_bytes(trees, level["nodes"] * plan["batch"]) for level in plan["levels"]]
    return [*levels, sum(launch.dram_bytes for launch in selects[:row_select])]


def main() -> None:
    """Measure both kinds, and print a Markdown table in MiB."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("db", help="a database file")
    parser.add_argument("--batch", default="32")
    args = parser.parse_args()
    gpir = os.environ.get("GPIR_BIN", "gpir")
    flags = ["--backend", "cuda", "--preset", "compact", "--batch", args.batch]
    info = [gpir, "info", args.db, "--plan", "--json", *flags]
    described = subprocess.run(info, check=False, stdout=subprocess.PIPE)
    if described.returncode != 0:
        sys.exit(described.returncode)
    plan = json.loads(described.stdout)["plan"]

    labels = [
        f"{level['name']} | {level['nodes']} | {level['working_set_bytes'] / 2**20:,.0f}"
        f" | {level['kernels']}"
        for level in plan["levels"]
    ]
    columns = [measure(gpir, flags, args.db, plan, kind) for kind in KINDS]
    print("| Level | Nodes | Working set | `hybrid` takes | DRAM, `op` | DRAM, `stage` |")
    print("|---|--:|--:|---|--:|--:|")
    for label, *traffic in zip([*labels, "RowSel | | |"], *columns, strict=True):
        print(f"| {label} |", *(f"{count / 2**20:,.0f} |" for count in traffic))


if __name__ == "__main__":
    main()
