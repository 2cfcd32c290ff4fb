#!/usr/bin/env bash
# Compiles the kernels for NVIDIA's and AMD's GPUs, and the device heap, into the files that the library embeds.
# With --check it changes nothing, and fails unless those files are up to date and self-contained.
set -euo pipefail
# shellcheck source=scripts/lib.sh
. "$(dirname "$0")/lib.sh"

apt_packages clang-22 lld-22 llvm-22 clang-tools-22
cd src/plugin/gpu/kernels
built=$(mktemp -d)
trap 'rm -r "$built"' EXIT

concrete=(gfx908 gfx90a gfx942 gfx950 gfx1030 gfx1100 gfx1101 gfx1102 gfx1151 gfx1200 gfx1201)
generic=(gfx9-generic gfx9-4-generic gfx10-1-generic gfx10-3-generic gfx11-generic gfx12-generic)
common=(-std=c++17 -O3 -Wall -Wextra -Werror -nogpulib -nogpuinc --cuda-device-only -fno-ident -fuse-cuid=none kernels.cu)

cuda() { clang-22 -x cuda --offload-arch=sm_50 --cuda-feature=+ptx63 --cuda-path=/nonexistent -S "${common[@]}" "$@"; }
# The objects are not stripped: HIP crashes on one without a symbol table.
hip() { clang-22 -x hip "${common[@]}" "$@"; }

cuda -o "$built/kernels.ptx"
# The device heap has no kernel, and calls functions of the image that it is linked into.
clang-22 --target=nvptx64-nvidia-cuda -march=sm_50 --cuda-feature=+ptx63 --cuda-path=/nonexistent -std=c++17 -O2 \
    -fno-unroll-loops -fconvergent-functions -ffreestanding -Wall -Wextra -Werror -nogpulib -fno-ident -S heap.cpp -o "$built/heap.ptx"
hip -mcode-object-version=5 "${concrete[@]/#/--offload-arch=}" -o "$built/concrete.hipfb"
# Generic targets need a newer format, which ROCm reads from 6.4 on.
hip -mcode-object-version=6 "${generic[@]/#/--offload-arch=}" -o "$built/generic.hipfb"

if [[ ${1-} != --check ]]; then
    cp "$built"/* .
    exit
fi

fail() {
    echo "$1" >&2
    exit 1
}
for file in "$built"/*; do
    cmp "$file" "${file##*/}" || fail "The kernels are out of date: run scripts/kernels.sh"
done
! grep -E '\.extern|\.local' kernels.ptx || fail "The PTX calls out of itself or uses local memory"
for bundle in *.hipfb; do
    for target in $(clang-offload-bundler-22 --type=o --list --input="$bundle" | grep amdgcn); do
        clang-offload-bundler-22 --type=o --unbundle --input="$bundle" --targets="$target" --output="$built/object"
        [[ -z $(llvm-nm-22 --dynamic --undefined-only "$built/object") ]] || fail "$target has undefined symbols"
    done
done
cuda --target=x86_64-pc-windows-msvc -o "$built/msvc.ptx"
hip --target=x86_64-pc-windows-msvc --offload-arch=gfx942 -S -o "$built/msvc.s" -Wno-unused-command-line-argument
echo "The kernels match their source, are self-contained, and compile for an MSVC host"
