//! OpenJDK's HotSpot. Its code is named by reading its memory, as a debugger does: nothing is
//! loaded into the JVM, sent to it or written for it. The kernel walker wakes us for each new
//! address, so that this is done before it exits.

mod blob;
mod method;
mod structs;
mod stubs;
mod vm;

use std::collections::BTreeMap;
use std::rc::Rc;

use rustc_hash::FxHashMap;
use unspool_elf::{Dynamic, Elf};
use unspool_profile::Line;
use unspool_unwind::{Cut, Frame};
use unspool_unwind_build::Unframed;

use crate::generated::Log;
use crate::names::Language;
use crate::names::NameId;
use crate::names::Names;
use crate::runtime::Evidence;
use crate::runtime::FramePointers;
use crate::runtime::Overlay;
use crate::runtime::Program;
use crate::runtime::Runtime;
use crate::unknown::Unknown;
use blob::{Blob, Content};
use method::Method;
use structs::{Exports, Structs};
use stubs::Caller;
use unspool_linux::bpf::layout::{Clue, Request, Words};
use unspool_linux::perf;
use unspool_linux::process_memory::ProcessMemory;
use unspool_linux::procfs;
use vm::Vm;

/// `interpreter_frame_method_offset` and `interpreter_frame_bcp_offset`, in bytes.
const METHOD_IN_FRAME: i16 = -3 * 8;
const BYTECODE_IN_FRAME: i16 = if cfg!(target_arch = "aarch64") {
    -9 * 8
} else {
    -8 * 8
};

/// What was read holds for samples this many nanoseconds before and after. To reuse the memory of a
/// method or of its code, a JVM must first collect garbage while no thread runs it.
const GRACE: u64 = 50_000_000;
/// How long a JVM that could not be read is left alone, as a multiple of the time that the attempt
/// took.
const PATIENCE: u64 = 20;
const MAX_CACHED: usize = 1 << 17;
/// A later release is read too, if its tables have all that we need.
const NEWEST_RELEASE: u32 = 25;

pub(crate) fn recognise(_: &Elf, tags: &Dynamic<'_>) -> Option<Box<dyn Program>> {
    if let Some(exports) = Exports::find(tags) {
        return Some(Box::new(exports));
    }
    // Every JVM supplies these two, one to the launcher and one to the class library.
    tags.export("JNI_CreateJavaVM")?;
    tags.export("JVM_DefineClassWithSource")?;
    Some(Box::new(Unknown(not_understood(
        "a JVM other than HotSpot",
    ))))
}

fn not_understood(release: &str) -> String {
    format!(
        "{release} is shown without the names of its methods; unspool reads OpenJDK 17 to {NEWEST_RELEASE}"
    )
}

impl Program for Exports {
    fn start(&self, pid: u32, bias: u64) -> Box<dyn Runtime> {
        Box::new(Running {
            exports: *self,
            pid,
            bias,
            vm: None,
            refusal: None,
            advice: None,
            not_before: 0,
            blobs: BTreeMap::new(),
            methods: FxHashMap::default(),
        })
    }
}

/// Something that was read, when that was last done, and the frames that it has named.
struct Cached<T, K> {
    value: Rc<T>,
    read_at: u64,
    frames: FxHashMap<K, NameId>,
}

impl<T: PartialEq, K> Cached<T, K> {
    fn new(value: T) -> Self {
        Self {
            value: value.into(),
            read_at: perf::now(),
            frames: FxHashMap::default(),
        }
    }

    /// Makes it that of a sample at `time`. False if it has changed since, and the sample is too
    /// old to tell when.
    fn check(&mut self, time: u64, read: impl FnOnce() -> Option<T>) -> bool {
        if time <= self.read_at + GRACE {
            return true;
        }
        // What is gone, with its process or before, has had no successor.
        match read().filter(|now| *now != *self.value) {
            None => self.read_at = perf::now(),
            Some(now) if perf::now() <= time + GRACE => *self = Self::new(now),
            Some(_) => return false,
        }
        true
    }
}

struct Running {
    exports: Exports,
    pid: u32,
    bias: u64,
    vm: Option<Rc<Vm>>,
    /// Why it cannot be read.
    refusal: Option<String>,
    advice: Option<String>,
    not_before: u64,
    /// By the start of their code.
    blobs: BTreeMap<u64, Cached<Blob, Frame>>,
    methods: FxHashMap<u64, Cached<Method, Option<u32>>>,
}

