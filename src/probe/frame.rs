//! A call of a C function, as the bytes of the caller's frame.

use super::caller::{ARGUMENTS, FRAME_BYTES, HEADER_BYTES, WORD};
use crate::text;

/// Most 32-bit ABIs start a 64-bit argument at an even word.
const PAIRS_ARE_ALIGNED: bool =
    WORD == 4 && !cfg!(any(target_arch = "x86", target_arch = "riscv32"));
const ALIGNMENT: usize = 16;

pub enum Argument<'a> {
    /// A number of up to a pointer's size, or an address in the caller.
    Word(usize),
    Long(u64),
    /// The function gets a pointer to each of the rest.
    Bytes(&'a [u8]),
    Text(&'a str),
    /// An array with one pointer, to this text.
    ListOfOne(&'a str),
    /// It is read back after the call.
    InOut(&'a mut [u8]),
}

impl Argument<'_> {
    pub const NULL: Self = Self::Word(0);

    /// What it points at, if that lies at `address`.
    fn data(&self, address: usize) -> Option<Vec<u8>> {
        let terminated = |text: &str| [&text::to_bytes(text)[..], &[0]].concat();
        let mut data = match self {
            Self::Word(_) | Self::Long(_) => return None,
            Self::Bytes(bytes) => bytes.to_vec(),
            Self::InOut(bytes) => bytes.to_vec(),
            Self::Text(text) => terminated(text),
            Self::ListOfOne(text) => [&(address + WORD).to_ne_bytes(), &*terminated(text)].concat(),
        };
        data.resize(data.len().next_multiple_of(ALIGNMENT), 0);
        Some(data)
    }
}

/// The arguments that are not given are zero. Nothing if the data do not fit.
pub fn request(frame_address: usize, function: usize, arguments: &[Argument]) -> Option<Vec<u8>> {
    let mut words = Vec::new();
    let mut data = Vec::new();
    for argument in arguments {
        let address = frame_address + HEADER_BYTES + data.len();
        match argument {
            Argument::Word(value) => words.extend(value.to_ne_bytes()),
            Argument::Long(value) => {
                if PAIRS_ARE_ALIGNED {
                    words.resize(words.len().next_multiple_of(2 * WORD), 0);
                }
                words.extend(value.to_ne_bytes());
            }
            _ => words.extend(address.to_ne_bytes()),
        }
        data.extend(argument.data(address).unwrap_or_default());
    }
    words.resize(ARGUMENTS * WORD, 0);
    let length = HEADER_BYTES + data.len();
    let start = [function, length].map(usize::to_ne_bytes);
    Some([start.as_flattened(), &words, &data].concat()).filter(|_| length <= FRAME_BYTES)
}

fn word(frame: &[u8], number: usize) -> usize {
    usize::from_ne_bytes(frame.as_chunks().0[number])
}

/// What the function returned. `frame` has its full length.
pub fn result(frame: &[u8], arguments: &mut [Argument]) -> usize {
    let mut place = HEADER_BYTES;
    for argument in arguments {
        if let Argument::InOut(bytes) = argument {
            let length = bytes.len();
            bytes.copy_from_slice(&frame[place..][..length]);
        }
        place += argument.data(0).map_or(0, |data| data.len());
    }
    word(frame, 0)
}

/// The frame's address, and the caller's imports.
pub fn greeting(frame: &[u8]) -> (usize, [usize; ARGUMENTS]) {
    let imports = std::array::from_fn(|number| word(frame, 2 + number));
    (word(frame, 0), imports)
}
