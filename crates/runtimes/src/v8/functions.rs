//! The scripts and functions that have been read from one process.
//!
//! The collector moves and frees them, but a function has a key that no other has had.

use std::rc::Rc;

use rustc_hash::FxHashMap;
use unspool_linux::perf;
use unspool_profile::{Code, Language};

use super::function::{Function, FunctionKey, bytecode_of, positions_of, script_in};
use super::heap::{Heap, Object};
use super::script::Script;
use super::span::Span;
use crate::names::{NameId, Names};

/// What an entry takes in its map, with a name or two.
pub(super) const ENTRY_BYTES: usize = 256;

/// How many nanoseconds pass before we look again for positions that a function has lacked.
const BETWEEN_LOOKS: u64 = 50_000_000;

pub(super) struct Functions {
    heap: Heap,
    /// By address and id.
    scripts: FxHashMap<(Object, u32), Rc<Script>>,
    /// `None` for a builtin.
    functions: FxHashMap<FunctionKey, Option<CachedFunction>>,
    /// The function that had some bytecode, and when that was.
    by_bytecode: FxHashMap<Object, (Rc<Function>, Span)>,
    bytes: usize,
}

struct CachedFunction {
    function: Rc<Function>,
    read_at: u64,
    /// The names of its frames that have no code of their own, by the index of their bytecode.
    names: FxHashMap<Option<u32>, NameId>,
}

impl Functions {
    pub(super) fn new(heap: Heap) -> Self {
        Self {
            heap,
            scripts: FxHashMap::default(),
            functions: FxHashMap::default(),
            by_bytecode: FxHashMap::default(),
            bytes: 0,
        }
    }

    /// The memory that it holds.
    pub(super) fn bytes(&self) -> usize {
        self.bytes + self.functions.len() * ENTRY_BYTES
    }

    pub(super) fn forget_names(&mut self) {
        for cached in self.functions.values_mut().flatten() {
            cached.names.clear();
        }
    }

    /// The function with `key`, or `Some(None)` if that is a builtin.
    pub(super) fn with_key(&mut self, key: FunctionKey) -> Option<Option<Rc<Function>>> {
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
    pub(super) fn at(&mut self, shared: Object) -> Option<Option<Rc<Function>>> {
        let (key, _) = FunctionKey::read(&self.heap, shared)?;
        self.with_key(key)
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
        span.look_again(|| true);
        span.extend_back_to(since);
    }

    /// The function that had `bytecode` at `time`.
    pub(super) fn owner_of(&self, bytecode: Object, time: u64) -> Option<Rc<Function>> {
        let (function, span) = self.by_bytecode.get(&bytecode)?;
        let has_it = || {
            let key = function.key;
            FunctionKey::read(&self.heap, key.shared).is_some_and(|(now, _)| now == key)
                && bytecode_of(&self.heap, key.shared) == Some(bytecode)
        };
        (span.starts_by(time) && span.lasts_until(time, has_it)).then(|| function.clone())
    }

    /// The name of a frame of `function` that is at the bytecode with `index`.
    pub(super) fn name(
        &mut self,
        function: &Function,
        index: Option<u32>,
        time: u64,
        names: &mut Names,
    ) -> Option<NameId> {
        // V8 may have made its positions by now.
        let cached = self.functions.get_mut(&function.key)?.as_mut()?;
        if index.is_some() && !function.has_positions() && time > cached.read_at + BETWEEN_LOOKS {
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
}
