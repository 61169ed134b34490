//! Follows the records of a `perf.data`, and makes a profile of its samples.

use std::fs::File;
use std::io::BufReader;
use std::ops::Range;

use anyhow::{Context, Result, ensure};
use linux_perf_data::linux_perf_event_reader::{
    CpuMode, EventRecord, Mmap2FileId, RawData, SampleRecord, SamplingPolicy,
};
use linux_perf_data::{PerfFile, PerfFileReader, PerfFileRecord};
use rustc_hash::FxHashMap;
use unspool_profile::{
    Builder, Code, LabelSetId, Labels, MappingId, MeasureId, Profile, Subject, Thread,
};
use unspool_session::{Namer, Source};
use unspool_symbols::{KernelNames, Options, Origin};

use super::code::{CodeFiles, Space};
use super::stacks::Stacks;
use crate::output::terminal;

pub(crate) const MAGIC: &[u8; 8] = b"PERFILE2";

const DAMAGED: &str = "it is perf.data, but cut short or damaged";

#[derive(Default)]
struct Reader {
    builder: Builder,
    files: CodeFiles,
    stacks: Stacks,
    /// By path.
    build_ids: FxHashMap<Vec<u8>, String>,
    /// By pid.
    spaces: FxHashMap<i32, Space>,
    /// By tid.
    names: FxHashMap<i32, String>,
    /// Where the kernel's code started.
    kernel_start: Option<u64>,
}

pub(crate) fn read(file: File) -> Result<Profile> {
    let PerfFileReader {
        mut perf_file,
        mut record_iter,
    } = PerfFileReader::parse_file(BufReader::new(file)).context(DAMAGED)?;
    check(&perf_file)?;
    let mut reader = Reader::default();
    for file in perf_file.build_ids().context(DAMAGED)?.into_values() {
        reader
            .build_ids
            .insert(file.path, hexadecimal(&file.build_id));
    }
    while let Some(record) = record_iter.next_record(&mut perf_file).context(DAMAGED)? {
        let PerfFileRecord::EventRecord { attr_index, record } = record else {
            continue;
        };
        match record.parse().context(DAMAGED)? {
            EventRecord::Sample(sample) => {
                let event = perf_file
                    .event_attributes()
                    .get(attr_index)
                    .context(DAMAGED)?;
                let measure = reader
                    .builder
                    .perf_event(event.name().unwrap_or("events"))?;
                let period = match event.attr.sampling_policy {
                    SamplingPolicy::Period(period) => period.get(),
                    _ => 1,
                };
                reader.add_sample(&sample, measure, sample.period.unwrap_or(period))?;
            }
            other => reader.follow(other),
        }
    }
    reader.finish()
}

fn check(file: &PerfFile) -> Result<()> {
    let own = std::env::consts::ARCH;
    let recorded = file.arch().context(DAMAGED)?.unwrap_or(own);
    ensure!(
        recorded == own,
        "it was recorded on another architecture than this one, {own}; read it there, or give the text of `perf script`"
    );
    ensure!(
        file.compression_info().context(DAMAGED)?.is_none(),
        "it was recorded with -z; record without, or give the text of `perf script`"
    );
    Ok(())
}

fn hexadecimal(bytes: &[u8]) -> String {
    bytes.iter().map(|byte| format!("{byte:02x}")).collect()
}

fn text(bytes: RawData<'_>) -> String {
    String::from_utf8_lossy(&bytes.as_slice()).into_owned()
}

