//! Decides how each process's allocations are seen, as its files are mapped, and attaches the probes.
//! It opens files and waits for the kernel, so it has a thread of its own.

use std::fs::File;
use std::io;
use std::os::unix::fs::MetadataExt;
use std::path::Path;
use std::sync::Arc;

use rustc_hash::{FxHashMap, FxHashSet};
use unspool_elf::{Elf, Source};
use unspool_linux::bpf::{HeapProbe, HeapProgram};
use unspool_linux::perf::{self, Mapped};
use unspool_linux::procfs;

use super::allocators::{Findings, Names, Probe, preload_probe};
use crate::files::{is_anonymous, is_executable_of, mapped_file};

/// What is known of files is forgotten past this many.
const MAX_EXAMINED: usize = 1 << 12;

/// What has become of a process.
pub(crate) enum News {
    /// It is about to run this program.
    Expected(u32, std::path::PathBuf),
    /// It was running already.
    Attached(u32),
    Mapped {
        task: perf::Task,
        mapped: Mapped,
        time: u64,
    },
    Forked {
        parent: u32,
        child: u32,
    },
    /// It runs another program.
    Replaced(u32),
    Ended(u32),
}

/// Which allocations of a process are passed over, since they would be counted twice or mislead.
#[derive(Clone, Copy, Default, PartialEq, Eq)]
pub(super) struct Ignored {
    pub(super) preload: bool,
    pub(super) mappings: bool,
}

