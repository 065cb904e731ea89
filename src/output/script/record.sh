#!/bin/sh
# The record of what cldoctor's fix scripts changed. Each run has a directory with a number, and its list in `changes`.
# A step is listed before it is taken, with the state before and after it. So the undo can tell a step that was taken
# from one that was not, and from a later edit.
# Usage: sh undo.sh [NUMBER]     Undoes that run, or all runs, newest first. Exits 0 only if nothing of them is left.
say() { printf '%s\n' "$@" >&2; }
exists() { [ -e "$1" ] || [ -L "$1" ]; }
content() { if [ -L "$1" ]; then readlink "$1"; elif [ -d "$1" ]; then ls -A "$1"; elif [ -f "$1" ]; then cat "$1"; fi; }
mark() { if exists "$1"; then { stat -c '%f %u %g' "$1" && content "$1"; } | md5sum | cut -c 1-32; else echo none; fi; }
tab=$(printf '\t')

# A line that a full disk has cut lacks its last word, and nothing may follow it.
note() {
    [ -z "$(tail -c 1 "$run/changes")" ] &&
        printf '%s\t%s\t%s\t%s\t%s\tend\n' "$1" "$2" "${3:--}" "${4:--}" "${5:--}" >>"$run/changes" || return 1
    sync "$run/changes" 2>/dev/null || true
}

as_user() {
    user=${1%:*} group=${1#*:} && shift
    if [ "$(id -u)" = "$user" ]; then "$@"; else setpriv --reuid "$user" --regid "$group" --clear-groups "$@"; fi
}

# Prints the mount points at which a container or a chroot has files that are not its own.
shared_mounts() {
    [ -r /proc/self/mountinfo ] || return 0
    top=$(sed -n 's|^[^ ]* [^ ]* \([^ ]* [^ ]*\) / .*|\1|p' /proc/self/mountinfo | tail -n 1)
    [ -z "$top" ] || [ -e /.dockerenv ] || [ -e /run/.containerenv ] ||
        [ -n "${container:-}${KUBERNETES_SERVICE_HOST:-}" ] || return 0
    sed 's/\\/\\0/g' /proc/self/mountinfo | while read -r _ _ device root point more; do
        case "$point $device $root $more" in
            '/ '* | "$point ${top%/}$point "* | "$point $device / "*' - tmpfs '*) ;;
            *) printf '%b\n' "$point" ;;
        esac
    done
}

