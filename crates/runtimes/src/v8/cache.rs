//! The scripts, functions and code that have been read from one process.
//!
//! The collector moves and frees all of them. A function has a key that no other has had. Code is
//! known only by its address, so that is believed if it is of the function which the frame held, or
//! if it was there at about the time of the sample.

use std::cell::Cell;
use std::rc::Rc;

use rustc_hash::FxHashMap;
use unspool_linux::perf;
use unspool_profile::{Code, Language, Line};
use unspool_unwind::Frame;
use unspool_unwind_build::Ahead;

use super::code::{Compiled, Tier};
use super::function::{Function, FunctionKey, bytecode_of, positions_of, script_in};
use super::heap::{Heap, Object};
use super::layout::{Item, V8_JAVASCRIPT, V8_REGEXP, V8_STUB, V8_WASM};
use super::script::Script;
use super::wasm::{self, Module, WasmCode};
use crate::names::{NameId, Names};

/// What was read holds for samples this many nanoseconds before and after. To reuse the memory of
/// code, V8 must first collect its whole heap while no thread runs that code.
const GRACE: u64 = 10_000_000;
const MAX_BYTES: usize = 32 << 20;
/// What an entry takes in its map, with a name or two.
const ENTRY_BYTES: usize = 256;
const MAX_MODULES: usize = 64;

pub(super) struct Cache {
    pub(super) heap: Heap,
    /// The map that the headers of all code have.
    header_map: Option<u64>,
    /// By address and id.
    scripts: FxHashMap<(Object, u32), Rc<Script>>,
    /// `None` for a builtin.
    functions: FxHashMap<FunctionKey, Option<CachedFunction>>,
    /// The function that had some bytecode, and when that was.
    by_bytecode: FxHashMap<Object, (Rc<Function>, Span)>,
    sites: FxHashMap<Frame, Site>,
    modules: Vec<Module>,
    bytes: usize,
}

struct CachedFunction {
    function: Rc<Function>,
    read_at: u64,
    /// The names of its frames that have no code of their own, by the index of their bytecode.
    names: FxHashMap<Option<u32>, NameId>,
}

/// When something was first and last seen in its place.
struct Span {
    first: Cell<u64>,
    last: Cell<u64>,
}

/// What is known of all frames at one address in generated code.
pub(super) struct Site {
    holder: Holder,
    span: Span,
    /// The outermost, if it is JavaScript.
    pub(super) function: Option<FunctionKey>,
    /// Innermost first. Empty if it could not be named.
    lines: Vec<Line>,
    name: Option<NameId>,
}

enum Holder {
    Heap(Compiled),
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

impl Span {
    fn now() -> Self {
        let now = perf::now();
        Self {
            first: now.into(),
            last: now.into(),
        }
    }

    fn starts_by(&self, time: u64) -> bool {
        self.first.get() <= time + GRACE
    }

    /// Notes that a sample from `time` has borne it out.
    fn extend_back_to(&self, time: u64) {
        self.first.set(self.first.get().min(time));
    }

    /// Whether it lasts until `time`. `is_there` looks whether it does until now.
    fn lasts_until(&self, time: u64, is_there: impl FnOnce() -> bool) -> bool {
        if time <= self.last.get() + GRACE {
            return true;
        }
        let now = perf::now();
        let is_there = is_there();
        if is_there {
            self.last.set(now);
        }
        is_there
    }
}

impl Cache {
    pub(super) fn new(heap: Heap) -> Self {
        Self {
            heap,
            header_map: None,
            scripts: FxHashMap::default(),
            functions: FxHashMap::default(),
            by_bytecode: FxHashMap::default(),
            sites: FxHashMap::default(),
            modules: Vec::new(),
            bytes: 0,
        }
    }

    pub(super) fn empty_if_full(&mut self) {
        let entries = self.functions.len() + self.sites.len();
        if self.bytes + entries * ENTRY_BYTES > MAX_BYTES {
            *self = Self::new(self.heap.clone());
        }
    }

    pub(super) fn forget_names(&mut self) {
        for cached in self.functions.values_mut().flatten() {
            cached.names.clear();
        }
        for site in self.sites.values_mut() {
            site.name = None;
        }
    }

