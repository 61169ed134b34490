//! The code that has been read from one process, and what is known of each address in it.
//!
//! The collector moves and frees code, which is known only by its address. So that is believed if it
//! is of the function which the frame held, or if it was there at about the time of the sample.

use std::collections::BTreeMap;
use std::rc::Rc;

use rustc_hash::FxHashMap;
use unspool_profile::{Code, Language, Line};
use unspool_unwind::Frame;

use super::code::{Compiled, Tier};
use super::function::FunctionKey;
use super::functions::{ENTRY_BYTES, Functions};
use super::heap::{Heap, Object};
use super::layout::{Item, V8_JAVASCRIPT, V8_REGEXP, V8_STUB, V8_WASM};
use super::lines::{KnownCode, without_file};
use super::span::Span;
use super::wasm::{self, Module, WasmCode};
use crate::names::{NameId, Names};

const MAX_BYTES: usize = 32 << 20;
const MAX_MODULES: usize = 64;

pub(super) struct Cache {
    pub(super) heap: Heap,
    /// The map that the headers of all code have.
    header_map: Option<u64>,
    pub(super) functions: Functions,
    /// By the start of their instructions. No two overlap.
    codes: BTreeMap<u64, Rc<KnownCode>>,
    sites: FxHashMap<Frame, Site>,
    modules: Vec<Module>,
    bytes: usize,
}

/// What is known of all frames at one address in generated code.
pub(super) struct Site {
    holder: Holder,
    span: Span,
    /// The outermost, if it is JavaScript.
    pub(super) function: Option<FunctionKey>,
    /// What the frame held for which it was read.
    held: Option<FunctionKey>,
    /// Innermost first. Empty if it could not be named.
    lines: Vec<Line>,
    name: Option<NameId>,
}

enum Holder {
    Heap(Rc<KnownCode>),
    Wasm(WasmCode),
    Unknown,
}

/// What a frame holds, and may help to name its code.
#[derive(Clone, Copy)]
pub(super) enum Hint {
    None,
    Function(FunctionKey),
    Wasm(Object),
    RegExp(Object),
    Stub,
}

impl Cache {
    pub(super) fn new(heap: Heap) -> Self {
        Self {
            functions: Functions::new(heap.clone()),
            heap,
            header_map: None,
            codes: BTreeMap::new(),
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
            site.name = None;
        }
    }

    /// What was at the address of `frame` at `time`.
    pub(super) fn site(&mut self, frame: Frame, time: u64, hint: Hint) -> Option<&mut Site> {
        let is_lasting = self.sites.get(&frame).is_some_and(|site| {
            // Baseline code does not say whose it is, so it may have waited for this frame.
            let is_unnamed = site.lines.is_empty() && matches!(site.holder, Holder::Heap(_));
            if is_unnamed
                && !site.is_stub()
                && hint.function().is_some_and(|key| site.held != Some(key))
            {
                return false;
            }
            // A frame that holds something else may get a better name than an earlier one did.
            let is_doubted = !matches!(hint, Hint::None | Hint::Stub) && !site.fits(hint);
            let is_there = || !is_doubted && site.holder.is_there(&self.heap, time, hint);
            site.span.lasts_until(time, is_there)
        });
        if !is_lasting {
            let new = self.read_site(frame, time, hint);
            match self.sites.get(&frame) {
                // What has gone since the sample, perhaps with its process, was there until then.
                Some(old)
                    if matches!(new.holder, Holder::Unknown)
                        || (old.fits(hint) && !new.fits(hint)) =>
                {
                    old.span.extend_to(time);
                }
                _ => {
                    self.sites.insert(frame, new);
                }
            }
        }
        let site = self.sites.get_mut(&frame)?;
        if site.fits(hint) {
            site.span.extend_back_to(time);
        }
        if let Holder::Heap(code) = &site.holder {
            if site.fits(hint) {
                code.since.set(code.since.get().min(time));
            }
            site.span.extend_back_to(code.since.get());
        }
        site.span.starts_by(time).then_some(site)
    }

