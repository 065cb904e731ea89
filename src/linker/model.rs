//! What differs between the linkers, and the examination of a candidate file that they share. A new
//! linker is one more implementation of this trait.

use std::rc::Rc;

use super::Via;
use crate::elf::{Abi, Defect, Layout, Object};
use crate::path;
use crate::target::Target;
use crate::tree::FileId;
use crate::tree::Miss;

#[derive(Clone)]
pub struct Accepted {
    pub object: Rc<Object>,
    pub id: FileId,
    pub real: String,
}

#[derive(Clone)]
pub struct Refusal {
    pub defect: Defect,
    /// The search ends here, rather than going on to the next place.
    pub fatal: bool,
}

pub type Verdict = Result<Accepted, Refusal>;

/// A file in the modelled process.
#[derive(Clone)]
pub struct Mapped {
    pub path: String,
    pub via: Via,
    pub file: Accepted,
    /// The directory that `$ORIGIN` stands for.
    pub origin: String,
    /// The object that needed it, or that one's parent if it has no search path to hand down.
    pub parent: Option<usize>,
    pub namespace: usize,
}

pub struct Request<'r> {
    pub name: &'r str,
    pub mapped: &'r [Mapped],
    /// The object that lists the name, or calls `dlopen`.
    pub requester: Option<&'r Mapped>,
    pub program: Option<&'r Mapped>,
    /// Empty where it is unset or ignored.
    pub library_path: &'r str,
    /// The name was passed to `dlopen`, rather than listed in `DT_NEEDED`.
    pub is_dlopen: bool,
}

impl<'r> Request<'r> {
    /// The requester, then its parent, and so on.
    pub fn chain(&self) -> impl Iterator<Item = &'r Mapped> {
        std::iter::successors(self.requester, |object| Some(&self.mapped[object.parent?]))
    }
}

pub struct Place {
    pub via: Via,
    pub path: String,
    pub namespace: usize,
    /// Worth listing in an account of a failed search although nothing is there.
    pub listed: bool,
}

/// The places of one mechanism, such as one object's RUNPATH.
pub type SearchList = Vec<Place>;

fn listed_place(via: Via, name: &str, directory: impl AsRef<str>) -> Place {
    Place {
        via,
        path: path::join(directory.as_ref(), name),
        namespace: 0,
        listed: true,
    }
}

pub fn places<D: AsRef<str>>(
    via: Via,
    directories: impl IntoIterator<Item = D>,
    name: &str,
) -> SearchList {
    directories
        .into_iter()
        .map(|directory| listed_place(via, name, directory))
        .collect()
}

fn after_braced<'a>(part: &'a str, name: &'a str) -> Option<&'a str> {
    part.strip_prefix('{')?
        .strip_prefix(name)?
        .strip_prefix('}')
}

/// Replaces `$NAME` and `${NAME}`.
pub fn substitute(text: &str, name: &str, value: &str) -> String {
    let mut parts = text.split('$');
    let mut result = parts.next().unwrap_or("").to_owned();
    for part in parts {
        let bare = part
            .strip_prefix(name)
            .filter(|rest| !rest.starts_with(|c: char| c.is_ascii_alphanumeric() || c == '_'));
        result.extend(
            bare.or_else(|| after_braced(part, name))
                .map_or(["$", part], |rest| [value, rest]),
        );
    }
    result
}

pub trait Model {
    /// Hands over the lists to search for a name without a slash, in order, until `search` is done.
    fn search(
        &self,
        target: &Target,
        request: &Request,
        search: &mut dyn FnMut(SearchList) -> bool,
    );

    /// A name with a slash, as it will be opened.
    fn expand_path(&self, _target: &Target, request: &Request) -> String {
        request.name.to_owned()
    }