impl Runtime for Running {
    fn request(&mut self, request: &mut Request, log: Option<&Log>) {
        // A process has a log once it has generated code.
        if let Some(vm) = log.and_then(|_| self.connect()) {
            request.words = Words {
                start: vm.interpreter.start,
                bytes: (vm.interpreter.end - vm.interpreter.start) as u32,
                watched_start: vm.code.start,
                watched_bytes: vm.code.end.wrapping_sub(vm.code.start) as u32,
                value_at: METHOD_IN_FRAME,
                small_at: BYTECODE_IN_FRAME,
                small_follows_value: 0,
            };
        }
    }

    fn rewrite(&mut self, sample: &Evidence<'_>, overlay: &mut Overlay, names: &mut Names) {
        let Some(vm) = self.ready() else {
            if let Some(cause) = &self.refusal {
                names.note(cause);
            }
            return;
        };
        if self.blobs.len() + self.methods.len() > MAX_CACHED {
            (self.blobs, self.methods) = Default::default();
        }
        if !vm.keeps_frame_pointers {
            names.note(self.advice.get_or_insert_with(|| {
                let program = procfs::thread_name(self.pid).unwrap_or_else(|| "java".into());
                format!("the Java stacks of {program} are cut at compiled methods; give it -XX:+PreserveFramePointer")
            }));
        }
        let mut words = sample.words().peekable();
        for index in 0..sample.frames.len() {
            let clue = words.next_if(|&(at, _)| at == index).map(|(_, clue)| clue);
            if let Some(cut) = self.name_frame(&vm, sample, index, clue, overlay, names) {
                return overlay.cut_after(index, cut);
            }
        }
    }

    fn unframed(&mut self, pc: u64, time: u64) -> Option<Unframed> {
        let vm = self.ready()?;
        match &self.blob(&vm, pc, time)?.value.content {
            Content::Stub(name) if name == "vtable chunks" || name == "InlineCacheBuffer" => {
                Some(Unframed::AT_ENTRY)
            }
            // They move the arguments, and the return address with them.
            Content::Stub(name) if name.ends_with("adapters") => Some(Unframed::LOST),
            _ => None,
        }
    }

    fn forget_names(&mut self) {
        self.blobs
            .values_mut()
            .for_each(|cached| cached.frames.clear());
        self.methods
            .values_mut()
            .for_each(|cached| cached.frames.clear());
    }

    fn frame_pointers(&self) -> FramePointers {
        match &self.vm {
            Some(vm) if vm.keeps_frame_pointers => FramePointers::InAllButStubs,
            _ => FramePointers::OnlyChoice,
        }
    }
}

impl Running {
    fn ready(&self) -> Option<Rc<Vm>> {
        self.vm.clone().filter(|vm| vm.is_ready())
    }

    fn connect(&mut self) -> Option<Rc<Vm>> {
        if let Some(vm) = self.ready() {
            return Some(vm);
        }
        let started = perf::now();
        if started < self.not_before {
            return None;
        }
        if self.vm.is_none() {
            self.vm = self.open().map(Rc::new);
            if self.vm.is_none() {
                self.not_before = self
                    .not_before
                    .max(started + PATIENCE * (perf::now() - started));
            }
        }
        Rc::get_mut(self.vm.as_mut()?)?.survey()?;
        self.ready()
    }

    /// Reads the JVM's tables.
    fn open(&mut self) -> Option<Vm> {
        let memory = match ProcessMemory::open(self.pid) {
            Ok(memory) => memory,
            Err(error) if error.kind() == std::io::ErrorKind::PermissionDenied => {
                self.refusal = Some(
                    "Java's methods have no names; reading a JVM needs root or CAP_SYS_PTRACE"
                        .into(),
                );
                return None;
            }
            Err(_) => return None,
        };
        let structs = Structs::read(&memory, &self.exports, self.bias)?;
        let mut vm = Vm::new(memory, structs);
        // The tables may have been read while they were being filled in.
        if !vm.structs.are_understood() && vm.has_started() {
            vm.structs = Structs::read(&vm.memory, &self.exports, self.bias)?;
            if !vm.structs.are_understood() {
                self.refusal = Some(not_understood(&vm.release()));
                self.not_before = u64::MAX;
            }
        }
        vm.structs.are_understood().then_some(vm)
    }

