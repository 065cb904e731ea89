#!/bin/sh

exists() { [ -e "$1" ] || [ -L "$1" ]; }

save() {
    exists "$1" || return 0
    copy=1
    while exists "${1%/*}/SAVED_PREFIX${1##*/}.$copy"; do copy=$((copy + 1)); done
    mv "$1" "${1%/*}/SAVED_PREFIX${1##*/}.$copy"
}

write_line() {
    if [ -f "$1" ] && [ "$(wc -c <"$1")" -eq $((${#2} + 1)) ] && [ "$(cat "$1")" = "$2" ]; then return 0; fi
    mkdir -p "${1%/*}" && save "$1" && printf '%s\n' "$2" >"$1"
}

append_line() {
    if [ -f "$1" ] && grep -qxF -e "$2" "$1"; then return 0; fi
    if [ -s "$1" ] && [ -n "$(tail -c 1 "$1")" ]; then echo >>"$1"; fi
    mkdir -p "${1%/*}" && printf '%s\n' "$2" >>"$1"
}

make_link() {
    if [ "$(readlink "$2")" = "$1" ]; then return 0; fi
    mkdir -p "${2%/*}" && save "$2" && ln -s "$1" "$2"
}

move() {
    if ! exists "$1" || { [ -d "$1" ] && exists "$2"; }; then return 0; fi
    save "$2" && mv "$1" "$2"
}

restored() { [ -e "$1" ] || { printf '%s is still missing: reinstall its package from where it came.\n' "$1" >&2; return 1; }; }
