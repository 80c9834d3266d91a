#!/usr/bin/env bash
# Background jobs, whose output is shown when they finish. A script that starts one calls `stop_jobs`
# when it exits.

# The process and the log of each background job, by the job's name.
declare -A job_ids=() job_logs=()

# Starts the command $2 and on in the background, as the job $1. A job has its own process group, so
# that `stop_jobs` reaches all that it starts.
start_job() {
    job_logs[$1]=$(mktemp)
    echo "Started in the background: ${*:2}" >&2
    set -m
    "${@:2}" </dev/null &>"${job_logs[$1]}" &
    job_ids[$1]=$!
    set +m
}

# Waits for the job $1, shows its output, and fails if it did.
finish_job() {
    local status=0
    wait "${job_ids[$1]}" || status=$?
    cat "${job_logs[$1]}" >&2
    rm "${job_logs[$1]}"
    unset "job_ids[$1]"
    return "$status"
}

stop_jobs() {
    local name
    for name in "${!job_ids[@]}"; do
        kill -- "-${job_ids[$name]}" 2>/dev/null || true
        rm -f "${job_logs[$name]}"
    done
}
