#!/usr/bin/env bash
# Builds the shared and the static C library, and installs them with the header and the CMake package.
#
#     cmake/install.sh PREFIX [FEATURES] [PROFILE]       the defaults are `cuda` and `release`
set -euo pipefail
prefix=$(realpath -m "${1:?usage: install.sh PREFIX [FEATURES] [PROFILE]}")
profile=${3:-release}
cd "$(dirname "$0")/.."

cargo rustc --lib --crate-type cdylib,staticlib --no-default-features --features "capi ${2-cuda}" \
    --profile "$profile" -- -C link-arg=-Wl,-soname,libmultigpu.so
built=${CARGO_TARGET_DIR:-target}/${profile/dev/debug}
install -D -m 644 -t "$prefix/lib" "$built"/libmultigpu.{so,a}
install -D -m 644 -t "$prefix/include" include/multigpu.h
install -D -m 644 -t "$prefix/lib/cmake/multigpu" cmake/multigpuConfig.cmake
