//! What the linker reads of an ELF file before any symbol: its names, search paths and versions.
//!
//! The steps are separate because a linker judges the header before it trusts the rest.

use goblin::elf::dynamic;

use super::reader::{Names, Reader};
use super::versions::Versions;
use super::{Abi, Defect, Layout, span};

/// What it takes to choose a linker for a file.
pub struct Summary {
    pub abi: Abi,
    pub is_program: bool,
    pub interpreter: Option<String>,
}

pub struct Object {
    pub layout: Layout,
    pub interpreter: Option<String>,
    pub soname: Option<String>,
    pub needed: Vec<String>,
    pub rpath: Option<String>,
    pub runpath: Option<String>,
    pub versions: Versions,
}

impl Reader {
    pub fn header(&mut self) -> Result<Layout, Defect> {
        let size = self.size;
        let layout = Layout::of_header(self.rest_of_block(0)?, size)?;
        self.big_endian = layout.abi.big_endian;
        Ok(layout)
    }

    fn require(&self, end: u64) -> Result<(), Defect> {
        match end {
            u64::MAX => Err(Defect::corrupt("program headers")),
            expected if expected > self.size => Err(Defect::Truncated {
                size: self.size,
                expected,
            }),
            _ => Ok(()),
        }
    }

    /// Adds the segments and the dynamic tags to `layout`, and gives the interpreter's name.
    fn complete(&mut self, layout: &mut Layout) -> Result<Option<String>, Defect> {
        let headers = layout.program_headers()?;
        self.require(headers.end)?;
        layout.add_segments(&self.bytes(headers, "program headers")?)?;
        for load in layout.loads().rev().filter(|load| load.p_filesz > 0) {
            self.require(span(load.p_offset, load.p_filesz).end)?;
        }
        let interpreter = layout
            .interpreter()
            .map(|name| self.string(name.start))
            .transpose()?;
        if let Some(tags) = layout.dynamic() {
            layout.add_tags(&self.bytes(tags, "dynamic section")?)?;
        }
        Ok(interpreter)
    }

    pub fn summary(mut self) -> Result<Summary, Defect> {
        let mut layout = self.header()?;
        let interpreter = self.complete(&mut layout)?;
        Ok(Summary {
            abi: layout.abi,
            is_program: layout.is_program(),
            interpreter,
        })
    }

    pub fn object(mut self) -> Result<Object, Defect> {
        let layout = self.header()?;
        self.object_after(layout)
    }

    /// Goes on from [`Self::header`].
    pub fn object_after(mut self, mut layout: Layout) -> Result<Object, Defect> {
        let interpreter = self.complete(&mut layout)?;
        let versions = Versions::default();
        let mut object = Object {
            layout,
            interpreter,
            soname: None,
            needed: Vec::new(),
            rpath: None,
            runpath: None,
            versions,
        };
        let layout = &object.layout;
        if layout.dynamic().is_none() {
            return Ok(object);
        }
        let strings = layout
            .table(dynamic::DT_STRTAB)
            .ok_or_else(|| Defect::corrupt("dynamic section"))?;
        let mut names = Names::new(&mut self, strings);
        for entry in layout.tags() {
            match entry.d_tag {
                dynamic::DT_NEEDED => object.needed.push(names.at(entry.d_val)?),
                dynamic::DT_SONAME => object.soname = Some(names.at(entry.d_val)?),
                dynamic::DT_RPATH => object.rpath = Some(names.at(entry.d_val)?),
                dynamic::DT_RUNPATH => object.runpath = Some(names.at(entry.d_val)?),
                _ => {}
            }
        }
        object.versions = Versions::read(
            &mut names,
            layout.table(dynamic::DT_VERNEED),
            layout.table(dynamic::DT_VERDEF),
        )?;
        Ok(object)
    }
}
