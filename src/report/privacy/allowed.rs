//! The allow-lists: what each string of the facts may keep, and which words and directories are the
//! same on every system.

use std::collections::HashMap;
use std::sync::LazyLock;

use crate::advice::node::POWERFUL_GROUPS;
use crate::elf::ARCHITECTURES;
use crate::path;
use crate::rules::Rules;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Class {
    /// A vendor's word, such as a symbol, a library or a chip.
    Public,
    /// Paths, with colons between them.
    Path,
    /// A variable's value: paths, and plain words.
    Value,
    /// Lines that a driver or the kernel wrote.
    Text,
    /// It may have its builder's name.
    Version,
    /// Its owner chose it.
    Name,
}

const SYSTEM_TREES: &str = "/usr /lib /lib32 /lib64 /libx32 /bin /sbin /etc /dev /sys /proc \
    /boot /run /nix /snap /vendor /system /system_ext /odm /apex /product /linkerconfig \
    /data/local /data/data/com.termux";
const USUAL_WORDS: &str = "home opt bin var tmp gnu root nobody localhost app mnt srv media \
    users data net nfs local share src include build cache kcache config site packages dist x86 \
    sdk work workspace latest slim stable rootfs img wic tar gz xz zst service slice scope keep \
    groups dialout plugdev users generic dirty devel cloud raspi lowlatency standard microsoft \
    dfsg really cpython sh bash env cldoctor dpkg apt lists status info lock ssl cert ssh crontab \
    messagebus postdrop postfix syslog input kvm sgx netdev lxd libvirt tss uuidd systemd journal \
    network resolve timesync coredump oom";

fn class_named(names: &[(&str, Class); 5], name: &str) -> Class {
    names
        .iter()
        .find(|(known, _)| *known == name)
        .map_or(Class::Name, |(_, class)| *class)
}

/// The class of a place of the facts, by its last two keys. `formats/privacy.txt` lists them.
pub fn class(place: &str) -> Option<Class> {
    static CLASSES: LazyLock<HashMap<&str, Class>> = LazyLock::new(|| {
        let names = [
            ("public", Class::Public),
            ("path", Class::Path),
            ("value", Class::Value),
            ("text", Class::Text),
            ("version", Class::Version),
        ];
        let lines = include_str!("../../../formats/privacy.txt")
            .lines()
            .filter_map(|line| line.split_once(": "));

        lines
            .flat_map(|(name, places)| {
                places
                    .split(' ')
                    .map(move |place| (place, class_named(&names, name)))
            })
            .collect()
    });
    let start = place.rmatch_indices('.').nth(1).map_or(0, |(at, _)| at + 1);
    CLASSES.get(&place[start..]).copied()
}

/// Masking a user called "debian" or "nvidia" everywhere would change the diagnosis, and hide
/// nobody.
pub fn is_common(word: &str) -> bool {
    let of_machines = ARCHITECTURES
        .iter()
        .flat_map(|known| [known.name, known.debian, known.triplet]);
    let mut usual = USUAL_WORDS
        .split_whitespace()
        .chain(of_machines.flat_map(|name| name.split(['-', '_'])));
    // Under a mask, such a group would be advised.
    POWERFUL_GROUPS.contains(&word)
        || Rules::is_common_word(word)
        || usual.any(|known| known.eq_ignore_ascii_case(word))
}

pub fn is_library(name: &str) -> bool {
    name.contains(".so") && path::soname_parts(name).is_some()
        || name.starts_with("ld.so")
        || name.ends_with(".icd")
}

fn is_known_word(word: &str) -> bool {
    is_common(word)
        || word.len() < 12
            && word
                .split(char::is_numeric)
                .all(|part| part.len() < 2 || is_common(part))
}

/// It is made of common words and short numbers, or is a library's name.
pub fn is_plain(name: &str) -> bool {
    is_library(name)
        || name
            .split(|c: char| !c.is_alphanumeric())
            .all(is_known_word)
}

pub fn is_of_the_system(file: &str) -> bool {
    SYSTEM_TREES
        .split_whitespace()
        .any(|tree| path::is_within(file, tree))
}