    /// Judges a file by its ELF header alone.
    fn check_identity(&self, identity: &Layout, expected: Abi) -> Result<(), Refusal> {
        if identity.abi.is_compatible(expected) {
            return Ok(());
        }
        Err(Refusal {
            defect: Defect::WrongArchitecture {
                found: identity.abi,
                expected,
            },
            fatal: true,
        })
    }

    fn check_object(&self, target: &Target, object: &Object) -> Result<(), Defect>;

    /// Checks that apply only once the program runs.
    fn check_dlopen(
        &self,
        _target: &Target,
        _object: &Object,
        _stack_is_executable: bool,
    ) -> Result<(), Defect> {
        Ok(())
    }

    fn check_namespace(
        &self,
        _target: &Target,
        _request: &Request,
        _place: &Place,
        _real: &str,
    ) -> Result<(), Defect> {
        Ok(())
    }

    /// Whether a loop of links ends the whole search.
    fn stops_at_link_loop(&self) -> bool {
        false
    }

    /// Whether the linker takes a file with this defect, and the program dies of it later.
    fn overlooks(&self, defect: &Defect) -> bool {
        defect.is_cut_after_headers()
    }

    fn preloads(&self, _target: &Target) -> Vec<String> {
        Vec::new()
    }

    /// Directories that are reached through configuration.
    fn cached_directories(&self) -> Vec<String> {
        Vec::new()
    }
}

fn unopened_refusal(model: &dyn Model, defect: Defect) -> Refusal {
    let fatal = match &defect {
        Defect::Path {
            miss: Miss::Absent | Miss::Dangling { .. } | Miss::Denied { .. },
        } => false,
        Defect::Path {
            miss: Miss::LinkLoop,
        } => model.stops_at_link_loop(),
        _ => true,
    };
    Refusal { defect, fatal }
}

fn fatal_refusal(defect: Defect) -> Refusal {
    Refusal {
        defect,
        fatal: true,
    }
}

pub fn examine(model: &dyn Model, target: &Target, expected: Abi, path: &str) -> Verdict {
    let entry = target
        .resolve(path)
        .map_err(|miss| unopened_refusal(model, miss.into()))?;
    let mut file = target
        .elf(&entry)
        .map_err(|miss| unopened_refusal(model, miss.into()))?;
    let identity = file.header().map_err(fatal_refusal)?;
    model.check_identity(&identity, expected)?;
    let object = file.object_after(identity).map_err(fatal_refusal)?;
    if !object.layout.is_dynamic() {
        return Err(fatal_refusal(if object.layout.is_program() {
            Defect::Executable
        } else {
            Defect::DebugInfoOnly
        }));
    }
    model.check_object(target, &object).map_err(fatal_refusal)?;
    if let Some(mount) = target.mount_of(&entry.real).filter(|mount| mount.noexec) {
        return Err(fatal_refusal(Defect::NoexecMount {
            mount: mount.point.clone(),
        }));
    }
    Ok(Accepted {
        object: Rc::new(object),
        id: entry.meta.id,
        real: entry.real,
    })
}

/// No kernel has larger pages, so a file aligned to this needs no look at the kernel.
const LARGEST_PAGE: u64 = 64 << 10;

fn misfits_page(object: &Object, by_declared_alignment: bool, page: u64) -> bool {
    object.layout.loads().any(|load| {
        load.p_vaddr.wrapping_sub(load.p_offset) % page != 0
            || by_declared_alignment && load.p_align % page != 0
    })
}

/// `by_declared_alignment` is the older test, of `p_align` as well as of the addresses.
pub fn check_page_size(
    target: &Target,
    object: &Object,
    by_declared_alignment: bool,
) -> Result<(), Defect> {
    match if misfits_page(object, by_declared_alignment, LARGEST_PAGE) {
        target.page_size()
    } else {
        None
    } {
        Some(page_size)
            if page_size > 0 && misfits_page(object, by_declared_alignment, page_size) =>
        {
            Err(Defect::PageAlignment { page_size })
        }
        _ => Ok(()),
    }
}
