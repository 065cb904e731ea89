//! Paths as the target sees them. They are text, and never touch a file system here.

/// Starts the name of a file that a fix moved aside.
pub const SAVED_PREFIX: &str = "saved-by-cldoctor.";

pub fn join(directory: &str, name: &str) -> String {
    if name.starts_with('/') || directory.is_empty() {
        name.to_owned()
    } else {
        [directory.trim_end_matches('/'), "/", name].concat()
    }
}

pub fn name(path: &str) -> &str {
    path.trim_end_matches('/')
        .rsplit('/')
        .next()
        .unwrap_or(path)
}

pub fn parent(path: &str) -> &str {
    match path.trim_end_matches('/').rsplit_once('/') {
        Some(("", _)) => "/",
        Some((directory, _)) => directory,
        None if path.starts_with('/') => "/",
        None => ".",
    }
}

/// Whether `path` is `directory` or lies below it.
pub fn is_within(path: &str, directory: &str) -> bool {
    path.strip_prefix(directory.trim_end_matches('/'))
        .is_some_and(|rest| rest.is_empty() || rest.starts_with('/'))
}

/// One spelling for `/lib/x` and `/usr/lib/x`, which package databases and linkers mix freely.
pub fn without_usr(path: &str) -> &str {
    path.strip_prefix("/usr")
        .filter(|rest| rest.starts_with("/lib") || rest.starts_with("/bin"))
        .unwrap_or(path)
}

/// Splits `libx.so.1.2` into `libx` and `1.2`. The version of `libx.so` is empty.
pub fn soname_parts(name: &str) -> Option<(&str, &str)> {
    name.split_once(".so.")
        .or_else(|| Some((name.strip_suffix(".so")?, "")))
}
