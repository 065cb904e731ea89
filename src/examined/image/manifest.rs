//! Which image a store holds: Docker's `manifest.json`, or an OCI index (opencontainers/image-spec). A store may hold
//! several, for several architectures, and only one is examined.

use std::collections::{BTreeMap, HashSet};

use anyhow::{Context, Result, anyhow, bail};
use serde::Deserialize;

use super::limits::{self, MAX_MANIFESTS};
use super::store::Store;
use crate::text;

pub const DOCKER_MANIFEST: &str = "manifest.json";
pub const OCI_INDEX: &str = "index.json";
const NAME_ANNOTATIONS: [&str; 2] = ["io.containerd.image.name", "org.opencontainers.image.ref.name"];

pub struct LayerFile {
    pub name: String,
    pub size: Option<u64>,
}

pub struct Image {
    pub settings: Settings,
    /// Base first.
    pub layers: Vec<LayerFile>,
}

/// Go writes `null` for what is empty, hence the options here and below.
#[derive(Default, Deserialize)]
#[serde(rename_all = "PascalCase")]
pub struct Settings {
    pub user: Option<String>,
    pub env: Option<Vec<String>>,
    pub working_dir: Option<String>,
}

#[derive(Deserialize)]
struct Config {
    config: Option<Settings>,
    os: Option<String>,
}

#[derive(Deserialize)]
#[serde(rename_all = "PascalCase")]
struct DockerManifest {
    config: String,
    repo_tags: Option<Vec<String>>,
    layers: Option<Vec<String>>,
    layer_sources: Option<BTreeMap<String, Descriptor>>,
}

/// An index or an image's manifest.
#[derive(Deserialize)]
struct OciManifest {
    manifests: Option<Vec<Descriptor>>,
    config: Option<Descriptor>,
    layers: Option<Vec<Descriptor>>,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Descriptor {
    digest: String,
    media_type: Option<String>,
    size: Option<u64>,
    platform: Option<Platform>,
    annotations: Option<BTreeMap<String, String>>,
}

#[derive(Deserialize, PartialEq)]
struct Platform {
    architecture: Option<String>,
    variant: Option<String>,
    os: Option<String>,
}

/// An image whose files are all there.
struct Candidate {
    name: Option<String>,
    manifest: String,
    platform: Platform,
    config: String,
}

impl Descriptor {
    fn path(&self) -> String {
        format!("blobs/{}", self.digest.replacen(':', "/", 1))
    }

    /// Attestations are marked `unknown/unknown`.
    fn is_for_linux(&self) -> bool {
        self.platform.as_ref().is_none_or(|platform| is_linux(&platform.os))
    }

    fn name(&self) -> Option<String> {
        NAME_ANNOTATIONS.iter().find_map(|key| self.annotations.as_ref()?.get(*key).cloned())
    }

    /// Signatures and other artifacts have manifests too, with a configuration or layers of their own types.
    fn has_type(&self, marks: &[&str]) -> bool {
        self.media_type.as_ref().is_none_or(|stated| marks.iter().any(|mark| stated.contains(mark)))
    }
}

fn is_linux(os: &Option<String>) -> bool {
    matches!(os.as_deref(), None | Some("" | "linux" | "android"))
}

/// In Go's words.
fn this_architecture() -> &'static str {
    match std::env::consts::ARCH {
        "x86_64" => "amd64",
        "x86" => "386",
        "aarch64" => "arm64",
        "powerpc64" => "ppc64le",
        "loongarch64" => "loong64",
        same => same,
    }
}

/// A gate that examined one image of several would pass the others unseen.
fn several(names: &[&str]) -> anyhow::Error {
    let shown: Vec<_> = names.iter().take(8).map(|name| text::printable(&text::shorten(name, 100))).collect();
    let more = if names.len() > shown.len() { ", ..." } else { "" };
    anyhow!("it holds {} images ({}{more}); save the one to examine by itself", names.len(), shown.join(", "))
}

/// Docker 25 and later write both forms. Only `manifest.json` always names the image that was saved.
pub fn choose(store: &mut Store) -> Result<Image> {
    if store.has(DOCKER_MANIFEST)? {
        from_docker_manifest(store)
    } else if store.has(OCI_INDEX)? {
        from_oci_index(store)
    } else {
        bail!("it holds parts of an image, but neither {DOCKER_MANIFEST} nor {OCI_INDEX}")
    }
}

