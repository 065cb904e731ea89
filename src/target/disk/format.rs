//! What a disk or partition holds, told by its first bytes.

/// Enough to reach every mark.
pub const MARK_BYTES: usize = 66 << 10;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Format {
    Table,
    Ext4,
    Squashfs,
    Fat,
    /// What it is, and what to do about it.
    Unreadable(&'static str, &'static str),
}

const USE_TARBALL: &str = "give the build's root tarball instead, or mount it and use --root";

/// The place, the mark and the format. A boot sector's mark is last, since FAT has it too.
const MARKS: [(usize, &[u8], Format); 18] = [
    (0, b"hsqs", Format::Squashfs),
    (
        0,
        b"LUKS\xba\xbe",
        Format::Unreadable(
            "encrypted with LUKS",
            "open it with cryptsetup, mount it and use --root",
        ),
    ),
    (
        0,
        b"UBI#",
        Format::Unreadable("UBI with UBIFS, which cldoctor does not read", USE_TARBALL),
    ),
    (
        0,
        b"\x31\x18\x10\x06",
        Format::Unreadable("UBIFS, which cldoctor does not read", USE_TARBALL),
    ),
    (
        0,
        b"XFSB",
        Format::Unreadable("XFS, which cldoctor does not read", USE_TARBALL),
    ),
    (
        0,
        b"07070",
        Format::Unreadable(
            "a cpio archive, which cldoctor does not read",
            "unpack it and use --root",
        ),
    ),
    (
        0,
        b"\x3a\xff\x26\xed",
        Format::Unreadable("an Android sparse image", "convert it with simg2img first"),
    ),
    (
        0,
        b"QFI\xfb",
        Format::Unreadable(
            "a qcow2 image",
            "convert it with `qemu-img convert -O raw` first",
        ),
    ),
    (
        0,
        b"\xd0\x0d\xfe\xed",
        Format::Unreadable(
            "a device tree or FIT image",
            "give a device tree with --board",
        ),
    ),
    (512, b"EFI PART", Format::Table),
    (1080, b"\x53\xef", Format::Ext4),
    (
        1024,
        b"\xe2\xe1\xf5\xe0",
        Format::Unreadable("EROFS, which cldoctor does not read", USE_TARBALL),
    ),
    (
        1024,
        b"\x10\x20\xf5\xf2",
        Format::Unreadable("F2FS, which cldoctor does not read", USE_TARBALL),
    ),
    (
        0x10040,
        b"_BHRfS_M",
        Format::Unreadable("btrfs, which cldoctor does not read", USE_TARBALL),
    ),
    (
        512,
        b"LABELONE",
        Format::Unreadable("an LVM volume", USE_TARBALL),
    ),
    (54, b"FAT1", Format::Fat),
    (82, b"FAT32", Format::Fat),
    (510, b"\x55\xaa", Format::Table),
];

impl Format {
    pub fn of(start: &[u8]) -> Option<Self> {
        MARKS
            .iter()
            .find(|(at, mark, _)| start.get(*at..).is_some_and(|rest| rest.starts_with(mark)))
            .map(|(.., format)| *format)
    }

    pub fn name(self) -> &'static str {
        match self {
            Self::Table => "a partition table",
            Self::Ext4 => "ext4",
            Self::Squashfs => "squashfs",
            Self::Fat => "FAT",
            Self::Unreadable(what, _) => what,
        }
    }
}
