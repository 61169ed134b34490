//! Steps through a program, and takes a snapshot before each instruction.

use std::path::Path;

use unspool_unwind::RuntimeAddress;

use super::emulator::{Emulator, Stop};
use super::live_memory::LiveMemory;
use super::shadow_stack::ShadowStack;
use crate::machine::{Machine, ThreadState};
use crate::pages::Pages;
use crate::snapshot::{Process, Snapshot};

/// The key of the program's entry point in the auxiliary vector.
const AT_ENTRY: u64 = 9;
/// How far below the stack pointer x86-64 code may keep data.
const RED_ZONE: u64 = 128;

pub(super) struct Recorder {
    emulator: Emulator,
    memory: LiveMemory,
    shadow: ShadowStack,
    state: ThreadState,
    pub(super) process: Process,
    entry_point: u64,
}

impl Recorder {
    /// Runs `program` to its entry point. The dynamic linker leaves no frame behind, so its many
    /// instructions need not be stepped.
    pub(super) fn start(machine: Machine, program: &Path) -> Self {
        let mut emulator = Emulator::start(machine, program);
        let start_stack = emulator.state().registers[machine.sp()];
        let mut memory = LiveMemory::open(emulator.pid());
        let entry_point = entry_point(&memory, start_stack);
        assert_eq!(emulator.run_to(&[entry_point]), Stop::Trap);
        memory.reread_areas();
        Self {
            state: emulator.state(),
            emulator,
            shadow: ShadowStack::new(machine),
            process: Process {
                machine,
                mappings: vec![memory.mapping_at(entry_point)],
                start_stack,
            },
            memory,
            entry_point,
        }
    }

    /// Steps on to the first instruction of `main`.
    pub(super) fn run_to_main(&mut self) {
        let main = self.address_of("main");
        while self.state.pc != main {
            assert_eq!(self.advance(), Stop::Trap);
        }
    }

    /// How many callers the current frame has.
    pub(super) fn depth(&self) -> usize {
        self.shadow.depth()
    }

    /// Runs one instruction, or enters the handler of a signal. It never gives [`Stop::Signal`].
    pub(super) fn advance(&mut self) -> Stop {
        let stop = self.run_instruction();
        if stop == Stop::Exited {
            return stop;
        }
        let now = self.emulator.state();
        self.shadow.follow(&self.state, &now, &self.memory);
        self.state = now;

        if let Stop::Signal(signal) = stop {
            let handler = self.address_of("on_signal");
            assert_eq!(self.emulator.deliver(signal, handler), Stop::Trap);
            let now = self.emulator.state();
            self.shadow.enter_handler(&self.state, &now, &self.memory);
            self.state = now;
        }

        let pc = self.state.pc;
        if self.process.mapping_at(RuntimeAddress(pc)).is_none() {
            let mappings = &mut self.process.mappings;
            mappings.push(self.memory.mapping_at(pc));
            mappings.sort_by_key(|mapping| mapping.addresses.start);
        }
        Stop::Trap
    }

    pub(super) fn snapshot(&mut self) -> Snapshot {
        let mut pages = Pages::default();
        let mut stack_pointers = self.shadow.interrupted_stack_pointers();
        stack_pointers.push(self.state.registers[self.process.machine.sp()]);
        for sp in stack_pointers {
            let stack = self.memory.rest_of_area(sp - RED_ZONE);
            self.memory.copy(stack, &mut pages);
        }
        for mapping in &self.process.mappings {
            if mapping.file.is_none() {
                self.memory.copy(mapping.addresses.clone(), &mut pages);
            }
        }
        Snapshot {
            state: self.state.clone(),
            memory: pages,
            true_frames: self.shadow.frames(self.state.pc),
        }
    }

    fn run_instruction(&mut self) -> Stop {
        let system_call = self.process.machine.system_call();
        if self.memory.bytes(self.state.pc, system_call.len()) != system_call {
            return self.emulator.step();
        }
        let next = self.state.pc + system_call.len() as u64;
        let stop = self
            .emulator
            .run_to(&[self.shadow.resumption().unwrap_or(next)]);
        if stop != Stop::Exited {
            self.memory.reread_areas();
        }
        stop
    }

    /// The address of a function of the program itself.
    fn address_of(&self, name: &str) -> u64 {
        let mapping = self.process.mapping_at(RuntimeAddress(self.entry_point));
        let mapping = mapping.unwrap();
        let mut functions = mapping.file.as_ref().unwrap().functions.iter();
        let function = functions.find(|function| function.name == name);
        let function = function.unwrap_or_else(|| panic!("the program has no function {name}"));
        mapping.addresses.start + function.offsets.start - mapping.file_offset
    }
}

/// A new program's stack holds the number of its arguments, the arguments and a null, the
/// environment and a null, and then the pairs of the auxiliary vector.
fn entry_point(memory: &LiveMemory, start_stack: u64) -> u64 {
    let argument_count = memory.word(start_stack);
    let mut address = start_stack + 8 * (argument_count + 2);
    while memory.word(address) != 0 {
        address += 8;
    }
    address += 8;
    while memory.word(address) != AT_ENTRY {
        address += 16;
    }
    memory.word(address + 8)
}
