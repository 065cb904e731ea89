#!/bin/sh
# Times a program under `cldoctor run` and under strace with the same calls chosen, and prints Markdown.
# hyperfine runs inside, so the diagnosis at the end is not counted. Exits 1 if a target is missed, 2 if it cannot measure.
# Usage: bench/program.sh CLDOCTOR
set -eu

ROUNDS=11
# From a short run to one that is 20 times as long.
MAX_GROWTH_KIB=1024

cldoctor=$1
work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT
trap 'exit 2' HUP INT TERM
cd "$work"
missed=0

echo 'import argparse, asyncio, decimal, email.mime.text, http.client, json, logging, sqlite3, unittest' >imports.py
echo 'for _ in range(5000): open("/etc/passwd", "rb").read()' >reads.py
cat >server.py <<'END'
import os, sys
for number in range(int(sys.argv[1])):
    os.system(":")
    print("request", number, flush=True)
    for part in range(50):
        try: open(f"/absent/{number}/lib{part}.so")
        except OSError: pass
END

# milliseconds SCRIPT [WATCHER...]
milliseconds() {
    script=$1
    shift
    "$@" hyperfine --shell none --warmup 1 --runs 3 --export-csv times "/usr/bin/python3 $script" >output 2>&1 || { cat output >&2; exit 2; }
    awk -F , 'NR == 2 { printf "%.1f", $4 * 1000 }' times
}

median() { cut -d ' ' -f "$1" rounds | sort -n | sed -n "$(((ROUNDS + 1) / 2))p"; }

# row TITLE SCRIPT
row() {
    for _ in $(seq $ROUNDS); do
        alone=$(milliseconds "$2")
        ours=$(milliseconds "$2" "$cldoctor" run --)
        theirs=$(milliseconds "$2" strace -f --seccomp-bpf -o /dev/null -e trace=open,openat,openat2,write,writev)
        awk "BEGIN { printf \"%s %s %s %.2f\\n\", $alone, $ours, $theirs, $ours / $theirs }"
    done >rounds
    if awk "BEGIN { exit !($(median 4) <= 1) }"; then verdict=met; else verdict=MISSED missed=1; fi
    echo "| $1 | $(median 1) ms | $(median 2) ms | $(median 3) ms | $(median 4) | 1 | $verdict |"
}

# The shell reads the peak of its parent, which is cldoctor.
peak_kib() {
    # shellcheck disable=SC2016 # For that shell to expand.
    "$cldoctor" run -- sh -c '/usr/bin/python3 server.py "$0" && grep VmHWM /proc/$PPID/status >peak' "$1" >/dev/null || exit 2
    awk '{ print $2 }' peak
}

echo "| Program | Alone | Under cldoctor | Under strace | Ratio to strace | At most | Target |"
echo "|---|--:|--:|--:|--:|--:|---|"
row "Python imports nine modules" imports.py
row "5,000 file reads" reads.py

short=$(peak_kib 250) long=$(peak_kib 5000)
if [ $((long - short)) -le $MAX_GROWTH_KIB ]; then verdict=met; else verdict=MISSED missed=1; fi
printf '\nA server starts children, prints, and misses 50 new files for each child.\n\n'
echo "| Peak memory after 250 children | After 5,000 | Growth at most | Target |"
echo "|--:|--:|--:|---|"
echo "| $short KiB | $long KiB | $MAX_GROWTH_KIB KiB | $verdict |"
exit $missed
