//! A file system is read only where a diagnosis looks, so damage can show at any time. The first is
//! kept, and ends the run.

use std::cell::OnceCell;
use std::io;
use std::rc::Rc;

#[derive(Clone, Default)]
pub struct Damage {
    cause: Rc<OnceCell<String>>,
    /// Those of the partitions that are mounted in it.
    others: Vec<Damage>,
}

impl Damage {
    pub(super) fn note(&self, cause: String) -> io::Error {
        let _ = self.cause.set(cause.clone());
        io::Error::other(cause)
    }

    pub(super) fn share(&mut self, other: &Self) {
        self.others.push(other.clone());
    }

    pub fn check(&self) -> anyhow::Result<()> {
        self.others.iter().try_for_each(Self::check)?;
        self.cause
            .get()
            .map_or(Ok(()), |cause| Err(anyhow::anyhow!("{cause}")))
    }
}