fn settings(store: &mut Store, config: &str) -> Result<Settings> {
    let config: Config = store.document(config)?;
    if !is_linux(&config.os) {
        bail!("it is an image for {}, not for Linux", text::printable(&config.os.unwrap_or_default()));
    }
    Ok(config.config.unwrap_or_default())
}

fn from_docker_manifest(store: &mut Store) -> Result<Image> {
    let mut images: Vec<DockerManifest> = store.document(DOCKER_MANIFEST)?;
    let mut seen = HashSet::new();
    images.retain(|image| seen.insert(image.config.clone()));
    if images.len() > 1 {
        let names = images.iter().map(|image| image.repo_tags.iter().flatten().next().unwrap_or(&image.config));
        return Err(several(&names.map(String::as_str).collect::<Vec<_>>()));
    }
    let image = images.pop().with_context(|| format!("its {DOCKER_MANIFEST} names no image"))?;
    let sources = image.layer_sources.unwrap_or_default();
    let sizes: BTreeMap<_, _> = sources.values().filter_map(|source| Some((source.path(), source.size?))).collect();
    let layers = image.layers.into_iter().flatten().map(|name| LayerFile { size: sizes.get(&name).copied(), name });
    Ok(Image { layers: layers.collect(), settings: settings(store, &image.config)? })
}

fn from_oci_index(store: &mut Store) -> Result<Image> {
    let mut candidates = candidates(store)?;
    let mut seen = HashSet::new();
    candidates.retain(|candidate| seen.insert(candidate.config.clone()));
    let names = text::unique(candidates.iter().filter_map(|candidate| candidate.name.as_deref()));
    if names.len() > 1 {
        return Err(several(&names));
    }
    let native =
        candidates.iter().find(|candidate| candidate.platform.architecture.as_deref() == Some(this_architecture()));
    let chosen = native.or(candidates.first()).context("its index names no image for Linux")?;
    let rivals = candidates.iter().filter(|other| other.platform == chosen.platform);
    let rivals: Vec<&str> = rivals.map(|rival| rival.name.as_deref().unwrap_or(&rival.manifest)).collect();
    if rivals.len() > 1 {
        return Err(several(&rivals));
    }
    let manifest: OciManifest = store.document(&chosen.manifest)?;
    let layers = manifest.layers.iter().flatten().map(|layer| LayerFile { name: layer.path(), size: layer.size });
    Ok(Image { layers: layers.collect(), settings: settings(store, &chosen.config)? })
}

/// In the index's order. Another platform's files are often left out, so a gap is an error only if all have one.
fn candidates(store: &mut Store) -> Result<Vec<Candidate>> {
    let mut pending = vec![(OCI_INDEX.to_owned(), None, None)];
    let (mut found, mut seen, mut gaps) = (Vec::new(), HashSet::new(), Vec::new());
    while let Some((path, name, platform)) = pending.pop() {
        if !store.has(&path)? {
            gaps.push(("manifest", path));
            continue;
        }
        let manifest: OciManifest = store.document(&path)?;
        for listed in manifest.manifests.into_iter().flatten().rev().filter(Descriptor::is_for_linux) {
            if seen.insert(listed.path()) {
                let (path, name) =
                    (listed.path(), name.clone().or(listed.name().map(|name| text::shorten(&name, 256))));
                pending.push((path, name, listed.platform));
            }
            if seen.len() > MAX_MANIFESTS {
                bail!(limits::exceeded(format!("{MAX_MANIFESTS} manifests")));
            }
        }
        let layers = manifest.layers.unwrap_or_default();
        let is_image = |config: &Descriptor| {
            config.has_type(&["image.config", "container.image"]) && layers.iter().all(|layer| layer.has_type(&["tar"]))
        };
        let Some(config) = manifest.config.filter(is_image).map(|config| config.path()) else { continue };
        let mut gap = None;
        for (role, file) in
            layers.iter().map(|layer| ("layer", layer.path())).chain([("configuration", config.clone())])
        {
            if !store.has(&file)? {
                gap = Some((role, file));
                break;
            }
        }
        if let Some(gap) = gap {
            // A missing layer says more than the manifests of platforms that were never saved.
            gaps.insert(0, gap);
            continue;
        }
        let stated: Platform = store.document(&config)?;
        if is_linux(&stated.os) {
            found.push(Candidate { name, manifest: path, platform: platform.unwrap_or(stated), config });
        }
    }
    match gaps.first() {
        Some((role, file)) if found.is_empty() => {
            bail!("the {role} {} is missing", text::printable(&text::shorten(file, 200)))
        }
        _ => Ok(found),
    }
}
