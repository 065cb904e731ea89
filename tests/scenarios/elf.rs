//! Writes the tables of an ELF file, with no code, for any architecture.

use cldoctor::elf::{Abi, FloatAbi};

#[derive(Default)]
pub struct Spec {
    pub soname: Option<String>,
    pub interpreter: Option<String>,
    pub needs: Vec<String>,
    pub rpath: Option<String>,
    pub runpath: Option<String>,
    /// `name` or `name@VERSION`.
    pub exports: Vec<String>,
    /// `name` or `name@VERSION@library`. A name that starts with `&` is data, which binds at once.
    pub imports: Vec<String>,
    pub text: Vec<String>,
    pub executable_stack: bool,
    pub alignment: u64,
}

struct Bytes {
    bytes: Vec<u8>,
    abi: Abi,
}

impl Bytes {
    /// Each field is a width and a value; width 0 is the architecture's word.
    fn put(&mut self, fields: &[(usize, u64)]) {
        for (width, value) in fields {
            let width = if *width == 0 {
                usize::from(self.abi.bits() / 8)
            } else {
                *width
            };
            let field = &value.to_le_bytes()[..width];
            if self.abi.big_endian {
                self.bytes.extend(field.iter().rev())
            } else {
                self.bytes.extend(field)
            }
        }
    }

    fn here(&self) -> u64 {
        self.bytes.len() as u64
    }
}

fn distinct<T: PartialEq>(items: impl Iterator<Item = T>) -> Vec<T> {
    items.fold(Vec::new(), |mut all, item| {
        if !all.contains(&item) {
            all.push(item);
        }
        all
    })
}

