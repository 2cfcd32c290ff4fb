#!/usr/bin/env bash
# Tests both plugins for AMD's GPUs and prints a report. It installs nothing. Progress goes to stderr.
# Arguments go to `ompmem bench`.
set -uo pipefail
cd "$(dirname "$0")/.." || exit
work=$(mktemp -d)
trap 'rm -r "$work"' EXIT
verdicts=() failed=0
rocm=${ROCM_PATH:-/opt/rocm}
export LD_LIBRARY_PATH=${LD_LIBRARY_PATH:+$LD_LIBRARY_PATH:}$rocm/lib PATH=$PATH:$rocm/bin

# step TITLE COMMAND...: one section of the report. A GPU that hangs must not cost the rest.
step() {
    local title=$1 verdict=passed
    shift
    echo "$title ..." >&2
    printf '\n## %s\n\n' "$title"
    timeout --foreground 2h "$@" 2>&1 || verdict="FAILED with status $?" failed=1
    verdicts+=("$title: $verdict")
    [[ $verdict == passed ]]
}

# test_plugin NAME [CARGO_OPTION...]: fails if the plugin has no device.
test_plugin() {
    local name=$1 ompmem=$work/$1/bin/ompmem
    local cargo=(--locked --target-dir "${CARGO_TARGET_DIR:-target}/report-$1" "${@:2}")
    local suite=(cargo test --release --test conformance "${cargo[@]}")
    local -x OMPMEM_PLUGINS=$name
    step "$name: build" cargo install --quiet --path . --root "$work/$name" "${cargo[@]}" || return
    step "$name: devices" "$ompmem" devices || return
    step "$name: build of the suite" "${suite[@]}" --quiet --no-run && step "$name: conformance" "${suite[@]}" "$name::"
    step "$name: speed" "$ompmem" bench "${bench[@]}"
    return 0
}

test_in_front() {
    local compiler=(clang --offload-arch=native) program=("$work/stencil" 6 3)
    local -x OMP_TARGET_OFFLOAD=mandatory
    command -v amdclang >/dev/null && compiler[0]=amdclang
    [[ -n ${OMPMEM_TEST_CLANG_GPU-} ]] && compiler=("$OMPMEM_TEST_CLANG_GPU")
    printf '\n## In front of a runtime\n\n'
    if ! { "${compiler[@]}" --version && "${compiler[@]}" -O2 -fopenmp examples/stencil.c -o "${program[0]}" &&
        timeout 10m "${program[@]}" >"$work/alone"; } 2>&1; then
        verdicts+=("in front: not run, as ${compiler[0]} makes no program that runs on this GPU")
        return
    fi
    OMPMEM_LOG=info timeout 10m "$work/hsa/bin/ompmem" run -- "${program[@]}" >"$work/served" 2>"$work/log"
    local status=$?
    cat "$work"/{alone,log,served}
    step "in front: exit status 0" test "$status" = 0
    step "in front: served by hsa" grep 'plugin="hsa"' "$work/log"
    step "in front: same checksum" diff "$work"/{alone,served}
}

printf '# ompmem on AMD GPUs\n\n'
echo "commit: $(git describe --always --dirty 2>&1)"
echo "system: $(uname -srm), $(sed -n 's/^PRETTY_NAME=//p' /etc/os-release), $(nproc) CPUs"
echo "ROCm: $(cat "$rocm/.info/version" 2>/dev/null || echo unknown)"
echo "amdgpu: $(cat /sys/module/amdgpu/version 2>/dev/null || echo unknown)"
env | grep -E '^((HSA|HIP|ROCR|OMP|OMPMEM)_|CUDA_VISIBLE_DEVICES=)' | sort

bench=("$@")
test_plugin hsa && test_in_front
test_plugin hip --features hip

printf '\n## Summary\n\n'
printf '%s\n' "${verdicts[@]}"
exit "$failed"
