#!/usr/bin/env bash
# Builds for AArch64 on an x86-64 Debian, with the oldest Rust that will do, and runs the host's tests under qemu-user.
# Arguments go to `cargo test`.
set -euo pipefail
# shellcheck source=scripts/lib.sh
. "$(dirname "$0")/lib.sh"

test_dependencies
aarch64_dependencies

export RUSTC=$OMPMEM_TEST_DEPS/aarch64/bin/rustc QEMU_LD_PREFIX=/usr/aarch64-linux-gnu
export CARGO_BUILD_TARGET=aarch64-unknown-linux-gnu CARGO_TARGET_DIR=target/aarch64
# None of these tests reads our own line numbers.
export CARGO_PROFILE_DEV_DEBUG=false
export CARGO_TARGET_X86_64_UNKNOWN_LINUX_GNU_LINKER=cc
# The tests read these two as well, for the programs that they build and start.
export CARGO_TARGET_AARCH64_UNKNOWN_LINUX_GNU_LINKER=aarch64-linux-gnu-gcc
export CARGO_TARGET_AARCH64_UNKNOWN_LINUX_GNU_RUNNER=qemu-aarch64
unset OMPMEM_TEST_COMPLETE

left_out=(
    # These need another compiler than GCC's for C, or valgrind.
    clang libomp example_tool fortran cpp ++ fill_in_rust valgrind::
    # qemu ignores a limit on memory,
    _full same_memory nearly_used_up
    # fails at a new thread in the child of a threaded process,
    a_child_works_though a_child_lists_the_objects a_child_with_threads
    # and makes up /proc/self/stat, and shows its own system calls.
    a_process_has_ended beside_a_destructor
)
cargo test --no-fail-fast --lib --test api --test library --test programs "$@" -- \
    "${left_out[@]/#/--skip=}"
OMPMEM_PLUGINS=host OMPMEM_HOST_DEVICES=2 OMPMEM_TEST_MAX_BYTES=64M cargo test --test conformance "$@"
