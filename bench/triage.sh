#!/bin/sh
# Times `cldoctor triage` on 1,000 reports against a shell loop over `--from`, and on ten times as many.
# Usage: bench/triage.sh CLDOCTOR
# Needs GNU time. Exits 1 if a target is missed.
set -eu

MAX_MIB=64
MAX_GROWTH=12

[ $# -eq 1 ] || { echo "usage: $0 CLDOCTOR" >&2; exit 2; }
binary=$(realpath "$(command -v "$1")")
released=$(dirname "$(realpath "$0")")/../fixtures/released
work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT
trap 'exit 2' HUP INT TERM
cd "$work"

# measure COMMAND...: prints its seconds and MiB. Its exit status must be 1, since the reports have errors.
measure() {
    /usr/bin/time -f '%e %M' -o measured "$@" >output 2>&1 || [ $? = 1 ] || { cat output >&2; exit 2; }
    awk 'END { print $1, int($2 / 1024) + 1 }' measured
}

mkdir saved many
for archive in "$released"/*.tar.xz; do tar -xf "$archive" -C saved --strip-components 2 --wildcards '*/reports/*'; done
mkdir many/0
for round in 1 2 3 4; do for file in saved/*; do echo "$file many/0/$round-${file#*/}"; done; done | head -n 1000 | xargs -n 2 ln
for copy in 1 2 3 4 5 6 7 8 9; do cp -al many/0 many/$copy; done

# shellcheck disable=SC2016 # For the inner shell.
loop=$(measure sh -c 'for file in many/0/*; do "$0" --from "$file"; done' "$binary")
few=$(measure "$binary" triage many/0)
many=$(measure "$binary" triage many)
echo "| Reports | Time | Peak memory | At most | Target |"
echo "|--:|--:|--:|---|---|"
echo "$loop $few $many" | awk -v mib=$MAX_MIB -v growth=$MAX_GROWTH '{
    first = $3 <= $1 && $4 <= mib; second = $5 <= growth * $3 && $6 <= mib
    printf "| 1,000 | %s s | %s MiB | %s s, a loop over `--from`; %s MiB | %s |\n", $3, $4, $1, mib, first ? "met" : "MISSED"
    printf "| 10,000 | %s s | %s MiB | %s times the above | %s |\n", $5, $6, growth, second ? "met" : "MISSED"
    exit !(first && second)
}'
