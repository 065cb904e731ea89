//! A file system is read only where a diagnosis looks, so damage can show at any time. The first is
//! kept, and ends the run.

use std::cell::OnceCell;
use std::io;
use std::rc::Rc;

#[derive(Clone, Default)]
pub struct Damage(Rc<OnceCell<String>>);

impl Damage {
    pub(super) fn note(&self, cause: String) -> io::Error {
        let _ = self.0.set(cause.clone());
        io::Error::other(cause)
    }

    pub fn check(&self) -> anyhow::Result<()> {
        self.0
            .get()
            .map_or(Ok(()), |cause| Err(anyhow::anyhow!("{cause}")))
    }
}
