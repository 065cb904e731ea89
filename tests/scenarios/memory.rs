//! A file system in memory, so that a scenario can have device nodes and owners without root.

use std::collections::BTreeMap;
use std::io;

use cldoctor::finding::Action;
use cldoctor::path;
use cldoctor::tree::AclEntry;
use cldoctor::tree::{Contents, DeviceNumber, Kind, Meta, Tree};

#[derive(Clone)]
pub struct Item {
    pub kind: Kind,
    pub mode: u32,
    pub uid: u32,
    pub gid: u32,
    /// For a link, where it points.
    pub content: Vec<u8>,
    pub device: DeviceNumber,
    pub acl: Vec<AclEntry>,
}

impl Item {
    pub fn new(kind: Kind, content: impl Into<Vec<u8>>) -> Self {
        let mode = if kind == Kind::File { 0o644 } else { 0o755 };
        Self {
            kind,
            mode,
            uid: 0,
            gid: 0,
            content: content.into(),
            device: DeviceNumber::default(),
            acl: Vec::new(),
        }
    }
}

#[derive(Clone, Default)]
pub struct Memory(pub BTreeMap<String, Item>);

pub fn needs_real_system(action: &Action) -> bool {
    use Action::{CreateGroup, GiveToGroup, Install, JoinGroup, Ldconfig};
    matches!(
        action,
        Install(_) | Ldconfig | CreateGroup { .. } | GiveToGroup { .. } | JoinGroup { .. }
    )
}

impl Memory {
    /// Follows links in the directory part, which scenarios keep simple.
    pub fn real(&self, file: &str) -> String {
        let mut real = "/".to_owned();
        for part in path::parent(file)
            .split('/')
            .filter(|part| !part.is_empty())
        {
            let next = path::join(&real, part);
            let link = self.0.get(&next).filter(|item| item.kind == Kind::Link);
            real = link.map_or(next, |link| {
                path::join(&real, &String::from_utf8_lossy(&link.content))
            });
        }
        path::join(&real, path::name(file))
    }

    pub fn put(&mut self, file: &str, item: Item) -> &mut Item {
        let file = self.real(file);
        let mut directory = file.as_str();
        while directory != "/" {
            directory = path::parent(directory);
            self.0
                .entry(directory.to_owned())
                .or_insert_with(|| Item::new(Kind::Directory, ""));
        }
        self.0.insert(file.clone(), item);
        self.0.get_mut(&file).unwrap()
    }

    pub fn append(&mut self, file: &str, text: &str) {
        let before = self
            .0
            .get(&self.real(file))
            .map(|item| item.content.clone())
            .unwrap_or_default();
        self.put(file, Item::new(Kind::File, [before, text.into()].concat()));
    }

    pub fn rename(&mut self, from: &str, to: Option<&str>) {
        let from = self.real(from);
        assert!(self.0.contains_key(&from), "{from} does not exist");
        let moved: Vec<_> = self
            .0
            .clone()
            .into_iter()
            .filter(|(file, _)| path::is_within(file, &from))
            .collect();
        self.0.retain(|file, _| !path::is_within(file, &from));
        for (file, item) in moved {
            to.into_iter()
                .for_each(|to| _ = self.put(&format!("{to}{}", &file[from.len()..]), item.clone()));
        }
    }

    /// Does what the fix script would.
    pub fn apply(&mut self, action: &Action) {
        match action {
            Action::WriteLine { file, line, .. } => {
                _ = self.put(file, Item::new(Kind::File, format!("{line}\n")))
            }
            Action::Link { link, to, .. } => _ = self.put(link, Item::new(Kind::Link, to.as_str())),
            Action::Rename { from, to } => self.rename(from, Some(to)),
            Action::MakeReadable { path } => {
                self.0.get_mut(&self.real(path)).unwrap().mode |= 0o555
            }
            Action::AppendLine { file, line } => self.append(file, &format!("{line}\n")),
            other => panic!("{other:?} needs a real system"),
        }
    }

    fn item(&self, real: &str) -> io::Result<&Item> {
        self.0.get(real).ok_or(io::ErrorKind::NotFound.into())
    }
}

impl Tree for Memory {
    fn stat(&self, real: &str) -> io::Result<Meta> {
        let item = self.item(real)?;
        let id = (0, std::ptr::from_ref(item).addr() as u64);
        Ok(Meta {
            kind: item.kind,
            mode: item.mode,
            uid: item.uid,
            gid: item.gid,
            size: item.content.len() as u64,
            id,
            device: item.device,
        })
    }

    fn read_link(&self, real: &str) -> io::Result<String> {
        Ok(String::from_utf8_lossy(&self.item(real)?.content).into_owned())
    }

    fn list(&self, real: &str) -> io::Result<Vec<(String, Kind)>> {
        let below = self
            .0
            .range(real.to_owned()..)
            .take_while(|(file, _)| file.starts_with(real));
        let children = below.filter(|(file, _)| *file != "/" && path::parent(file) == real);
        Ok(children
            .map(|(file, item)| (path::name(file).to_owned(), item.kind))
            .collect())
    }

    fn open(&self, real: &str) -> io::Result<Box<dyn Contents>> {
        Ok(Box::new(self.item(real)?.content.clone()))
    }

    fn acl(&self, real: &str) -> Vec<AclEntry> {
        self.item(real)
            .map(|item| item.acl.clone())
            .unwrap_or_default()
    }
}
