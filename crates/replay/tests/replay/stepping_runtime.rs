//! A language runtime steps, reads and names its own frames, with the same result in both walkers.
//!
//! The runtime is made up, and its other half is `tests/fixtures/sized_frames.h`. Like a JVM's, its
//! code keeps no frame pointer, and a table in the process gives the size of each method's frame.
//! A frame has the number of its method in its lowest word.

use std::cell::RefCell;
use std::ops::Range;
use std::rc::Rc;
use std::sync::Arc;
use std::time::Duration;

use unspool_elf::{FileOffset, Segment, SegmentKind, VirtualAddress};
use unspool_linux::bpf::{Outcome, Publication};
use unspool_profile::{Code, Language, Line};
use unspool_replay::{
    Config, Machine, Mapping, PAGE_BYTES, Pages, Process, Sample, Snapshot, StubKernel, TableState,
    ThreadState,
};
use unspool_runtimes::{
    Build, CodeKind, Contents, CurrentFrame, Discovery, Follower, FramePointers, InGeneratedCode,
    Items, Names, NativeCode, NativeStack, NotReady, ProcessRuntimes, Readings, Request, Runtime,
    RuntimeFile, RuntimeFrames, Source, Target, TargetMemory, WalkerNeeds,
};
use unspool_unwind::{
    Abi, Architecture, Base, Cfa, Cut, End, Frame, Memory, RegisterSet, Rule, RuntimeAddress,
    Saved, Step,
};
use unspool_unwind_build::GrowingWalk;

use crate::made_up::{CODE, address_in, process_with_functions};
use crate::support::on_both_machines;

on_both_machines!(
    both_walkers_step_read_and_name_a_runtimes_frames,
    code_that_is_replaced_is_stepped_by_its_new_size,
    a_frame_that_the_kernels_half_cannot_step_is_left_to_the_other,
    a_frame_that_the_runtime_has_no_rule_for_needs_a_frame_pointer,
    a_runtime_that_comes_to_step_code_has_the_process_published_again,
);

// The first three are in `sized_frames.h` too.
const SIZED_RUNTIME: u32 = 99;
const METHOD_BYTES: u64 = 16;
/// In an entry of the table of sizes: the kernel's half is to hand the walk off.
const ASK_USER_SPACE: u64 = 1;

/// The process has a file with two functions, the runtime's code, its table and a stack.
const NATIVE_FRAME_BYTES: u64 = 32;
const RUNTIME_CODE: Range<u64> = 0x50_0000..0x50_1000;
const SIZES: u64 = 0x60_0000;
/// The runtime keeps a word here that is 0 until it has made its table.
const IS_STARTED: u64 = SIZES + 2048;
const STACK_POINTER: u64 = 0x7fff_fffe_f100;

/// What every whole walk of [`thread`] must give.
const NAMED_STACK: [&str; 5] = ["method 0", "method 1", "native", "method 2", "native"];

struct SizedFrames {
    memory: Rc<dyn TargetMemory>,
}

struct SizedFramesBuild;

impl Build for SizedFramesBuild {
    fn start(&self, target: Target) -> Box<dyn Runtime> {
        let memory = target.memory;
        Box::new(SizedFrames { memory })
    }
}

impl Runtime for SizedFrames {
    fn request(&mut self) -> Option<Request> {
        let code_bytes = RUNTIME_CODE.end - RUNTIME_CODE.start;
        let mut request = Request::new(&[RUNTIME_CODE.start, code_bytes, SIZES]);
        if self.memory.get::<u64>(IS_STARTED)? != 0 {
            request.code = RUNTIME_CODE;
        }
        Some(request)
    }

    fn step(&mut self, current: &CurrentFrame<'_>, _: &mut Items) -> Option<Result<Step, Cut>> {
        let method = (current.frame.lookup_address().0 - RUNTIME_CODE.start) / METHOD_BYTES;
        let size = self.memory.get::<u64>(SIZES + 8 * method)? & !ASK_USER_SPACE;
        (size != 0).then(|| Ok(frame_of_size(current.abi, size)))
    }

    fn read(&mut self, source: &Source<'_>, items: &mut Items) {
        let Source::Walk(walk) = source else {
            return;
        };
        for index in walk.unread() {
            if RUNTIME_CODE.contains(&walk.address(index)) {
                let method = walk.word(walk.stack_pointers[index]).unwrap();
                items.push([index as u64, method]);
            }
        }
    }

