//! Walks that leave the stack on which they start, as those of coroutines and of Go do. A hand-off
//! must find the other stack and send it too.

use unspool_replay::{
    Comparison, Machine, Process, Snapshot, StubKernel, assert_same, user_walker,
};
use unspool_unwind::{Architecture, GoSwitch, Memory, Rule, RuntimeAddress};

use crate::made_up::{address_in, frame_ending, process_with_functions, thread_at};
use crate::support::on_both_machines;

on_both_machines!(
    frame_pointers_lead_from_a_coroutine_to_its_resumer,
    a_walk_returns_from_morestack_to_its_goroutine,
    a_walk_returns_from_systemstack_to_its_goroutine,
    a_walk_returns_from_c_to_its_goroutine,
    a_goroutines_stack_is_handed_off_to_its_top_and_no_further,
);

/// The stack pointers of the two stacks, which lie far apart.
const FIRST_STACK: u64 = 0x1000_0000;
const SECOND_STACK: u64 = 0x2000_0000;

fn frame_pointers_lead_from_a_coroutine_to_its_resumer<A: Architecture>() {
    let machine = Machine::of::<A>();
    let framed = frame_ending(machine, A::ABI.fp, 16);
    let process = process_with_functions(machine, &[framed, framed, framed, Rule::Root]);
    let mut snapshot = thread_at(machine, FIRST_STACK, 4);
    let records = [FIRST_STACK + 32, SECOND_STACK, SECOND_STACK + 64, 0];
    snapshot.state.registers[machine.fp()] = records[0];
    for (caller, pair) in (1..).zip(records.windows(2)) {
        snapshot.memory.write_word(pair[0], pair[1]);
        snapshot.memory.write_word(pair[0] + 8, address_in(caller));
    }
    Comparison::<A>::new(&process).assert_true(&snapshot);
}

/// Go's structures, each in a page of its own: the thread's `m`, the goroutine `g0` that stands for
/// the thread's own stack, and the goroutine that it is working for.
const M: u64 = 0x3000_0000;
const G0: u64 = 0x3100_0000;
const G: u64 = 0x3200_0000;

/// Offsets of the fields of `g` and `m`, from Go's `runtime2.go`. That of `curg` varies.
const STACK_LO: u64 = 0;
const STACK_HI: u64 = 8;
const G_M: u64 = 48;
const SCHED_SP: u64 = 56;
const SCHED_PC: u64 = 64;
const SCHED_LR: u16 = 96;
const CURG: u16 = 192;

const GOROUTINE_STACK_BYTES: u64 = 512;
const FRAME_BYTES: u16 = 32;

/// Function 0 has switched stacks. Functions 1 and 2 are the goroutine's.
fn go_process(machine: Machine, switch: GoSwitch) -> Process {
    let ordinary = frame_ending(machine, machine.abi().sp, FRAME_BYTES.into());
    process_with_functions(machine, &[Rule::Go(switch), ordinary, Rule::Root])
}

/// A thread on its own stack. The frame of function 1 starts `depth` bytes into the goroutine's.
fn go_thread(machine: Machine, depth: u16) -> Snapshot {
    let mut snapshot = thread_at(machine, FIRST_STACK, 3);
    snapshot.state.registers[usize::from(machine.abi().goroutine.0)] = G0;
    let memory = &mut snapshot.memory;
    memory.write_word(M, G0);
    memory.write_word(M + u64::from(CURG), G);
    memory.write_word(G0 + STACK_LO, FIRST_STACK - 4096);
    memory.write_word(G0 + STACK_HI, FIRST_STACK + 4096);
    memory.write_word(G0 + G_M, M);
    memory.write_word(G + STACK_HI, SECOND_STACK + GOROUTINE_STACK_BYTES);
    memory.write_word(G + G_M, M);
    memory.write_word(G + SCHED_SP, SECOND_STACK);
    memory.write_word(
        SECOND_STACK + u64::from(depth + FRAME_BYTES) - 8,
        address_in(2),
    );
    snapshot
}

