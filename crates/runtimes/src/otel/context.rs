//! The thread contexts of one process.

use std::rc::Rc;

use unspool_linux::bpf::layout::MAX_USER_BYTES;
use unspool_profile::{SPAN_ID_LABEL, TRACE_ID_LABEL};

use super::layout::{Config, Record};
use super::process::ProcessContext;
use crate::head_start::HeadStart;
use crate::memory::{TargetMemory, field};
use crate::names::Names;
use crate::readings::Items;
use crate::request::Request;
use crate::runtime::{Build, Runtime, Source, Target};
use crate::sample::{RuntimeFrames, Sample};

impl Build for Config {
    fn start(&self, target: Target) -> Box<dyn Runtime> {
        Box::new(ThreadContexts {
            config: Config {
                tls: self.tls.relocated(target.bias),
                ..*self
            },
            process: ProcessContext::new(target.pid),
            memory: target.memory,
            head_start: HeadStart::default(),
        })
    }
}

struct ThreadContexts {
    config: Config,
    process: ProcessContext,
    memory: Rc<dyn TargetMemory>,
    head_start: HeadStart,
}

impl Runtime for ThreadContexts {
    fn request(&mut self) -> Option<Request> {
        self.head_start.end();
        Some(Request::new(&self.config))
    }

    fn has_frames(&self) -> bool {
        false
    }

    /// A record holds only while its thread stands still, so none is read from one that has run on.
    fn read(&mut self, source: &Source<'_>, items: &mut Items) {
        if let Source::StoppedThread {
            memory,
            thread_pointer,
            ..
        } = *source
            && let Some(record) = self.record_of(memory, thread_pointer)
        {
            items.push_bytes(&record);
        }
    }

    fn name(&mut self, sample: &Sample<'_>, frames: &mut RuntimeFrames, names: &mut Names) {
        if !sample.stack.has_kernel_walker {
            names.note(
                "samples have no trace_id or span_id; only the kernel walker can read them in time",
            );
        }
        let bytes = sample.items.as_slice::<u8>();
        let Some(record) = field::<Record>(bytes, 0) else {
            return self.head_start.check(sample, frames, names);
        };
        let (memory, time) = (&*self.memory, sample.stack.time);
        if let Some(schema) = self.process.unknown_schema(memory, time) {
            return names.note(&format!(
                "samples have no trace_id or span_id; their thread context has the schema {schema}, which unspool does not know"
            ));
        }

        let rest = &bytes[size_of::<Record>()..];
        let mut attributes = rest.get(..record.attribute_bytes.into()).unwrap_or_else(|| {
            names.note(&format!(
                "the attributes of a thread context are left out where it has {MAX_USER_BYTES} bytes or more"
            ));
            &[]
        });
        // Of two entries with one key, the last holds.
        while let Some(&[key, length]) = attributes.split_off(..2)
            && let Some(value) = attributes.split_off(..length.into())
        {
            match self.process.attribute_name(key, memory, time) {
                Some(name) => frames.add_label(name, &String::from_utf8_lossy(value)),
                None => names.note(
                    "some attributes of a thread context are left out; no process context could be read that names them",
                ),
            }
        }
        let trace_id = u128::from_be_bytes(record.trace_id);
        let span_id = u64::from_be_bytes(record.span_id);
        if trace_id != 0 && span_id != 0 {
            frames.add_label(TRACE_ID_LABEL, &format!("{trace_id:032x}"));
            frames.add_label(SPAN_ID_LABEL, &format!("{span_id:016x}"));
        }
        self.head_start.check(sample, frames, names);
    }
}

impl ThreadContexts {
    /// Twin of `otel_read_record` in `bpf/runtimes/otel/otel.h`.
    fn record_of(&self, memory: &dyn TargetMemory, thread_pointer: u64) -> Option<Vec<u8>> {
        let variables = self.config.tls.variables(memory, thread_pointer)?;
        let address = memory.pointer(variables.wrapping_add(self.config.variable))?;
        let record = memory
            .get::<Record>(address)
            .filter(|record| record.valid == 1)?;
        let whole = size_of::<Record>() + usize::from(record.attribute_bytes);
        match memory.up_to(address, whole.min(MAX_USER_BYTES - 1)) {
            Some(bytes) if bytes.len() == whole => Some(bytes),
            _ => Some(bytemuck::bytes_of(&record).to_vec()),
        }
    }
}