    fn read_site(&mut self, frame: Frame, time: u64, hint: Hint) -> Site {
        let address = frame.lookup_address().0;
        let mut site = Site {
            holder: Holder::Unknown,
            span: Span::now(),
            function: None,
            held: hint.function(),
            lines: Vec::new(),
            name: None,
        };
        if let Some((code, lines)) = self.find_wasm(frame, hint) {
            site.holder = Holder::Wasm(code);
            site.lines = lines;
        } else if let Some(code) = self.code_at(address, time, hint) {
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
            if let Some(lines) = lines {
                site.function = code.function();
                site.lines = lines;
            }
            site.holder = Holder::Heap(code);
        }
        site
    }

    fn code_at(&mut self, address: u64, time: u64, hint: Hint) -> Option<Rc<KnownCode>> {
        if let Some((_, known)) = self.codes.range(..=address).next_back()
            && known.compiled.instructions.contains(&address)
            && known.lasts_until(&self.heap, time, hint.function())
        {
            return Some(known.clone());
        }
        let compiled = Compiled::find(&self.heap, address, &mut self.header_map)?;
        let (start, end) = (compiled.instructions.start, compiled.instructions.end);
        // Whatever it overlaps is gone.
        while let Some((&old_start, old)) = self.codes.range(..end).next_back()
            && old.compiled.instructions.end > start
        {
            self.codes.remove(&old_start);
        }
        let code = Rc::new(KnownCode::new(compiled));
        self.bytes += ENTRY_BYTES;
        self.codes.insert(start, code.clone());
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

impl Holder {
    fn is_there(&self, heap: &Heap, time: u64, hint: Hint) -> bool {
        match self {
            Self::Heap(code) => code.lasts_until(heap, time, hint.function()),
            Self::Wasm(code) => code.is_still_there(heap),
            Self::Unknown => false,
        }
    }
}

impl Site {
    /// Whether it is of what a frame has held.
    fn fits(&self, hint: Hint) -> bool {
        match hint {
            Hint::None | Hint::Stub => false,
            Hint::Function(key) => self.function == Some(key),
            Hint::Wasm(_) => matches!(self.holder, Holder::Wasm(_)),
            Hint::RegExp(_) => self.is_regexp() && !self.lines.is_empty(),
        }
    }

    fn is_regexp(&self) -> bool {
        matches!(&self.holder, Holder::Heap(code) if code.compiled.tier == Tier::RegExp)
    }

    /// Whether it is a wrapper or a copy of a builtin, such as the interpreter's.
    pub(super) fn is_stub(&self) -> bool {
        match &self.holder {
            Holder::Heap(code) => code.compiled.tier == Tier::Stub,
            Holder::Wasm(_) => self.lines.is_empty(),
            Holder::Unknown => false,
        }
    }

    pub(super) fn name(&mut self, names: &mut Names) -> Option<NameId> {
        if self.name.is_none() {
            self.name = Some(if !self.lines.is_empty() {
                names.intern(Code::jit(Language::JavaScript), self.lines.clone())
            } else if self.is_regexp() {
                names.intern(
                    Code::jit(Language::JavaScript),
                    vec![without_file("RegExp".into())],
                )
            } else if self.is_stub() {
                name_stub(names)
            } else {
                return None;
            });
        }
        self.name
    }
}

pub(super) fn name_stub(names: &mut Names) -> NameId {
    let line = without_file("V8 stub".into());
    names.intern(Code::jit(Language::Unknown), vec![line])
}

impl Hint {
    fn function(self) -> Option<FunctionKey> {
        match self {
            Self::Function(key) => Some(key),
            _ => None,
        }
    }

    pub(super) fn of(item: &Item) -> Self {
        let object = Object(item.object);
        match item.kind {
            V8_JAVASCRIPT => Self::Function(FunctionKey {
                shared: object,
                script_id: item.script_id,
                function_id: item.function_id,
            }),
            V8_WASM => Self::Wasm(object),
            V8_REGEXP => Self::RegExp(object),
            V8_STUB => Self::Stub,
            _ => Self::None,
        }
    }
}
