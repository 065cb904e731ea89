#!/bin/sh
# What every script does around its changes. The script defines changes, left, doctor and is_target.
# shellcheck disable=SC2154 # The script sets $sees_all and $is_remote.

say() { printf '%s\n' "$@" >&2; }

step_failed() {
    say "This step failed: $1"
    [ "$(id -u)" = 0 ] || say 'The script does not run as root, which this step probably needs.'
    has_failed=1
}

take_lock() {
    if command -v flock >/dev/null; then
        exec 9<"$1"
        flock -n 9 || { say 'Another fix script is running. This one waits for it.'; flock 9; }
    elif mkdir "$records/lock" 2>/dev/null; then
        trap 'rmdir "$records/lock"' EXIT
        trap 'exit 1' HUP INT TERM
    else
        say "Another fix script is running. If none is, delete the directory $records/lock."
        return 1
    fi
}

open_record() {
    records=${CLDOCTOR_RECORD:-/var/lib/cldoctor}
    if (umask 077 && mkdir -p "$records") 2>/dev/null && [ -w "$records" ]; then
        take_lock "$records" || return 1
    else
        records=$(mktemp -d /var/tmp/cldoctor.XXXXXX || mktemp -d || mktemp -d /dev/shm/cldoctor.XXXXXX) && take_lock / ||
            return 1
    fi
    # On a full disk, the undo of earlier runs must stay whole.
    cat >"$records/undo.new" <<'RECORD' && mv -f "$records/undo.new" "$records/undo.sh" || return 1
RECORD_SH
RECORD
    # shellcheck source=/dev/null
    . "$records/undo.sh"
    number=$(numbers_of_runs | head -n 1)
    number=$((${number:-0} + 1))
    run=$records/$number
}

# Prints nothing if cldoctor cannot tell.
verdict() { doctor --format json 2>/dev/null | sed -n 's/^  "verdict": "\([a-z]*\)".*/\1/p'; }

ran_a_kernel() { [ "$1" = working ] || [ "$1" = degraded ]; }

show_record() {
    while IFS=$tab read -r change file _; do
        if [ "$change" = kept ] && [ "$(mark "$file")" != "$(mark "$run/old$file")" ]; then
            say "A file was replaced. Its copy is $run/old$file"
        fi
    done <"$run/changes"
    say "To undo the file changes: sh $records/undo.sh $number"
}

conclude() {
    status=2
    if is_target && doctor --version >/dev/null 2>&1; then
        doctor >&2
        status=$?
    fi
    if [ "$status" = 0 ] && [ "$sees_all" = yes ]; then
        say 'Done. No error is left.'
        return 0
    elif [ "$status" = 1 ]; then
        # From outside, cldoctor knew more of how the system is started.
        [ "$is_remote" = no ] || left
        say 'It is not fixed yet. What is left is shown above.'
        return 1
    fi
    say 'The result was not verified. To confirm it, run cldoctor where the program runs.'
    left && [ "$has_failed" = 0 ]
}

apply() {
    umask 022
    export PATH="$PATH:/usr/sbin:/sbin" LC_ALL=C DEBIAN_FRONTEND=noninteractive
    open_record || { say 'The changes could not be recorded, so none was made.'; return 1; }
    before=$(verdict)
    if [ "$before" = working ] && [ "$sees_all" = yes ]; then
        say 'OpenCL works and there is no error, so nothing was changed.'
        return 0
    fi
    mkdir "$run" && : >"$run/changes" || return 1
    changes
    if ran_a_kernel "$before" && ! ran_a_kernel "$(verdict)"; then
        say 'OpenCL worked before this script, and it does not work now. So its file changes are undone.'
        undo_run
        left
        return 1
    fi
    [ ! -s "$run/changes" ] || show_record
    conclude
}
