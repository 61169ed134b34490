//! The blobs, methods and sites that have been read from one JVM.
//!
//! A JVM reuses the memory of its code and its methods. So each is looked at again for a sample that
//! is newer than the last look, and gives no name to a sample that may be of another.

use std::cell::{Cell, RefCell};
use std::collections::hash_map::Entry;
use std::rc::Rc;

use rustc_hash::FxHashMap;
use unspool_linux::perf;
use unspool_profile::{Code, Language};
use unspool_unwind::{Frame, Step};

use super::blob::Blob;
use super::method::Method;
use super::site::{KnownRules, Role, examine};
use super::unloading::{Counts, Moment};
use super::vm::Vm;
use crate::code_map::CodeMap;
use crate::names::{NameId, Names};

/// What was read holds for samples this many nanoseconds before and after, unless a class has been
/// unloaded in between. Code that has only been replaced lingers until a collection finds it idle.
const GRACE: u64 = 10_000_000;
/// A method that has not been unloaded changes only if an agent redefines it.
const GRACE_FOR_METHODS: u64 = 1_000_000_000;
/// Code that samples keep meeting at least this often has had no time to be idle through a
/// collection, and is looked at less often.
const BUSY_GAP: u64 = 3_000_000;
const GRACE_WHILE_BUSY: u64 = 200_000_000;
const MAX_CACHED: usize = 1 << 17;

/// Why a frame has no site.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Missing {
    /// The JVM has exited, or has freed the code.
    Gone,
    /// Other code has taken the place, and the sample may be of either.
    Replaced,
}

pub(super) struct CachedBlob {
    pub(super) blob: Blob,
    /// When it was last seen to be there.
    seen_at: Cell<u64>,
    /// The time of the last sample that it was taken to be in.
    sampled_at: Cell<u64>,
    /// The counts of unloaded classes at which it is known to have been there.
    unloaded: Cell<Counts>,
    is_replaced: Cell<bool>,
    rules: RefCell<KnownRules>,
}

/// What is known of all frames at one address.
pub(super) struct Site {
    pub(super) code: Rc<CachedBlob>,
    pub(super) rule: Option<Step>,
    pub(super) is_deduced: bool,
    pub(super) role: Role,
    /// Those of its scopes. `None` if one could not be read.
    methods: Option<Vec<Rc<Method>>>,
    name: Option<NameId>,
    /// The kernel walker may have cached the rule of earlier code at this address, and used that for
    /// samples up to this time.
    pub(super) is_suspect_until: u64,
}

struct CachedMethod {
    method: Rc<Method>,
    seen_at: u64,
    unloaded: Counts,
    /// The names of its interpreted frames, by the index of their bytecode.
    names: FxHashMap<Option<u32>, NameId>,
}

#[derive(Default)]
pub(super) struct Cache {
    blobs: CodeMap<Rc<CachedBlob>>,
    sites: FxHashMap<Frame, Site>,
    /// By their address.
    methods: FxHashMap<u64, CachedMethod>,
    /// How often the rules that the kernel walker has cached have been found to be out of date.
    pub(super) code_epoch: u64,
}

impl Cache {
    pub(super) fn empty_if_full(&mut self) {
        if self.sites.len() + self.methods.len() > MAX_CACHED {
            *self = Self {
                code_epoch: self.code_epoch + 1,
                ..Self::default()
            };
        }
    }

    pub(super) fn forget_names(&mut self) {
        for site in self.sites.values_mut() {
            site.name = None;
        }
        for method in self.methods.values_mut() {
            method.names.clear();
        }
    }

