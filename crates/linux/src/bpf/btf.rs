//! Cuts the kernel's BTF down to the types that the walker reads. Parsing and searching all of it
//! would take longer than the rest of starting. The format is in the kernel's
//! `Documentation/bpf/btf.rst`.

use rustc_hash::{FxHashMap, FxHashSet};

const HEADER_WORDS: usize = 6;
/// The magic number, and version 1.
const MAGIC: u32 = 0x0001_eb9f;

const POINTER: u32 = 2;
const ARRAY: u32 = 3;
const STRUCT: u32 = 4;
const UNION: u32 = 5;
const ENUM: u32 = 6;
/// `typedef`, `volatile`, `const`, `restrict` and type tags.
const ALIASES: [u32; 5] = [8, 9, 10, 11, 18];
const ENUM64: u32 = 19;

type Word = [u8; 4];

/// The structures and enumerations of `kernel` that `object` has too, with all that they contain.
/// Pointers lose their targets. `None` if either is damaged.
pub(super) fn trim(kernel: &Btf<'_>, object: &[u8]) -> Option<Vec<u8>> {
    let object = Btf::parse(object)?;
    // A suffix after three underscores tells versions of one structure apart.
    let plain = |name: &'_ [u8]| {
        name.windows(3)
            .position(|three| three == b"___")
            .unwrap_or(name.len())
    };
    let wanted: FxHashSet<_> = object
        .named()
        .map(|(_, name)| &name[..plain(name)])
        .collect();
    let mut order: Vec<u32> = kernel
        .named()
        .filter(|(_, name)| wanted.contains(name))
        .map(|(id, _)| id)
        .collect();
    let mut new_ids: FxHashMap<u32, u32> = order.iter().copied().zip(1..).chain([(0, 0)]).collect();

    let (mut types, mut strings, mut done) = (Vec::new(), vec![0], 0);
    while let Some(&id) = order.get(done) {
        let mut words: Vec<u32> = kernel
            .types
            .get(id as usize - 1)?
            .iter()
            .copied()
            .map(u32::from_ne_bytes)
            .collect();
        let items = |stride| (3..words.len()).step_by(stride);
        let (names, references): (Vec<usize>, Vec<usize>) = match kind(words[1]) {
            STRUCT | UNION => items(3).map(|member| (member, member + 1)).unzip(),
            ENUM => (items(2).collect(), Vec::new()),
            ENUM64 => (items(3).collect(), Vec::new()),
            ARRAY => (Vec::new(), vec![3, 4]),
            alias if ALIASES.contains(&alias) => (Vec::new(), vec![2]),
            _ => Default::default(),
        };
        for at in names.into_iter().chain([0]) {
            let name = kernel.string(words[at])?;
            words[at] = if name.is_empty() {
                0
            } else {
                strings.len() as u32
            };
            strings.extend(name.iter().chain(&[0]));
        }
        for at in references {
            words[at] = *new_ids.entry(words[at]).or_insert_with_key(|&id| {
                order.push(id);
                order.len() as u32
            });
        }
        if kind(words[1]) == POINTER {
            words[2] = 0;
        }
        types.extend(words);
        done += 1;
    }
    let length = 4 * types.len() as u32;
    let header = [
        MAGIC,
        4 * HEADER_WORDS as u32,
        0,
        length,
        length,
        strings.len() as u32,
    ];
    Some(
        [
            bytemuck::cast_slice(&header),
            bytemuck::cast_slice(&types),
            &strings[..],
        ]
        .concat(),
    )
}

fn kind(info: u32) -> u32 {
    info >> 24 & 0x7f
}

pub(super) struct Btf<'a> {
    /// From id 1 on.
    types: Vec<&'a [Word]>,
    strings: &'a [u8],
}

