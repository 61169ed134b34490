//! Loads the kernel walker, publishes a process to it, and runs it on snapshots.

use bytemuck::{bytes_of, cast_slice};
use tempfile::TempDir;
use unspool_linux::bpf::layout::{self, Settings};
use unspool_linux::bpf::{MappingRules, PlacedTable, Publication, Publisher, Ring, SLAB_BYTES};
use unspool_unwind::Architecture;

use super::connection::Connection;
use super::run::{Run, Sample};
use super::task::{Entry, Task};
use super::{build, maps};
use crate::machine::Machine;
use crate::snapshot::{Mapping, Process, Snapshot};

/// What is fixed when the walker is compiled and loaded.
pub struct Config {
    /// Macros for the C compiler, each as `NAME` or `NAME=VALUE`.
    pub defines: Vec<String>,
    /// The walker's own settings.
    pub settings: Settings,
    /// A power of two, and at least a page.
    pub ring_bytes: usize,
}

/// What a published mapping says of its file's table.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum TableState {
    /// It is in the arena. Generated code, which has none, is walked by its frame pointer.
    Loaded,
    /// It has not been built yet.
    NotLoaded,
    /// The file cannot be read.
    Unreadable,
}

/// The C of `bpf/`, ready to take samples of one recorded process.
pub struct StubKernel<A: Architecture> {
    /// Whom the next run samples.
    pub task: Task,
    /// The profiler's own means to write to the walker's maps.
    pub publisher: Publisher,
    /// Its means to read what the walker sends.
    pub ring: Ring<A>,
    process: Process,
    /// That of each of the process's mappings.
    tables: Vec<Option<PlacedTable>>,
    connection: Connection,
    last_generation: u64,
    time: u64,
    _folder: TempDir,
}

impl Config {
    /// That of a walker which samples every task.
    pub fn new(machine: Machine) -> Self {
        let ring_bytes = 1 << 20;
        Self {
            defines: Vec::new(),
            settings: Settings {
                code_mask: machine.code_mask(),
                kernel_stack_bytes: 16 << 10,
                wake_bytes: ring_bytes / 16,
                copy_limit: ring_bytes / 8 * 7,
                call_period: 1,
                cpu_count: 4,
                ..Settings::default()
            },
            ring_bytes: ring_bytes as usize,
        }
    }
}

impl<A: Architecture> StubKernel<A> {
    /// Puts the tables of `process` in the arena, but publishes nothing yet.
    pub fn new(process: &Process) -> Self {
        Self::with_config(process, &Config::new(process.machine))
    }

    /// Like [`StubKernel::new`].
    pub fn with_config(process: &Process, config: &Config) -> Self {
        let machine = process.machine;
        assert_eq!(machine, Machine::of::<A>());
        let folder = tempfile::tempdir().unwrap();
        let publisher = maps::create_publisher(folder.path());
        let ring = maps::create_ring(folder.path(), config.ring_bytes);
        let executable = folder.path().join("walker");
        build::install_walker(machine, &config.defines, &executable);
        let mut connection = Connection::open(&executable);
        connection.command_with("settings", bytes_of(&config.settings));

        let tables = place_tables::<A>(process, &publisher);
        // Publishing never adds a slab.
        publisher.arena().make_room(SLAB_BYTES / 2).unwrap();
        Self {
            task: Task::main_thread(process.start_stack, machine.vector_bytes()),
            publisher,
            process: process.clone(),
            tables,
            ring,
            connection,
            last_generation: 0,
            time: 0,
            _folder: folder,
        }
    }

    /// Frees the tables, and puts those of `process` in the arena. Later publications are of that.
    pub fn replace_process(&mut self, process: &Process) {
        self.tables.clear();
        self.tables = place_tables::<A>(process, &self.publisher);
        self.process = process.clone();
    }

    /// Publishes the process with all its tables, under the task's pid and stamp, until the result
    /// is dropped.
    pub fn publish(&mut self) -> Publication {
        self.publish_with(self.header(), &self.mappings(|_| TableState::Loaded))
    }

    /// Like [`StubKernel::publish`], for a test that has changed [`StubKernel::header`] or
    /// [`StubKernel::mappings`].
    pub fn publish_with(
        &mut self,
        header: layout::Process,
        mappings: &[layout::Mapping],
    ) -> Publication {
        let generation = self.next_generation();
        let published = self
            .publisher
            .publish(self.task.pid, generation, header, mappings);
        published.unwrap_or_else(|_| panic!("the arena is full"))
    }