/// What has come of some news.
#[derive(Default)]
pub(super) struct Outcome {
    pub(super) ignored: Vec<(u32, Ignored)>,
    /// How allocations are seen.
    pub(super) notes: Vec<String>,
    /// Which of them are not.
    pub(super) caveats: Vec<String>,
    /// A process has been given probes of its own.
    pub(super) has_probed: bool,
    /// No longer needed, and slow to drop.
    pub(super) spent: Vec<HeapProbe>,
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Way {
    Probes,
    Functions,
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Role {
    Executable,
    Library,
}

/// A device and an inode.
type Identity = (u64, u64);

#[derive(Clone)]
struct Examined {
    file: Arc<File>,
    identity: Identity,
    findings: Arc<Findings>,
    role: Role,
}

#[derive(Clone, Default)]
struct Process {
    /// That of its executable.
    name: String,
    seen: FxHashSet<Identity>,
    way: Option<Way>,
    /// The files that are probed in that way.
    probed: Vec<Examined>,
    ignored: Ignored,
    has_preload: bool,
    /// What it has is for the program that it is about to run.
    is_expected: bool,
}

pub(crate) struct Policy {
    /// `None` without the kernel walker.
    program: Option<HeapProgram>,
    preload: Option<Identity>,
    /// The targets are a few processes that the user has named. So their allocators' functions may be
    /// probed, and it is worth saying of each how it is seen.
    is_selective: bool,
    examined: FxHashMap<(Identity, i64, i64, Names), Arc<Findings>>,
    processes: FxHashMap<u32, Process>,
    attached: FxHashMap<u32, Vec<HeapProbe>>,
    preload_probe: Option<HeapProbe>,
    pub(super) outcome: Outcome,
}

impl Policy {
    /// For a command or some processes.
    pub(crate) fn for_chosen(program: Option<HeapProgram>) -> Self {
        Self {
            is_selective: true,
            ..Self::for_all(program)
        }
    }

    /// For a cgroup or the machine.
    pub(crate) fn for_all(program: Option<HeapProgram>) -> Self {
        Self {
            program,
            preload: None,
            is_selective: false,
            examined: FxHashMap::default(),
            processes: FxHashMap::default(),
            attached: FxHashMap::default(),
            preload_probe: None,
            outcome: Outcome::default(),
        }
    }

    /// Has the kernel walker run at the preloaded library's probe. The error says why it cannot.
    pub(crate) fn probe_preload(&mut self, library: &Path) -> io::Result<()> {
        let file = Arc::new(Source::open_regular(library)?);
        self.preload = Some(identity_of(&file)?);
        let elf = Elf::parse(Source::from_file(file.clone())?).map_err(io::Error::other)?;
        let Probe { instruction, site } = preload_probe(&elf).ok_or(io::ErrorKind::InvalidData)?;
        let program = self
            .program
            .as_mut()
            .ok_or(io::ErrorKind::PermissionDenied)?;
        self.preload_probe = Some(program.attach(&file, instruction, &site, None)?);
        Ok(())
    }

    pub(super) fn take(&mut self, news: News) {
        match news {
            News::Expected(pid, path) => {
                let file = Source::open_regular(&path)
                    .and_then(|file| self.examine(file, Role::Executable));
                if let Ok(examined) = file {
                    self.add_file(pid, examined, &path);
                }
                self.processes.entry(pid).or_default().is_expected = true;
            }
            News::Attached(pid) => self.look_at_running(pid),
            News::Mapped { task, mapped, time } => {
                if let Ok(examined) = self.examine_mapped(task.tid, &mapped, time) {
                    self.add_file(task.pid, examined, &mapped.path);
                }
            }
            News::Forked { parent, child } => {
                self.forget(child);
                let process = self.processes.get(&parent).cloned().unwrap_or_default();
                for examined in &process.probed {
                    // Most likely the child has ended already.
                    let _ = self.attach(child, examined, process.way.unwrap_or(Way::Probes));
                }
                self.outcome.ignored.push((child, process.ignored));
                self.processes.insert(child, process);
            }
            News::Replaced(pid) => match self.processes.get_mut(&pid) {
                Some(process) if process.is_expected => process.is_expected = false,
                _ => self.forget(pid),
            },
            News::Ended(pid) => self.forget(pid),
        }
    }

    fn forget(&mut self, pid: u32) {
        self.processes.remove(&pid);
        self.outcome
            .spent
            .extend(self.attached.remove(&pid).unwrap_or_default());
        self.outcome.ignored.push((pid, Ignored::default()));
    }

    fn look_at_running(&mut self, pid: u32) {
        let mut files = Vec::new();
        for (mapped, is_code) in procfs::mappings(&procfs::folder(pid)).unwrap_or_default() {
            if is_code && let Ok(examined) = self.examine_mapped(pid, &mapped, perf::now()) {
                files.push((examined, mapped.path));
            }
        }
        // Probes in any of its files spare it ours on its functions.
        files.sort_by_key(|(examined, _)| {
            (
                examined.findings.probes.is_empty(),
                examined.role == Role::Library,
            )
        });
        let executable = files
            .iter()
            .find(|(examined, _)| examined.role == Role::Executable);
        if let Some((_, path)) = executable {
            self.processes.entry(pid).or_default().name = file_name(path);
        }
        for (examined, path) in files {
            self.add_file(pid, examined, &path);
        }
    }

    fn examine_mapped(&mut self, tid: u32, mapped: &Mapped, time: u64) -> io::Result<Examined> {
        if is_anonymous(mapped) || mapped.inode == 0 {
            return Err(io::ErrorKind::NotFound.into());
        }
        let role = if is_executable_of(tid, mapped) {
            Role::Executable
        } else {
            Role::Library
        };
        self.examine(mapped_file(tid, mapped, time)?, role)
    }

    fn examine(&mut self, file: File, role: Role) -> io::Result<Examined> {
        let names = match role {
            _ if !self.is_selective => Names::None,
            Role::Executable => Names::All,
            Role::Library => Names::Exported,
        };
        let file = Arc::new(file);
        let status = file.metadata()?;
        let identity = identity_of(&file)?;
        if self.examined.len() == MAX_EXAMINED {
            self.examined.clear();
        }
        let key = (identity, status.mtime(), status.mtime_nsec(), names);
        let findings = self.examined.entry(key).or_insert_with(|| {
            let elf = Elf::parse(Source::with_size(status.len(), file.clone()));
            Arc::new(elf.map(|elf| Findings::of(&elf, names)).unwrap_or_default())
        });
        Ok(Examined {
            findings: findings.clone(),
            file,
            identity,
            role,
        })
    }

    fn add_file(&mut self, pid: u32, examined: Examined, path: &Path) {
        let mut process = self.processes.remove(&pid).unwrap_or_default();
        if examined.role == Role::Executable {
            process.name = file_name(path);
        }
        if Some(examined.identity) == self.preload {
            process.has_preload = true;
        } else if process.seen.insert(examined.identity) {
            let before = process.ignored;
            self.decide(pid, &mut process, examined);
            if process.ignored != before {
                self.outcome.ignored.push((pid, process.ignored));
            }
        }
        self.processes.insert(pid, process);
    }

    fn decide(&mut self, pid: u32, process: &mut Process, examined: Examined) {
        let found = &*examined.findings.clone();
        let name = process.name.clone();
        let is_executable = examined.role == Role::Executable;
        if let Some(language) = found.own_heap {
            process.ignored.mappings = true;
            self.caveat(format!(
                "{name} keeps its {language} objects in a heap of its own, which cannot be seen; only \
                 what its native code takes from malloc can"
            ));
        }
        if found.is_python && self.preload.is_none() {
            self.caveat(format!(
                "{name} has Python's small objects counted by the arena, as each is mapped"
            ));
        }
        if found.has_unreadable_probes {
            self.caveat(format!(
                "{name} has otel_memory probes whose arguments cannot be read"
            ));
        }

        if found.is_musl && self.preload.is_some() && !has_lost_preload(pid) {
            return;
        }
        // Under the preloaded library, another library's memory is seen as it gets that from the system.
        let is_needed = !process.has_preload || is_executable;
        let way = if !found.probes.is_empty() && (is_needed || found.exports_malloc) {
            Way::Probes
        } else if !found.functions.is_empty() && is_needed {
            Way::Functions
        } else {
            if is_executable && found.is_static && found.own_heap.is_none() {
                self.caveat(format!(
                    "{name} is linked statically, and has neither otel_memory probes nor a symbol for \
                     malloc, so its allocations cannot be seen"
                ));
            }
            return;
        };
        if process.way.is_some_and(|chosen| chosen != way) {
            return;
        }
        match self.attach(pid, &examined, way) {
            Ok(()) => self.announce(&name, found, way),
            Err(error) => {
                let is_seen_anyway = way == Way::Probes
                    && self.preload.is_some()
                    && !found.is_static
                    && !found.exports_malloc;
                if !is_executable && self.preload.is_some() && has_lost_preload(pid) {
                    self.caveat(format!(
                        "{name} was started without unspool's library in LD_PRELOAD"
                    ));
                }
                return self.explain(&name, &error, (!is_seen_anyway).then_some(way));
            }
        }
        process.way = Some(way);
        process.ignored.preload |= way == Way::Probes || found.exports_malloc;
        // What such an allocator maps is counted as it is handed out.
        process.ignored.mappings |= is_executable && !found.is_static;
        process.probed.push(examined);
    }

    fn attach(&mut self, pid: u32, examined: &Examined, way: Way) -> io::Result<()> {
        let program = self
            .program
            .as_mut()
            .ok_or(io::ErrorKind::PermissionDenied)?;
        let probes = match way {
            Way::Probes => &examined.findings.probes,
            Way::Functions => &examined.findings.functions,
        };
        let mut attached = Vec::new();
        for probe in probes {
            match program.attach(&examined.file, probe.instruction, &probe.site, Some(pid)) {
                Ok(probe) => attached.push(probe),
                Err(error) => {
                    self.outcome.spent.extend(attached);
                    return Err(error);
                }
            }
        }
        self.attached.entry(pid).or_default().extend(attached);
        self.outcome.has_probed = true;
        Ok(())
    }

    fn announce(&mut self, name: &str, found: &Findings, way: Way) {
        if !self.is_selective {
            return;
        }
        self.outcome.notes.push(match way {
            Way::Probes => format!("{name} is recorded through its own otel_memory probes, at the interval that it chooses"),
            Way::Functions => format!(
                "{name} has uprobes put on its allocator, which cost it 2 to 20 µs for each allocation \
                 and its free; a program that allocates a million times a second all but stops"
            ),
        });
        if way == Way::Functions && found.has_throwing_functions() {
            self.caveat(format!(
                "{name} has its allocator's own operator new, whose blocks uprobes cannot follow; they \
                 count as allocated, but never as in use"
            ));
        }
    }

    fn explain(&mut self, name: &str, error: &io::Error, needed: Option<Way>) {
        let has_ended = error.raw_os_error() == Some(nix::libc::ESRCH);
        let (Some(way), false) = (needed, has_ended) else {
            return;
        };
        let what = match way {
            Way::Probes => "its otel_memory probes",
            Way::Functions => "uprobes on its allocator",
        };
        let cause = match error.kind() {
            io::ErrorKind::PermissionDenied => "those need root and the kernel walker".into(),
            _ => error.to_string(),
        };
        self.outcome.caveats.push(format!(
            "{name} has allocations that only {what} could show: {cause}"
        ));
    }

    fn caveat(&mut self, text: String) {
        if self.is_selective {
            self.outcome.caveats.push(text);
        }
    }
}

/// Whether a process of the command was started with an environment that lacks our library.
fn has_lost_preload(pid: u32) -> bool {
    let environment = std::fs::read(procfs::folder(pid).join("environ"));
    // That of a process that has ended is empty too, and that has no executable any more.
    let is_there = std::fs::read_link(procfs::folder(pid).join("exe")).is_ok();
    environment.is_ok_and(|environment| {
        let mut variables = environment.split(|&byte| byte == 0);
        is_there && !variables.any(|variable| variable.starts_with(b"LD_PRELOAD="))
    })
}

fn identity_of(file: &File) -> io::Result<Identity> {
    let status = file.metadata()?;
    Ok((status.dev(), status.ino()))
}

fn file_name(path: &Path) -> String {
    path.file_name()
        .unwrap_or_default()
        .to_string_lossy()
        .into_owned()
}