impl<'a> Btf<'a> {
    /// `None` if it is damaged, or has a kind of type that we do not know.
    pub(super) fn parse(bytes: &'a [u8]) -> Option<Self> {
        let header: &[Word; HEADER_WORDS] = bytes.as_chunks().0.first_chunk()?;
        let [_, body, types, types_length, strings, strings_length] =
            header.map(|word| u32::from_ne_bytes(word) as usize);
        let section = |start, length| bytes.get(body + start..)?.get(..length);
        let mut rest: &[Word] = section(types, types_length)?.as_chunks().0;
        let mut types = Vec::new();
        while let Some(&info) = rest.get(1) {
            let count = u32::from_ne_bytes(info) as usize & 0xff_ffff;
            let more = match kind(u32::from_ne_bytes(info)) {
                POINTER | 7..=12 | 16 | 18 => 0,
                1 | 14 | 17 => 1,
                ARRAY => 3,
                ENUM | 13 => 2 * count,
                STRUCT | UNION | 15 | ENUM64 => 3 * count,
                _ => return None,
            };
            types.push(rest.split_off(..3 + more)?);
        }
        Some(Self {
            types,
            strings: section(strings, strings_length)?,
        })
    }

    fn string(&self, offset: u32) -> Option<&'a [u8]> {
        std::ffi::CStr::from_bytes_until_nul(self.strings.get(offset as usize..)?)
            .ok()
            .map(std::ffi::CStr::to_bytes)
    }

    /// The id and name of each structure and enumeration that has a name.
    fn named(&self) -> impl Iterator<Item = (u32, &'a [u8])> {
        ((1..)
            .zip(&self.types)
            .filter(|(_, words)| matches!(kind(u32::from_ne_bytes(words[1])), STRUCT | ENUM)))
        .filter_map(|(id, words)| Some((id, self.string(u32::from_ne_bytes(words[0]))?)))
        .filter(|(_, name)| !name.is_empty())
    }

    /// The id of the structure called `name`.
    pub(super) fn structure(&self, name: &str) -> Option<u32> {
        self.named()
            .find(|(_, found)| *found == name.as_bytes())
            .map(|(id, _)| id)
    }

    /// The id of the type, with its aliases followed, of the member `name` of structure `id`.
    pub(super) fn member_type(&self, id: u32, name: &str) -> Option<u32> {
        let words = self.words(id)?;
        if kind(u32::from_ne_bytes(words[1])) != STRUCT {
            return None;
        }
        // Each member is its name, its type and its offset.
        let mut members = words[3..].chunks_exact(3);
        let member = members
            .find(|member| self.string(u32::from_ne_bytes(member[0])) == Some(name.as_bytes()))?;
        let mut id = u32::from_ne_bytes(member[1]);
        loop {
            let words = self.words(id)?;
            if !ALIASES.contains(&kind(u32::from_ne_bytes(words[1]))) {
                return Some(id);
            }
            id = u32::from_ne_bytes(words[2]);
        }
    }

    pub(super) fn name(&self, id: u32) -> Option<&'a [u8]> {
        self.string(u32::from_ne_bytes(self.words(id)?[0]))
    }

    fn words(&self, id: u32) -> Option<&'a [Word]> {
        self.types.get(id.checked_sub(1)? as usize).copied()
    }
}

#[cfg(test)]
mod tests {
    use aya_obj::Object;

    use super::super::{OBJECT, guard};
    use super::*;

    fn relocated(kernel: &[u8]) -> Vec<(u8, i16, i32)> {
        let mut object = Object::parse(OBJECT).unwrap();
        object
            .relocate_btf(&aya_obj::btf::Btf::parse(kernel, Default::default()).unwrap())
            .unwrap();
        let instructions = object
            .functions
            .into_values()
            .flat_map(|function| function.instructions);
        instructions
            .map(|instruction| (instruction.code, instruction.off, instruction.imm))
            .collect()
    }

    #[test]
    fn the_trimmed_types_relocate_the_walker_as_the_whole_do() {
        let (whole, ours) = (
            std::fs::read(guard::BTF).unwrap(),
            Object::parse(OBJECT).unwrap().btf.unwrap().to_bytes(),
        );
        let trimmed = trim(&Btf::parse(&whole).unwrap(), &ours).unwrap();
        assert!(trimmed.len() < whole.len() / 20);
        assert_eq!(relocated(&trimmed), relocated(&whole));
        assert_ne!(relocated(&trimmed), relocated(&ours));
        assert!(Btf::parse(&whole[..whole.len() / 2]).is_none());
    }
}
