//! Names the JVM's frames in one sample, and checks the steps that the kernel walker has guessed.

use unspool_profile::{Code, Language, Line};
use unspool_unwind::{Cfa, Cut, Frame, HOST, RuntimeAddress};

use super::cache::Missing;
use super::layout::{
    HOTSPOT_COMPILE_ID, HOTSPOT_COMPILED_ON_HEAP, HOTSPOT_END_OF_HEAP, HOTSPOT_INTERPRETED,
    HOTSPOT_INTERPRETED_ON_HEAP, HOTSPOT_INTERPRETED_SOMEWHERE, HOTSPOT_ORIGINAL_PC,
    HOTSPOT_PARTLY_BUILT, HOTSPOT_TAUGHT, HOTSPOT_UNLOADED, Item,
};
use super::running::Running;
use super::site::Role;
use super::unloading::{Counts, Moment};
use super::virtual_thread;
use super::vm::{NEWEST_RELEASE, not_understood};
use crate::names::{NameId, Names};
use crate::sample::{RuntimeFrames, Sample};

pub(super) fn name_frames(
    jvm: &mut Running,
    sample: &Sample<'_>,
    frames: &mut RuntimeFrames,
    names: &mut Names,
) {
    let all = sample.items.as_slice::<Item>();
    // Those of the frames on the heap come after the rest.
    let is_on_heap = |item: &Item| item.kind >= HOTSPOT_INTERPRETED_ON_HEAP;
    let (mut items, on_heap) =
        all.split_at(all.iter().take_while(|item| !is_on_heap(item)).count());
    let time = sample.stack.time;
    let moment = match find(items, HOTSPOT_UNLOADED) {
        Some(item) => Moment {
            time,
            unloaded: Counts::only(item.number),
        },
        None => jvm.vm.unloading.at(time),
    };
    let mut namer = Namer {
        jvm,
        sample,
        on_heap,
        frames,
        names,
        moment,
    };
    for (index, frame) in sample.stack.frames.iter().enumerate() {
        if !namer.jvm.vm.code.contains(&frame.lookup_address().0) {
            continue;
        }
        // A caller that has been put back was not stepped, and has no items.
        let is_of = |item: &&Item| sample.owner_of_frame_pointer(item.index.into()) <= index;
        let own = items.split_off(..items.iter().take_while(is_of).count());
        if let Err(cut) = namer.name_frame(index, own.unwrap_or_default()) {
            namer.frames.cut_after(index, cut);
            return;
        }
    }
}

struct Namer<'a> {
    jvm: &'a mut Running,
    sample: &'a Sample<'a>,
    on_heap: &'a [Item],
    frames: &'a mut RuntimeFrames,
    names: &'a mut Names,
    moment: Moment,
}

fn find(items: &[Item], kind: u16) -> Option<&Item> {
    items.iter().find(|item| item.kind == kind)
}