    /// Names the frame with `index`, if it is the JVM's, and a caller that the walk has skipped.
    /// `clue` is that of its frame pointer. The result is why the stack must end there.
    fn name_frame(
        &mut self,
        vm: &Vm,
        sample: &Evidence<'_>,
        index: usize,
        clue: Option<&Clue>,
        overlay: &mut Overlay,
        names: &mut Names,
    ) -> Option<Cut> {
        let frame = sample.frames[index];
        let address = frame.lookup_address().0;
        if !vm.code.contains(&address) {
            return None;
        }
        let blob = self
            .blob(vm, address, sample.time)
            .map(|cached| cached.value.clone());
        if let Some(clue) = clue.filter(|_| blob.as_ref().is_some_and(|blob| blob.is_interpreter()))
            && let Some(name) = self.interpreted(vm, frame, clue, sample.time, names)
        {
            overlay.name(index, name);
            return None;
        }
        match blob
            .as_ref()
            .and_then(|blob| self.compiled(vm, blob, frame, sample.time, names))
        {
            Some(name) => overlay.name(index, name),
            None if vm.major > NEWEST_RELEASE => {
                names.note(&not_understood(&format!("some of Java {}", vm.major)))
            }
            None => {}
        }
        let blob = blob?;
        if !vm.keeps_frame_pointers && blob.stub_name().is_none() {
            return Some(Cut::NoRule);
        }
        match self.caller(vm, sample, index, &blob, clue, names) {
            Caller::Next => None,
            Caller::Skipped(name) => {
                overlay.name(index, name);
                None
            }
            Caller::Lost if vm.keeps_frame_pointers => Some(Cut::HalfBuiltFrame),
            Caller::Lost => Some(Cut::NoRule),
        }
    }

    fn blob(&mut self, vm: &Vm, pc: u64, time: u64) -> Option<&mut Cached<Blob, Frame>> {
        if !vm.code.contains(&pc) {
            return None;
        }
        let known = self
            .blobs
            .range_mut(..=pc)
            .next_back()
            .filter(|(_, cached)| cached.value.code.contains(&pc));
        let (start, new) = match known {
            Some((&start, cached)) => {
                let before = cached.value.clone();
                cached.check(time, || Blob::read(vm, pc)).then_some(())?;
                (
                    start,
                    (!Rc::ptr_eq(&before, &cached.value))
                        .then(|| self.blobs.remove(&start))
                        .flatten(),
                )
            }
            None => (pc, Some(Cached::new(Blob::read(vm, pc)?))),
        };
        let Some(new) = new else {
            return self.blobs.get_mut(&start);
        };
        let code = new.value.code.clone();
        while let Some((&old, _)) = self
            .blobs
            .range(..code.end)
            .next_back()
            .filter(|(_, old)| old.value.code.end > code.start)
        {
            self.blobs.remove(&old);
        }
        Some(self.blobs.entry(code.start).or_insert(new))
    }

    fn method(
        &mut self,
        vm: &Vm,
        address: u64,
        time: u64,
    ) -> Option<&mut Cached<Method, Option<u32>>> {
        use std::collections::hash_map::Entry;
        let cached = match self.methods.entry(address) {
            Entry::Occupied(known) => known.into_mut(),
            Entry::Vacant(place) => place.insert(Cached::new(Method::read(vm, address)?)),
        };
        cached
            .check(time, || Method::read(vm, address))
            .then_some(cached)
    }

    /// `None` if the frame holds no method.
    fn interpreted(
        &mut self,
        vm: &Vm,
        frame: Frame,
        clue: &Clue,
        time: u64,
        names: &mut Names,
    ) -> Option<NameId> {
        let Cached {
            value: method,
            frames,
            ..
        } = self.method(vm, clue.value, time)?;
        let (index, length) = (
            clue.small.wrapping_sub(method.bytecode.start as u32),
            method.bytecode.end - method.bytecode.start,
        );
        if length > 0 && u64::from(index) >= length {
            return None;
        }
        // The frame has the bytecode of its last call, and the current one is in a register.
        let index = Some(index).filter(|_| length > 0 && !frame.is_interrupted());
        Some(
            *frames
                .entry(index)
                .or_insert_with(|| names.intern(Language::JavaBytecode, vec![method.at(index)])),
        )
    }

    fn compiled(
        &mut self,
        vm: &Vm,
        blob: &Blob,
        frame: Frame,
        time: u64,
        names: &mut Names,
    ) -> Option<NameId> {
        if let Some(&known) = self.blobs.get(&blob.code.start)?.frames.get(&frame) {
            return Some(known);
        }
        let lines = match &blob.content {
            Content::Stub(name) => vec![Line {
                function: name.clone(),
                ..Line::default()
            }],
            Content::Compiled(code) => {
                let scopes =
                    code.scopes(vm, frame.pc().0 - blob.code.start, frame.is_interrupted());
                let scopes = scopes
                    .unwrap_or_else(|| vec![(code.method, None)])
                    .into_iter();
                scopes
                    .map(|(method, index)| Some(self.method(vm, method, time)?.value.at(index)))
                    .collect::<Option<_>>()?
            }
        };
        let name = names.intern(Language::Generated, lines);
        self.blobs
            .get_mut(&blob.code.start)?
            .frames
            .insert(frame, name);
        Some(name)
    }
}
