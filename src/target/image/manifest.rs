//! Which image a store holds: Docker's `manifest.json`, or an OCI index
//! (opencontainers/image-spec). A store may hold several, for several architectures, and only one
//! is examined.

use std::collections::{BTreeMap, HashSet};

use anyhow::{Context, Result, anyhow, bail};
use serde::Deserialize;

use super::limits::{self, MAX_MANIFESTS};
use super::store::Store;
use crate::text;

pub const DOCKER_MANIFEST: &str = "manifest.json";
pub const OCI_INDEX: &str = "index.json";
const NAME_ANNOTATIONS: [&str; 2] = [
    "io.containerd.image.name",
    "org.opencontainers.image.ref.name",
];

pub struct LayerFile {
    pub name: String,
    pub size: Option<u64>,
}

pub struct Image {
    pub settings: Settings,
    /// Base first.
    pub layers: Vec<LayerFile>,
    /// Said where the store has several.
    pub chosen_platform: Option<String>,
}

/// Go writes `null` for what is empty, hence the options here and below.
#[derive(Clone, Default, Deserialize)]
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

impl Platform {
    fn name(&self) -> String {
        let parts = ["linux"].into_iter().chain(
            self.architecture
                .iter()
                .chain(&self.variant)
                .map(String::as_str),
        );
        text::shorten(&parts.collect::<Vec<_>>().join("/"), 100)
    }

    /// `wanted` is `[linux/]ARCHITECTURE[/VARIANT]`, in Docker's words, Debian's or the kernel's.
    fn is(&self, wanted: &str) -> bool {
        let wanted = wanted.trim_start_matches("linux/");
        let (architecture, variant) = wanted.split_once('/').unwrap_or((wanted, ""));
        let has_variant =
            variant.is_empty() || self.variant.as_deref().is_none_or(|own| own == variant);
        has_variant && self.architecture.as_deref() == Some(in_dockers_words(architecture))
    }
}

fn lacks_platform(wanted: &str, present: Vec<String>) -> anyhow::Error {
    anyhow!(
        "it has no image for {wanted}, only for {}",
        text::and_list(text::unique(present))
    )
}

impl Descriptor {
    fn path(&self) -> String {
        format!("blobs/{}", self.digest.replacen(':', "/", 1))
    }

    /// Attestations are marked `unknown/unknown`.
    fn is_for_linux(&self) -> bool {
        self.platform
            .as_ref()
            .is_none_or(|platform| is_linux(&platform.os))
    }

    fn name(&self) -> Option<String> {
        NAME_ANNOTATIONS
            .iter()
            .find_map(|key| self.annotations.as_ref()?.get(*key).cloned())
    }

    /// Signatures and other artifacts have manifests too, with a configuration or layers of their
    /// own types.
    fn has_type(&self, marks: &[&str]) -> bool {
        self.media_type
            .as_ref()
            .is_none_or(|stated| marks.iter().any(|mark| stated.contains(mark)))
    }
}

fn is_linux(os: &Option<String>) -> bool {
    matches!(os.as_deref(), None | Some("" | "linux" | "android"))
}

fn in_dockers_words(architecture: &str) -> &str {
    match architecture {
        "armhf" | "armel" | "armv7" | "armv7l" => "arm",
        "x86_64" => "amd64",
        "x86" | "i386" | "i686" => "386",
        "aarch64" => "arm64",
        "powerpc64" | "ppc64el" => "ppc64le",
        "loongarch64" => "loong64",
        same => same,
    }
}

/// A gate that examined one image of several would pass the others unseen.
fn several(names: &[&str]) -> anyhow::Error {
    let shown: Vec<_> = names
        .iter()
        .take(8)
        .map(|name| text::printable(&text::shorten(name, 100)))
        .collect();
    let more = if names.len() > shown.len() {
        ", ..."
    } else {
        ""
    };
    anyhow!(
        "it holds {} images ({}{more}); save the one to examine by itself",
        names.len(),
        shown.join(", ")
    )
}

/// containerd's store names one platform there, even one whose layers it does not have.
fn has_all_layers(store: &mut Store, image: &Image) -> bool {
    image
        .layers
        .iter()
        .all(|layer| store.has(&layer.name).unwrap_or(false))
}

/// Docker 25 and later write both forms. Only `manifest.json` always names the image that was
/// saved.
pub fn choose(store: &mut Store, platform: Option<&str>) -> Result<Image> {
    if store.has(DOCKER_MANIFEST)? {
        let image = from_docker_manifest(store, platform);

        let is_usable = image
            .as_ref()
            .is_ok_and(|image| has_all_layers(store, image));
        if !is_usable
            && store.has(OCI_INDEX)?
            && let Ok(other) = from_oci_index(store, platform)
        {
            return Ok(other);
        }
        image
    } else if store.has(OCI_INDEX)? {
        from_oci_index(store, platform)
    } else {
        bail!("it holds parts of an image, but neither {DOCKER_MANIFEST} nor {OCI_INDEX}")
    }
}

fn settings(store: &mut Store, config: &str) -> Result<Settings> {
    let config: Config = store.document(config)?;
    if !is_linux(&config.os) {
        bail!(
            "it is an image for {}, not for Linux",
            text::printable(&config.os.unwrap_or_default())
        );
    }
    Ok(config.config.unwrap_or_default())
}

