//! Follows the records of a `perf.data`, and makes a profile of its samples.

use std::fs::File;
use std::io::{BufReader, Seek};
use std::ops::Range;

use anyhow::{Context, Result, ensure};
use linux_perf_data::linux_perf_event_reader::{
    CpuMode, EventRecord, Mmap2FileId, RawData, SampleFormat, SampleRecord, SamplingPolicy,
};
use linux_perf_data::{AttributeDescription, PerfFile, PerfFileReader, PerfFileRecord};
use nix::libc::PROT_EXEC;
use rustc_hash::FxHashMap;
use unspool_elf::BuildId;
use unspool_profile::{
    Builder, Code, LabelSetId, Labels, MappingId, PerfEvents, Profile, Subject, Thread,
};
use unspool_session::{Namer, Source};
use unspool_symbols::{Options, Origin};

use super::code::CodeFiles;
use super::kernel::{KERNEL_PATH, RecordedKernel};
use super::layout::{self, DAMAGED, Layout, OTHER_WAY};
use super::spaces::Spaces;
use super::stacks::Stacks;
use crate::output::terminal;

const MOST_FILES_NAMED: usize = 8;

#[derive(Default)]
struct Reader {
    builder: Builder,
    events: PerfEvents,
    files: CodeFiles,
    spaces: Spaces,
    stacks: Stacks,
    /// By path.
    build_ids: FxHashMap<String, BuildId>,
    /// By tid.
    names: FxHashMap<i32, String>,
    kernel: RecordedKernel,
    has_call_chains: bool,
}

/// What the two kinds of record of a mapping have in common.
struct Map {
    pid: i32,
    addresses: Range<u64>,
    offset: u64,
    path: String,
    build_id: Option<BuildId>,
    is_code: bool,
    mode: CpuMode,
}

pub(crate) fn read(mut file: &File) -> Result<Profile> {
    let layout = layout::check(file)?;
    file.rewind()?;
    let bytes = BufReader::with_capacity(1 << 16, file);
    let parsed = match layout {
        Layout::File => PerfFileReader::parse_file(bytes),
        Layout::Pipe => PerfFileReader::parse_pipe(bytes),
    };
    let PerfFileReader {
        mut perf_file,
        mut record_iter,
    } = parsed.context(DAMAGED)?;
    let mut reader = Reader::of(&perf_file)?;
    while let Some(record) = record_iter.next_record(&mut perf_file).context(DAMAGED)? {
        let PerfFileRecord::EventRecord { attr_index, record } = record else {
            continue;
        };
        match record.parse().context(DAMAGED)? {
            EventRecord::Sample(sample) => {
                let event = perf_file.event_attributes().get(attr_index);
                reader.add_sample(&sample, event.context(DAMAGED)?)?;
            }
            other => reader.follow(other)?,
        }
    }
    reader.finish()
}

fn text(bytes: RawData<'_>) -> String {
    String::from_utf8_lossy(&bytes.as_slice()).into_owned()
}

impl Reader {
    fn of(file: &PerfFile) -> Result<Self> {
        let own = std::env::consts::ARCH;
        let recorded = file.arch().context(DAMAGED)?.unwrap_or(own);
        ensure!(
            recorded == own,
            "it was recorded on {recorded:.20}, and this is {own}; read it there, or {OTHER_WAY}"
        );
        for event in file.event_attributes() {
            ensure!(
                !event.attr.sample_format.contains(SampleFormat::READ),
                "its samples read a group of counters, as with the modifier :S; {OTHER_WAY}"
            );
        }
        let mut reader = Self::default();
        for each in file.build_ids().context(DAMAGED)?.into_values() {
            let path = String::from_utf8_lossy(&each.path).into_owned();
            reader.build_ids.insert(path, BuildId(each.build_id));
        }
        reader.kernel.build_id = reader.build_ids.get(KERNEL_PATH).cloned();
        reader.kernel.release = file.os_release().context(DAMAGED)?.map(String::from);
        Ok(reader)
    }