    fn name(
        &mut self,
        sample: &unspool_runtimes::Sample<'_>,
        frames: &mut RuntimeFrames,
        names: &mut Names,
    ) {
        for &[index, method] in sample.items.as_slice::<[u64; 2]>() {
            let line = Line {
                function: format!("method {method}"),
                ..Line::default()
            };
            let name = names.intern(Code::jit(Language::Unknown), vec![line]);
            frames.replace(index as usize, name);
        }
    }

    fn frame_pointers(&self) -> FramePointers {
        FramePointers::OnlyChoice
    }
}

fn frame_of_size(abi: &Abi, bytes: u64) -> Step {
    Step {
        cfa: Cfa::Offset {
            base: abi.sp,
            offset: bytes as i32,
        },
        pc: Saved::At(Base::Cfa, -8),
        fp: Saved::At(Base::Cfa, -16),
        extra: Saved::Lost,
        keeps_others: false,
        ..abi.entry
    }
}

fn process(machine: Machine) -> Process {
    let native = Rule::Step(frame_of_size(machine.abi(), NATIVE_FRAME_BYTES));
    let mut process = process_with_functions(machine, &[native, Rule::Root]);
    process.mappings.push(Mapping {
        addresses: RUNTIME_CODE,
        file: None,
        file_offset: 0,
    });
    process
}

/// A thread in method 0, with the callers of [`NAMED_STACK`]. The three methods' frames have these
/// `sizes`, and no frame pointer leads anywhere.
fn thread(machine: Machine, sizes: [u64; 3]) -> Snapshot {
    let in_method = |method: u64| RUNTIME_CODE.start + method * METHOD_BYTES + 8;
    let addresses = [
        in_method(0),
        in_method(1),
        address_in(0),
        in_method(2),
        address_in(1),
    ];
    let mut memory = Pages::default();
    memory.write_word(IS_STARTED, 1);
    let mut true_frames = vec![Frame::interrupted_at(RuntimeAddress(addresses[0]))];
    let mut sp = STACK_POINTER;
    for pair in addresses.windows(2) {
        if RUNTIME_CODE.contains(&pair[0]) {
            let method = (pair[0] - RUNTIME_CODE.start) / METHOD_BYTES;
            let size = sizes[method as usize];
            memory.write_word(SIZES + 8 * method, size);
            memory.write_word(sp, method);
            sp += size;
        } else {
            sp += NATIVE_FRAME_BYTES;
        }
        memory.write_word(sp - 8, pair[1]);
        true_frames.push(Frame::returning_to(RuntimeAddress(pair[1])));
    }
    let mut registers = vec![0; machine.register_count()];
    registers[machine.sp()] = STACK_POINTER;
    Snapshot {
        state: ThreadState {
            pc: addresses[0],
            registers,
        },
        memory,
        true_frames,
    }
}

/// The memory of the snapshot that is loaded.
#[derive(Default)]
struct Recorded(RefCell<Pages>);

impl TargetMemory for Recorded {
    fn read_into(&self, address: u64, buffer: &mut [u8]) -> usize {
        let Some(bytes) = self.0.borrow().bytes(address, buffer.len()) else {
            return 0;
        };
        buffer.copy_from_slice(&bytes);
        bytes.len()
    }
}

/// Does the sampler's part for one process that has the runtime.
struct Profiler<A: Architecture> {
    process: Process,
    kernel: StubKernel<A>,
    memory: Rc<Recorded>,
    runtimes: ProcessRuntimes,
    /// What was published with the mappings.
    published: Option<(WalkerNeeds, Publication)>,
}

/// A stack with the runtime's names, and `native` for any other frame.
#[derive(Debug, PartialEq)]
struct Named {
    frames: Vec<Frame>,
    names: Vec<String>,
    end: End,
}

impl<A: Architecture> Profiler<A> {
    fn new() -> Self {
        let machine = Machine::of::<A>();
        let process = process(machine);
        let mut config = Config::new(machine);
        let header = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/fixtures/sized_frames.h");
        config.defines = vec![format!("TEST_RUNTIMES_HEADER=\"{header}\"")];
        let kernel = StubKernel::with_config(&process, &config);

        let file = RuntimeFile {
            number: SIZED_RUNTIME,
            contents: Contents::Runtime(Box::new(SizedFramesBuild)),
            code: Segment {
                kind: SegmentKind::Code,
                offset: FileOffset(0),
                address: VirtualAddress(CODE),
                size: PAGE_BYTES,
                memory_size: PAGE_BYTES,
                alignment: 1,
            },
        };
        let memory = Rc::new(Recorded::default());
        let pid = kernel.task.pid;
        let mut runtimes = ProcessRuntimes::with_memory(pid, memory.clone());
        let mut follower = Follower::new(Duration::ZERO, Arc::new(|| ()));
        runtimes.add(pid, Discovery::Runtime(Arc::new(file), 0), &mut follower);
        Self {
            process,
            kernel,
            memory,
            runtimes,
            published: None,
        }
    }