fn from_docker_manifest(store: &mut Store, platform: Option<&str>) -> Result<Image> {
    let mut images: Vec<DockerManifest> = store.document(DOCKER_MANIFEST)?;
    let mut seen = HashSet::new();
    images.retain(|image| seen.insert(image.config.clone()));
    if let Some(wanted) = platform {
        let platforms = images
            .iter()
            .map(|image| store.document(&image.config))
            .collect::<Result<Vec<Platform>>>()?;
        images = images
            .into_iter()
            .zip(&platforms)
            .filter(|(_, own)| own.is(wanted))
            .map(|(image, _)| image)
            .collect();
        if images.is_empty() {
            return Err(lacks_platform(
                wanted,
                platforms.iter().map(Platform::name).collect(),
            ));
        }
    }
    if images.len() > 1 {
        let names = images.iter().map(|image| {
            image
                .repo_tags
                .iter()
                .flatten()
                .next()
                .unwrap_or(&image.config)
        });
        return Err(several(&names.map(String::as_str).collect::<Vec<_>>()));
    }
    let image = images
        .pop()
        .with_context(|| format!("its {DOCKER_MANIFEST} names no image"))?;
    let sources = image.layer_sources.unwrap_or_default();
    let sizes: BTreeMap<_, _> = sources
        .values()
        .filter_map(|source| Some((source.path(), source.size?)))
        .collect();
    let layers = image.layers.into_iter().flatten().map(|name| LayerFile {
        size: sizes.get(&name).copied(),
        name,
    });
    Ok(Image {
        layers: layers.collect(),
        settings: settings(store, &image.config)?,
        chosen_platform: None,
    })
}

fn from_oci_index(store: &mut Store, platform: Option<&str>) -> Result<Image> {
    let mut candidates = candidates(store)?;
    let mut seen = HashSet::new();
    candidates.retain(|candidate| seen.insert(candidate.config.clone()));
    let names = text::unique(
        candidates
            .iter()
            .filter_map(|candidate| candidate.name.as_deref()),
    );
    if names.len() > 1 {
        return Err(several(&names));
    }
    let native = candidates
        .iter()
        .find(|candidate| candidate.platform.is(std::env::consts::ARCH));
    let present = text::unique(candidates.iter().map(|candidate| candidate.platform.name()));
    let chosen = match platform {
        Some(wanted) => candidates
            .iter()
            .find(|candidate| candidate.platform.is(wanted))
            .ok_or_else(|| lacks_platform(wanted, present.clone()))?,
        None => native
            .or(candidates.first())
            .context("its index names no image for Linux")?,
    };
    let chosen_platform = if present.len() > 1 {
        Some(format!(
            "{} of {} platforms",
            chosen.platform.name(),
            present.len()
        ))
    } else {
        None
    };
    let rivals = candidates
        .iter()
        .filter(|other| other.platform == chosen.platform);
    let rivals: Vec<&str> = rivals
        .map(|rival| rival.name.as_deref().unwrap_or(&rival.manifest))
        .collect();
    if rivals.len() > 1 {
        return Err(several(&rivals));
    }
    let manifest: OciManifest = store.document(&chosen.manifest)?;
    let layers = manifest.layers.iter().flatten().map(|layer| LayerFile {
        name: layer.path(),
        size: layer.size,
    });
    Ok(Image {
        layers: layers.collect(),
        settings: settings(store, &chosen.config)?,
        chosen_platform,
    })
}

fn is_container_image(layers: &[Descriptor], config: &Descriptor) -> bool {
    config.has_type(&["image.config", "container.image"])
        && layers.iter().all(|layer| layer.has_type(&["tar"]))
}

/// In the index's order. Another platform's files are often left out, so a gap is an error only if
/// all have one.
fn candidates(store: &mut Store) -> Result<Vec<Candidate>> {
    let mut pending = vec![(OCI_INDEX.to_owned(), None, None)];
    let mut found = Vec::new();
    let mut seen = HashSet::new();
    let mut gaps = Vec::new();
    while let Some((path, name, platform)) = pending.pop() {
        if !store.has(&path)? {
            gaps.push(("manifest", path));
            continue;
        }
        let manifest: OciManifest = store.document(&path)?;
        for listed in manifest
            .manifests
            .into_iter()
            .flatten()
            .rev()
            .filter(Descriptor::is_for_linux)
        {
            if seen.insert(listed.path()) {
                let path = listed.path();
                let name = name
                    .clone()
                    .or(listed.name().map(|name| text::shorten(&name, 256)));
                pending.push((path, name, listed.platform));
            }
            if seen.len() > MAX_MANIFESTS {
                bail!(limits::exceeded(format!("{MAX_MANIFESTS} manifests")));
            }
        }
        let layers = manifest.layers.unwrap_or_default();

        let Some(config) = manifest
            .config
            .filter(|config| is_container_image(&layers, config))
            .map(|config| config.path())
        else {
            continue;
        };
        let mut gap = None;
        for (role, file) in layers
            .iter()
            .map(|layer| ("layer", layer.path()))
            .chain([("configuration", config.clone())])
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
            found.push(Candidate {
                name,
                manifest: path,
                platform: platform.unwrap_or(stated),
                config,
            });
        }
    }
    match gaps.first() {
        Some((role, file)) if found.is_empty() => {
            bail!(
                "the {role} {} is missing",
                text::printable(&text::shorten(file, 200))
            )
        }
        _ => Ok(found),
    }
}
