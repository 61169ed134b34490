//! The names that Java has for its threads. Linux keeps only their first 15 bytes.

use rustc_hash::FxHashMap;

use super::objects::Objects;
use super::vm::Vm;

const MAX_THREADS: usize = 1 << 16;
const MAX_NAME_LENGTH: usize = 1024;

#[derive(Default)]
pub(super) struct Threads {
    /// The `JavaThread`s as they were last listed, with their tids.
    tids: FxHashMap<u64, u32>,
    fields: Option<Fields>,
}

/// The offsets of `Thread.name` and `String.value`, and from Java 9 that of `String.coder`.
#[derive(Clone, Copy)]
struct Fields {
    name: u64,
    value: u64,
    coder: Option<u64>,
}

impl Threads {
    /// `None` for a thread that runs no Java, and for one that has not come so far.
    pub(super) fn name(&mut self, vm: &Vm, tid: u32) -> Option<String> {
        let thread = self.find(vm, tid)?;
        let objects = Objects::read(vm)?;
        if self.fields.is_none() {
            self.fields = Fields::read(&objects);
        }
        let name = self.fields?.name_of(vm, &objects, thread)?;
        // A collector that has moved the name meanwhile may have left anything in its place.
        (self.fields?.name_of(vm, &objects, thread)? == name).then_some(name)
    }

    fn find(&mut self, vm: &Vm, tid: u32) -> Option<u64> {
        let known = self.tids.iter().find(|(_, known)| **known == tid);
        if let Some((&thread, _)) = known
            && tid_of(vm, thread) == Some(tid)
        {
            return Some(thread);
        }
        // The thread is most likely one of those that are new since the last time. Failing that, it
        // may have the memory of one that has ended.
        let all = list(vm)?;
        let old = std::mem::take(&mut self.tids);
        for &thread in &all {
            let own = old.get(&thread).copied().or_else(|| tid_of(vm, thread));
            self.tids.insert(thread, own.unwrap_or(0));
        }
        let mut candidates = all;
        candidates.sort_by_key(|thread| self.tids[thread] != tid);
        let thread = candidates
            .into_iter()
            .find(|&thread| tid_of(vm, thread) == Some(tid))?;
        self.tids.insert(thread, tid);
        Some(thread)
    }
}

impl Fields {
    fn read(objects: &Objects<'_>) -> Option<Self> {
        let string = objects.class("java/lang/String")?;
        Some(Self {
            name: objects.field_offset(objects.class("java/lang/Thread")?, "name")?,
            value: objects.field_offset(string, "value")?,
            coder: objects.field_offset(string, "coder"),
        })
    }

    fn name_of(self, vm: &Vm, objects: &Objects<'_>, thread: u64) -> Option<String> {
        let mut root = vm.layout.address(thread, "JavaThread._threadObj")?;
        // From Java 16 that field is a handle.
        if vm.major >= 16 {
            root = vm.layout.memory.pointer(root)?;
        }
        let string = objects.reference(objects.root(root)?.checked_add(self.name)?)?;
        let value = objects.reference(string.checked_add(self.value)?)?;
        let Some(coder) = self.coder else {
            return utf16(&objects.array(value, 2, MAX_NAME_LENGTH)?);
        };
        let bytes = objects.array(value, 1, 2 * MAX_NAME_LENGTH)?;
        match vm.layout.memory.get::<u8>(string.checked_add(coder)?)? {
            0 if !bytes.is_empty() => Some(bytes.into_iter().map(char::from).collect()),
            1 => utf16(&bytes),
            _ => None,
        }
    }
}

fn utf16(bytes: &[u8]) -> Option<String> {
    let units: Vec<u16> = bytemuck::pod_collect_to_vec(bytes);
    (!units.is_empty()).then(|| String::from_utf16_lossy(&units))
}

/// Every `JavaThread`, newest first.
fn list(vm: &Vm) -> Option<Vec<u64>> {
    let layout = &vm.layout;
    let Some(list) = layout.pointer(0, "ThreadsSMRSupport._java_thread_list") else {
        let next = |&thread: &u64| layout.pointer(thread, "JavaThread._next");
        let all = std::iter::successors(layout.pointer(0, "Threads._thread_list"), next);
        return Some(all.take(MAX_THREADS).collect());
    };
    let count = layout.get::<u32>(list, "ThreadsList._length")? as usize;
    let array = layout.pointer(list, "ThreadsList._threads")?;
    let bytes = layout.memory.up_to(array, 8 * count.min(MAX_THREADS))?;
    let mut all: Vec<u64> = bytemuck::pod_collect_to_vec(&bytes);
    all.reverse();
    Some(all)
}

fn tid_of(vm: &Vm, thread: u64) -> Option<u32> {
    let native = vm.layout.pointer(thread, "Thread._osthread")?;
    vm.layout.get(native, "OSThread._thread_id")
}