    /// A generation that has not been used yet.
    pub fn next_generation(&mut self) -> u64 {
        self.last_generation += 1;
        self.last_generation
    }

    /// What the profiler publishes of an ordinary process that has the task's stamp.
    pub fn header(&self) -> layout::Process {
        let mut header = layout::Process {
            stamp: self.task.stamp,
            ..layout::Process::default()
        };
        // Only a strict process has this compared.
        header.stamp.lock_sequence = 0;
        header
    }

    /// The process's mappings as the walker reads them.
    pub fn mappings(&self, state_of: impl Fn(&Mapping) -> TableState) -> Vec<layout::Mapping> {
        let mut all = Vec::new();
        for (mapping, table) in self.process.mappings.iter().zip(&self.tables) {
            let rules = match (state_of(mapping), table) {
                (TableState::Loaded, Some(table)) => MappingRules::Table {
                    table,
                    file_offset: mapping.file_offset,
                },
                (TableState::Loaded, None) => MappingRules::FramePointer,
                (TableState::NotLoaded, _) => MappingRules::NotLoaded,
                (TableState::Unreadable, _) => MappingRules::Unreadable,
            };
            all.push(layout::Mapping::new(mapping.addresses.clone(), rules));
        }
        all
    }

    /// Gives the task the registers and the memory of `snapshot`.
    pub fn load(&mut self, snapshot: &Snapshot) {
        self.load_registers(&self.process.machine.saved_by_kernel(&snapshot.state));
        self.connection.command("forget_pages", 0);
        for (&address, page) in &snapshot.memory.0 {
            self.connection.command("page", address);
            self.connection.bytes(&page[..]);
        }
    }

    /// Replaces the task's registers, given in the form of [`Machine::saved_by_kernel`].
    pub fn load_registers(&mut self, words: &[u64]) {
        self.connection.command_with("registers", cast_slice(words));
    }

    /// Empties the rule cache of the task's CPU, and all else that the CPU remembers.
    pub fn reset_cpu(&mut self) {
        self.connection.command("reset_state", self.task.cpu.into());
    }

    /// Empties only its rule cache.
    pub fn forget_rules(&mut self) {
        self.connection
            .command("forget_rules", self.task.cpu.into());
    }

    /// Runs the walker on the task in user mode, which must give a sample.
    pub fn sample(&mut self) -> Sample<A> {
        let run = self.run(Entry::UserMode);
        run.sample.expect("the kernel walker gave no sample")
    }

    /// Runs the walker once, and reads the ring.
    pub fn run(&mut self, entry: Entry) -> Run<A> {
        self.start_run(entry);
        Run::read(&self.connection.answer(), &mut self.ring)
    }

    /// Like [`StubKernel::run`], but leaves the records unread.
    pub fn run_unread(&mut self, entry: Entry) -> Run<A> {
        self.start_run(entry);
        Run::of_counts(&self.connection.answer())
    }

    /// Like [`StubKernel::run`], but stops the walker at its first read of the stack, when it has
    /// found the published process, for as long as `meanwhile` takes.
    pub fn run_paused(&mut self, entry: Entry, meanwhile: impl FnOnce()) -> Run<A> {
        self.connection.command("pauses_at_next_read", 1);
        self.start_run(entry);
        assert_eq!(self.connection.answer(), "paused");
        meanwhile();
        self.connection.bytes(b"\n");
        Run::read(&self.connection.answer(), &mut self.ring)
    }

    fn start_run(&mut self, entry: Entry) {
        self.time += self.task.period;
        self.connection.command("time", self.time);
        for (name, value) in self.task.variables() {
            self.connection.command(name, value);
        }
        self.connection.command("run", entry as u64);
    }
}

fn place_tables<A: Architecture>(
    process: &Process,
    publisher: &Publisher,
) -> Vec<Option<PlacedTable>> {
    let mut tables = Vec::new();
    for mapping in &process.mappings {
        let file = mapping.file.as_ref();
        let arena = publisher.arena();
        let placed = file.map(|file| PlacedTable::place_for(A::ABI, &file.table, arena));
        tables.push(placed.transpose().unwrap());
    }
    tables
}
