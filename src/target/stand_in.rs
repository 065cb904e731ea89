//! A board that is not here, as the host of a container: its GPU's nodes, and what `/sys` says of
//! them. All its other files are unknown, but for a Compose project's own directory.

use std::collections::BTreeMap;
use std::io;

use super::directory::Directory;
use super::mounts::Mount;
use super::overlay::directory;
use super::user::Ownership;
use super::{Target, TargetKind};
use crate::path;
use crate::tree::{Contents, DeviceNumber, Kind, Meta, Tree};

const KERNELS_OWN: [&str; 3] = ["/dev", "/sys", "/proc"];

pub struct StandInNode {
    pub path: String,
    pub number: DeviceNumber,
    pub ownership: Ownership,
    pub kernel_driver: Option<String>,
}

struct StandIn {
    files: BTreeMap<String, (Meta, Vec<u8>)>,
    project: String,
    here: Directory,
}

impl StandIn {
    fn is_known(real: &str) -> bool {
        real == "/" || KERNELS_OWN.iter().any(|top| path::is_within(real, top))
    }

    /// This machine's files, where they travel with the project.
    fn shared(&self, real: &str) -> io::Result<&Directory> {
        if path::is_within(real, &self.project) || path::is_within(&self.project, real) {
            Ok(&self.here)
        } else {
            Err(io::Error::other("it is mounted from the board"))
        }
    }
}

impl Tree for StandIn {
    fn stat(&self, real: &str) -> io::Result<Meta> {
        match self.files.get(real) {
            Some((meta, _)) => Ok(*meta),
            None if !Self::is_known(real) => self.shared(real)?.stat(real),
            None if KERNELS_OWN.contains(&real)
                || self.files.keys().any(|file| path::is_within(file, real))
                || real == "/" =>
            {
                Ok(directory(0o755))
            }
            None => Err(io::ErrorKind::NotFound.into()),
        }
    }

    fn read_link(&self, real: &str) -> io::Result<String> {
        self.shared(real)?.read_link(real)
    }

    fn list(&self, real: &str) -> io::Result<Vec<(String, Kind)>> {
        if !Self::is_known(real) {
            return self.shared(real)?.list(real);
        }
        let prefix = path::join(real, "");
        let names = crate::text::unique(
            self.files
                .keys()
                .filter_map(|file| file.strip_prefix(&prefix)?.split('/').next()),
        );
        names
            .into_iter()
            .map(|name| Ok((name.to_owned(), self.stat(&path::join(real, name))?.kind)))
            .collect()
    }

    fn open(&self, real: &str) -> io::Result<Box<dyn Contents>> {
        match self.files.get(real) {
            Some((_, content)) => Ok(Box::new(content.clone())),
            None => self.shared(real)?.open(real),
        }
    }
}

struct Empty;

impl Tree for Empty {
    fn stat(&self, real: &str) -> io::Result<Meta> {
        self.list(real).map(|_| directory(0o755))
    }

    fn read_link(&self, _: &str) -> io::Result<String> {
        Err(io::ErrorKind::NotFound.into())
    }

    fn list(&self, real: &str) -> io::Result<Vec<(String, Kind)>> {
        match real {
            "/" => Ok(Vec::new()),
            _ => Err(io::ErrorKind::NotFound.into()),
        }
    }

    fn open(&self, _: &str) -> io::Result<Box<dyn Contents>> {
        Err(io::ErrorKind::NotFound.into())
    }
}

impl Target {
    /// Stands for an image that is not here.
    pub(super) fn empty() -> Self {
        Self::bare(TargetKind::Image, "", Box::new(Empty))
    }

    pub fn stand_in(nodes: &[StandInNode], project: &str) -> Self {
        let mut files = BTreeMap::new();
        for StandInNode {
            path,
            number,
            ownership,
            kernel_driver,
        } in nodes
        {
            let Ownership { mode, uid, gid, .. } = *ownership;
            files.insert(
                path.clone(),
                (
                    Meta {
                        kind: Kind::CharDevice,
                        uid,
                        gid,
                        device: *number,
                        ..directory(mode)
                    },
                    Vec::new(),
                ),
            );
            let name = path.trim_start_matches("/dev/");
            let class = format!(
                "/sys/class/{}/{}",
                if name.starts_with("dri/") {
                    "drm"
                } else {
                    "gpu"
                },
                path::name(path)
            );
            let described = [
                (
                    format!("{class}/uevent"),
                    format!(
                        "DEVNAME={name}\nMAJOR={}\nMINOR={}\n",
                        number.major, number.minor
                    ),
                ),
                (
                    format!("{class}/device/uevent"),
                    kernel_driver
                        .iter()
                        .map(|driver| format!("DRIVER={driver}\n"))
                        .collect(),
                ),
            ];
            files.extend(described.map(|(file, content)| {
                (
                    file,
                    (
                        Meta {
                            kind: Kind::File,
                            ..directory(0o444)
                        },
                        content.into_bytes(),
                    ),
                )
            }));
        }
        let tree = StandIn {
            files,
            project: project.to_owned(),
            here: Directory::new("/"),
        };
        Self {
            mounts: vec![Mount::of("/dev", "devtmpfs")],
            ..Self::bare(TargetKind::Root, "", Box::new(tree))
        }
    }
}
