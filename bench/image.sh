#!/bin/sh
# Times `cldoctor --image` against `tar -t` on a 1 GB image, and checks its memory and its scaling.
# Usage: bench/image.sh CLDOCTOR
# Needs hyperfine, GNU time, GNU tar and find, gzip, and 5 GB in TMPDIR. Exits 1 if a target is missed.
set -eu

IMAGE_BYTES=1000000000
LAYERS=4
MAX_RATIO=1.5
MAX_MIB=128
FEW_ENTRIES=50000

[ $# -eq 1 ] || { echo "usage: $0 CLDOCTOR" >&2; exit 2; }
for tool in "$1" hyperfine /usr/bin/time tar gzip sha256sum; do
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

# This machine's own programs, libraries, headers and data, in their natural mix and split into layers.
# A machine with too little gives them again under another name.
make_layers() {
    find /usr /etc -xdev -readable \( -type f -o -type l -o -type d \) -printf '%s %P/\t%H\n' 2>/dev/null |
        awk -F '\t' -v total=$IMAGE_BYTES -v layers=$LAYERS '
            { space = index($1, " "); size[NR] = substr($1, 1, space - 1) + 512
              name[NR] = substr($2, 2) "/" substr($1, space + 1); sub(/\/+$/, "", name[NR]); all += size[NR] }
            END {
                # Of a larger system, an even sample; the C library and the loaders always.
                share = total / all
                for (round = 0; sum < total && NR > 0; round++)
                    for (i = 1; i <= NR && (round == 0 || sum < total); i++) {
                        due += share
                        if (due < 1 && name[i] !~ /\/(ld-linux|libc\.so|libOpenCL)|^etc\/|^usr\/bin\/env$/) continue
                        if (due >= 1) due -= int(due)
                        layer = int(sum * layers / total)
                        print name[i] > ("list." round "." (layer < layers ? layer : layers - 1))
                        sum += size[i]
                    }
            }'
    mkdir plain gzip
    for list in list.*; do
        round=${list#list.}
        rename='s,^,,'
        [ "${round%.*}" = 0 ] || rename="s,^,opt/copy${round%.*}/,S"
        tar -cf "plain/$round.tar" -C / --no-recursion --hard-dereference --transform "$rename" \
            --verbatim-files-from -T "$work/$list"
    done
    for link in bin lib lib64 sbin; do
        [ ! -L "/$link" ] || tar -rf plain/0.0.tar -C / "$link"
    done
    for layer in plain/*.tar; do
        gzip -c "$layer" >"gzip/${layer#plain/}"
    done
}

# Packs the layers in directory $1 as $1.tar, in the form that `docker save` writes.
save() {
    mkdir -p "$1.image/blobs/sha256"
    names=
    for layer in "$1"/*.tar; do
        name=blobs/sha256/$(sha256sum "$layer" | cut -d ' ' -f 1)
        ln "$layer" "$1.image/$name"
        names="${names:+$names,}\"$name\""
    done
    echo '{"os":"linux","config":{"Env":["PATH=/usr/bin"]}}' >"$1.image/config.json"
    echo "[{\"Config\":\"config.json\",\"Layers\":[$names]}]" >"$1.image/manifest.json"
    tar -cf "$1.tar" -C "$1.image" blobs config.json manifest.json
}

# An image of $1 times FEW_ENTRIES empty files, a hundred to a directory.
make_entries() {
    if [ ! -d files ]; then
        seq -f 'files/package-%g' $((FEW_ENTRIES / 100)) | xargs mkdir -p
        for directory in files/*; do seq -f "$directory/module-%g.py" 99; done | xargs touch
    fi
    mkdir "entries$1"
    for copy in $(seq "$1"); do
        tar -cf "entries$1/$copy.tar" --transform "s,^files,usr/share/copy$copy," files
    done
    save "entries$1"
}

# Sets $mib. A run that gives no diagnosis must not pass for a fast one.
measure_memory() {
    status=0
    /usr/bin/time -f %M -o memory ./cldoctor --image "$1" >output 2>&1 || status=$?
    [ $status -le 1 ] || { cat output >&2; exit 2; }
    mib=$((($(tail -n 1 memory) + 1023) / 1024))
}

# row TITLE ARCHIVE BASELINE_TITLE BASELINE_COMMAND MAX_RATIO ROUNDS
row() {
    measure_memory "$2"
    "$bench/race" "$6" 2 "./cldoctor --image $2" "$4" >result
    awk -v title="$1" -v baseline="$3" -v limit="$5" -v mib="$mib" -v max_mib=$MAX_MIB '
        {
            met = $3 <= limit && mib <= max_mib
            printf "| %s | %.0f ms | %s | %.0f ms | %.2f | %s | %d MiB | %s |\n",
                title, $1, baseline, $2, $3, limit, mib, met ? "met" : "MISSED"
            exit !met
        }' result || missed=1
}

echo "Making the images..." >&2
make_layers
save plain
save gzip
make_entries 1
make_entries 10
sync

entries=$(for layer in plain/*.tar; do tar -tf "$layer"; done | wc -l)
echo "The image: $(($(wc -c <plain.tar) / 1000000)) MB, $entries entries; with gzip $(($(wc -c <gzip.tar) / 1000000)) MB."
echo "Median times with a warm page cache. Peak memory may be $MAX_MIB MiB."
echo
echo "| Input | cldoctor | Baseline | Its time | Ratio | At most | Peak memory | Target |"
echo "|---|--:|---|--:|--:|--:|--:|---|"
row "Plain layers" plain.tar "tar -t" "sh -c 'for layer in plain/*; do tar -tf \$layer; done'" $MAX_RATIO 11
row "gzip layers" gzip.tar "tar -tz" "sh -c 'for layer in gzip/*; do tar -tzf \$layer; done'" $MAX_RATIO 3
row "$((FEW_ENTRIES * 10)) entries" entries10.tar "$FEW_ENTRIES entries" "./cldoctor --image entries1.tar" 10 15
exit $missed