    /// Makes `snapshot` the state of the process, and publishes whatever has changed by that.
    fn load(&mut self, snapshot: &Snapshot) {
        self.kernel.load(snapshot);
        self.memory.0.replace(snapshot.memory.clone());
        let generation = self.kernel.next_generation();
        let publisher = &self.kernel.publisher;
        let needs = self.runtimes.publish(Some(publisher), || generation);
        assert_eq!(needs.in_generated_code, InGeneratedCode::FramePointer);
        self.published.take_if(|(old, _)| *old != needs);
        if self.published.is_none() {
            let mut header = self.kernel.header();
            header.has_request = needs.has_request.into();
            header.has_runtime_frames = needs.has_runtime_frames.into();
            let mut mappings = self.kernel.mappings(|_| TableState::Loaded);
            needs.prepare(&mut mappings);
            self.published = Some((needs, self.kernel.publish_with(header, &mappings)));
        }
    }

    /// The stack of a walk that the kernel walker must end on its own.
    fn by_kernel_walker(&mut self) -> Named {
        let sample = self.kernel.sample();
        let Outcome::Ended(end) = sample.outcome else {
            panic!("the kernel walker has not ended the walk");
        };
        let readings = readings_of(&sample);
        self.name(sample.user_frames, end, readings)
    }

    fn by_user_walker(&self, snapshot: &Snapshot) -> Named {
        let mut values = A::Values::default();
        values.as_mut().copy_from_slice(&snapshot.state.registers);
        let walk = GrowingWalk::new(RuntimeAddress(snapshot.state.pc), RegisterSet::all(values));
        self.walk_on(walk, &snapshot.memory, Readings::default())
    }

    /// The stack of a walk that the kernel walker must hand off, which it does from the leaf.
    fn by_hand_off(&mut self) -> Named {
        let sample = self.kernel.sample();
        assert!(matches!(sample.outcome, Outcome::HandedOff));
        assert_eq!(sample.user_frames.len(), 1);
        let hand_off = sample.hand_off.as_ref().unwrap();
        let walk = GrowingWalk {
            frames: sample.user_frames.clone(),
            stack_pointers: vec![hand_off.registers.sp()],
            registers: hand_off.registers,
        };
        self.walk_on(walk, &hand_off.stack, readings_of(&sample))
    }

    fn walk_on(&self, mut walk: GrowingWalk<A>, stack: &impl Memory, mut read: Readings) -> Named {
        let first = walk.frames.len() - 1;
        walk.registers.code_mask = self.process.machine.code_mask();
        let end = loop {
            let mut rule = self.process.rule_of(*walk.frames.last().unwrap()).unwrap();
            if rule == Rule::Missing {
                let own = self.runtimes.step_in_runtime(&walk, stack, 0, &mut read);
                rule = own.map_or(rule, Result::unwrap);
            }
            if let Err(end) = walk.step(&rule, stack) {
                break end;
            }
        };
        self.runtimes
            .read_stack_copy(&walk, first, stack, 0, &mut read, self);
        self.name(walk.frames, end, read)
    }

    fn name(&self, frames: Vec<Frame>, end: End, readings: Readings) -> Named {
        let mut stack = NativeStack {
            time: 0,
            frames,
            end,
            stack_pointers: Vec::new(),
            readings,
            has_kernel_walker: true,
            stepped_in_kernel: 0,
        };
        let mut all_names = Names::default();
        let runtime_frames = self.runtimes.name(&mut stack, self, &mut all_names);
        let all_names = all_names.by_id();
        let mut names = vec!["native".to_string(); stack.frames.len()];
        for replacement in runtime_frames.replacements {
            let function = &all_names[replacement.by.0 as usize].lines[0].function;
            names[usize::from(replacement.index)] = function.clone();
        }
        Named {
            frames: stack.frames,
            names,
            end: stack.end,
        }
    }
}