# Reads real paths, and fails if one is below such a mount.
are_own() {
    points=$(shared_mounts | tr '\n' '\t')
    while IFS= read -r file; do
        # A package may name /usr/lib as /lib.
        case $file in /lib*) [ ! -L /lib ] || file=/usr$file ;; esac
        others=$points
        while [ -n "$others" ]; do
            point=${others%%"$tab"*} others=${others#*"$tab"}
            case $file/ in "$point"/*)
                say "$point is a volume or a mount from the host, so $file is not changed."
                return 1
                ;;
            esac
        done
    done
}

is_packaged() { grep -qxF -e "$1" -e "${1#/usr}" /var/lib/dpkg/info/*.list 2>/dev/null; }

# Reads a package's paths, and keeps each file that no installed package could give back.
keep_unpackaged() {
    while IFS= read -r file; do
        file=${file#.} && file=${file#/}
        if [ -d "/$file" ]; then
            continue
        elif [ -L "/$file" ]; then
            [ ! -e "/$file" ] || is_packaged "$(readlink -f "/$file")" || printf 'link  %s\n' "$file"
        elif [ -f "/$file" ]; then
            printf '%s  %s\n' "$(md5sum <"/$file" | cut -c 1-32)" "$file"
        fi
    done >"$run/sums" || return 1
    [ -s "$run/sums" ] || return 0
    { echo none; cat /var/lib/dpkg/info/*.md5sums 2>/dev/null | grep -Fxf "$run/sums"; } >"$run/packaged"
    grep -Fxvf "$run/packaged" "$run/sums" | while IFS= read -r line; do
        file=/${line#*  }
        ! exists "$run/old$file" || continue
        mkdir -p "$run/old${file%/*}" && cp -a "$file" "$run/old$file" && note kept "$file" || exit 1
    done
}

# A driver must fit its kernel module, and no undo can bring an older version back.
keeps_its_version() {
    name=$(dpkg-deb --field "$1" Package):$(dpkg-deb --field "$1" Architecture) new=$(dpkg-deb --field "$1" Version)
    old=$(dpkg-query -W -f '${Status} ${Version}' "$name" 2>/dev/null)
    case $old in '' | *' not-installed '* | *' config-files '* | *" $new") return 0 ;; esac
    say "This would change $name from version ${old##* } to $new. That is left for you to decide."
    return 1
}

# apt calls this with the packages that it is about to unpack, and stops if it fails.
before_unpacking() {
    cat >"$run/archives" && : >"$run/files" || return 1
    while IFS= read -r archive; do
        keeps_its_version "$archive" && dpkg-deb --fsys-tarfile "$archive" | tar -t >>"$run/files" || return 1
    done <"$run/archives"
    sed -n 's|^\.\(.*[^/]\)$|\1|p' "$run/files" | are_own && keep_unpackaged <"$run/files" || return 1
    while IFS= read -r archive; do
        note package "$(dpkg-deb --field "$archive" Package)" || return 1
    done <"$run/archives"
}

has_changed() {
    say "$1 has changed since, so it is left as it is."
    return 1
}

# FILE BEFORE AFTER COPY. A rename needs no room, and a running program never misses the file.
undo_replacement() {
    case $(mark "$1") in
        "$2") [ "$4" = - ] || rm -f "$4" ;;
        "$3") if [ "$2" = none ]; then rm -f "$1"; else mv -f "$4" "$1"; fi ;;
        *) return 2 ;;
    esac
}

# FROM TO STATE
undo_move() {
    if ! exists "$2"; then
        exists "$1" || has_changed "$2"
    elif exists "$1" || [ "$(mark "$2")" != "$3" ]; then
        has_changed "$1"
    else
        mv "$2" "$1"
    fi
}

# COMMAND FORMAT FILE BEFORE AFTER
undo_setting() {
    case $(stat -Lc "$2" "$3") in "$4") ;; "$5") "$1" "$4" "$3" ;; *) has_changed "$3" ;; esac
}

undo_step() {
    case $1 in
        scratch) rm -f "$2" ;;
        directory) ! exists "$2" || rmdir "$2" 2>/dev/null || has_changed "$2" ;;
        replaced) undo_replacement "$2" "$3" "$4" "$5" || has_changed "$2" ;;
        # The old cache would lose the libraries that came later.
        indexed) has_indexed=yes; undo_replacement "$2" "$3" "$4" "$5" || { is_index_stale=yes && rm -f "$5"; } ;;
        renamed) undo_move "$2" "$3" "$4" ;;
        renewed) ! exists "$3" || { { ! exists "$2" || as_user "$4" mv "$2" "$3.new"; } && as_user "$4" mv "$3" "$2"; } ;;
        chmod) undo_setting chmod %a "$2" "$3" "$4" ;;
        chgrp) undo_setting chgrp %g "$2" "$3" "$4" ;;
        overwritten) [ "$(mark "$2")" != "$3" ] || { cp -a "$run/old$2" "$2.cldoctor" && mv -f "$2.cldoctor" "$2"; } ;;
        kept) [ "$(mark "$2")" = "$(mark "$run/old$2")" ] || { say "$2 stays as it is. The old one is $run/old$2"; false; } ;;
        package) say "The package $2 stays installed." && false ;;
        *) say "This is not undone: $2" && false ;;
    esac
}

# It writes only empty files, so it works on a full disk, and can be run again.
undo_run() {
    grep -n '' "$run/changes" | sed '1!G;h;$!d' | {
        is_whole=yes has_indexed=no is_index_stale=no
        while IFS=$tab read -r step file before after copy end; do
            if [ -e "$run/undone.${step%%:*}" ]; then
                continue
            elif [ "$end" != end ] && [ "${step%%:*}" -gt "$(wc -l <"$run/changes")" ]; then
                continue
            elif undo_step "${step#*:}" "$file" "$before" "$after" "$copy" </dev/null; then
                touch "$run/undone.${step%%:*}" 2>/dev/null
            else
                is_whole=no
            fi
        done
        [ "$has_indexed$is_whole" != yesno ] && [ "$is_index_stale" = no ] || ldconfig -X || is_whole=no
        [ "$is_whole" = yes ]
    }
}

numbers_of_runs() {
    for directory in "$records"/[0-9]*; do [ ! -d "$directory" ] || echo "${directory##*/}"; done | sort -nr
}

undo() {
    export PATH="$PATH:/usr/sbin:/sbin" LC_ALL=C
    records=$(dirname "$0") status=0
    if command -v flock >/dev/null; then exec 9<"$records" && flock 9; fi
    # shellcheck disable=SC2046 # They are numbers.
    [ $# -gt 0 ] || set -- $(numbers_of_runs)
    for number; do
        run=$records/$number
        [ -d "$run" ] || { say "There is no run $number in $records."; return 1; }
        [ -s "$run/changes" ] || continue
        if undo_run; then
            say "Run $number is undone."
        else
            say "Run $number is undone, except for what is named above."
            status=1
        fi
    done
    return "$status"
}

case ${0##*/}:${1:-} in
    undo.sh:--before-unpacking) run=$CLDOCTOR_RUN && before_unpacking ;;
    undo.sh:*) undo "$@" ;;
esac
