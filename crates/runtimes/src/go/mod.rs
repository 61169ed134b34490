//! Go's pprof labels, which `bpf/runtimes/go` copies at each sample. Go's frames are native ones, and need no
//! runtime. Nor does a program from which the linker has dropped the means to set a label.

mod layout;

use std::rc::Rc;

use unspool_elf::{Dynamic, Elf, go};
use unspool_linux::bpf::layout::MAX_USER_BYTES;
use unspool_unwind_build::GoLabelOffsets;

use crate::file::{Contents, FileNames, RuntimeKind};
use crate::head_start::HeadStart;
use crate::memory::{TargetMemory, field};
use crate::names::Names;
use crate::request::Request;
use crate::runtime::{Build, Runtime, Target};
use crate::sample::{RuntimeFrames, Sample};
use layout::{Config, GO_MAX_LABELS, Text};

/// The first release that keeps labels in a slice.
const WITHOUT_MAP: u32 = 24;

pub(crate) const KIND: RuntimeKind = RuntimeKind {
    number: layout::GO_RUNTIME,
    file_names: FileNames::Any,
    recognise,
};

fn recognise(file: &Elf, _: &Dynamic<'_>) -> Option<Contents> {
    let release = go::minor_release(file)?;
    let offsets = GoLabelOffsets::of(file)?;
    Some(Contents::Runtime(Box::new(Config {
        current_goroutine: offsets.current_goroutine,
        labels: offsets.labels,
        has_map: (release < WITHOUT_MAP).into(),
    })))
}

impl Build for Config {
    fn start(&self, target: Target) -> Box<dyn Runtime> {
        Box::new(Go {
            config: *self,
            memory: target.memory,
            head_start: HeadStart::default(),
        })
    }
}

struct Go {
    config: Config,
    memory: Rc<dyn TargetMemory>,
    head_start: HeadStart,
}

impl Runtime for Go {
    fn request(&mut self) -> Option<Request> {
        self.head_start.end();
        Some(Request::new(&self.config))
    }

    fn has_frames(&self) -> bool {
        false
    }

    fn name(&mut self, sample: &Sample<'_>, frames: &mut RuntimeFrames, names: &mut Names) {
        let mut items = sample.items.as_slice::<u8>();
        let mut count = 0;
        while !items.is_empty() {
            count += 1;
            match (self.take_text(&mut items), self.take_text(&mut items)) {
                (Some(name), Some(value)) => frames.add_label(&name, &value),
                _ => names.note(&format!(
                    "some of Go's labels are left out: they have {MAX_USER_BYTES} bytes or more, or could not be read"
                )),
            }
        }
        if count >= GO_MAX_LABELS {
            names.note(&format!("a sample may lack those of its goroutine's labels that come after the first {GO_MAX_LABELS}"));
        }
        self.head_start.check(sample, frames, names);
    }
}

impl Go {
    fn take_text(&self, items: &mut &[u8]) -> Option<String> {
        let all = std::mem::take(items);
        let text: Text = field(all, 0)?;
        let length = text.bytes as usize;
        *items = &all[size_of::<Text>()..];
        if text.is_copied != 0 {
            let words = items.split_off(..length.next_multiple_of(8))?;
            return Some(String::from_utf8_lossy(&words[..length]).into_owned());
        }
        // A text that was not in memory has never been written to, so it is a constant, and is still there.
        let bytes = self
            .memory
            .up_to(text.address, length.min(MAX_USER_BYTES - 1))?;
        (bytes.len() == length).then(|| String::from_utf8_lossy(&bytes).into_owned())
    }
}
