#!/usr/bin/env bash
# Runs the tests with threads, forks and signals many times beside a busy loop, and stops at the first failure.
#   scripts/repeat.sh [ROUNDS]
set -euo pipefail
# shellcheck source=scripts/lib.sh
. "$(dirname "$0")/lib.sh"
# shellcheck source=scripts/jobs.sh
. scripts/jobs.sh

rounds=${1:-20}
[[ $rounds =~ ^[1-9][0-9]*$ ]] || { echo "usage: scripts/repeat.sh [ROUNDS]" >&2 && exit 2; }

# The tests of each `--test`, as an extended regular expression. One release of each runtime stands for the others.
tasks='every_item|without_the_dep|one_object|pthreads|late_follower|overlaps_the|exit_with_work|a_failure_in_the_task'
guests='constructor_waits|first_call_during|fork_|cancelled_|calls_work_at_every_stage|a_tools_initializer'
declare -A chosen=(
    [api]='.'
    [subscribers]='.'
    [library]='threads|forked_child|callbacks_have_returned|overtakes'
    [programs]='^(a_|exit_|the_last_error).*(thread|unloaded)|async_arguments'
    [conformance]='^host::(model_on_32|neighbouring)_threads'
    [plugins]='(cuda|hsa)::(threads_do_not|after_fork|another_threads)'
    [dropin]="^(gcc|clang_offload)::($tasks|$guests|thread_sanitizer)|^(clang_cuda|gcc_nvptx)::(the_driver_is_spared|kernels_and|unused_blocks|a_kernel_finds|a_deferred_region|another_threads_kernel)|twice_on_the_host"
    [check]='^(threads_lose|a_child_reports|cuda::blocks_of|clang_offload::maps_(c_static_array|valid_(thread|output_thread|forked|own_handler))|gcc_nvptx::maps_openacc_valid_(queues|threads))'
    [profiler]='^(eight_threads|forking_and|the_process_ends|(clang_offload|gcc_nvptx)::a_thread_|clang_offload::phases::(a_child_inherits|a_flush_writes))'
    [command]='signal|killing_the|collector|outlives_the_command_and'
)

cargo_test() { cargo test --quiet --workspace --all-features "$@"; }

# A test program takes one filter, but any number of tests to skip.
run_chosen() {
    local names others
    names=$(cargo_test --test "$1" -- --list --format=terse | sed -n 's/^\(\[.*\] \)\?\(.*\): test$/\2/p')
    grep -Eq "${chosen[$1]}" <<<"$names" || { echo "No test of $1 is chosen" && return 1; }
    mapfile -t others < <(grep -Ev "${chosen[$1]}" <<<"$names")
    cargo_test --test "$1" -- --exact "${others[@]/#/--skip=}"
}

test_dependencies
cargo_test --no-run
# The programs that the first round compiles serve the others.
export OMPMEM_TEST_COMPLETE=1 OMPMEM_TEST_KEEP_SINCE=$job_logs/start
touch "$OMPMEM_TEST_KEEP_SINCE"
# It ends with this script.
(while kill -0 $$; do :; done 2>/dev/null) &

for ((round = 1; round <= rounds; round++)); do
    start_job cargo_test --lib
    for test in "${!chosen[@]}"; do
        start_job run_chosen "$test"
    done
    finish_jobs >"$job_logs/round" || { cat "$job_logs/round" && echo "Round $round failed" && exit 1; }
    echo "Round $round of $rounds: $(awk '/^test result/ { n += $4 } END { print n }' "$job_logs/round") tests passed"
done
