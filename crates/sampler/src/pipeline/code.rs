//! The code that a process had mapped at the moment of a sample, as a walk sees it.

use std::cell::Cell;

use unspool_elf::FileOffset;
use unspool_runtimes::{CodeKind, NativeCode, NotReady};
use unspool_unwind::{Frame, Rule, RuntimeAddress};

use super::sample::Header;
use crate::files::{Awaited, Files, MappedFile};
use crate::processes::{AddressSpace, Mapping};

pub(super) struct Code<'a> {
    space: &'a AddressSpace,
    files: &'a Files,
    time: u64,
    /// Why a runtime was last told [`NotReady`].
    awaited: Cell<Option<Awaited>>,
}

impl<'a> Code<'a> {
    pub(super) fn of(header: &'a Header<'_>, files: &'a Files) -> Self {
        Self {
            space: &header.space,
            files,
            time: header.time,
            awaited: Cell::new(None),
        }
    }

    /// The file in `mapping` and the offset of `address` in that; `None` for generated code.
    pub(super) fn locate(
        &self,
        mapping: &'a Mapping,
        address: RuntimeAddress,
    ) -> Result<Option<(&'a MappedFile, FileOffset)>, Awaited> {
        if let Some(awaited) = mapping.backing.awaited() {
            return Err(awaited);
        }
        let Some((file, offset)) = mapping.locate(address) else {
            return Ok(None);
        };
        file.note_use(self.time);
        Ok(Some((file, offset)))
    }

    /// What a runtime that has said [`NotReady`] is waiting for.
    pub(super) fn awaited(&self) -> Awaited {
        self.awaited.take().unwrap_or(Awaited::Runtime)
    }

    /// Calls `ask` with the file that has `address`. `None` if no file has.
    fn ask_file<T>(
        &self,
        address: RuntimeAddress,
        ask: impl FnOnce(&MappedFile, FileOffset) -> Result<T, Awaited>,
    ) -> Result<Option<T>, NotReady> {
        let Some(mapping) = self.space.find(address) else {
            return Ok(None);
        };
        let answer = match self.locate(mapping, address) {
            Ok(Some((file, offset))) => ask(file, offset).map(Some),
            Ok(None) => Ok(None),
            Err(awaited) => Err(awaited),
        };
        answer.map_err(|awaited| {
            self.awaited.set(Some(awaited));
            NotReady
        })
    }
}

impl NativeCode for Code<'_> {
    fn kind_of(&self, frame: Frame) -> Option<CodeKind> {
        let mapping = self.space.find(frame.lookup_address())?;
        if mapping.file().is_some() || mapping.backing.awaited().is_some() {
            Some(CodeKind::File)
        } else {
            Some(CodeKind::Generated)
        }
    }

    fn size_of_mapping(&self, frame: Frame) -> u64 {
        let mapping = self.space.find(frame.lookup_address());
        mapping.map_or(0, |mapping| mapping.addresses.end - mapping.addresses.start)
    }

    fn rule_of(&self, frame: Frame) -> Result<Option<Rule>, NotReady> {
        let rule = self.ask_file(frame.lookup_address(), |file, offset| {
            self.files.rule_at(file, offset)
        })?;
        Ok(rule.flatten())
    }

    fn follows_indirect_call(&self, frame: Frame) -> Result<bool, NotReady> {
        let lookup = frame.lookup_address();
        let answer = self.ask_file(lookup, |file, offset| {
            // The question is about the return address, but is answered along with the file's table.
            self.files.rule_at(file, offset)?;
            self.files
                .follows_indirect_call(file, FileOffset(offset.0 + (frame.pc().0 - lookup.0)))
        })?;
        Ok(answer == Some(true))
    }
}