impl Reader {
    fn follow(&mut self, record: EventRecord<'_>) {
        let range = |start: u64, length| start..start.saturating_add(length);
        match record {
            EventRecord::Comm(comm) => {
                if comm.is_execve {
                    self.spaces.remove(&comm.pid);
                }
                self.names.insert(comm.tid, text(comm.name));
            }
            EventRecord::Fork(fork) => {
                let name = self.names.get(&fork.ptid).cloned();
                self.names.insert(fork.tid, name.unwrap_or_default());
                if fork.pid != fork.ppid {
                    let inherited = self.spaces.get(&fork.ppid).cloned();
                    self.spaces.insert(fork.pid, inherited.unwrap_or_default());
                }
            }
            EventRecord::Mmap(map) if map.cpu_mode == CpuMode::Kernel => {
                self.map_kernel(map.path, map.page_offset);
            }
            EventRecord::Mmap2(map) if map.cpu_mode == CpuMode::Kernel => {
                self.map_kernel(map.path, map.page_offset);
            }
            EventRecord::Mmap(map) => self.map(
                map.pid,
                range(map.address, map.length),
                map.page_offset,
                map.path,
                None,
            ),
            EventRecord::Mmap2(map) => {
                let build_id = match &map.file_id {
                    Mmap2FileId::BuildId(id) => Some(hexadecimal(id)),
                    Mmap2FileId::InodeAndVersion(_) => None,
                };
                self.map(
                    map.pid,
                    range(map.address, map.length),
                    map.page_offset,
                    map.path,
                    build_id,
                );
            }
            EventRecord::Lost(lost) => {
                let profile = &mut self.builder.profile;
                profile.lost = profile.lost.saturating_add(lost.count);
            }
            _ => {}
        }
    }

    fn map_kernel(&mut self, path: RawData<'_>, start: u64) {
        if path.as_slice().starts_with(b"[kernel.kallsyms]") {
            self.kernel_start = Some(start);
        }
    }

    fn map(
        &mut self,
        pid: i32,
        addresses: Range<u64>,
        offset: u64,
        path: RawData<'_>,
        build_id: Option<String>,
    ) {
        let build_id = build_id.or_else(|| self.build_ids.get(&*path.as_slice()).cloned());
        let file = self.files.get(text(path), build_id);
        self.spaces
            .entry(pid)
            .or_default()
            .map(addresses, offset, file);
    }

    fn add_sample(
        &mut self,
        sample: &SampleRecord<'_>,
        measure: MeasureId,
        count: u64,
    ) -> Result<()> {
        let (pid, tid) = (sample.pid.unwrap_or(0), sample.tid.unwrap_or(0));
        let space = self.spaces.entry(pid).or_default();
        let stack = self.stacks.stack(sample, space, &mut self.builder)?;
        let thread = Thread {
            pid: pid.max(0).cast_unsigned(),
            tid: tid.max(0).cast_unsigned(),
            name: self
                .names
                .get(&tid)
                .or(self.names.get(&pid))
                .cloned()
                .unwrap_or_default(),
        };
        let subject = Subject {
            thread: self.builder.thread(thread, Labels::new())?,
            stack: self.builder.stack(stack)?,
            labels: LabelSetId::EMPTY,
        };
        let time = sample.timestamp.map(|nanoseconds| nanoseconds / 1000);
        Ok(self.builder.add(subject, measure, count, time)?)
    }

    fn finish(self) -> Result<Profile> {
        let mut profile = self.builder.finish()?;
        for path in self.files.missing().into_iter().take(8) {
            terminal::note(format_args!(
                "{path} is not here, or is not the file that perf recorded; stacks end in it"
            ));
        }
        // The kernel is at another address after each boot.
        let has_kernel_frames = profile.frames.iter().any(|frame| frame.code.is_kernel());
        let is_this_kernel =
            has_kernel_frames && self.kernel_start.is_some_and(is_start_of_running_kernel);
        if has_kernel_frames && !is_this_kernel {
            terminal::note(
                "the kernel's frames have no names; they need root, on the machine that recorded them and in the same boot",
            );
        }
        let mappings = &profile.mappings;
        let source = |id: MappingId| {
            let mapping = &mappings[id.0 as usize];
            if Some(mapping.path.as_str()) == Code::KERNEL.mapping_name() && is_this_kernel {
                Source::Kernel
            } else if mapping.end == u64::MAX {
                // Its file was not found, so its addresses are only offsets.
                Source::Other(&Origin::Skip)
            } else {
                Source::Other(&Origin::Search)
            }
        };
        terminal::notes(Namer::new(Options::from_env()).name_frames(
            &mut profile.frames,
            mappings,
            source,
        ));
        for mapping in &mut profile.mappings {
            mapping.code_hash = None;
        }
        Ok(profile)
    }
}

fn is_start_of_running_kernel(address: u64) -> bool {
    KernelNames::read()
        .is_ok_and(|names| names.is_core(address) && !names.is_core(address.wrapping_sub(1)))
}
