#!/bin/sh
# The changes. Each goes into the record before it is made, with the functions of record.sh.
# shellcheck disable=SC2154 # flow.sh sets $run.

# KIND PATH ...
announce() {
    directory=$(readlink -f "${2%/*}/") && printf '%s\n' "${directory%/}/${2##*/}" | are_own && note "$@"
}

make_directory() {
    [ -z "$1" ] || [ -d "$1" ] || { make_directory "${1%/*}" && announce directory "$1" && mkdir "$1"; }
}

name_copy() {
    copy=1
    while exists "${1%/*}/SAVED_PREFIX${1##*/}.$copy"; do copy=$((copy + 1)); done
    copy=${1%/*}/SAVED_PREFIX${1##*/}.$copy
}

rename_file() { announce renamed "$1" "$2" "$(mark "$1")" && mv "$1" "$2"; }

set_aside() { ! exists "$1" || { name_copy "$1" && rename_file "$1" "$copy"; }; }

renew_cache() { ! exists "$1" || { name_copy "$1" && announce renewed "$1" "$copy" "$2" && as_user "$2" mv "$1" "$copy"; }; }

# The new file is made beside the old one, as $new, since the disk may be full.
prepare() {
    new=${1%/*}/SAVED_PREFIXnew
    make_directory "${1%/*}" && announce scratch "$new" && rm -f "$new"
}

# Puts $new in the place of a file, with one rename. The old file stays beside it.
replace() {
    [ -f "$1" ] || { [ -L "$1" ] && [ ! -d "$1" ]; } || set_aside "$1" || return 1
    old_mark=$(mark "$1") new_mark=$(mark "$new") copy=-
    [ -n "$new_mark" ] || return 1
    [ "$old_mark" != "$new_mark" ] || { rm -f "$new"; return; }
    [ "$old_mark" = none ] || name_copy "$1"
    announce "${2:-replaced}" "$1" "$old_mark" "$new_mark" "$copy" || return 1
    if [ "$copy" != - ]; then
        ln "$1" "$copy" 2>/dev/null || cp -a "$1" "$copy" || return 1
    elif ln "$new" "$1" 2>/dev/null; then
        # After a rename, fuse-overlayfs would forget that the image's file of this name was deleted.
        rm -f "$new" && return
    fi
    mv -f "$new" "$1"
}

write_line() {
    if [ -f "$1" ] && [ "$(wc -c <"$1")" -eq $((${#2} + 1)) ] && [ "$(cat "$1")" = "$2" ]; then return 0; fi
    prepare "$1" && printf '%s\n' "$2" >"$new" && replace "$1"
}

append_line() {
    if [ -f "$1" ] && grep -qxF -e "$2" "$1"; then return 0; fi
    prepare "$1" && { [ ! -f "$1" ] || cp -pL "$1" "$new"; } || return 1
    if [ -s "$new" ] && [ -n "$(tail -c 1 "$new")" ]; then echo >>"$new" || return 1; fi
    printf '%s\n' "$2" >>"$new" && replace "$1"
}

make_link() {
    if [ "$(readlink "$2")" = "$1" ]; then return 0; fi
    prepare "$2" && ln -s "$1" "$new" && replace "$2"
}

move_file() {
    if ! exists "$1" || { [ -d "$1" ] && exists "$2"; }; then return 0; fi
    set_aside "$2" && rename_file "$1" "$2"
}

# Adds bits, in octal, to a file's mode.
add_to_mode() {
    old=$(stat -Lc %a "$1") && mode=$(printf %o $((0$old | $2))) || return 1
    [ "$mode" = "$old" ] || { announce chmod "$(readlink -f "$1")" "$old" "$mode" && chmod "$mode" "$1"; }
}

# The user who made the script may not have been able to see whose it is.
make_readable() {
    [ "$(stat -Lc %u "$1")" = "$(stat -c %u /)" ] || { say "This does not belong to root, so it stays closed."; return 1; }
    if [ -d "$1" ] || [ $((0$(stat -Lc %a "$1") & 0111)) != 0 ]; then add_to_mode "$1" 0555; else add_to_mode "$1" 0444; fi
}

give_to_group() {
    gid=$({ getent group "$2" 2>/dev/null || grep "^$2:" /etc/group; } | cut -d : -f 3)
    [ -n "$gid" ] && announce chgrp "$(readlink -f "$1")" "$(stat -Lc %g "$1")" "$gid" && chgrp "$gid" "$1" &&
        add_to_mode "$1" 060
}

change_groups() { echo /etc/group | are_own && note command "$*" && "$@"; }

# Does what ldconfig does, one step at a time. Its dry run says which links it would make or move.
index_libraries() {
    ldconfig -NXv 2>/dev/null | while IFS= read -r line; do
        case $line in
            /*) libraries=${line%%:*} ;;
            *' -> '*)
                line=${line#?} && link=$libraries/${line%% -> *}
                # shellcheck disable=SC3013 # Every shell has it.
                if [ "$link" -ef "$libraries/${line#* -> }" ] || { [ -e "$link" ] && [ ! -L "$link" ]; }; then continue; fi
                # ldconfig goes on too where it cannot write.
                make_link "${line#* -> }" "$link" || true
                ;;
        esac
    done
    prepare /etc/ld.so.cache && announce scratch "$new~" && ldconfig -X -C "$new" && replace /etc/ld.so.cache indexed
}

# dpkg can only finish all that is pending, so it may do so only if all of that is among the arguments.
finish_dpkg() {
    pending=$(dpkg-query -W -f '${Status} ${Package}\n' | sed -En 's/.* (unpacked|half-[a-z]+) //p')
    for package in $pending; do
        case " $* " in *" $package "* | *" $package:"*) continue ;; esac
        say "dpkg was interrupted, and has not finished $package. Check that, and run: dpkg --configure -a"
        return 1
    done
    [ -n "$pending$(ls /var/lib/dpkg/updates 2>/dev/null)" ] || return 0
    # It fails for a package that lacks a dependency, which apt brings next.
    note command 'dpkg --configure -a' && { dpkg --force-confold --configure -a 9<&- || true; }
}

# apt asks nothing, and first lets the record check each package and keep each file that it would replace.
keeping_files() {
    # shellcheck disable=SC2016 # For apt's shell.
    CLDOCTOR_RUN=$run "$@" -o Dpkg::Options::=--force-confdef -o Dpkg::Options::=--force-confold \
        -o 'DPkg::Pre-Install-Pkgs::=sh "$CLDOCTOR_RUN/../undo.sh" --before-unpacking' 9<&-
}

# Reads the lines in which a dry run names upgrades.
has_no_upgrade() { ! grep . >&2 || { say 'This would upgrade a package. That is left for you to decide.'; return 1; }; }

# Lets the undo bring back the user's own files that a package has written over. The arguments are the damaged ones.
note_overwritten() {
    sed -n "s/^kept$tab\([^$tab]*\).*/\1/p" "$run/changes" | while IFS= read -r file; do
        # shellcheck disable=SC3013 # Every shell has it.
        for damaged; do [ ! "$damaged" -ef "$file" ] || continue 2; done
        [ "$(mark "$file")" = "$(mark "$run/old$file")" ] || note overwritten "$file" "$(mark "$file")"
    done
}

# apt reports success for a package that it cannot download.
is_restored() {
    [ -e "$1" ] || { say "A file is still missing. Get its package in the installed version, or upgrade it yourself."; return 1; }
}
