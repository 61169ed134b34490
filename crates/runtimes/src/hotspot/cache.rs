//! The blobs and methods that have been read from one JVM, and the names made of them.
//!
//! A JVM reuses the memory of both. So each is read again for a sample that is much newer than the
//! last reading, and gives no name to a sample that may be of its predecessor.

use std::collections::BTreeMap;
use std::collections::hash_map::Entry;
use std::rc::Rc;

use rustc_hash::FxHashMap;
use unspool_linux::perf;
use unspool_profile::{Code, Language, Line};
use unspool_unwind::Frame;

use super::blob::{Blob, Compiled, Content, Scope};
use super::layout::FrameItem;
use super::method::Method;
use super::vm::Vm;
use crate::names::{NameId, Names};

/// What was read holds for samples this many nanoseconds before and after. To reuse the memory of a
/// method or of its code, a JVM must first collect garbage while no thread runs it.
const GRACE: u64 = 50_000_000;
const MAX_CACHED: usize = 1 << 17;

/// Something that was read, and the frames that it has named, by their places `P` in it.
struct Cached<T, P> {
    value: Rc<T>,
    read_at: u64,
    names: FxHashMap<P, NameId>,
}

/// Whether something that is cached holds for a sample.
enum Check<T> {
    Holds,
    /// This has taken its place, and holds for the sample.
    Replaced(T),
    /// Something has taken its place, and the sample is too old to tell whether it came before that.
    InDoubt,
}

impl<T: PartialEq, P> Cached<T, P> {
    fn new(value: T) -> Self {
        Self {
            value: value.into(),
            read_at: perf::now(),
            names: FxHashMap::default(),
        }
    }

    /// `read` gives what is in its place now.
    fn check(&mut self, time: u64, read: impl FnOnce() -> Option<T>) -> Check<T> {
        if time <= self.read_at + GRACE {
            return Check::Holds;
        }
        // What is gone, with its process or before, has had no successor.
        let Some(successor) = read().filter(|now| *now != *self.value) else {
            self.read_at = perf::now();
            return Check::Holds;
        };
        if perf::now() <= time + GRACE {
            Check::Replaced(successor)
        } else {
            Check::InDoubt
        }
    }
}

/// Its names are by the index of a bytecode.
type CachedMethod = Cached<Method, Option<u32>>;

#[derive(Default)]
pub(super) struct Cache {
    /// By the start of their code. No two overlap.
    blobs: BTreeMap<u64, Cached<Blob, Frame>>,
    /// By their address.
    methods: FxHashMap<u64, CachedMethod>,
}

impl Cache {
    pub(super) fn empty_if_full(&mut self) {
        if self.blobs.len() + self.methods.len() > MAX_CACHED {
            *self = Self::default();
        }
    }

    pub(super) fn forget_names(&mut self) {
        for blob in self.blobs.values_mut() {
            blob.names.clear();
        }
        for method in self.methods.values_mut() {
            method.names.clear();
        }
    }

    /// The blob that held the code at `pc` at `time`.
    pub(super) fn blob(&mut self, vm: &Vm, pc: u64, time: u64) -> Option<Rc<Blob>> {
        if !vm.code.contains(&pc) {
            return None;
        }
        let new = match self.blobs.range_mut(..=pc).next_back() {
            Some((_, cached)) if cached.value.code.contains(&pc) => {
                match cached.check(time, || Blob::read(vm, pc)) {
                    Check::Holds => return Some(cached.value.clone()),
                    Check::Replaced(new) => new,
                    Check::InDoubt => return None,
                }
            }
            _ => Blob::read(vm, pc)?,
        };
        // Whatever it overlaps is gone.
        while let Some((&start, old)) = self.blobs.range(..new.code.end).next_back()
            && old.value.code.end > new.code.start
        {
            self.blobs.remove(&start);
        }
        let cached = Cached::new(new);
        let blob = cached.value.clone();
        self.blobs.insert(blob.code.start, cached);
        Some(blob)
    }

    /// The method that was at `address` at `time`.
    fn method(&mut self, vm: &Vm, address: u64, time: u64) -> Option<&mut CachedMethod> {
        let cached = match self.methods.entry(address) {
            Entry::Occupied(known) => known.into_mut(),
            Entry::Vacant(place) => place.insert(Cached::new(Method::read(vm, address)?)),
        };
        match cached.check(time, || Method::read(vm, address)) {
            Check::Holds => {}
            Check::Replaced(new) => *cached = Cached::new(new),
            Check::InDoubt => return None,
        }
        Some(cached)
    }

    /// The name of a frame of the interpreter, which has `item` beside its frame pointer. `None` if
    /// that holds no method.
    pub(super) fn name_interpreted(
        &mut self,
        vm: &Vm,
        frame: Frame,
        item: &FrameItem,
        time: u64,
        names: &mut Names,
    ) -> Option<NameId> {
        let cached = self.method(vm, item.method, time)?;
        let method = &cached.value;
        let mut bytecode_index = None;
        if !method.bytecode.is_empty() {
            let index = item.bytecode.wrapping_sub(method.bytecode.start as u32);
            if u64::from(index) >= method.bytecode.end - method.bytecode.start {
                return None;
            }
            // An interrupted frame has the bytecode of its last call. The current one is in a
            // register.
            if !frame.is_interrupted() {
                bytecode_index = Some(index);
            }
        }
        Some(*cached.names.entry(bytecode_index).or_insert_with(|| {
            let line = method.line_at(bytecode_index);
            names.intern(Code::interpreted(Language::Java), vec![line])
        }))
    }

    /// The name of a frame in `blob`, which is a compiled method or a stub.
    pub(super) fn name_compiled(
        &mut self,
        vm: &Vm,
        blob: &Blob,
        frame: Frame,
        time: u64,
        names: &mut Names,
    ) -> Option<NameId> {
        if let Some(&known) = self.blobs.get(&blob.code.start)?.names.get(&frame) {
            return Some(known);
        }
        let name = match &blob.content {
            Content::Stub(name) => {
                let line = Line {
                    function: name.clone(),
                    ..Line::default()
                };
                names.intern(Code::jit(Language::Unknown), vec![line])
            }
            Content::Compiled(compiled) => {
                let lines = self.lines_of(vm, compiled, blob.code.start, frame, time)?;
                names.intern(Code::jit(Language::Java), lines)
            }
        };
        let cached = self.blobs.get_mut(&blob.code.start)?;
        cached.names.insert(frame, name);
        Some(name)
    }

    /// The methods that a frame is in, innermost first. The code of `compiled` is at `start`.
    fn lines_of(
        &mut self,
        vm: &Vm,
        compiled: &Compiled,
        start: u64,
        frame: Frame,
        time: u64,
    ) -> Option<Vec<Line>> {
        let whole_method = Scope {
            method: compiled.method,
            bytecode_index: None,
        };
        let scopes = compiled.scopes(vm, start, frame);
        let mut lines = Vec::new();
        for scope in scopes.unwrap_or_else(|| vec![whole_method]) {
            let method = &self.method(vm, scope.method, time)?.value;
            lines.push(method.line_at(scope.bytecode_index));
        }
        Some(lines)
    }
}
