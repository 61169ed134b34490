//! Reads BTF, the kernel's description of its own types, and cuts it down to those that the walker
//! reads. Giving `aya-obj` all of it would take longer than the rest of starting.
//!
//! The format is in the kernel's `Documentation/bpf/btf.rst`. A type is three words (a name, a kind
//! with a count, and a size or another type's id), followed by words that depend on its kind.

use std::ffi::CStr;

use rustc_hash::{FxHashMap, FxHashSet};

/// The first word of the header: the magic number, and version 1.
const MAGIC: u32 = 0x0001_eb9f;
const HEADER_WORDS: usize = 6;

// The kinds of type, as `BTF_KIND_*`.
const INT: u32 = 1;
const POINTER: u32 = 2;
const ARRAY: u32 = 3;
pub(super) const STRUCT: u32 = 4;
const UNION: u32 = 5;
const ENUM: u32 = 6;
const FORWARD: u32 = 7;
const TYPEDEF: u32 = 8;
const VOLATILE: u32 = 9;
const CONST: u32 = 10;
const RESTRICT: u32 = 11;
const FUNCTION: u32 = 12;
const PROTOTYPE: u32 = 13;
const VARIABLE: u32 = 14;
const DATA_SECTION: u32 = 15;
const FLOAT: u32 = 16;
const DECLARATION_TAG: u32 = 17;
const TYPE_TAG: u32 = 18;
const ENUM64: u32 = 19;
/// The kinds that only stand for another type.
const ALIASES: [u32; 5] = [TYPEDEF, VOLATILE, CONST, RESTRICT, TYPE_TAG];

// The places of the words that every type has.
pub(super) const NAME: usize = 0;
const INFO: usize = 1;
pub(super) const TARGET: usize = 2;
const COMMON_WORDS: usize = 3;

/// A member of a structure or union is its name, its type and its offset.
const MEMBER_WORDS: usize = 3;
/// A value of an enumeration is its name and one word, or two in `ENUM64`.
const ENUMERATOR_WORDS: usize = 2;
const ENUMERATOR64_WORDS: usize = 3;

/// A word that may not be aligned.
type Word = [u8; 4];

/// The types of a kernel or a BPF object.
pub(super) struct Btf<'a> {
    /// Where `words` start, in bytes.
    types_offset: usize,
    words: &'a [Word],
    /// Where each type starts among those, from id 1 on. Id 0 is `void`.
    starts: Vec<u32>,
    strings: &'a [u8],
}

/// All the words of one type.
#[derive(Clone, Copy)]
pub(super) struct Type<'a>(&'a [Word]);

impl Type<'_> {
    pub(super) fn word(self, place: usize) -> u32 {
        u32::from_ne_bytes(self.0[place])
    }

    pub(super) fn kind(self) -> u32 {
        self.word(INFO) >> 24 & 0x7f
    }

    /// How many words it has, going by its common ones. `None` for an unknown kind.
    fn length(self) -> Option<usize> {
        let count = self.word(INFO) as usize & 0xff_ffff;
        let further_words = match self.kind() {
            POINTER | FORWARD | FUNCTION | FLOAT => 0,
            TYPEDEF | VOLATILE | CONST | RESTRICT | TYPE_TAG => 0,
            INT | VARIABLE | DECLARATION_TAG => 1,
            ARRAY => 3,
            STRUCT | UNION => MEMBER_WORDS * count,
            ENUM => ENUMERATOR_WORDS * count,
            ENUM64 => ENUMERATOR64_WORDS * count,
            PROTOTYPE => 2 * count,
            DATA_SECTION => 3 * count,
            _ => return None,
        };
        Some(COMMON_WORDS + further_words)
    }

    /// The place of the first word of each member or enumerator, which is its name.
    pub(super) fn item_places(self) -> impl Iterator<Item = usize> {
        let (end, item_words) = match self.kind() {
            STRUCT | UNION => (self.0.len(), MEMBER_WORDS),
            ENUM => (self.0.len(), ENUMERATOR_WORDS),
            ENUM64 => (self.0.len(), ENUMERATOR64_WORDS),
            _ => (COMMON_WORDS, 1),
        };
        (COMMON_WORDS..end).step_by(item_words)
    }

    /// The places that hold the ids of the types that it is made of.
    fn id_places(self) -> Vec<usize> {
        match self.kind() {
            STRUCT | UNION => self.item_places().map(|name| name + 1).collect(),
            // The types of its elements and of its index.
            ARRAY => vec![COMMON_WORDS, COMMON_WORDS + 1],
            kind if ALIASES.contains(&kind) => vec![TARGET],
            _ => Vec::new(),
        }
    }
}

