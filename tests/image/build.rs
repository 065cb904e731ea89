//! Builders for archives, and ways to open them.

use std::collections::BTreeMap;
use std::io::Write;
use std::path::Path;
use std::sync::LazyLock;

use cldoctor::rules::Rules;
use cldoctor::target::{Target, Wanted};
use cldoctor::tree::Kind;
use proptest::test_runner::{Config, RngSeed};
use serde_json::{Value, json};
use tar::{EntryType, Header};

pub static WANTED: LazyLock<Wanted> =
    LazyLock::new(|| cldoctor::gather::wanted_files(&Rules::built_in().unwrap()));

pub struct Tar(tar::Builder<Vec<u8>>);

pub fn tar() -> Tar {
    Tar(tar::Builder::new(Vec::new()))
}

/// Sets the name's bytes directly, since the tar crate refuses the odd ones.
pub fn header(kind: EntryType, path: &[u8], size: u64) -> Header {
    let mut header = Header::new_gnu();
    header.as_old_mut().name[..path.len()].copy_from_slice(path);
    header.set_entry_type(kind);
    header.set_mode(0o755);
    header.set_size(size);
    header
}

impl Tar {
    pub fn raw(mut self, mut header: Header, data: &[u8]) -> Self {
        header.set_cksum();
        self.0.append(&header, data).unwrap();
        self
    }

    pub fn entry(self, kind: EntryType, path: impl AsRef<[u8]>, data: impl AsRef<[u8]>) -> Self {
        self.raw(
            header(kind, path.as_ref(), data.as_ref().len() as u64),
            data.as_ref(),
        )
    }

    pub fn file(self, path: impl AsRef<[u8]>, data: impl AsRef<[u8]>) -> Self {
        self.entry(EntryType::Regular, path, data)
    }

    pub fn directory(self, path: &str) -> Self {
        self.entry(EntryType::Directory, path, "")
    }

    fn link(self, kind: EntryType, path: &str, to: &str) -> Self {
        let mut header = header(kind, path.as_bytes(), 0);
        header.set_link_name_literal(to).unwrap();
        self.raw(header, &[])
    }

    pub fn symlink(self, path: &str, to: &str) -> Self {
        self.link(EntryType::Symlink, path, to)
    }

    pub fn hard_link(self, path: &str, to: &str) -> Self {
        self.link(EntryType::Link, path, to)
    }

    pub fn pax(mut self, records: &[(&str, &[u8])]) -> Self {
        self.0
            .append_pax_extensions(records.iter().copied())
            .unwrap();
        self
    }

    pub fn end(self) -> Vec<u8> {
        self.0.into_inner().unwrap()
    }
}

pub fn gzip(bytes: &[u8]) -> Vec<u8> {
    let mut encoder = flate2::write::GzEncoder::new(Vec::new(), flate2::Compression::fast());
    encoder.write_all(bytes).unwrap();
    encoder.finish().unwrap()
}

/// Two frames, with a skippable one between them.
pub fn zstd(bytes: &[u8]) -> Vec<u8> {
    let frame =
        |part| ruzstd::encoding::compress_to_vec(part, ruzstd::encoding::CompressionLevel::Fastest);
    let (first, second) = bytes.split_at(bytes.len() / 2);
    [
        frame(first),
        b"\x50\x2a\x4d\x18\x02\0\0\0hi".to_vec(),
        frame(second),
    ]
    .concat()
}

pub fn xz(bytes: &[u8]) -> Vec<u8> {
    let mut writer =
        lzma_rust2::XzWriter::new(Vec::new(), lzma_rust2::XzOptions::with_preset(0)).unwrap();
    writer.write_all(bytes).unwrap();
    writer.finish().unwrap()
}

pub type Packing = fn(&[u8]) -> Vec<u8>;
pub const PACKINGS: [Packing; 4] = [<[u8]>::to_vec, gzip, zstd, xz];

/// As Docker wrote it before version 25, with the manifest last.
pub fn docker_save(layers: &[Vec<u8>], settings: Value) -> Vec<u8> {
    let names: Vec<String> = (0..layers.len())
        .map(|index| format!("{index:064x}/layer.tar"))
        .collect();
    let mut archive = tar();
    for (index, layer) in layers.iter().enumerate().rev() {
        archive = match layers[..index].iter().position(|earlier| earlier == layer) {
            Some(first) => archive.symlink(&names[index], &format!("../{}", names[first])),
            None => archive.file(&names[index], layer),
        };
    }
    let manifest = json!([{ "Config": "config.json", "RepoTags": null, "Layers": names }]);
    let archive = archive.file("config.json", json!({ "config": settings }).to_string());
    archive.file("manifest.json", manifest.to_string()).end()
}

