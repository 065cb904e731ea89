#!/bin/sh
# Times `cldoctor --image` on a 4 GiB disk image, against `--root` on its tree and against each decompressor.
# Usage: bench/disk.sh CLDOCTOR
# Needs hyperfine, GNU time, mke2fs, sfdisk, the compressors, and 3 GB in TMPDIR. Exits 1 if a target is missed.
set -eu

MAX_MIB=128
TREE_BYTES=300000000

[ $# -eq 1 ] || { echo "usage: $0 CLDOCTOR" >&2; exit 2; }
PATH=$PATH:/usr/sbin:/sbin
for tool in "$1" hyperfine /usr/bin/time mke2fs sfdisk fallocate gzip xz zstd; do
    command -v "$tool" >/dev/null || { echo "$0: cannot find $tool" >&2; exit 2; }
done
binary=$(realpath "$(command -v "$1")")
bench=$(dirname "$(realpath "$0")")
work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT
trap 'exit 2' HUP INT TERM
cd "$work"
ln -s "$binary" cldoctor
missed=0

# row TITLE IMAGE BASELINE MAX_RATIO EXTRA_MS ROUNDS
row() {
    /usr/bin/time -f %M -o memory ./cldoctor --image "$2" >output 2>&1 || { cat output >&2; exit 2; }
    "$bench/race" "$6" 2 "./cldoctor --image $2" "$3" >result
    awk -v title="$1" -v baseline="${3% *}" -v limit="$4" -v extra="$5" -v kib="$(cat memory)" -v max_mib=$MAX_MIB '
        {
            met = $1 <= limit * $2 + extra && kib <= max_mib * 1024
            printf "| %s | %.0f ms | `%s` | %.0f ms | %.2f | %s | %.0f MiB | %s |\n",
                title, $1, baseline, $2, $3, limit (extra ? " and " extra " ms" : ""), kib / 1024, met ? "met" : "MISSED"
            exit !met
        }' result || missed=1
}

# The most KiB that the unnamed temporary files of one run take on disk.
temporary_kib() {
    mkdir -p temporary
    TMPDIR=$PWD/temporary ./cldoctor --image "$1" >/dev/null &
    while kill -0 $! 2>/dev/null; do
        find /proc/$!/fd -lname "$PWD/temporary/*" -exec stat -L -c '%i %b' {} + 2>/dev/null |
            sort -u | awk '{ kib += $2 / 2 } END { print int(kib) }'
    done | sort -n | tail -n 1
    wait $!
}

echo "Making the images..." >&2
"$bench/make-root" root 3 20 500 0
# This machine's own programs and data are the bulk.
mkdir root/srv
find /usr/bin /usr/share -xdev -readable -type f -printf '%s %p\n' 2>/dev/null |
    awk -v total=$TREE_BYTES '(sum += $1) < total { sub(/^[0-9]+ \//, ""); print }' |
    tar -C / -c --verbatim-files-from -T - | tar -C root/srv -x
truncate -s 4G card.img
printf 'label: gpt\n,\n' | sfdisk -q card.img
mke2fs -qF -t ext4 -E offset=1048576 -d root card.img 4000M
gzip -k card.img
xz -k -1 card.img
zstd -q card.img
sync

echo "The disk has 4 GiB, with $(du -sm root | cut -f 1) MiB in $(find root | wc -l) files. Peak memory may be $MAX_MIB MiB."
echo
echo "| Input | cldoctor | Baseline | Its time | Ratio | At most | Peak memory | Target |"
echo "|---|--:|---|--:|--:|--:|--:|---|"
row Plain card.img "./cldoctor --root root" 2 200 11
row gzip card.img.gz "gzip -dc card.img.gz" 1.5 0 1
row xz card.img.xz "xz -dc card.img.xz" 1.5 0 1
row zstd card.img.zst "zstd -dc card.img.zst" 1.5 0 3

fallocate --dig-holes card.img
data=$(du -k card.img | cut -f 1)
used=$(temporary_kib card.img.xz)
[ "$used" -gt 0 ] || { echo "$0: no temporary file was seen" >&2; exit 2; }
if [ "$used" -le "$data" ]; then verdict=met; else verdict=MISSED missed=1; fi
echo
echo "| Temporary space for the xz image | Data in the disk | Target |"
echo "|--:|--:|---|"
echo "| $used KiB | $data KiB | $verdict |"
exit $missed
