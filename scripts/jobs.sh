# shellcheck shell=bash
# Commands that run side by side, for a script that sources this. Their output is kept apart, and shown at their end.

# The running jobs' process numbers and commands, in the order of their start.
job_ids=() job_commands=()
job_logs=$(mktemp -d)

# Each job is a process group, so that a script that fails or is interrupted leaves nothing running.
stop_jobs() {
    ((${#job_ids[@]} == 0)) || kill -- "${job_ids[@]/#/-}" 2>/dev/null || true
    rm -r "$job_logs"
}
trap stop_jobs EXIT

# start_job COMMAND...
start_job() {
    local log=$job_logs/${#job_ids[@]}
    set -m
    ("$@") </dev/null >"$log" 2>&1 &
    set +m
    job_ids+=($!) job_commands+=("$*")
}

# Waits for all of them, and fails if one has.
finish_jobs() {
    local index failed=()
    for index in "${!job_ids[@]}"; do
        wait "${job_ids[index]}" || failed+=("${job_commands[index]}")
        echo "== ${job_commands[index]}"
        cat "$job_logs/$index"
    done
    job_ids=() job_commands=()
    ((${#failed[@]} == 0)) || printf 'Failed: %s\n' "${failed[@]}" >&2
    ((${#failed[@]} == 0))
}
