#!/usr/bin/env bash
# Runs a program alone and under `ompmem run`, in turn, and prints the medians of its rows and of the whole process.
# A row is a line that ends in a time. RUNS (3), OMPMEM (ompmem) and LAUNCHER (such as `mpirun -n 8`) may be set.
set -euo pipefail
export LC_ALL=C
(($#)) || { echo "usage: $0 PROGRAM [ARGUMENT...]" >&2 && exit 2; }
read -ra launcher <<<"${LAUNCHER:-}"

# rows SIDE COMMAND...
rows() {
    local side=$1 start=${EPOCHREALTIME/./}
    shift
    "${launcher[@]}" "$@" | sed "s/^/$side /"
    echo "$side Whole process $((${EPOCHREALTIME/./} - start))"
}

for ((run = 0; run < ${RUNS:-3}; run++)); do
    rows alone "$@"
    rows with "${OMPMEM:-ompmem}" run -- "$@"
done | awk '
    function median(key,    n) {
        n = count[key]
        return (sorted[key, int((n + 1) / 2)] + sorted[key, int(n / 2) + 1]) / 2
    }
    $NF ~ /^[0-9.]+$/ {
        side = $1; time = $NF + 0; $1 = $NF = ""
        if (!seen[$0]++) names[++total] = $0
        for (i = ++count[side $0]; i > 1 && sorted[side $0, i - 1] > time; i--) sorted[side $0, i] = sorted[side $0, i - 1]
        sorted[side $0, i] = time
    }
    END {
        printf "%-44s %12s %12s %8s\n", "", "alone", "with ompmem", "speed-up"
        for (i = 1; i <= total; i++) {
            alone = median("alone" names[i]); with = median("with" names[i])
            printf "%-44s %12.1f %12.1f %8.2f\n", names[i], alone, with, with ? alone / with : 0
        }
    }'
