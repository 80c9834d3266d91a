#!/usr/bin/env python3
"""Reads lines of `gpir bench --preset scan --json`, and times cuBLAS on each run's product.

Needs PyTorch and the same CUDA device. cuBLAS only multiplies: gpir's time also covers cutting
the queries into byte planes, and joining and rounding the planes' sums.
"""

import fileinput
import importlib
import json
import statistics
import sys
from itertools import pairwise
from typing import Any

SLAB_ROWS = 2048
KEY_COLUMNS = 8192
# This keeps each matrix below 2^31 bytes.
SLABS_A_CALL = 22
REPEATS = 20


def cublas_ms(torch: Any, slabs: int, depth: int, batch: int) -> float:
    def noise(rows: int) -> Any:
        return torch.randint(-128, 128, (rows, depth), dtype=torch.int8, device="cuda")

    counts = [min(SLABS_A_CALL, left) for left in range(slabs, 0, -SLABS_A_CALL)]
    pieces = [noise(count * SLAB_ROWS) for count in counts]
    # PyTorch wants a multiple of 8.
    planes = noise(-(-3 * batch // 8) * 8).T
    marks = [torch.cuda.Event(enable_timing=True) for _ in range(REPEATS + 1)]
    for mark in marks:
        for piece in pieces:
            torch._int_mm(piece, planes)
        mark.record()
    torch.cuda.synchronize()
    return float(statistics.median(a.elapsed_time(b) for a, b in pairwise(marks)))


def main() -> None:
    with fileinput.input() as lines:
        runs = [json.loads(line) for line in lines]
    if not all(run["preset"] == "scan" and len(run["tables"]) == 1 for run in runs):
        sys.exit("error: each run must have the preset scan, and one table")
    torch = importlib.import_module("torch")
    print("| Size, GiB | Batch | gpir, ms | cuBLAS, ms |\n|--:|--:|--:|--:|")
    for run in runs:
        shape, batch = run["shape"], run["batch"]
        slabs = shape["rows"] * shape["columns"] * shape["planes"]
        theirs = cublas_ms(torch, slabs, shape["width"] + KEY_COLUMNS, batch)
        size, ours = run["db_bytes"] / 2**30, run["phase_ms"]["scan"]
        print(f"| {size:.3g} | {batch} | {ours:.2f} | {theirs:.2f} |", flush=True)


if __name__ == "__main__":
    main()