impl Namer<'_> {
    /// Names the frame with `index`, which has `items`. The error is why the stack must end there.
    fn name_frame(&mut self, index: usize, items: &[Item]) -> Result<(), Cut> {
        let frame = self.sample.stack.frames[index];
        let address = frame.lookup_address().0;
        if self.jvm.vm.interpreter.code.contains(&address) {
            let name = items.first().and_then(|item| self.interpreted(item));
            self.frames.is_unread |= name.is_none();
            let name = name.unwrap_or_else(|| self.names.stub("Interpreter"));
            self.frames.replace(index, name);
            return Ok(());
        }
        if self.jvm.thawing.contains(&address) {
            return self.name_thawing(index);
        }

        let compile_id = find(items, HOTSPOT_COMPILE_ID).map(|item| item.number);
        let site = match self
            .jvm
            .cache
            .site(&self.jvm.vm, frame, self.moment, compile_id)
        {
            Ok(site) => site,
            Err(Missing::Replaced) => return Err(Cut::MappingChanged),
            Err(Missing::Gone) => {
                self.note_missing_name();
                return Ok(());
            }
        };
        if matches!(site.role, Role::Impossible) {
            self.frames
                .cut_after(index.saturating_sub(1), Cut::BadReturnAddress);
            return Err(Cut::BadReturnAddress);
        }
        let is_by_kernel = index < self.sample.stack.stepped_in_kernel;
        if is_by_kernel && self.moment.time <= site.is_suspect_until && items.is_empty() {
            return Err(Cut::MappingChanged);
        }
        // Most frames have called another method, and there is nothing more to them.
        if items.is_empty()
            && !site.is_deduced
            && !frame.is_interrupted()
            && let Some(name) = site.name(self.names)
        {
            self.frames.replace(index, name);
            return Ok(());
        }
        let (code, rule, is_deduced) = (site.code.clone(), site.rule, site.is_deduced);
        let name = match find(items, HOTSPOT_ORIGINAL_PC) {
            Some(item) => self.returning_to(item.word),
            None => site.name(self.names),
        };
        match name {
            Some(name) => self.frames.replace(index, name),
            None => self.note_missing_name(),
        }

        let is_guessed = is_by_kernel
            && code.blob.is_compiled()
            && (is_deduced || frame.is_interrupted())
            && find(items, HOTSPOT_TAUGHT).is_none();
        if !is_guessed {
            return Ok(());
        }
        let partly_built = find(items, HOTSPOT_PARTLY_BUILT);
        let guess = Cfa::Offset {
            base: HOST.sp,
            offset: partly_built.map_or(code.blob.frame_bytes, |item| item.number as i32),
        };
        let rule = rule.ok_or(Cut::HalfBuiltFrame)?;
        if rule.cfa != guess {
            self.jvm.teach(address, code.blob.identity(), rule);
            return Err(Cut::HalfBuiltFrame);
        }
        Ok(())
    }

    /// The frame with `index` is in the stubs that bring a virtual thread's frames back.
    fn name_thawing(&mut self, index: usize) -> Result<(), Cut> {
        let frames = &self.sample.stack.frames;
        let code = &self.jvm.vm.code;
        let is_return_barrier = !frames[index].is_interrupted()
            && index > 0
            && code.contains(&frames[index - 1].lookup_address().0);
        if !is_return_barrier {
            let name = self.names.stub("thaw");
            self.frames.replace(index, name);
        } else if let Some(callers) = self.callers_on_heap(index) {
            for name in callers {
                self.frames.replace(index, name);
            }
        } else {
            self.frames.cut_after(index - 1, Cut::CallersOnHeap);
            return Err(Cut::CallersOnHeap);
        }
        let line = Line {
            function: virtual_thread::ENTER.into(),
            file: Some("Continuation.java".into()),
            line: None,
        };
        let enter = self.names.intern(Code::jit(Language::Java), vec![line]);
        self.frames.replace(index, enter);
        Ok(())
    }

    /// The frames that the return barrier at `index` stands for, innermost first.
    fn callers_on_heap(&mut self, index: usize) -> Option<Vec<NameId>> {
        let (last, items) = self.on_heap.split_last()?;
        if last.kind != HOTSPOT_END_OF_HEAP || items.is_empty() || self.is_yielding(index) {
            return None;
        }
        let name = |item: &Item| match item.kind {
            HOTSPOT_COMPILED_ON_HEAP => self.returning_to(item.word),
            _ => self.interpreted(item),
        };
        items.iter().map(name).collect()
    }

    /// Whether the JVM is adding the frames before `index` to those on the heap.
    fn is_yielding(&mut self, index: usize) -> bool {
        let Running { vm, cache, .. } = &mut *self.jvm;
        let mut frames = self.sample.stack.frames[..index].iter();
        let innermost = frames.find(|frame| vm.code.contains(&frame.lookup_address().0));
        innermost.is_some_and(|&frame| {
            !vm.interpreter.code.contains(&frame.lookup_address().0)
                && cache
                    .site(vm, frame, self.moment, None)
                    .is_ok_and(|site| site.is_in(virtual_thread::YIELD))
        })
    }

    fn interpreted(&mut self, item: &Item) -> Option<NameId> {
        let bytecode = match item.kind {
            HOTSPOT_INTERPRETED | HOTSPOT_INTERPRETED_ON_HEAP => Some(item.number),
            HOTSPOT_INTERPRETED_SOMEWHERE => None,
            _ => return None,
        };
        let Running { vm, cache, .. } = &mut *self.jvm;
        cache.name_interpreted(vm, item.word, bytecode, self.moment, self.names)
    }

    /// The name of a compiled frame with the return address `pc`.
    fn returning_to(&mut self, pc: u64) -> Option<NameId> {
        let frame = Frame::returning_to(RuntimeAddress(pc));
        let site = self.jvm.cache.site(&self.jvm.vm, frame, self.moment, None);
        site.ok()?.name(self.names)
    }

    /// In a release that we know, a name is missing only because its code or its process has gone.
    fn note_missing_name(&mut self) {
        self.frames.is_unread = true;
        let major = self.jvm.vm.major;
        if major > NEWEST_RELEASE {
            self.names
                .note(&not_understood(&format!("some of Java {major}")));
        }
    }
}
