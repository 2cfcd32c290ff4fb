#!/bin/bash
# What preloading the library adds to a program that never calls it.
#   benches/startup.sh LIBRARY [PROGRAM [ARGUMENT...]]
# With LIMIT set, it fails unless that is fewer microseconds.
set -eu
library=$(realpath "$1")
shift
(($#)) || set -- /bin/true
readonly RUNS=201

# Prints how many microseconds the program takes with this in LD_PRELOAD.
once() {
    local preload=$1 start=${EPOCHREALTIME/[.,]/}
    shift
    LD_PRELOAD=$preload "$@" >/dev/null
    echo $((${EPOCHREALTIME/[.,]/} - start))
}

median() {
    printf '%s\n' "$@" | sort -n | sed -n "$((RUNS / 2 + 1))p"
}

alone=() preloaded=()
for ((run = 0; run < RUNS; run++)); do
    alone+=("$(once "" "$@")")
    preloaded+=("$(once "$library" "$@")")
done
without=$(median "${alone[@]}") with=$(median "${preloaded[@]}")
echo "$1: median of $RUNS runs: $without µs alone, $with µs preloaded, $((with - without)) µs added"
[[ -z ${LIMIT-} ]] || ((with - without < LIMIT))
