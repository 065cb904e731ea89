#!/bin/sh
# The record of what cldoctor's fix scripts changed. Each run has a directory with a number, and its list in `changes`.
# Usage: sh undo.sh [NUMBER]     Undoes the file changes of that run, or of all runs, newest first.
say() { printf '%s\n' "$@" >&2; }
exists() { [ -e "$1" ] || [ -L "$1" ]; }
mark() { if [ -L "$1" ]; then readlink "$1"; elif [ -f "$1" ]; then md5sum <"$1"; fi; }
note() { printf '%s\t%s\t%s\n' "$1" "$2" "${3:-}" >>"$run/changes"; }
tab=$(printf '\t')

as_user() {
    user=${1%:*} group=${1#*:} && shift
    if [ "$(id -u)" = "$user" ]; then "$@"; else setpriv --reuid "$user" --regid "$group" --clear-groups "$@"; fi
}

# For a file that is about to be written.
keep() {
    if ! exists "$1"; then
        note created "$1"
    elif ! exists "$run/old$1"; then
        mkdir -p "$run/old${1%/*}" && cp -a "$1" "$run/old$1" && note changed "$1"
    fi
}

# Reads a package's paths, and keeps each file that no installed package could give back.
keep_unpackaged() {
    while IFS= read -r file; do
        file=${file#.} && file=${file#/}
        if [ -d "/$file" ]; then
            continue
        elif [ -L "/$file" ]; then
            printf 'link  %s\n' "$file"
        elif [ -f "/$file" ]; then
            printf '%s  %s\n' "$(md5sum <"/$file" | cut -c 1-32)" "$file"
        fi
    done >"$run/sums"
    [ -s "$run/sums" ] || return 0
    { echo none; cat /var/lib/dpkg/info/*.md5sums 2>/dev/null | grep -Fxf "$run/sums"; } >"$run/packaged"
    grep -Fxvf "$run/packaged" "$run/sums" | while IFS= read -r line; do keep "/${line#*  }" || exit 1; done
}

# apt calls this with the packages that it is about to unpack, and stops if it fails.
before_unpacking() {
    while IFS= read -r package; do
        note package "$(dpkg-deb --field "$package" Package)"
        dpkg-deb --fsys-tarfile "$package" | tar -t | keep_unpackaged || return 1
    done
}

# Notes how the run left each file, so that a later change to it is never undone.
seal() {
    while IFS=$tab read -r change file _; do
        case $change in created | changed) printf '%s\t%s\n' "$file" "$(mark "$file")" ;; esac
    done <"$run/changes" >"$run/sealed"
}

undo_change() {
    shelved=$(mktemp -d "$run/undone/XXXXXX")/${2##*/} || return 1
    case $1 in
        created)
            if [ -d "$2" ] && [ ! -L "$2" ]; then rmdir "$2" 2>/dev/null || true; elif exists "$2"; then mv "$2" "$shelved"; fi
            ;;
        changed)
            [ "$(mark "$2")" != "$(mark "$run/old$2")" ] || return 0
            # One rename puts it back, since a running program may need the file.
            [ ! -d "$2" ] && { ! exists "$2" || cp -a "$2" "$shelved"; } &&
                cp -a "$run/old$2" "$2.cldoctor" && mv -f "$2.cldoctor" "$2"
            ;;
        moved) ! exists "$2" && mv "$3" "$2" ;;
        cache) { ! exists "$2" || as_user "${3%% *}" mv "$2" "${3#* }.new"; } && as_user "${3%% *}" mv "${3#* }" "$2" ;;
        mode) chmod "$3" "$2" ;;
        group) chgrp "$3" "$2" ;;
        package) say "The package $2 stays installed." ;;
        *) say "This is not undone: $2" ;;
    esac
}

undo_run() {
    [ -f "$run/changes" ] || return 0
    mkdir -p "$run/undone" && : >>"$run/sealed" && sed '1!G;h;$!d' "$run/changes" >"$run/undone/changes" || return 1
    while IFS=$tab read -r file state; do
        [ "$(mark "$file")" = "$state" ] || printf '%s\n' "$file"
    done <"$run/sealed" >"$run/undone/newer"
    is_whole=yes
    while IFS=$tab read -r change file more; do
        if grep -qxF -e "$file" "$run/undone/newer"; then
            say "$file has changed since, so it is left as it is."
        elif ! undo_change "$change" "$file" "$more" </dev/null; then
            say "The change to $file could not be undone."
            is_whole=no
        fi
    done <"$run/undone/changes"
    if grep -qx /etc/ld.so.cache "$run/undone/newer"; then ldconfig; fi
    mv "$run/changes" "$run/changes.undone" && [ "$is_whole" = yes ]
}

undo() {
    PATH=$PATH:/usr/sbin:/sbin records=$(dirname "$0") last=0 status=0
    if command -v flock >/dev/null; then exec 9<"$records" && flock 9; fi
    while [ -d "$records/$((last + 1))" ]; do last=$((last + 1)); done
    [ $# -gt 0 ] || while [ "$last" -gt 0 ]; do set -- "$@" "$last" && last=$((last - 1)); done
    for number; do
        run=$records/$number
        [ -d "$run" ] || { say "There is no run $number in $records."; return 1; }
        [ -f "$run/changes" ] || continue
        if undo_run; then say "The file changes of run $number are undone."; else status=1; fi
    done
    return "$status"
}

case ${0##*/}:${1:-} in
    undo.sh:--before-unpacking) run=$CLDOCTOR_RUN && before_unpacking ;;
    undo.sh:*) undo "$@" ;;
esac