    /// The blob that held the code at `pc` at `moment`. The kernel walker may have read its
    /// `compile_id` at that time.
    pub(super) fn blob(
        &mut self,
        vm: &Vm,
        pc: u64,
        moment: Moment,
        compile_id: Option<u32>,
    ) -> Result<Rc<CachedBlob>, Missing> {
        let old = self.blobs.get(pc);
        if let Some(old) = old
            && old.holds(vm, moment, compile_id)
        {
            return Ok(old.clone());
        }
        let now = perf::now();
        let Some(new) = Blob::read(vm, pc) else {
            // What is gone, with its process or before, has had no successor.
            let old = old
                .filter(|old| compile_id.is_none() && old.unloaded.get().covers(moment.unloaded))
                .ok_or(Missing::Gone)?;
            old.seen_at.set(now);
            return Ok(old.clone());
        };
        let unloaded = vm.unloading.now();
        let is_certain = match compile_id {
            Some(id) => new.compile_id() == Some(id),
            None => {
                unloaded == moment.unloaded.first && (old.is_none() || now <= moment.time + GRACE)
            }
        };
        // What displaces nothing is kept in any case, for later samples.
        if !is_certain && old.is_some() {
            return Err(Missing::Replaced);
        }
        let new = Rc::new(CachedBlob {
            blob: new,
            seen_at: Cell::new(if is_certain { now } else { 0 }),
            unloaded: Cell::new(Counts::only(if is_certain {
                moment.unloaded.first
            } else {
                unloaded
            })),
            sampled_at: 0.into(),
            is_replaced: false.into(),
            rules: RefCell::default(),
        });
        for freed in self.blobs.insert(new.blob.code.clone(), new.clone()) {
            freed.is_replaced.set(true);
        }
        if is_certain {
            Ok(new)
        } else {
            Err(Missing::Replaced)
        }
    }

    /// The site of a frame that is not the interpreter's.
    pub(super) fn site(
        &mut self,
        vm: &Vm,
        frame: Frame,
        moment: Moment,
        compile_id: Option<u32>,
    ) -> Result<&mut Site, Missing> {
        let known = self.sites.get(&frame);
        if !known.is_some_and(|site| site.code.holds(vm, moment, compile_id)) {
            let code = self.blob(vm, frame.lookup_address().0, moment, compile_id)?;
            let known = self.sites.get(&frame);
            if !known.is_some_and(|site| Rc::ptr_eq(&site.code, &code)) {
                self.add_site(vm, frame, code, moment)?;
            }
        }
        self.sites.get_mut(&frame).ok_or(Missing::Gone)
    }

    fn add_site(
        &mut self,
        vm: &Vm,
        frame: Frame,
        code: Rc<CachedBlob>,
        moment: Moment,
    ) -> Result<(), Missing> {
        let findings = examine(vm, &code.blob, frame, &mut code.rules.borrow_mut());
        let methods = match &findings.role {
            Role::Java(scopes) => scopes
                .iter()
                .map(|scope| match self.method(vm, scope.method, moment) {
                    Some(cached) => Some(cached.method.clone()),
                    // The methods of code that is still there have not been unloaded.
                    None => Method::read(vm, scope.method).map(Rc::new),
                })
                .collect(),
            _ => None,
        };
        // Only if it is there afterwards was all that read from the right code.
        if !code.blob.is_still_there(vm) {
            return Err(Missing::Gone);
        }
        let mut is_suspect_until = 0;
        if !frame.is_interrupted()
            && let Some(old) = self.sites.get(&frame)
            && old.rule != findings.rule
        {
            self.code_epoch += 1;
            is_suspect_until = perf::now();
        }
        let site = Site {
            code,
            rule: findings.rule,
            is_deduced: findings.is_deduced,
            role: findings.role,
            methods,
            name: None,
            is_suspect_until,
        };
        self.sites.insert(frame, site);
        Ok(())
    }

    /// The method that was at `address` at `moment`.
    fn method(&mut self, vm: &Vm, address: u64, moment: Moment) -> Option<&mut CachedMethod> {
        match self.methods.entry(address) {
            Entry::Occupied(known) => {
                let cached = known.into_mut();
                cached.update(vm, address, moment).then_some(cached)
            }
            Entry::Vacant(place) => {
                let method = Method::read(vm, address)?;
                let unloaded = vm.unloading.now();
                (unloaded == moment.unloaded.first)
                    .then(|| place.insert(CachedMethod::new(method, unloaded)))
            }
        }
    }

    /// Reads a method now, while it is there.
    pub(super) fn read_method(&mut self, vm: &Vm, address: u64, moment: Moment) {
        self.method(vm, address, moment);
    }

    /// The same for an `address` that may be left over from a method that has been unloaded.
    pub(super) fn read_possible_method(&mut self, vm: &Vm, address: u64, moment: Moment) {
        let known = self.methods.get(&address);
        if !known.is_some_and(|known| known.unloaded.covers(moment.unloaded))
            && let Some(cached) = self.method(vm, address, moment)
        {
            cached.seen_at = 0;
        }
    }