fn a_walk_returns_from_morestack_to_its_goroutine<A: Architecture>() {
    let machine = Machine::of::<A>();
    let switch = GoSwitch::Grow {
        curg: CURG,
        link: SCHED_LR,
    };
    let mut snapshot = go_thread(machine, 0);
    snapshot.memory.write_word(G + SCHED_PC, address_in(1));
    Comparison::<A>::new(&go_process(machine, switch)).assert_true(&snapshot);
}

fn a_walk_returns_from_systemstack_to_its_goroutine<A: Architecture>() {
    let machine = Machine::of::<A>();
    let switch = GoSwitch::System {
        curg: CURG,
        frame: FRAME_BYTES,
    };
    let mut snapshot = go_thread(machine, FRAME_BYTES);
    snapshot.memory.write_word(SECOND_STACK, address_in(1));
    Comparison::<A>::new(&go_process(machine, switch)).assert_true(&snapshot);
}

fn a_walk_returns_from_c_to_its_goroutine<A: Architecture>() {
    const THREAD_POINTER: u64 = 0x4000_0100;
    let machine = Machine::of::<A>();
    let switch = GoSwitch::Cgo {
        slot: 16,
        frame: FRAME_BYTES,
    };
    let process = go_process(machine, switch);
    let mut snapshot = go_thread(machine, FRAME_BYTES);
    // C code uses the goroutine's register for other things, and Go keeps `g0` in thread-local
    // storage meanwhile.
    snapshot.state.registers[usize::from(A::ABI.goroutine.0)] = 0;
    let memory = &mut snapshot.memory;
    memory.write_word(FIRST_STACK + 16, GOROUTINE_STACK_BYTES);
    match machine {
        Machine::X86_64 => {
            memory.write_word(THREAD_POINTER - 8, G0);
            memory.write_word(FIRST_STACK + 24, G);
            memory.write_word(SECOND_STACK + u64::from(FRAME_BYTES) - 8, address_in(1));
        }
        Machine::Aarch64 => {
            memory.write_word(THREAD_POINTER + 16, G0);
            memory.write_word(FIRST_STACK + 8, G);
            memory.write_word(SECOND_STACK, address_in(1));
        }
    }
    let stack = Comparison::<A>::new(&process).agreed_stack(&snapshot);
    assert_same(&process, "both walkers", &stack, &snapshot.true_stack());

    let mut kernel = StubKernel::<A>::new(&process);
    kernel.task.thread_pointer = THREAD_POINTER;
    kernel.load(&snapshot);
    let stack = user_walker::finish(&process, &kernel.sample());
    assert_same(&process, "the hand-off", &stack, &snapshot.true_stack());
}

fn a_goroutines_stack_is_handed_off_to_its_top_and_no_further<A: Architecture>() {
    // That is more than is sent of a stack whose top is not known.
    const LARGE_FRAME: u64 = 200 << 10;
    const TOP: u64 = SECOND_STACK + LARGE_FRAME + 64;
    let machine = Machine::of::<A>();
    let large = frame_ending(machine, machine.abi().sp, LARGE_FRAME as i32);
    let process = process_with_functions(machine, &[large, Rule::Root]);
    let mut snapshot = thread_at(machine, SECOND_STACK, 2);
    snapshot.state.registers[usize::from(A::ABI.goroutine.0)] = G;
    let memory = &mut snapshot.memory;
    memory.write_word(M, G0);
    memory.write_word(G0 + G_M, M);
    memory.write_word(G + G_M, M);
    memory.write_word(G + STACK_LO, SECOND_STACK - 4096);
    memory.write_word(G + STACK_HI, TOP);
    memory.write_word(SECOND_STACK + LARGE_FRAME - 8, address_in(1));
    let heap = [TOP + 4096, M - 8192];
    for address in heap {
        memory.write_word(address, 1);
    }

    let mut kernel = StubKernel::<A>::new(&process);
    kernel.task.tid += 1;
    kernel.task.thread_pointer = M + 0x90;
    kernel.load(&snapshot);
    let sample = kernel.sample();
    let stack = user_walker::finish(&process, &sample);
    assert_same(&process, "the hand-off", &stack, &snapshot.true_stack());
    let copy = sample.hand_off.unwrap().stack;
    for address in heap {
        assert!(copy.read(RuntimeAddress(address)).is_err(), "{address:#x}");
    }
}