impl<A: Architecture> NativeCode for Profiler<A> {
    fn kind_of(&self, frame: Frame) -> Option<CodeKind> {
        match self.process.mapping_at(frame.lookup_address())?.file {
            Some(_) => Some(CodeKind::File),
            None => Some(CodeKind::Generated),
        }
    }

    fn rule_of(&self, frame: Frame) -> Result<Option<Rule>, NotReady> {
        Ok(self.process.rule_of(frame))
    }

    fn follows_indirect_call(&self, _: Frame) -> Result<bool, NotReady> {
        Ok(false)
    }
}

/// The leaf's instructions are left out, since they are examined as the host's.
fn readings_of<A: Architecture>(sample: &Sample<A>) -> Readings {
    match &sample.extras {
        Some(extras) => Readings::from_kernel(None, &extras.runtime_data),
        None => Readings::default(),
    }
}

fn whole(snapshot: &Snapshot) -> Named {
    Named {
        frames: snapshot.true_frames.clone(),
        names: NAMED_STACK.map(String::from).into(),
        end: End::Root,
    }
}

fn both_walkers_step_read_and_name_a_runtimes_frames<A: Architecture>() {
    let mut profiler = Profiler::<A>::new();
    let snapshot = thread(Machine::of::<A>(), [32, 48, 96]);
    profiler.load(&snapshot);
    assert_eq!(profiler.by_user_walker(&snapshot), whole(&snapshot));
    // The second walk finds the native frames' rules in the cache.
    assert_eq!(profiler.by_kernel_walker(), whole(&snapshot));
    assert_eq!(profiler.by_kernel_walker(), whole(&snapshot));
}

fn code_that_is_replaced_is_stepped_by_its_new_size<A: Architecture>() {
    let mut profiler = Profiler::<A>::new();
    for sizes in [[32, 48, 96], [64, 80, 32]] {
        let snapshot = thread(Machine::of::<A>(), sizes);
        profiler.load(&snapshot);
        assert_eq!(profiler.by_kernel_walker(), whole(&snapshot));
        assert_eq!(profiler.by_user_walker(&snapshot), whole(&snapshot));
    }
}

fn a_frame_that_the_kernels_half_cannot_step_is_left_to_the_other<A: Architecture>() {
    let mut profiler = Profiler::<A>::new();
    let sizes = [32, 48, 96];
    for method in 0..sizes.len() {
        let mut snapshot = thread(Machine::of::<A>(), sizes);
        let entry = sizes[method] | ASK_USER_SPACE;
        snapshot.memory.write_word(SIZES + 8 * method as u64, entry);
        profiler.load(&snapshot);
        assert_eq!(profiler.by_hand_off(), whole(&snapshot));
    }
}

fn a_frame_that_the_runtime_has_no_rule_for_needs_a_frame_pointer<A: Architecture>() {
    let mut profiler = Profiler::<A>::new();
    let mut snapshot = thread(Machine::of::<A>(), [32, 48, 96]);
    snapshot.memory.write_word(SIZES + 8, 0);
    profiler.load(&snapshot);
    let cut = Named {
        frames: snapshot.true_frames[..2].to_vec(),
        names: vec!["method 0".into(), "native".into()],
        end: End::Cut(Cut::NoRule),
    };
    assert_eq!(profiler.by_hand_off(), cut);
    assert_eq!(profiler.by_user_walker(&snapshot), cut);
}

fn a_runtime_that_comes_to_step_code_has_the_process_published_again<A: Architecture>() {
    let machine = Machine::of::<A>();
    let mut profiler = Profiler::<A>::new();
    let started = thread(machine, [32, 48, 96]);

    // Before the runtime has started, a frame pointer leads out of the leaf. The kernel walker then
    // tries the same in method 1, and caches that rule for it.
    let mut starting = started.clone();
    starting.memory.write_word(IS_STARTED, 0);
    starting.state.registers[machine.fp()] = STACK_POINTER + 32 - 16;
    profiler.load(&starting);
    let before = profiler.by_kernel_walker();
    assert_eq!(before.frames, started.true_frames[..2]);

    // This frame pointer would lead from method 1 to method 2, past the native frame.
    let mut misleading = started.clone();
    let native_record = STACK_POINTER + 32 + 48 + NATIVE_FRAME_BYTES - 16;
    misleading
        .memory
        .write_word(STACK_POINTER + 32 - 16, native_record);
    profiler.load(&misleading);
    assert_eq!(profiler.by_kernel_walker(), whole(&started));
}
