//! Reading ELF files, for the linker models and for images that stream past.
//!
//! goblin parses each record, from bounded reads. `Elf::parse` is not used: it wants the whole file
//! in memory, and needs the section headers, which the linker never reads.

mod abi;
mod defect;
mod layout;
mod object;
mod reader;
mod symbols;
mod versions;

pub use self::abi::{ARCHITECTURES, Abi, Architecture, FloatAbi};
pub use self::defect::Defect;
pub use self::layout::{Layout, TABLES_REACH, has_magic, span};
pub use self::object::{Object, Summary};
pub use self::reader::Reader;
pub use self::symbols::{Export, Import, Symbols, name_hash};