impl<'a> Btf<'a> {
    /// `None` if it is damaged, or has a kind of type that we do not know.
    pub(super) fn parse(bytes: &'a [u8]) -> Option<Self> {
        let header: &[Word; HEADER_WORDS] = bytes.as_chunks().0.first_chunk()?;
        let [_, body, types, types_length, strings, strings_length] =
            header.map(|word| u32::from_ne_bytes(word) as usize);
        let section = |start, length| bytes.get(body + start..)?.get(..length);

        let words: &[Word] = section(types, types_length)?.as_chunks().0;
        let mut starts = Vec::with_capacity(words.len() / COMMON_WORDS);
        let mut rest = words;
        while rest.len() > INFO {
            starts.push((words.len() - rest.len()) as u32);
            rest = rest.get(Type(rest).length()?..)?;
        }
        Some(Self {
            types_offset: body + types,
            words,
            starts,
            strings: section(strings, strings_length)?,
        })
    }

    /// The id of the structure called `name`.
    pub(super) fn structure(&self, name: &str) -> Option<u32> {
        let (id, _) = self.named().find(|(_, other)| *other == name.as_bytes())?;
        Some(id)
    }

    /// The id of the type, with its aliases followed, of the member `name` of structure `id`.
    pub(super) fn member_type(&self, id: u32, name: &str) -> Option<u32> {
        let structure = self.get(id)?;
        if structure.kind() != STRUCT {
            return None;
        }
        let member = structure
            .item_places()
            .find(|&place| self.string(structure.word(place)) == Some(name.as_bytes()))?;
        let mut id = structure.word(member + 1);
        while ALIASES.contains(&self.get(id)?.kind()) {
            id = self.get(id)?.word(TARGET);
        }
        Some(id)
    }

    pub(super) fn name(&self, id: u32) -> Option<&'a [u8]> {
        self.string(self.get(id)?.word(NAME))
    }

    pub(super) fn get(&self, id: u32) -> Option<Type<'a>> {
        let start = *self.starts.get(id.checked_sub(1)? as usize)?;
        let rest = &self.words[start as usize..];
        Some(Type(&rest[..Type(rest).length()?]))
    }

    pub(super) fn string(&self, offset: u32) -> Option<&'a [u8]> {
        let rest = self.strings.get(offset as usize..)?;
        Some(CStr::from_bytes_until_nul(rest).ok()?.to_bytes())
    }

    /// Where the word at `place` in type `id` is, in the bytes that were parsed.
    pub(super) fn offset_of(&self, id: u32, place: usize) -> usize {
        self.types_offset + 4 * (self.starts[id as usize - 1] as usize + place)
    }

    /// The id and name of each structure and enumeration that has a name.
    pub(super) fn named(&self) -> impl Iterator<Item = (u32, &'a [u8])> {
        (1..)
            .zip(&self.starts)
            .map(|(id, &start)| (id, Type(&self.words[start as usize..])))
            .filter(|(_, each)| matches!(each.kind(), STRUCT | ENUM))
            .filter_map(|(id, each)| Some((id, self.string(each.word(NAME))?)))
            .filter(|(_, name)| !name.is_empty())
    }
}