pub fn write(abi: Abi, spec: &Spec) -> Vec<u8> {
    const BODY: usize = 512;
    let mut strings = vec![0_u8];
    let mut string = |text: &str| {
        strings.extend(text.bytes().chain([0]));
        (strings.len() - text.len() - 1) as u64
    };
    let split = |symbols: &[String]| {
        symbols
            .iter()
            .map(|symbol| symbol.split('@').map(str::to_owned).collect())
            .collect::<Vec<Vec<_>>>()
    };
    let (imports, exports) = (split(&spec.imports), split(&spec.exports));
    let defined = distinct(exports.iter().filter_map(|export| export.get(1)));
    let needed = distinct(
        imports
            .iter()
            .filter(|import| import.len() == 3)
            .map(|import| (&import[1], &import[2])),
    );
    let mut out = Bytes {
        bytes: vec![0; BODY],
        abi,
    };
    let mut tags: Vec<(u64, u64)> = spec.needs.iter().map(|name| (1, string(name))).collect();
    for (tag, value) in [(14, &spec.soname), (15, &spec.rpath), (29, &spec.runpath)] {
        tags.extend(value.as_deref().map(|value| (tag, string(value))));
    }

    tags.push((4, out.here()));
    out.put(&[(4, 0), (4, (1 + imports.len() + exports.len()) as u64)]);
    tags.push((6, out.here()));
    let symbols = imports
        .iter()
        .map(|import| (string(import[0].trim_start_matches('&')), 0))
        .collect::<Vec<_>>();
    for (name, section) in [(0, 0)]
        .into_iter()
        .chain(symbols)
        .chain(exports.iter().map(|export| (string(&export[0]), 1)))
    {
        let global_function = 0x12;
        match abi.is_64 {
            true => out.put(&[
                (4, name),
                (2, global_function),
                (2, section),
                (8, 0),
                (8, 0),
            ]),
            false => out.put(&[
                (4, name),
                (8, 0),
                (1, global_function),
                (1, 0),
                (2, section),
            ]),
        }
    }
    tags.push((0x6fff_fff0, out.here()));
    let index = |position: Option<usize>, first: usize| {
        position.map_or(1, |position| (first + position) as u64)
    };
    out.put(&[(2, 0)]);
    imports.iter().for_each(|import| {
        out.put(&[(
            2,
            index(
                needed
                    .iter()
                    .position(|(version, _)| Some(*version) == import.get(1)),
                100,
            ),
        )])
    });
    exports.iter().for_each(|export| {
        out.put(&[(
            2,
            index(
                defined
                    .iter()
                    .position(|version| Some(*version) == export.get(1)),
                2,
            ),
        )])
    });
    tags.extend((!defined.is_empty()).then(|| (0x6fff_fffc, out.here())));
    for (position, version) in defined.iter().enumerate() {
        let next = if position + 1 < defined.len() { 28 } else { 0 };
        out.put(&[
            (2, 1),
            (2, 0),
            (2, 2 + position as u64),
            (2, 1),
            (4, 0),
            (4, 20),
            (4, next),
            (4, string(version)),
            (4, 0),
        ]);
    }
    tags.extend((!needed.is_empty()).then(|| (0x6fff_fffe, out.here())));
    for (position, (version, library)) in needed.iter().enumerate() {
        let next = if position + 1 < needed.len() { 32 } else { 0 };
        out.put(&[
            (2, 1),
            (2, 1),
            (4, string(library)),
            (4, 16),
            (4, next),
            (4, 0),
            (2, 0),
            (2, 100 + position as u64),
            (4, string(version)),
            (4, 0),
        ]);
    }
    for (table, size, is_data) in [(7, 8, true), (23, 2, false)] {
        let start = out.here();
        for (index, _) in imports
            .iter()
            .enumerate()
            .filter(|(_, import)| import[0].starts_with('&') == is_data)
        {
            out.put(&[
                (0, 0),
                (0, (index as u64 + 1) << if abi.is_64 { 32 } else { 8 }),
                (0, 0),
            ]);
        }
        tags.extend([(table, start), (size, out.here() - start)]);
    }
    tags.push((20, 7));
    let is_pie = 0x0800_0000;
    tags.extend(spec.interpreter.as_ref().map(|_| (0x6fff_fffb, is_pie)));
    let interpreter = spec.interpreter.as_deref().map(&mut string);
    spec.text.iter().for_each(|text| _ = string(text));
    let string_table = out.here();
    tags.extend([(5, string_table), (10, strings.len() as u64), (0, 0)]);
    out.bytes.extend(strings);
    out.bytes.resize(out.bytes.len().max(4096), 0);
    let dynamic = out.here();
    tags.iter()
        .for_each(|(tag, value)| out.put(&[(0, *tag), (0, *value)]));

    let stack_flags = if spec.executable_stack { 7 } else { 6 };
    let mut segments = vec![
        (1, 5, 0, out.here()),
        (2, 6, dynamic, out.here() - dynamic),
        (0x6474_e551, stack_flags, 0, 0),
    ];
    segments.extend(interpreter.map(|offset| (3, 4, string_table + offset, 1)));
    let mut head = Bytes {
        bytes: vec![
            0x7f,
            b'E',
            b'L',
            b'F',
            abi.bits() / 32,
            1 + u8::from(abi.big_endian),
            1,
            0,
            0,
            0,
            0,
            0,
            0,
            0,
            0,
            0,
        ],
        abi,
    };
    let flags = match (abi.machine, abi.float) {
        (40, FloatAbi::Soft) => 0x0500_0200,
        (40, _) => 0x0500_0400,
        (_, FloatAbi::Hard) => 4,
        _ => 0,
    };
    let (header_size, segment_size) = if abi.is_64 { (64, 56) } else { (52, 32) };
    head.put(&[
        (2, 3),
        (2, abi.machine.into()),
        (4, 1),
        (0, 0),
        (0, header_size),
        (0, 0),
        (4, flags),
    ]);
    head.put(&[
        (2, header_size),
        (2, segment_size),
        (2, segments.len() as u64),
        (2, 0),
        (2, 0),
        (2, 0),
    ]);
    for (kind, flags, offset, size) in segments {
        match abi.is_64 {
            true => head.put(&[
                (4, kind),
                (4, flags),
                (8, offset),
                (8, offset),
                (8, 0),
                (8, size),
                (8, size),
                (8, spec.alignment),
            ]),
            false => head.put(&[
                (4, kind),
                (4, offset),
                (4, offset),
                (4, 0),
                (4, size),
                (4, size),
                (4, flags),
                (4, spec.alignment),
            ]),
        }
    }
    out.bytes[..head.bytes.len()].copy_from_slice(&head.bytes);
    out.bytes
}

/// An `ld.so.cache` in today's format, from names and paths.
pub fn cache(flags: u32, mut entries: Vec<(String, String)>) -> Vec<u8> {
    entries.sort_by(|a, b| cldoctor::linker::cache::compare(b.0.as_bytes(), a.0.as_bytes()));
    let mut bytes = b"glibc-ld.so.cache1.1".to_vec();
    bytes.extend((entries.len() as u32).to_le_bytes());
    bytes.resize(48, 0);
    let mut strings = Vec::new();
    for (name, path) in &entries {
        let start = (48 + 24 * entries.len() + strings.len()) as u32;
        strings.extend(format!("{name}\0{path}\0").bytes());
        bytes.extend(
            [flags, start, start + name.len() as u32 + 1, 0, 0, 0]
                .into_iter()
                .flat_map(u32::to_le_bytes),
        );
    }
    [bytes, strings].concat()
}