    /// The name of a frame that interprets the method at `address`. `bytecode` is the low half of the
    /// address that it has come to.
    pub(super) fn name_interpreted(
        &mut self,
        vm: &Vm,
        address: u64,
        bytecode: Option<u32>,
        moment: Moment,
        names: &mut Names,
    ) -> Option<NameId> {
        let cached = self.method(vm, address, moment)?;
        let method = &cached.method;
        let index = bytecode.and_then(|bytecode| method.index_of(bytecode));
        Some(*cached.names.entry(index).or_insert_with(|| {
            names.intern(
                Code::interpreted(Language::Java),
                vec![method.line_at(index)],
            )
        }))
    }
}

impl CachedBlob {
    /// Whether it was in its place at `moment`.
    fn holds(&self, vm: &Vm, moment: Moment, compile_id: Option<u32>) -> bool {
        if self.is_replaced.get() {
            return false;
        }
        if compile_id.is_some() {
            return self.blob.compile_id() == compile_id;
        }
        let known = self.unloaded.get();
        if moment.unloaded.first < known.first {
            return false;
        }
        let is_busy = moment.time <= self.sampled_at.get() + BUSY_GAP;
        let grace = if is_busy { GRACE_WHILE_BUSY } else { GRACE };
        if known.covers(moment.unloaded) && moment.time <= self.seen_at.get() + grace {
            self.sampled_at.set(moment.time);
            return true;
        }
        let now = perf::now();
        let is_there = self.blob.is_still_there(vm);
        if is_there {
            self.seen_at.set(now);
            self.sampled_at.set(moment.time);
            // Code is still there for a while after its class has been counted as unloaded.
            let last = known.last.max(moment.unloaded.first);
            self.unloaded.set(Counts { last, ..known });
        }
        is_there
    }
}

impl CachedMethod {
    /// Whether it was in its place at `moment`. If another certainly was, this becomes that.
    fn update(&mut self, vm: &Vm, address: u64, moment: Moment) -> bool {
        let is_covered = self.unloaded.covers(moment.unloaded);
        let grace = if vm.unloading.is_exact {
            GRACE_FOR_METHODS
        } else {
            GRACE
        };
        if is_covered && moment.time <= self.seen_at + grace {
            return true;
        }
        let new = Method::read(vm, address);
        let unloaded = vm.unloading.now();
        let is_same = new.as_ref() == Some(&*self.method);
        if is_covered && (is_same || new.is_none() || unloaded != moment.unloaded.last) {
            self.seen_at = perf::now();
            return true;
        }
        // For a method to go and come back, two classes must be unloaded.
        if is_same
            && self.unloaded.first <= moment.unloaded.first
            && unloaded <= self.unloaded.last.saturating_add(1)
        {
            self.seen_at = perf::now();
            self.unloaded.last = self.unloaded.last.max(moment.unloaded.first);
            return true;
        }
        // One that differs with no unloading has been redefined, at a time that we do not know.
        let is_certain = unloaded == moment.unloaded.first
            && (!is_covered || perf::now() <= moment.time + GRACE);
        let Some(new) = new.filter(|_| is_certain) else {
            return false;
        };
        *self = Self::new(new, unloaded);
        true
    }

    fn new(method: Method, unloaded: u32) -> Self {
        Self {
            unloaded: Counts::only(unloaded),
            method: method.into(),
            seen_at: perf::now(),
            names: FxHashMap::default(),
        }
    }
}

impl Site {
    pub(super) fn name(&mut self, names: &mut Names) -> Option<NameId> {
        if self.name.is_none() {
            self.name = Some(match &self.role {
                Role::Java(scopes) => {
                    let methods = self.methods.as_ref()?.iter().zip(scopes);
                    let lines = methods.map(|(method, scope)| method.line_at(scope.bytecode_index));
                    names.intern(Code::jit(Language::Java), lines.collect())
                }
                Role::Stub(name) => names.stub(name),
                Role::Deoptimised(_) | Role::Impossible => return None,
            });
        }
        self.name
    }

    /// Whether its outermost method has this name.
    pub(super) fn is_in(&self, name: &str) -> bool {
        let outermost = self.methods.as_ref().and_then(|methods| methods.last());
        outermost.is_some_and(|method| method.name == name)
    }
}