    fn follow(&mut self, record: EventRecord<'_>) -> Result<()> {
        match record {
            EventRecord::Comm(comm) => {
                if comm.is_execve {
                    self.spaces.exec(comm.pid);
                }
                // The kernel's names have at most 15 bytes, and each thread gets a copy.
                let name = text(comm.name).chars().take(64).collect();
                self.names.insert(comm.tid, name);
            }
            EventRecord::Fork(fork) => {
                let name = self.names.get(&fork.ptid).cloned();
                self.names.insert(fork.tid, name.unwrap_or_default());
                if fork.pid != fork.ppid {
                    self.spaces.fork(fork.ppid, fork.pid);
                }
            }
            EventRecord::Mmap(map) => self.map(Map {
                pid: map.pid,
                addresses: map.address..map.address.saturating_add(map.length),
                offset: map.page_offset,
                path: text(map.path),
                build_id: None,
                is_code: map.is_executable,
                mode: map.cpu_mode,
            })?,
            EventRecord::Mmap2(map) => self.map(Map {
                pid: map.pid,
                addresses: map.address..map.address.saturating_add(map.length),
                offset: map.page_offset,
                path: text(map.path),
                build_id: match map.file_id {
                    Mmap2FileId::BuildId(id) if !id.is_empty() => Some(BuildId(id)),
                    _ => None,
                },
                is_code: map.protection & PROT_EXEC.cast_unsigned() != 0,
                mode: map.cpu_mode,
            })?,
            EventRecord::Lost(lost) => {
                let profile = &mut self.builder.profile;
                profile.lost = profile.lost.saturating_add(lost.count);
            }
            _ => {}
        }
        Ok(())
    }

    fn map(&mut self, map: Map) -> Result<()> {
        if map.mode == CpuMode::Kernel {
            if let Some(symbol) = map.path.strip_prefix(KERNEL_PATH) {
                self.kernel.start = Some((symbol.into(), map.offset));
            }
            return Ok(());
        }
        if !map.is_code {
            return self.spaces.map_data(map.pid, &map.addresses);
        }
        let build_id = map.build_id.or(self.build_ids.get(&map.path).cloned());
        let file = self.files.get(map.pid, map.path, build_id);
        self.spaces
            .map_code(map.pid, map.addresses, map.offset, file)
    }

    fn add_sample(
        &mut self,
        sample: &SampleRecord<'_>,
        event: &AttributeDescription,
    ) -> Result<()> {
        self.has_call_chains |= sample.callchain.is_some() || sample.user_stack.is_some();
        let (pid, tid) = (sample.pid.unwrap_or(0), sample.tid.unwrap_or(0));
        let space = self.spaces.of(pid);
        let stack = self.stacks.stack(sample, space, &mut self.builder)?;
        let name = match self.names.get(&tid).or(self.names.get(&pid)) {
            Some(name) => name,
            // No record names the idle task.
            None if sample.tid == Some(0) => "swapper",
            None => "",
        };
        let thread = Thread {
            pid: pid.max(0).cast_unsigned(),
            tid: tid.max(0).cast_unsigned(),
            name: name.into(),
        };
        let subject = Subject {
            thread: self.builder.thread(thread, Labels::new())?,
            stack: self.builder.stack(stack)?,
            labels: LabelSetId::EMPTY,
        };
        let period = match event.attr.sampling_policy {
            SamplingPolicy::Period(fixed) => sample.period.or(Some(fixed.get())),
            _ => sample.period,
        };
        let time = sample.timestamp.map(|nanoseconds| nanoseconds / 1000);
        let event = event.name().unwrap_or_default();
        Ok(self
            .events
            .add(&mut self.builder, subject, event, period, time)?)
    }

    fn finish(self) -> Result<Profile> {
        let mut profile = self.events.finish(self.builder)?;
        if !self.has_call_chains && !profile.samples.is_empty() {
            terminal::note("perf has recorded no callers; give it `--call-graph dwarf`, or -g");
        }
        for path in self.files.missing().into_iter().take(MOST_FILES_NAMED) {
            terminal::note(format_args!(
                "{path} is not here, or is not the file that perf recorded; stacks end in it"
            ));
        }
        if let Some(path) = self.files.missing_maps().first() {
            terminal::note(format_args!(
                "generated code has no names without {path}, which `node --perf-basic-prof` and its like write"
            ));
        }
        name_frames(&mut profile, &self.kernel);
        Ok(profile)
    }
}

fn name_frames(profile: &mut Profile, kernel: &RecordedKernel) {
    let has_kernel_frames = profile.frames.iter().any(|frame| frame.code.is_kernel());
    let is_this_kernel = has_kernel_frames && kernel.is_running();
    if has_kernel_frames && !is_this_kernel {
        terminal::note(
            "the kernel's frames have no names; they need root, on the machine that recorded them and in the same boot",
        );
    }
    let mappings = &profile.mappings;
    let source = |id: MappingId| {
        let mapping = &mappings[id.index()];
        if Some(mapping.path.as_str()) == Code::KERNEL.mapping_name() && is_this_kernel {
            Source::Kernel
        } else if mapping.end == u64::MAX {
            // Its file was not found, so its addresses are only offsets.
            Source::Other(&Origin::Skip)
        } else {
            Source::Other(&Origin::Search)
        }
    };
    let mut namer = Namer::new(Options::from_env());
    terminal::notes(namer.name_frames(&mut profile.frames, mappings, source));
    for mapping in &mut profile.mappings {
        mapping.code_hash = None;
    }
}
