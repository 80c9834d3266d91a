#!/usr/bin/env bash
# What the other scripts share. Sourcing it moves to the root of the checkout.
set -euo pipefail
cd "$(dirname "$(readlink -f "${BASH_SOURCE[0]}")")/.."

die() {
    echo "error: $*" >&2
    exit 2
}

has() { command -v "$1" >/dev/null; }

run() {
    echo "==> $*" >&2
    "$@"
}