    /// The function with `key`, or `Some(None)` if that is a builtin.
    pub(super) fn function(&mut self, key: FunctionKey) -> Option<Option<Rc<Function>>> {
        if !self.functions.contains_key(&key) {
            let (now, script) = FunctionKey::read(&self.heap, key.shared)?;
            if now != key {
                return None;
            }
            self.read_function(key, script)?;
        }
        let cached = self.functions.get(&key)?.as_ref();
        Some(cached.map(|cached| cached.function.clone()))
    }

    /// The function that is at `shared` now.
    pub(super) fn function_at(&mut self, shared: Object) -> Option<Option<Rc<Function>>> {
        let (key, _) = FunctionKey::read(&self.heap, shared)?;
        self.function(key)
    }

    fn read_function(&mut self, key: FunctionKey, script: Object) -> Option<()> {
        let Some(object) = script_in(&self.heap, script) else {
            self.functions.insert(key, None);
            return Some(());
        };
        let script = match self.scripts.get(&(script, key.script_id)) {
            Some(known) => known.clone(),
            None => {
                let new = Rc::new(Script::read(&self.heap, object)?);
                self.bytes += new.bytes() + ENTRY_BYTES;
                self.scripts.insert((script, key.script_id), new.clone());
                new
            }
        };
        let function = Rc::new(Function::read(&self.heap, key, script)?);
        // Only if it is there afterwards was all that read from the right one.
        if FunctionKey::read(&self.heap, key.shared)?.0 != key {
            return None;
        }
        self.bytes += function.bytes();
        if let Some(bytecode) = function.bytecode {
            self.note_bytecode(bytecode, &function, u64::MAX);
        }
        let cached = CachedFunction {
            function,
            read_at: perf::now(),
            names: FxHashMap::default(),
        };
        self.functions.insert(key, Some(cached));
        Some(())
    }

    /// Notes that `function` has `bytecode` now, and has had it `since` then.
    pub(super) fn note_bytecode(&mut self, bytecode: Object, function: &Rc<Function>, since: u64) {
        let known = self.by_bytecode.get(&bytecode);
        if known.is_none_or(|(known, _)| known.key != function.key) {
            self.bytes += ENTRY_BYTES;
            self.by_bytecode
                .insert(bytecode, (function.clone(), Span::now()));
        }
        let (_, span) = &self.by_bytecode[&bytecode];
        span.last.set(perf::now());
        span.extend_back_to(since);
    }

    /// The function that had `bytecode` at `time`.
    pub(super) fn owner_of(&self, bytecode: Object, time: u64) -> Option<Rc<Function>> {
        let (function, span) = self.by_bytecode.get(&bytecode)?;
        let has_it = || {
            let Some((key, _)) = FunctionKey::read(&self.heap, function.key.shared) else {
                return self.heap.memory.get::<u8>(bytecode.0).is_none();
            };
            key == function.key && bytecode_of(&self.heap, key.shared) == Some(bytecode)
        };
        (span.starts_by(time) && span.lasts_until(time, has_it)).then(|| function.clone())
    }

    /// The name of a frame of `function` that is at the bytecode with `index`.
    pub(super) fn name_function(
        &mut self,
        function: &Function,
        index: Option<u32>,
        time: u64,
        names: &mut Names,
    ) -> Option<NameId> {
        // V8 may have made its positions by now.
        let cached = self.functions.get_mut(&function.key)?.as_mut()?;
        if index.is_some() && !function.has_positions() && time > cached.read_at + 5 * GRACE {
            cached.read_at = perf::now();
            if bytecode_of(&self.heap, function.key.shared)
                .and_then(|bytecode| positions_of(&self.heap, bytecode))
                .is_some()
                && let Some((key, script)) = FunctionKey::read(&self.heap, function.key.shared)
                && key == function.key
            {
                self.bytes = self.bytes.saturating_sub(function.bytes());
                self.read_function(key, script);
            }
        }
        let cached = self.functions.get_mut(&function.key)?.as_mut()?;
        Some(*cached.names.entry(index).or_insert_with(|| {
            let line = cached.function.at_bytecode(&self.heap, index);
            names.intern(Code::jit(Language::JavaScript), vec![line])
        }))
    }

