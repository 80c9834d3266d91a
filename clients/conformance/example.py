#!/usr/bin/env python3
"""Runs one example of docs/clients.md against a real server, and checks what it prints."""

import argparse
import re
import subprocess
import sys
import tempfile
from pathlib import Path

from data import ELM, TREES
from servers import build, serve

PAGE = Path(__file__).resolve().parents[2] / "docs/clients.md"
URL_ON_PAGE = "http://127.0.0.1:8477"


def example_under(heading: str) -> str:
    """Returns the first block of code under a heading, other than shell commands or settings."""
    parts = re.finditer(r"(?ms)^```(\w*)\n(.*?)^```$|^#+ ([^\n]*)", PAGE.read_text("utf-8"))
    section = None
    for language, code, title in (part.groups() for part in parts):
        section = title or section
        if code and section == heading and language not in ("sh", "toml"):
            return code
    sys.exit(f"{PAGE} has no example under the heading {heading!r}")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("heading", help="the example's section, such as Kotlin")
    parser.add_argument("file", type=Path, help="where to write the example")
    parser.add_argument("command", nargs=argparse.REMAINDER, help="what compiles and runs it")
    arguments = parser.parse_args()
    code = example_under(arguments.heading)
    if URL_ON_PAGE not in code:
        sys.exit(f"the example does not connect to {URL_ON_PAGE}")

    with tempfile.TemporaryDirectory() as folder:
        database = build(Path(folder) / "trees.gpir", TREES, "--key", "tree")
        with serve(database, "--preset=scan") as server:
            arguments.file.write_text(code.replace(URL_ON_PAGE, server.url), "utf-8")
            printed = subprocess.check_output(arguments.command, text=True)
    if printed.splitlines() != [ELM[0]["height"]]:
        sys.exit(f"the example printed {printed!r}, not the elm's height")


if __name__ == "__main__":
    main()
