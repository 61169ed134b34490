//! The code that has been read from one process, and what is known of each address in it.

use std::rc::Rc;

use rustc_hash::FxHashMap;
use unspool_linux::perf;
use unspool_profile::Line;
use unspool_unwind::Frame;

use super::code::Compiled;
use super::functions::{ENTRY_BYTES, Functions};
use super::heap::Heap;
use super::lines::KnownCode;
use super::site::{Hint, Holder, Site};
use super::span::Span;
use super::wasm::{self, Module, WasmCode};
use crate::code_map::CodeMap;

const MAX_BYTES: usize = 32 << 20;
const MAX_MODULES: usize = 64;

pub(super) struct Cache {
    pub(super) heap: Heap,
    /// The map that the headers of all code have.
    header_map: Option<u64>,
    pub(super) functions: Functions,
    codes: CodeMap<Rc<KnownCode>>,
    sites: FxHashMap<Frame, Site>,
    modules: Vec<Module>,
    bytes: usize,
}

impl Cache {
    pub(super) fn new(heap: Heap) -> Self {
        Self {
            functions: Functions::new(heap.clone()),
            heap,
            header_map: None,
            codes: CodeMap::default(),
            sites: FxHashMap::default(),
            modules: Vec::new(),
            bytes: 0,
        }
    }

    pub(super) fn empty_if_full(&mut self) {
        if self.bytes + self.functions.bytes() + self.sites.len() * ENTRY_BYTES > MAX_BYTES {
            *self = Self::new(self.heap.clone());
        }
    }

    pub(super) fn forget_names(&mut self) {
        self.functions.forget_names();
        for site in self.sites.values_mut() {
            site.forget_name();
        }
    }

    /// What was at the address of `frame` at `time`, if that can be shown.
    pub(super) fn site(&mut self, frame: Frame, time: u64, hint: Hint) -> Option<&mut Site> {
        let known = self.sites.get(&frame);
        if !known.is_some_and(|site| site.is_current(&self.heap, time, hint)) {
            let new = self.read_site(frame, time, hint);
            // Code may have gone since the sample, perhaps with its process.
            let old = self.sites.get(&frame);
            if old.is_some_and(|old| old.fits(hint)) && !new.fits(hint) {
                return self.sites.get_mut(&frame);
            }
            if old.is_some_and(|old| !old.is_unknown()) && new.is_unknown() {
                return None;
            }
            self.sites.insert(frame, new);
        }
        let site = self.sites.get_mut(&frame)?;
        site.was_there(&self.heap, time, hint).then_some(site)
    }

    fn read_site(&mut self, frame: Frame, time: u64, hint: Hint) -> Site {
        if let Some((code, lines)) = self.find_wasm(frame, hint) {
            let holder = Holder::Wasm(code, Span::of_unmoving());
            return Site::new(&self.heap, frame, holder, hint, lines);
        }
        let Some(code) = self.code_at(frame.lookup_address().0, time, hint) else {
            let holder = Holder::Unknown(perf::now());
            return Site::new(&self.heap, frame, holder, hint, Vec::new());
        };
        let before = code.bytes();
        let lines = match hint {
            Hint::RegExp(regexp) => code.lines_of_regexp(&self.heap, regexp),
            _ => code.lines_at(
                &self.heap,
                &mut self.functions,
                frame,
                time,
                hint.function(),
            ),
        };
        self.bytes += code.bytes() - before;
        let lines = lines.unwrap_or_default();
        Site::new(&self.heap, frame, Holder::Heap(code), hint, lines)
    }

    fn code_at(&mut self, address: u64, time: u64, hint: Hint) -> Option<Rc<KnownCode>> {
        if let Some(known) = self.codes.get(address)
            && known.lasts_until(&self.heap, time, hint.function())
        {
            return Some(known.clone());
        }
        let compiled = Compiled::find(&self.heap, address, &mut self.header_map)?;
        let instructions = compiled.instructions.clone();
        let code = Rc::new(KnownCode::new(compiled));
        self.bytes += ENTRY_BYTES;
        self.codes.insert(instructions, code.clone());
        Some(code)
    }

    fn find_wasm(&mut self, frame: Frame, hint: Hint) -> Option<(WasmCode, Vec<Line>)> {
        let heap = &self.heap;
        let mut wanted = None;
        if let Hint::Wasm(instance) = hint {
            let (object, native) = wasm::module_of(heap, instance)?;
            wanted = Some(native);
            self.modules
                .retain(|known| known.native != native || known.is_of(heap, object));
            if self.modules.iter().all(|known| known.native != native) {
                let module = Module::read(heap, object, native)?;
                self.bytes += module.bytes();
                self.modules.truncate(MAX_MODULES - 1);
                self.modules.insert(0, module);
            }
        } else if !frame.is_interrupted() {
            return None;
        }
        // A function that has not made its frame yet is most likely in the newest module.
        let mut modules = self.modules.iter_mut();
        let module = modules.find(|module| wanted.is_none_or(|native| module.native == native))?;
        let code = module.code_at(heap, frame.lookup_address().0)?;
        let lines = module.lines_of(heap, &code, frame);
        Some((code, lines))
    }
}