#[derive(Default)]
pub struct Layout(pub BTreeMap<String, Vec<u8>>);

impl Layout {
    /// Gives its descriptor.
    pub fn blob(&mut self, bytes: impl Into<Vec<u8>>) -> Value {
        let (bytes, digest) = (bytes.into(), format!("{:064x}", self.0.len()));
        let descriptor = json!({ "digest": format!("sha256:{digest}"), "size": bytes.len() });
        self.0.insert(format!("blobs/sha256/{digest}"), bytes);
        descriptor
    }

    pub fn image(&mut self, os: &str, architecture: &str, layers: &[Vec<u8>]) -> Value {
        let layers: Vec<Value> = layers
            .iter()
            .map(|layer| self.blob(layer.clone()))
            .collect();
        let platform = json!({ "os": os, "architecture": architecture });
        let config = self.blob(platform.to_string());
        let mut descriptor = self.blob(json!({ "config": config, "layers": layers }).to_string());
        descriptor["platform"] = platform;
        descriptor
    }

    pub fn index(&mut self, manifests: &[Value]) -> &mut Self {
        self.0.insert(
            "oci-layout".into(),
            br#"{"imageLayoutVersion":"1.0.0"}"#.into(),
        );
        self.0.insert(
            "index.json".into(),
            json!({ "manifests": manifests }).to_string().into(),
        );
        self
    }

    pub fn tar(&self) -> Vec<u8> {
        self.0
            .iter()
            .fold(tar(), |archive, (name, bytes)| archive.file(name, bytes))
            .end()
    }

    pub fn write(&self, directory: &Path) {
        std::fs::create_dir_all(directory.join("blobs/sha256")).unwrap();
        self.0
            .iter()
            .for_each(|(name, bytes)| std::fs::write(directory.join(name), bytes).unwrap());
    }
}

pub fn open(archive: &[u8]) -> Result<Target, String> {
    let file = tempfile::NamedTempFile::new().unwrap();
    std::fs::write(&file, archive).unwrap();
    Target::image(file.path().to_str().unwrap(), &WANTED.clone().into())
        .map_err(|error| format!("{error:#}"))
}

pub fn open_piped(archive: &[u8]) -> Result<Target, String> {
    let directory = tempfile::tempdir().unwrap();
    let pipe = directory.path().join("pipe");
    nix::unistd::mkfifo(&pipe, nix::sys::stat::Mode::S_IRWXU).unwrap();
    std::thread::scope(|scope| {
        // The write fails when the reader refuses the archive early.
        scope.spawn(|| std::fs::write(&pipe, archive).is_ok());
        Target::image(pipe.to_str().unwrap(), &WANTED.clone().into())
            .map_err(|error| format!("{error:#}"))
    })
}

/// Read in place, and as a stream.
pub fn open_both_ways(archive: &[u8]) -> [Target; 2] {
    [open(archive).unwrap(), open_piped(archive).unwrap()]
}

#[track_caller]
pub fn assert_refused(archive: &[u8], cause: &str) {
    for result in [open(archive), open_piped(archive)] {
        let refusal = result
            .err()
            .unwrap_or_else(|| panic!("accepted, but expected: {cause}"));
        assert!(refusal.contains(cause), "expected: {cause}\ngot: {refusal}");
    }
}

/// Each path with a file's text, `/` for a directory, or `-> TO` for a link.
pub fn listing(target: &Target) -> BTreeMap<String, String> {
    let (mut all, mut pending) = (BTreeMap::new(), vec!["/".to_owned()]);
    while let Some(directory) = pending.pop() {
        for (name, kind) in target.list(&directory).unwrap_or_default() {
            let path = cldoctor::path::join(&directory, &name);
            pending.extend((kind == Kind::Directory).then(|| path.clone()));
            let value = match kind {
                Kind::Directory => Some("/".to_owned()),
                Kind::Link => target.link(&path).map(|to| format!("-> {to}")),
                _ => target.text(&path),
            };
            all.insert(path, value.unwrap_or_else(|| "unreadable".to_owned()));
        }
    }
    all
}

pub fn seeded(cases: u32) -> Config {
    Config {
        cases,
        rng_seed: RngSeed::Fixed(1),
        failure_persistence: None,
        ..Config::default()
    }
}
