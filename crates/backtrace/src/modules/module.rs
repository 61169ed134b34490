//! One loaded file, and the rules of its code.

use std::ffi::CStr;
use std::ops::Deref;
use std::ptr;

use unspool_elf::{FileOffset, VirtualAddress};
use unspool_unwind::{HOST, Rule};
use unspool_unwind_build::{EmbeddedTable, LONGEST_TRAMPOLINE, MappedCfi, is_signal_trampoline};

use super::image::Image;
use super::{loader, static_program, tables};
use crate::system::{auxiliary, is_readable, load};

#[derive(Clone, Copy)]
pub(crate) struct Module {
    image: Image,
    pub(crate) origin: Origin,
    pub(crate) lifetime: Lifetime,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Origin {
    Program,
    Vdso,
    /// With its path, as it was given to the dynamic linker.
    Library(&'static CStr),
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Lifetime {
    /// No other code will ever have its addresses.
    Permanent,
    /// With a hash that tells it from any other there, if it has a build id.
    Unloadable(Option<u64>),
}

impl Deref for Module {
    type Target = Image;

    fn deref(&self) -> &Image {
        &self.image
    }
}

impl Module {
    pub(crate) fn with_code_at(address: u64) -> Option<Self> {
        let permanent = |image, origin| Self {
            image,
            origin,
            lifetime: Lifetime::Permanent,
        };
        let program = Image::of_program()?;
        if program.has_code_at(address) {
            return Some(permanent(program, Origin::Program));
        }
        let vdso = auxiliary(libc::AT_SYSINFO_EHDR);
        // SAFETY: the kernel has mapped it there.
        if let Some(image) = (vdso != 0).then(|| unsafe { Image::at(vdso) }).flatten()
            && image.has_code_at(address)
        {
            return Some(permanent(image, Origin::Vdso));
        }
        let library = loader::library_at(address, &program)?;
        if !library.image.has_code_at(address) || library.name == 0 {
            return None;
        }
        // SAFETY: the dynamic linker keeps it for as long as the library is loaded.
        let name = unsafe { CStr::from_ptr(ptr::with_exposed_provenance(library.name as usize)) };
        let mut module = permanent(library.image, Origin::Library(name));
        if !library.is_permanent {
            module.lifetime = Lifetime::Unloadable(identity_of(&library.image));
        }
        Some(module)
    }

    /// What no other file that this process loads has, if there is such a thing.
    pub(crate) fn identity(&self) -> Option<u64> {
        match self.lifetime {
            Lifetime::Permanent => Some(self.addresses().start),
            Lifetime::Unloadable(identity) => identity,
        }
    }

    /// Up to `length` bytes of its code that end at `pc`.
    pub(crate) fn code_before(&self, pc: u64, length: usize) -> &'static [u8] {
        let within = self
            .split_at(pc - 1)
            .map_or(0, |(before, _)| before.len() + 1);
        let length = length.min(within);
        let code = self.split_at(pc - length as u64);
        code.map_or(&[], |(_, code)| &code[..length])
    }

    pub(crate) fn has_trampoline_at(&self, pc: u64) -> bool {
        self.split_at(pc)
            .is_some_and(|(_, code)| is_signal_trampoline(code))
    }

    /// Whether a signal's trampoline starts at `pc`, which may be any address.
    pub(crate) fn is_trampoline(pc: u64) -> bool {
        // SAFETY: it is loaded only if it can be read.
        let code = || unsafe { load::<[u8; LONGEST_TRAMPOLINE]>(pc) };
        is_readable(pc, LONGEST_TRAMPOLINE as u64) && is_signal_trampoline(&code())
    }

    /// A table is preferred, since it also has the rules that were deduced or corrected.
    pub(crate) fn rule_at(&self, address: u64) -> Rule {
        if let Some(table) = self
            .embedded()
            .and_then(|section| EmbeddedTable::of(&section))
        {
            return table.rule_at(VirtualAddress(address.wrapping_sub(self.bias)));
        }
        if let Some(table) = self.identity().and_then(tables::find)
            && let Some(offset) = self.offset_of(address)
        {
            return *table.rule_at(FileOffset(offset));
        }
        self.cfi()
            .map_or(Rule::Missing, |cfi| cfi.rule_at(address, HOST))
    }

    fn cfi(&self) -> Option<MappedCfi<'static>> {
        let Some(header) = self.header(libc::PT_GNU_EH_FRAME) else {
            let place = static_program::eh_frame().filter(|_| self.origin == Origin::Program)?;
            let (_, records) = self.split_at(self.bias.wrapping_add(place.start))?;
            return Some(MappedCfi {
                records: records.get(..(place.end - place.start) as usize)?,
                index: None,
            });
        };
        let index = self.contents_of(header)?;
        let (_, records) = self.split_at(MappedCfi::address_of_records(index)?)?;
        Some(MappedCfi {
            records,
            index: Some(index),
        })
    }
}

/// A hash of its build id and of where it lies.
fn identity_of(image: &Image) -> Option<u64> {
    let mix = |sum: u64, word: u64| {
        let product = (sum ^ word).wrapping_mul(0x9e37_79b9_7f4a_7c15);
        product ^ product >> 32
    };
    let mut sum = mix(mix(0, image.bias), image.addresses().end);
    for chunk in image.build_id()?.chunks(8) {
        let mut word = [0; 8];
        word[..chunk.len()].copy_from_slice(chunk);
        sum = mix(sum, u64::from_le_bytes(word));
    }
    Some(sum)
}
