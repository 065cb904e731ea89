#!/bin/sh
# Measures what watching a program's OpenCL calls costs on PoCL, and prints Markdown.
# Exits 1 if a target is missed, 2 if it cannot measure.
# Usage: bench/calls.sh CLDOCTOR
set -eu

LAUNCHES=200000
ROUNDS=11
MAX_GROWTH_KIB=1024

cldoctor=$1
bench=$(dirname "$(realpath "$0")")
work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT
trap 'exit 2' HUP INT TERM
cd "$work"
missed=0
cc -w -O2 -pthread "$bench/../fixtures/drivers/user.c" -lOpenCL -o user || exit 2
run="$cldoctor run --probe none"
$run -- ./user ok $LAUNCHES | grep -q "launched $LAUNCHES kernels" || exit 2

judge() {
    if awk "BEGIN { exit !($1) }"; then verdict=met; else verdict=MISSED missed=1; fi
}

# The processor time of the command and all its children, in milliseconds.
processor_time() {
    hyperfine --shell none --runs 1 --export-csv times "$1" >output 2>&1 || { cat output >&2; exit 2; }
    awk -F , 'NR == 2 { printf "%.0f", ($5 + $6) * 1000 }' times
}

median() { cut -d ' ' -f "$1" rounds | sort -n | sed -n "$(((ROUNDS + 1) / 2))p"; }

for _ in $(seq $ROUNDS); do
    alone=$(processor_time "./user ok $LAUNCHES")
    watched=$(processor_time "$run -- ./user ok $LAUNCHES")
    alone_more=$((alone - $(processor_time "./user ok 1")))
    watched_more=$((watched - $(processor_time "$run -- ./user ok 1")))
    awk "BEGIN { printf \"%s %s %.2f %s %s %.2f\\n\", $watched, $alone, $watched / $alone, \
        $watched_more, $alone_more, $watched_more / $alone_more }"
done >rounds
echo "| Measure | Watched | Baseline | Its time | Ratio | At most | Target |"
echo "|---|--:|---|--:|--:|--:|---|"
judge "$(median 3) <= 1.1"
echo "| Processor time for 200,000 launches | $(median 1) ms | The program alone | $(median 2) ms | $(median 3) | 1.1 | $verdict |"
echo "| The same, less that of a run with one launch | $(median 4) ms | The program alone | $(median 5) ms | $(median 6) | | |"

"$bench/race" $ROUNDS 3 "$run -- ./user ok 1" "$run --no-calls -- ./user ok 1" >result || exit 2
read -r watched plain ratio <result
judge "$ratio <= 1"
echo "| Time for a program with one launch | $watched ms | \`--no-calls\` | $plain ms | $ratio | 1 | $verdict |"

# The shell reads the peak of its parent, which is cldoctor.
peak_kib() {
    # shellcheck disable=SC2016 # For that shell to expand.
    $run -- sh -c './user ok "$0" && grep VmHWM /proc/$PPID/status >peak' "$1" >/dev/null || exit 2
    awk '{ print $2 }' peak
}

few=$(peak_kib 2000) many=$(peak_kib 2000000)
judge "$many - $few <= $MAX_GROWTH_KIB"
printf '\n| Peak memory after 2,000 launches | After 2,000,000 | Growth at most | Target |\n|--:|--:|--:|---|\n'
echo "| $few KiB | $many KiB | $MAX_GROWTH_KIB KiB | $verdict |"
exit $missed
