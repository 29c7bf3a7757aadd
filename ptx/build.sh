#!/usr/bin/env bash
# Rebuilds every .cu file under this folder into the .ptx file beside it.
#
#   ptx/build.sh [--check] [SOURCE.cu ...]
#
# --check writes nothing, and fails if a committed file is not what its source gives.
# A source that needs a GPU newer than Volta starts with a line such as `// nvcc: -arch=compute_90`.
# Needs nvcc 12.1, as $NVCC or on PATH, and g++.
set -euo pipefail

nvcc=${NVCC:-nvcc}
check=false
if [[ ${1:-} == --check ]]; then
    check=true
    shift
fi

# Each release writes different PTX, and later ones need a newer driver.
if [[ $("$nvcc" --version) != *"release 12.1,"* ]]; then
    echo "ptx/build.sh: set NVCC to the nvcc of CUDA 12.1" >&2
    exit 1
fi

if (($#)); then
    sources=("$@")
else
    mapfile -t sources < <(find "$(dirname "$0")" -name '*.cu' | sort)
fi

scratch=$(mktemp)
trap 'rm -f "$scratch"' EXIT

status=0
for source in "${sources[@]}"; do
    target=${source%.cu}.ptx
    arch=$(sed -n '1s|^// nvcc: -arch=||p' "$source")
    # nvcc hashes the source's path into the names of internal symbols, unless it is given another.
    "$nvcc" -ccbin g++ -std=c++17 -arch="${arch:-compute_70}" -ptx -lineinfo -Werror all-warnings \
        -Xcicc "--orig_src_path_name=${source##*/}" "$source" -o "$scratch"
    # Source lines stay, for error messages. The folders of this machine go.
    sed -i -E 's|^(\s*\.file\s+[0-9]+ ")[^"]*/|\1|' "$scratch"
    if cmp -s "$scratch" "$target"; then
        continue
    elif $check; then
        echo "$target is not what $source gives: run ptx/build.sh" >&2
        status=1
    else
        cat "$scratch" >"$target"
    fi
done
exit $status
