#!/bin/sh
# Installs cldoctor @VERSION@ for this system. It needs no root, and BusyBox is enough.
#   CLDOCTOR_URL      the address of the directory that has the release files
#   CLDOCTOR_PREFIX   where to put it, below bin/. The default is ~/.local, or /usr/local for root
# Nothing runs before the last line, so a copy of this script that was cut short does nothing.
set -eu

SUMS='@SUMS@'
url=${CLDOCTOR_URL:-'@URL@'}

fail() { echo "cldoctor was not installed: $*" >&2; exit 1; }
has() { command -v "$1" >/dev/null 2>&1; }

# A 64-bit kernel may run a 32-bit system, so the shell's ELF class decides.
architecture() {
    class=$(dd if="$(command -v sh)" bs=1 skip=4 count=1 2>/dev/null | tr '\001\002' 12)
    case $(uname -m):$class in
        x86_64:2) echo x86_64 ;;
        aarch64:2) echo aarch64 ;;
        aarch64:1 | armv[78]*:1) echo armv7 ;;
        *:1) fail "there is no file for a 32-bit system on $(uname -m). Build it with cargo." ;;
        *) fail "there is no file for $(uname -m). Build it with cargo." ;;
    esac
}

default_prefix() {
    if [ -n "${TERMUX_VERSION:-}" ]; then
        echo "$PREFIX"
    elif [ "$(id -u)" = 0 ]; then
        echo /usr/local
    elif [ -n "${HOME:-}" ]; then
        echo "$HOME/.local"
    else
        fail "HOME is not set. Set CLDOCTOR_PREFIX to a directory that you may write to."
    fi
}

# download ADDRESS FILE
download() {
    if has curl; then
        curl --fail --silent --show-error --location --output "$2" "$1"
    elif has wget; then
        wget -q -O "$2" "$1"
    else
        fail "it needs curl or wget."
    fi
}

main() {
    [ -n "$url" ] || fail "set CLDOCTOR_URL to the address of the release files."
    has sha256sum || fail "it needs sha256sum to check the download."
    name=cldoctor-$(architecture)
    wanted=$(echo "$SUMS" | sed -n "s/  $name\$//p")
    [ -n "$wanted" ] || fail "this release has no $name."
    directory=${CLDOCTOR_PREFIX:-$(default_prefix)}/bin
    # Beside its place, so that one rename replaces an older cldoctor.
    if ! mkdir -p "$directory" || ! file=$(mktemp "$directory/.cldoctor.XXXXXX"); then
        fail "cannot write to $directory. Set CLDOCTOR_PREFIX to another directory."
    fi
    trap 'rm -f "$file"' EXIT
    trap 'exit 1' HUP INT TERM
    download "${url%/}/$name" "$file" || fail "the download of ${url%/}/$name failed."
    found=$(sha256sum <"$file")
    [ "${found%% *}" = "$wanted" ] || fail "$name has the wrong checksum. It was cut short, changed, or is of another release."
    chmod 755 "$file"
    version=$("$file" --version) || fail "it does not start in $directory. Is that mounted noexec?"
    mv -f "$file" "$directory/cldoctor"
    echo "Installed $version as $directory/cldoctor"
    case :$PATH: in
        *:"$directory":*) ;;
        *) echo "To run it by its name: export PATH=\"$directory:\$PATH\"" ;;
    esac
}

{ main; }