/// BTF with the structures and enumerations of `kernel` that `object` has too, and all that they
/// contain. Pointers point to `void`. `None` if either is damaged.
pub(super) fn trim(kernel: &Btf<'_>, object: &[u8]) -> Option<Vec<u8>> {
    let object = Btf::parse(object)?;
    let wanted: FxHashSet<_> = object.named().map(|(_, name)| kernel_name(name)).collect();
    let mut trimmed = Trimmed::new();
    for (id, name) in kernel.named() {
        if wanted.contains(name) {
            trimmed.keep(id);
        }
    }
    // Copying a type keeps those that it is made of, so the list grows meanwhile.
    let mut copied = 0;
    while let Some(&id) = trimmed.kept.get(copied) {
        trimmed.copy(kernel, id)?;
        copied += 1;
    }
    Some(trimmed.into_bytes())
}

/// An object tells versions of one of the kernel's structures apart by a suffix after `___`.
pub(super) fn kernel_name(name: &[u8]) -> &[u8] {
    match name.windows(3).position(|three| three == b"___") {
        Some(end) => &name[..end],
        None => name,
    }
}

/// The BTF that [`trim`] is writing.
struct Trimmed {
    /// The kernel's ids of the types that are kept, in the order of their new ids.
    kept: Vec<u32>,
    new_ids: FxHashMap<u32, u32>,
    words: Vec<u32>,
    strings: Vec<u8>,
}

impl Trimmed {
    fn new() -> Self {
        // Id 0 stays `void`, and offset 0 the empty name.
        Self {
            kept: Vec::new(),
            new_ids: FxHashMap::from_iter([(0, 0)]),
            words: Vec::new(),
            strings: vec![0],
        }
    }

    /// Lists one of the kernel's types for copying, unless it is listed, and gives its new id.
    fn keep(&mut self, id: u32) -> u32 {
        *self.new_ids.entry(id).or_insert_with(|| {
            self.kept.push(id);
            self.kept.len() as u32
        })
    }

    fn copy(&mut self, kernel: &Btf<'_>, id: u32) -> Option<()> {
        let original = kernel.get(id)?;
        let mut words: Vec<_> = original.0.iter().copied().map(u32::from_ne_bytes).collect();
        for place in original.item_places().chain([NAME]) {
            words[place] = self.add_string(kernel.string(words[place])?);
        }
        for place in original.id_places() {
            words[place] = self.keep(words[place]);
        }
        if original.kind() == POINTER {
            words[TARGET] = 0;
        }
        self.words.extend(words);
        Some(())
    }

    fn add_string(&mut self, string: &[u8]) -> u32 {
        if string.is_empty() {
            return 0;
        }
        let offset = self.strings.len() as u32;
        self.strings.extend(string);
        self.strings.push(0);
        offset
    }

    fn into_bytes(self) -> Vec<u8> {
        let header_length = 4 * HEADER_WORDS as u32;
        let types_length = 4 * self.words.len() as u32;
        // Each section is given by its offset after the header, and its length.
        let header: [&[u32]; 3] = [
            &[MAGIC, header_length],
            &[0, types_length],
            &[types_length, self.strings.len() as u32],
        ];
        let mut bytes = bytemuck::cast_slice(&header.concat()).to_vec();
        bytes.extend_from_slice(bytemuck::cast_slice(&self.words));
        bytes.extend(self.strings);
        bytes
    }
}

#[cfg(test)]
mod tests {
    use aya_obj::Object;

    use super::*;
    use crate::bpf::kernel_types::{KERNEL_BTF, KernelTypes};
    use crate::bpf::object::OBJECT;

    /// The opcode, offset and immediate of each instruction.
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
        let whole = KernelTypes::read().unwrap().bytes().to_vec();
        assert_eq!(whole, std::fs::read(KERNEL_BTF).unwrap());
        let ours = Object::parse(OBJECT).unwrap().btf.unwrap().to_bytes();
        let trimmed = trim(&Btf::parse(&whole).unwrap(), &ours).unwrap();
        assert!(trimmed.len() < whole.len() / 20);
        assert_eq!(relocated(&trimmed), relocated(&whole));
        assert_ne!(relocated(&trimmed), relocated(&ours));
        assert!(Btf::parse(&whole[..whole.len() / 2]).is_none());
    }
}
