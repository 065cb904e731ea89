#!/bin/sh
# Times `cldoctor log` on 100 MB of strace with a fault at its very end, and checks its memory.
# Usage: bench/log.sh CLDOCTOR
# Needs GNU time and 200 MB in TMPDIR. Exits 1 if a target is missed.
set -eu

BYTES=100000000
MAX_SECONDS=2
MAX_MIB=32
RUNS=3

[ $# -eq 1 ] || { echo "usage: $0 CLDOCTOR" >&2; exit 2; }
for tool in "$1" /usr/bin/time; do
    command -v "$tool" >/dev/null || { echo "$0: cannot find $tool" >&2; exit 2; }
done
binary=$1
fault=$(dirname "$0")/../fixtures/logs/vivante-strace.log
work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT
trap 'exit 2' HUP INT TERM
missed=0

# As `strace -f -tt` writes it for a busy program, with ever new names of files and libraries.
trace() {
    awk -v total=$BYTES 'BEGIN {
        for (i = 0; written < total; i++) {
            stamp = sprintf("[pid %5d] 10:%02d:%02d.%06d ", 4000 + i % 7, i / 60 % 60, i % 60, i % 1000000)
            text = stamp "openat(AT_FDCWD, \"/opt/app/lib/libplugin" i ".so\", O_RDONLY|O_CLOEXEC) = -1 ENOENT (No such file or directory)\n" \
                stamp "openat(AT_FDCWD, \"/usr/lib/aarch64-linux-gnu/libplugin" i ".so\", O_RDONLY|O_CLOEXEC) = 3\n" \
                stamp "newfstatat(3, \"\", {st_mode=S_IFREG|0644, st_size=69136, ...}, AT_EMPTY_PATH) = 0\n" \
                stamp "mmap(NULL, 71200, PROT_READ, MAP_PRIVATE|MAP_DENYWRITE, 3, 0) = 0xffff9a3e0000\n" \
                stamp "close(3)                          = 0\n" \
                stamp "openat(AT_FDCWD, \"/data/frames/" i ".raw\", O_RDONLY <unfinished ...>\n" \
                stamp "<... openat resumed>)             = 5\n" \
                stamp "read(5, \"P6\\n1920 1080\\n255\\n\\22\\31\\17\\22\\31\\17\"..., 4096) = 4096\n" \
                stamp "ioctl(4, _IOC(_IOC_NONE, 0x75, 0x30, 0), 0xffffd1c2d3a8) = 0\n" \
                stamp "futex(0xaaaae0b51f20, FUTEX_WAKE_PRIVATE, 1) = 1\n"
            printf "%s", text
            written += length(text)
        }
    }'
}

# One row for the log in $work/log: the best time and the highest peak.
measure() {
    cat "$fault" >>"$work/log"
    : >"$work/times"
    for _ in $(seq $RUNS); do
        /usr/bin/time -q -a -o "$work/times" -f '%e %M' "$binary" log "$work/log" >"$work/output" || true
        grep -q libglesv2-vivante1 "$work/output" || { echo "$0: the fault was not found in: $1" >&2; exit 1; }
    done
    awk -v name="$1" -v seconds=$MAX_SECONDS -v mib=$MAX_MIB '
        NR == 1 || $1 < best { best = $1 }
        $2 > peak { peak = $2 }
        END {
            met = best < seconds && peak / 1024 < mib
            printf "| %s | %.2f s | %.1f MiB | %d s, %d MiB | %s |\n", name, best, peak / 1024, seconds, mib, met ? "met" : "MISSED"
            exit !met
        }' "$work/times" || missed=1
}

echo '| Input | Time | Peak memory | Target | Result |'
echo '|---|---|---|---|---|'
trace >"$work/log"
measure '100 MB of strace'
trace | tr '\n' ' ' >"$work/log"
measure 'The same in one line'
exit $missed
