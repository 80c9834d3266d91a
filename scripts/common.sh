#!/usr/bin/env bash
# What the other scripts share. Sourcing it moves to the root of the checkout.
set -euo pipefail
cd "$(dirname "$(readlink -f "${BASH_SOURCE[0]}")")/.."
target=$(realpath -m "${CARGO_TARGET_DIR:-target}")

die() {
    echo "error: $*" >&2
    exit 2
}

has() { command -v "$1" >/dev/null; }

run() {
    echo "==> $*" >&2
    "$@"
}

# Builds target/debug/gpir from the same build of each dependency as `cargo test`. Asking for an
# example turns on the features that dev-dependencies add. Without those, Cargo would compile wgpu
# and gpir a second time.
build_gpir() { run cargo build --locked --bin gpir --example lookup; }

# Puts what scripts/install-tools has installed on the PATH.
use_installed_tools() {
    local folder
    for folder in "$target"/toolchains/*/bin "$target/tools/bin"; do
        [[ ! -d $folder ]] || PATH=$folder:$PATH
    done
}

# Starts a command in the background. Its output goes to the file $1, for `finish_job` to show. The
# job has its own process group, so that `stop_job` reaches all that it starts.
start_job() {
    job_log=$1
    set -m
    "${@:2}" </dev/null &>"$job_log" &
    job=$!
    set +m
}

# Waits for the job, shows its output, and fails if it did.
finish_job() {
    local status=0
    wait "$job" || status=$?
    job=
    cat "$job_log" >&2
    return "$status"
}

stop_job() { [[ -z ${job:-} ]] || kill -- "-$job" 2>/dev/null || true; }
