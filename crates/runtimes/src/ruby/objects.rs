//! Reads Ruby's strings, arrays and method entries.

use super::layout::{
    Config, RUBY_ARRAY_ELEMENTS, RUBY_ARRAY_EMBEDDED, RUBY_ARRAY_POINTER, RUBY_DEFINITION_ID,
    RUBY_DEFINITION_SERIAL, RUBY_FACT_CODE, RUBY_INTERNAL_TYPE, RUBY_METHOD_DEFINITION,
    RUBY_METHOD_ENTRY, RUBY_METHOD_OWNER, RUBY_STRING_NOT_EMBEDDED, RUBY_STRING_POINTER, RUBY_TYPE,
    RUBY_TYPE_ARRAY, RUBY_TYPE_CLASS, RUBY_TYPE_STRING,
};
use crate::memory::TargetMemory;
use crate::script::text_at;

/// An embedded array has its length in its flags, and any other in a field.
const EMBEDDED_LENGTH_SHIFT: u32 = 15;
const EMBEDDED_LENGTH: u64 = 0x7f;
const ARRAY_LENGTH: u64 = 16;

pub(super) struct Objects<'a> {
    pub(super) ruby: &'a Config,
    pub(super) memory: &'a dyn TargetMemory,
}

impl Objects<'_> {
    /// The word at `offset` in the structure at `base`.
    pub(super) fn word(&self, base: u64, offset: u64) -> Option<u64> {
        self.memory.get(base.wrapping_add(offset))
    }

    /// The flags of `object`, if it has the type `kind`.
    pub(super) fn flags(&self, object: u64, kind: u64) -> Option<u64> {
        // Any other value is not an address.
        if object == 0 || !object.is_multiple_of(8) {
            return None;
        }
        self.word(object, 0)
            .filter(|flags| flags & RUBY_TYPE == kind)
    }

    pub(super) fn internal_type(&self, object: u64) -> Option<u64> {
        Some(self.word(object, 0)? & RUBY_INTERNAL_TYPE)
    }

    pub(super) fn is_singleton(&self, class: u64) -> bool {
        let flags = self.flags(class, RUBY_TYPE_CLASS).unwrap_or(0);
        flags & u64::from(self.ruby.singleton) != 0
    }

    /// The first facts of a function that is `method`, or lies in it.
    pub(super) fn method_facts(&self, method: u64) -> Option<[u64; RUBY_FACT_CODE]> {
        if self.internal_type(method)? != RUBY_METHOD_ENTRY {
            return None;
        }
        let owner = self.word(method, RUBY_METHOD_OWNER)?;
        let definition = self.word(method, RUBY_METHOD_DEFINITION)?;
        Some([
            method,
            owner,
            self.word(definition, RUBY_DEFINITION_ID)?,
            self.word(definition, RUBY_DEFINITION_SERIAL)?,
            self.is_singleton(owner).into(),
        ])
    }

    pub(super) fn element(&self, array: u64, index: u64) -> Option<u64> {
        let flags = self.flags(array, RUBY_TYPE_ARRAY)?;
        let (length, elements) = if flags & RUBY_ARRAY_EMBEDDED == 0 {
            let length = self.word(array, ARRAY_LENGTH)?;
            (length, self.word(array, RUBY_ARRAY_POINTER)?)
        } else {
            let length = flags >> EMBEDDED_LENGTH_SHIFT & EMBEDDED_LENGTH;
            (length, array.wrapping_add(RUBY_ARRAY_ELEMENTS))
        };
        self.word(elements, index.checked_mul(8)?)
            .filter(|_| index < length)
    }

    /// Where the characters of a string are.
    pub(super) fn characters(&self, string: u64) -> Option<u64> {
        if self.flags(string, RUBY_TYPE_STRING)? & RUBY_STRING_NOT_EMBEDDED == 0 {
            return Some(string.wrapping_add(self.ruby.string_embedded.into()));
        }
        self.word(string, RUBY_STRING_POINTER)
    }

    pub(super) fn string(&self, string: u64) -> Option<String> {
        let bytes = text_at(self.memory, self.characters(string)?)?;
        Some(String::from_utf8_lossy(&bytes).into_owned())
    }
}
