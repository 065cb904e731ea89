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

const MOUNT: &str = "mount it with `mount -o loop,ro FILE DIR`, and use --root DIR";
const UNPACK_UBI: &str = "give the build's root tarball, or unpack it with \
    `ubireader_extract_files FILE` and use --root";
const CONVERT: &str = "convert it with `qemu-img convert -O raw FILE disk.img`";

/// The place, the mark and the format. A boot sector's mark is last, since FAT has it too.
const READABLE: [(usize, &[u8], Format); 7] = [
    (0, b"hsqs", Format::Squashfs),
    (512, b"EFI PART", Format::Table),
    (4096, b"EFI PART", Format::Table),
    (1080, b"\x53\xef", Format::Ext4),
    (54, b"FAT1", Format::Fat),
    (82, b"FAT32", Format::Fat),
    (510, b"\x55\xaa", Format::Table),
];

/// The place, the mark, what it is, and what to do about it.
const UNREADABLE: [(usize, &[u8], &str, &str); 20] = [
    (
        0,
        b"LUKS\xba\xbe",
        "encrypted with LUKS",
        "open it with `cryptsetup open FILE NAME`, and give /dev/mapper/NAME",
    ),
    (0, b"UBI#", "UBI with UBIFS", UNPACK_UBI),
    (0, b"\x31\x18\x10\x06", "UBIFS", UNPACK_UBI),
    (
        0,
        b"\x85\x19",
        "JFFS2",
        "unpack it with `jefferson -d DIR FILE`, and use --root DIR",
    ),
    (
        0,
        b"\x45\x3d\xcd\x28",
        "cramfs",
        "unpack it with `fsck.cramfs --extract=DIR FILE`, and use --root DIR",
    ),
    (0, b"XFSB", "XFS", MOUNT),
    (
        0,
        b"07070",
        "a cpio archive",
        "unpack it with `cpio -id -D DIR <FILE`, and use --root DIR",
    ),
    (
        0,
        b"7z\xbc\xaf\x27\x1c",
        "a 7-Zip archive",
        "unpack it with `7z x FILE`",
    ),
    (
        0,
        b"Rar!\x1a\x07",
        "a RAR archive",
        "unpack it with `unrar x FILE`",
    ),
    (0, b"QFI\xfb", "a qcow2 image", CONVERT),
    (0, b"KDMV", "a VMDK image", CONVERT),
    (0, b"vhdxfile", "a VHDX image", CONVERT),
    (64, b"\x7f\x10\xda\xbe", "a VDI image", CONVERT),
    (
        0,
        b"RKFW",
        "a Rockchip update image",
        "give its rootfs.img, from the build or from `rkImageMaker -unpack` and `afptool -unpack`",
    ),
    (
        0,
        b"\xd0\x0d\xfe\xed",
        "a device tree or FIT image",
        "give a device tree with --board",
    ),
    (
        1024,
        b"\xe2\xe1\xf5\xe0",
        "EROFS",
        "unpack it with `fsck.erofs --extract=DIR FILE`, and use --root DIR",
    ),
    (1024, b"\x10\x20\xf5\xf2", "F2FS", MOUNT),
    (0x10040, b"_BHRfS_M", "btrfs", MOUNT),
    (
        512,
        b"LABELONE",
        "an LVM volume",
        "start it with `losetup -fP FILE; vgchange -ay`, and give its logical volume",
    ),
    (
        4096,
        b"gDla",
        "Android's super partition",
        "unpack it with `lpunpack FILE DIR`",
    ),
];

impl Format {
    pub fn of(start: &[u8]) -> Option<Self> {
        let has = |at: usize, mark: &[u8]| start.get(at..at + mark.len()) == Some(mark);
        let mut unreadable = UNREADABLE.into_iter();
        if let Some((.., what, advice)) = unreadable.find(|(at, mark, ..)| has(*at, mark)) {
            return Some(Self::Unreadable(what, advice));
        }
        let mut readable = READABLE.into_iter();
        let found = readable.find(|(at, mark, _)| has(*at, mark));
        found.map(|(.., format)| format)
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