    /// What was at the address of `frame` at `time`.
    pub(super) fn site(&mut self, frame: Frame, time: u64, hint: Hint) -> Option<&mut Site> {
        let is_lasting = self.sites.get(&frame).is_some_and(|site| {
            // A frame that holds something else may get a better name than an earlier one did.
            let is_doubted = !matches!(hint, Hint::None | Hint::Stub) && !site.fits(hint);
            let is_there = || !is_doubted && site.holder.is_there(&self.heap);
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
                    old.span.last.set(time);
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
        site.span.starts_by(time).then_some(site)
    }

    fn read_site(&mut self, frame: Frame, time: u64, hint: Hint) -> Site {
        let address = frame.lookup_address().0;
        let mut site = Site {
            holder: Holder::Unknown,
            span: Span::now(),
            function: None,
            lines: Vec::new(),
            name: None,
        };
        if let Some((code, lines)) = self.find_wasm(frame, hint) {
            site.holder = Holder::Wasm(code);
            site.lines = lines;
        } else if let Some(code) = Compiled::find(&self.heap, address, &mut self.header_map) {
            let named = self.lines_in(&code, frame, time, hint);
            if code.is_still_there(&self.heap) {
                (site.function, site.lines) = named.unwrap_or_default();
                site.holder = Holder::Heap(code);
            }
        }
        site
    }

    fn lines_in(
        &mut self,
        code: &Compiled,
        frame: Frame,
        time: u64,
        hint: Hint,
    ) -> Option<(Option<FunctionKey>, Vec<Line>)> {
        let address = frame.lookup_address().0;
        match (code.tier, hint) {
            (Tier::Optimised, _) => {
                // A frame that is to be deoptimised returns straight to a call, which has no position.
                let mut ahead = Ahead::new(|at, length| self.heap.memory.up_to(at, length));
                if !frame.is_interrupted() && ahead.is_call(frame.pc().0) {
                    return None;
                }
                let mut key = None;
                let mut lines = Vec::new();
                if !frame.is_interrupted()
                    && let Some(callers) = code.callers_at(&self.heap, frame.pc().0)
                {
                    for (shared, index) in callers {
                        let function = self.function_at(shared)??;
                        lines.push(function.at_bytecode(&self.heap, index));
                        key = Some(function.key);
                    }
                    return Some((key, lines));
                }
                if !frame.is_interrupted() && code.hides_inlining(&self.heap) {
                    lines.push(unknown_inlining());
                }
                for origin in code.origins(&self.heap, address)? {
                    // TurboFan inlines builtins too.
                    if let Some(function) = self.function_at(origin.shared)? {
                        lines.push(function.at_position(origin.position));
                        key = Some(function.key);
                    }
                }
                Some((key, lines))
            }
            (Tier::Baseline, _) => {
                let bytecode = code.bytecode(&self.heap)?;
                let function = match hint {
                    Hint::Function(key)
                        if bytecode_of(&self.heap, key.shared) == Some(bytecode) =>
                    {
                        self.function(key)??
                    }
                    _ => self.owner_of(bytecode, time)?,
                };
                let line =
                    function.at_bytecode(&self.heap, code.bytecode_index(&self.heap, address));
                Some((Some(function.key), vec![line]))
            }
            (Tier::RegExp, Hint::RegExp(regexp)) => {
                let source = code.source_of(&self.heap, regexp)?;
                Some((None, vec![without_file(format!("RegExp: {source}"))]))
            }
            (Tier::RegExp | Tier::Stub, _) => None,
        }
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
    fn is_there(&self, heap: &Heap) -> bool {
        match self {
            Self::Heap(code) => code.is_still_there(heap),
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
        matches!(&self.holder, Holder::Heap(code) if code.tier == Tier::RegExp)
    }

    /// Whether it is a wrapper or a copy of a builtin, such as the interpreter's.
    pub(super) fn is_stub(&self) -> bool {
        match &self.holder {
            Holder::Heap(code) => code.tier == Tier::Stub,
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

fn without_file(function: String) -> Line {
    Line {
        function,
        ..Line::default()
    }
}

pub(super) fn unknown_inlining() -> Line {
    without_file("[inlined calls unknown]".into())
}

pub(super) fn name_stub(names: &mut Names) -> NameId {
    let line = without_file("V8 stub".into());
    names.intern(Code::jit(Language::Unknown), vec![line])
}

impl Hint {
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
