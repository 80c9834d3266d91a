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

# Prints a command, with the time, and runs it.
run() {
    echo "==> $(date +%T) $*" >&2
    "$@"
}

# Builds target/debug/gpir from the same build of each dependency as `cargo test`. Asking for an
# example turns on the features that dev-dependencies add. Without those, Cargo would compile wgpu
# and gpir a second time.
build_gpir() { run cargo build --locked --features async --bin gpir --example lookup; }

# Puts what scripts/install-tools has installed on the PATH.
use_installed_tools() {
    local folder
    for folder in "$target"/toolchains/*/bin "$target/tools/bin"; do
        [[ ! -d $folder ]] || PATH=$folder:$PATH
    done
}

# Sets Go up to build with cgo, and to download nothing. Every command gets -race, so that the
# standard library is compiled only once.
use_go() {
    export CGO_ENABLED=1 CC=${CC:-cc} GOFLAGS='-race -buildvcs=false' GOTOOLCHAIN=local GOPROXY=off
    export GOCACHE=$target/go/build STATICCHECK_CACHE=$target/go/staticcheck
}

# conda-forge's kotlinc, ktlint and checkstyle find their files and Java through these variables.
use_kotlin() {
    [[ -d $target/toolchains/kotlin ]] || return 0
    export CONDA_PREFIX=$target/toolchains/kotlin
    export JAVA_HOME=${JAVA_HOME:-$(dirname "$(realpath "$(command -v java)")")/..}
    PATH=$CONDA_PREFIX/libexec/kotlin/bin:$PATH
}
