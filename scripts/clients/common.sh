#!/usr/bin/env bash
# What the scripts in this folder share. Each lints one client, installs it outside the checkout, and
# tests it there. scripts/test-clients runs them, once it has built the server and the native crates.
# shellcheck source=scripts/common.sh
source "$(dirname "$(readlink -f "${BASH_SOURCE[0]}")")/../common.sh"

[[ ${GPIR_TEST_FOLDER:-} ]] || die "run this as: scripts/test-clients $(basename "$0")"
# shellcheck disable=SC2034 # The scripts that source this file use it.
checkout=$PWD
# This client's own folder. It lasts until all clients have been tested.
scratch=$GPIR_TEST_FOLDER/$(basename "$0")
mkdir -p "$scratch" "$GPIR_TEST_FOLDER/runners"

# Names the command, $2 and on, with which the conformance suite runs the client $1.
add_runner() { printf '%q ' "${@:2}" >"$GPIR_TEST_FOLDER/runners/$1"; }

# Installs the C library into this client's folder, where pkg-config then finds it.
install_c_library() {
    run clients/c/install --prefix "$scratch/prefix"
    export PKG_CONFIG_PATH=$scratch/prefix/lib/pkgconfig
}
