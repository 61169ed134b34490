//! The header of the `.unspool` section, which says where its parts are. `docs/embedding.md` is the
//! specification.

use core::fmt;

use crate::Arch;

/// The section's name.
pub const NAME: &str = ".unspool";
/// Its first bytes, which are also the first of a loadable segment.
pub const MAGIC: [u8; 8] = *b"UNSPOOL\0";
/// The version that is written, and the only one that is read.
pub const VERSION: u16 = 1;

const EM_X86_64: u16 = 62;
const EM_AARCH64: u16 = 183;
const HAS_LINES: u32 = 1;
const HEADER_BYTES: usize = 20;

/// The parts, in the order of their entries in the header.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Part {
    /// The executable segments that the unwind table was built for.
    Segments,
    /// The unwind table's first page, and the first row of each page.
    Pages,
    /// Its rows.
    Rows,
    /// Its steps.
    Steps,
    /// Its rules.
    Rules,
    /// The address and the offset of each block.
    Index,
    /// The blocks, which give each address its functions and lines.
    Blocks,
    /// The names of functions.
    Functions,
    /// The paths of source files.
    Files,
}

impl Part {
    /// How many there are in this version. A reader ignores any more.
    pub const COUNT: usize = Self::Files as usize + 1;
}

/// Why a section cannot be used.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Problem {
    /// It contradicts itself, or ends early.
    Damaged,
    /// It has this version.
    Version(u16),
}

impl fmt::Display for Problem {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Damaged => write!(out, "it is damaged"),
            Self::Version(version) => {
                write!(
                    out,
                    "it has version {version}; this unspool reads {VERSION}"
                )
            }
        }
    }
}

/// A section, in memory that belongs to someone else. Its parts may hold anything.
#[derive(Clone, Copy, Debug)]
pub struct Embedded<'a> {
    /// The architecture of its file.
    pub arch: Arch,
    /// Its names came from DWARF, and not from symbols alone.
    pub has_lines: bool,
    /// By [`Part`].
    pub parts: [&'a [u8]; Part::COUNT],
}

impl<'a> Embedded<'a> {
    /// Reads the header at the start of `bytes`.
    pub fn parse(bytes: &'a [u8]) -> Result<Self, Problem> {
        let word = |at: usize| match bytes.get(at..).and_then(<[u8]>::first_chunk) {
            Some(word) => Ok(u32::from_le_bytes(*word)),
            None => Err(Problem::Damaged),
        };
        let (version, machine) = (word(8)? as u16, (word(8)? >> 16) as u16);
        if !bytes.starts_with(&MAGIC) {
            return Err(Problem::Damaged);
        }
        if version != VERSION {
            return Err(Problem::Version(version));
        }
        if (word(16)? as usize) < Part::COUNT {
            return Err(Problem::Damaged);
        }
        let mut parts = [&bytes[..0]; Part::COUNT];
        for (index, part) in parts.iter_mut().enumerate() {
            let offset = word(HEADER_BYTES + 8 * index)? as usize;
            let size = word(HEADER_BYTES + 8 * index + 4)? as usize;
            *part = bytes.get(offset..offset + size).ok_or(Problem::Damaged)?;
        }
        Ok(Self {
            arch: match machine {
                EM_X86_64 => Arch::X86_64,
                EM_AARCH64 => Arch::Aarch64,
                _ => Arch::Other,
            },
            has_lines: word(12)? & HAS_LINES != 0,
            parts,
        })
    }

    /// The bytes of one part.
    pub fn part(&self, part: Part) -> &'a [u8] {
        self.parts[part as usize]
    }

    /// The whole section. `None` if that would pass 4 GiB.
    #[cfg(feature = "std")]
    pub fn to_bytes(&self) -> Option<Vec<u8>> {
        let machine = match self.arch {
            Arch::X86_64 => EM_X86_64,
            Arch::Aarch64 => EM_AARCH64,
            Arch::Other => 0,
        };
        let flags = if self.has_lines { HAS_LINES } else { 0 };
        let mut bytes = MAGIC.to_vec();
        bytes.extend(VERSION.to_le_bytes());
        bytes.extend(machine.to_le_bytes());
        bytes.extend(flags.to_le_bytes());
        bytes.extend((Part::COUNT as u32).to_le_bytes());
        let mut end = HEADER_BYTES + 8 * Part::COUNT;
        for part in self.parts {
            let start = end.next_multiple_of(4);
            end = start + part.len();
            u32::try_from(end).ok()?;
            bytes.extend((start as u32).to_le_bytes());
            bytes.extend((part.len() as u32).to_le_bytes());
        }
        for part in self.parts {
            bytes.resize(bytes.len().next_multiple_of(4), 0);
            bytes.extend(part);
        }
        Some(bytes)
    }
}
