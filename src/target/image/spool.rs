//! Bytes set aside for later: in memory at first, then in a temporary file that has no name. A
//! compressed layer can be read only once, and memory is bounded.

use std::fs::File;
use std::io;
use std::os::unix::fs::FileExt;
use std::path::{Path, PathBuf};

use super::limits;
use crate::tree::Contents;

const MEMORY_BYTES: usize = 16 << 20;

/// A file that has no name.
pub struct Temporary {
    pub file: File,
    directory: PathBuf,
}

fn refusal(directory: &Path, error: io::Error) -> io::Error {
    let advice = "set TMPDIR to a writable directory with free space";
    io::Error::other(format!(
        "cannot write a temporary file in {}: {error}; {advice}",
        directory.display()
    ))
}

fn create_in(directory: &Path) -> io::Result<Temporary> {
    match tempfile::tempfile_in(directory) {
        Ok(file) => Ok(Temporary {
            file,
            directory: directory.to_owned(),
        }),
        Err(error) => Err(refusal(directory, error)),
    }
}

impl Temporary {
    pub fn directories() -> Vec<PathBuf> {
        vec![std::env::temp_dir(), "/var/tmp".into()]
    }

    /// In the first directory that takes it.
    pub fn create(directories: &[PathBuf]) -> io::Result<Self> {
        create_in(&directories[0]).or_else(|first| {
            directories[1..]
                .iter()
                .find_map(|directory| create_in(directory).ok())
                .ok_or(first)
        })
    }

    pub fn refusal(&self, error: io::Error) -> io::Error {
        refusal(&self.directory, error)
    }
}

pub struct Spool {
    limit: u64,
    directories: Vec<PathBuf>,
    file: Option<Temporary>,
    in_file: u64,
    /// What follows the file's part.
    tail: Vec<u8>,
}

impl Spool {
    pub fn new(limit: u64) -> Self {
        Self {
            limit,
            directories: Temporary::directories(),
            file: None,
            in_file: 0,
            tail: Vec::new(),
        }
    }

    pub fn end(&self) -> u64 {
        self.in_file + self.tail.len() as u64
    }

    pub fn clear(&mut self) {
        self.in_file = 0;
        self.tail.clear();
    }

    pub fn append(&mut self, bytes: &[u8]) -> io::Result<()> {
        if self.end() + bytes.len() as u64 > self.limit {
            let what = format!(
                "{} MiB of temporary data; a file with uncompressed layers needs none",
                self.limit >> 20
            );
            return Err(limits::exceeded(what));
        }
        if self.tail.len() + bytes.len() > MEMORY_BYTES {
            self.write_out()?;
        }
        self.tail.extend_from_slice(bytes);
        Ok(())
    }

    fn write_out(&mut self) -> io::Result<()> {
        let temporary = match &mut self.file {
            Some(open) => open,
            unopened => unopened.insert(Temporary::create(&self.directories)?),
        };
        temporary
            .file
            .write_all_at(&self.tail, self.in_file)
            .map_err(|error| temporary.refusal(error))?;
        self.in_file += self.tail.len() as u64;
        self.tail.clear();
        Ok(())
    }
}

impl Contents for Spool {
    fn read_at(&self, buffer: &mut [u8], offset: u64) -> io::Result<usize> {
        match &self.file {
            Some(Temporary { file, .. }) if offset < self.in_file => {
                let length = (self.in_file - offset).min(buffer.len() as u64) as usize;
                Contents::read_at(file, &mut buffer[..length], offset)
            }
            _ => self.tail.read_at(buffer, offset - self.in_file),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn overflow(directories: &[&std::path::Path]) -> io::Result<Spool> {
        let mut spool = Spool {
            directories: directories.iter().map(PathBuf::from).collect(),
            ..Spool::new(u64::MAX)
        };
        spool.append(&vec![1; MEMORY_BYTES])?;
        spool.append(&[2])?;
        Ok(spool)
    }

    #[test]
    fn an_unusable_directory_is_passed_over_or_named() {
        let usable = tempfile::tempdir().unwrap();
        let absent = usable.path().join("absent");
        let refusal = overflow(&[&absent]).err().unwrap().to_string();
        assert!(
            refusal.contains("absent") && refusal.contains("TMPDIR"),
            "{refusal}"
        );

        let spool = overflow(&[&absent, usable.path()]).unwrap();
        let mut seam = [0; 3];
        assert_eq!(
            spool.fill_at(&mut seam, MEMORY_BYTES as u64 - 1).unwrap(),
            2
        );
        assert_eq!(seam, [1, 2, 0]);
        assert_eq!(std::fs::read_dir(usable.path()).unwrap().count(), 0);
    }

    #[test]
    fn the_limit_holds() {
        let mut spool = Spool::new(4);
        spool.append(b"1234").unwrap();
        assert_eq!(
            spool.append(b"5").unwrap_err().kind(),
            io::ErrorKind::QuotaExceeded
        );
    }
}
