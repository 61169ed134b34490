//! The kernel walker keeps the outer frames of its last stack where their words are unchanged.
//! These tests try to have it keep one that it should not.

use unspool_linux::bpf::Publication;
use unspool_replay::{Entry, Machine, Process, Snapshot, StubKernel, assert_same, user_walker};
use unspool_unwind::{Architecture, Base, Cfa, End, Frame, Rule, RuntimeAddress, Saved, Step};

use crate::made_up::{address_in, frame_ending, process_with_functions, thread_at};
use crate::support::on_both_machines;

on_both_machines!(
    unchanged_frames_take_no_rule,
    another_caller_at_the_same_depth_and_stack_pointer_is_seen,
    a_change_that_came_through_the_ring_is_sent_again_in_the_queue,
    another_saved_frame_pointer_is_followed,
    another_frame_pointer_in_the_register_is_followed,
    the_words_of_frames_that_have_returned_are_passed,
    other_code_at_the_same_addresses_is_walked_by_its_own_rules,
    a_stack_that_changes_at_random_is_always_exact,
);

const ROOT_SP: u64 = 0x7000_0000;

/// The functions of [`process`], by their index.
const ROOT: u64 = 0;
const SMALL: u64 = 1;
const OTHER_SMALL: u64 = 2;
const THRICE_AS_LARGE: u64 = 3;
const HUGE: u64 = 4;
/// It leaves the frame pointer alone.
const KEEPS_FP: u64 = 5;
/// Its frame is found by its frame pointer, and can have any size.
const BY_FP: u64 = 6;
/// Only the general step can carry out its rule.
const UNUSUAL: u64 = 7;
const SMALL_BYTES: u64 = 32;
const HUGE_BYTES: u64 = 9008;

fn rules(machine: Machine) -> Vec<Rule> {
    let abi = machine.abi();
    let sized = |bytes: u64| frame_ending(machine, abi.sp, bytes as i32);
    let small = Step {
        cfa: Cfa::Offset {
            base: abi.sp,
            offset: SMALL_BYTES as i32,
        },
        pc: Saved::At(Base::Cfa, -8),
        ..abi.entry
    };
    let unusual = Step {
        pc: Saved::At(Base::Register(abi.sp), SMALL_BYTES as i32 - 8),
        ..small
    };
    vec![
        Rule::Root,
        sized(SMALL_BYTES),
        sized(SMALL_BYTES),
        sized(3 * SMALL_BYTES),
        sized(HUGE_BYTES),
        Rule::Step(small),
        frame_ending(machine, abi.fp, 16),
        Rule::Step(unusual),
    ]
}

/// A thread that calls and returns. As on a real stack, the words of a frame outlive it.
struct Thread<A: Architecture> {
    process: Process,
    kernel: StubKernel<A>,
    published: Publication,
    snapshot: Snapshot,
    /// Root first.
    calls: Vec<Call>,
}

#[derive(Clone, Copy)]
struct Call {
    function: u64,
    sp: u64,
    fp: u64,
}

impl<A: Architecture> Thread<A> {
    fn new() -> Self {
        let machine = Machine::of::<A>();
        let process = process_with_functions(machine, &rules(machine));
        let mut kernel = StubKernel::new(&process);
        Self {
            published: kernel.publish(),
            process,
            kernel,
            snapshot: thread_at(machine, ROOT_SP, 1),
            calls: vec![Call {
                function: ROOT,
                sp: ROOT_SP,
                fp: 0,
            }],
        }
    }

    fn calling(functions: &[u64]) -> Self {
        let mut thread = Self::new();
        for &function in functions {
            thread.call(function);
        }
        thread
    }

    fn call(&mut self, function: u64) {
        let bytes = match function {
            THRICE_AS_LARGE => 3 * SMALL_BYTES,
            HUGE => HUGE_BYTES,
            _ => SMALL_BYTES,
        };
        self.call_with_frame(function, bytes);
    }

    fn call_with_frame(&mut self, function: u64, bytes: u64) {
        let caller = *self.calls.last().unwrap();
        let memory = &mut self.snapshot.memory;
        memory.write_word(caller.sp - 8, address_in(caller.function));
        if function != KEEPS_FP && function != UNUSUAL {
            memory.write_word(caller.sp - 16, caller.fp);
        }
        let sp = caller.sp - bytes;
        let fp = match function {
            KEEPS_FP | UNUSUAL => caller.fp,
            BY_FP => caller.sp - 16,
            _ => 0xbad,
        };
        self.calls.push(Call { function, sp, fp });
    }

    /// Loads the thread's state into the kernel walker.
    fn stop(&mut self) {
        let machine = self.process.machine;
        let leaf = *self.calls.last().unwrap();
        let state = &mut self.snapshot.state;
        state.pc = address_in(leaf.function);
        state.registers[machine.sp()] = leaf.sp;
        state.registers[machine.fp()] = leaf.fp;
        let mut frames = vec![Frame::interrupted_at(RuntimeAddress(state.pc))];
        for caller in self.calls.iter().rev().skip(1) {
            frames.push(Frame::returning_to(RuntimeAddress(address_in(
                caller.function,
            ))));
        }
        self.snapshot.true_frames = frames;
        self.kernel.load(&self.snapshot);
    }

    /// Both walkers must find the calls that were made. Gives how many frames were not sent.
    #[track_caller]
    fn assert_exact(&mut self) -> u64 {
        self.stop();
        let truth = self.snapshot.true_stack();
        let by_user = user_walker::walk::<A>(&self.process, &self.snapshot);
        assert_same(&self.process, "the user walker", &by_user, &truth);
        let sample = self.kernel.sample();
        assert_same(&self.process, "the kernel walker", &sample.stack(), &truth);
        sample.header.kept_frames.into()
    }

    /// For a stack that has been tampered with. Gives how many frames the walkers agree on.
    #[track_caller]
    fn assert_walkers_agree(&mut self) -> usize {
        self.stop();
        let by_user = user_walker::walk::<A>(&self.process, &self.snapshot);
        let by_kernel = self.kernel.sample().stack();
        assert_same(&self.process, "the kernel walker", &by_kernel, &by_user);
        assert_eq!(by_user.end, End::Root);
        by_user.frames.len()
    }
}

fn unchanged_frames_take_no_rule<A: Architecture>() {
    let mut functions = vec![SMALL; 150];
    // The leaf is far from the first frames that are remembered.
    functions[100..110].fill(HUGE);
    functions.push(OTHER_SMALL);
    let mut thread = Thread::<A>::calling(&functions);
    // A sample adds at most 64 frames to the last stack.
    let kept = [(); 4].map(|()| thread.assert_exact());
    let has_queue = Machine::of::<A>() == Machine::X86_64;
    assert_eq!(kept, if has_queue { [0, 63, 126, 150] } else { [0; 4] });

    // With the root's rule gone from the cache, a walk that reached the root would look for it.
    thread.kernel.forget_rules();
    let leaf_alone = thread.kernel.run(Entry::UserMode).arena_lookups;
    thread.kernel.reset_cpu();
    let whole = thread.kernel.run(Entry::UserMode).arena_lookups;
    assert!(2 * leaf_alone <= whole, "{leaf_alone} and {whole}");
}

fn another_caller_at_the_same_depth_and_stack_pointer_is_seen<A: Architecture>() {
    const DEPTH: usize = 40;
    let mut thread = Thread::<A>::calling(&[SMALL; DEPTH]);
    for changed in 1..=DEPTH {
        thread.assert_exact();
        thread.calls.truncate(changed);
        thread.call(OTHER_SMALL);
        while thread.calls.len() <= DEPTH {
            thread.call(SMALL);
        }
        thread.assert_exact();
    }
}

fn a_change_that_came_through_the_ring_is_sent_again_in_the_queue<A: Architecture>() {
    let mut thread = Thread::<A>::calling(&[SMALL; 10]);
    thread.assert_exact();
    thread.calls.truncate(4);
    for _ in 0..7 {
        thread.call(OTHER_SMALL);
    }
    thread.stop();
    // A probe's sample never goes to the queue.
    thread.kernel.run(Entry::Probe);
    thread.assert_exact();
}

/// Two frames that are found by frame pointer, of which the inner can be made to skip the outer.
const FRAMED: [u64; 3] = [BY_FP, SMALL, BY_FP];

fn another_saved_frame_pointer_is_followed<A: Architecture>() {
    let mut thread = Thread::<A>::calling(&FRAMED);
    for function in [KEEPS_FP, KEEPS_FP, SMALL, SMALL, SMALL] {
        thread.call(function);
    }
    thread.assert_exact();
    thread.assert_exact();
    // No return address changes, and nor does a register.
    let slot = thread.calls[5].sp - 16;
    thread.snapshot.memory.write_word(slot, thread.calls[1].fp);
    assert_eq!(thread.assert_walkers_agree(), thread.calls.len() - 2);
}

fn another_frame_pointer_in_the_register_is_followed<A: Architecture>() {
    let mut thread = Thread::<A>::calling(&FRAMED);
    for _ in 0..3 {
        thread.call(KEEPS_FP);
    }
    thread.assert_exact();
    thread.assert_exact();
    // No word of the stack changes.
    thread.calls.last_mut().unwrap().fp = thread.calls[1].fp;
    assert_eq!(thread.assert_walkers_agree(), thread.calls.len() - 2);
}

fn the_words_of_frames_that_have_returned_are_passed<A: Architecture>() {
    let mut thread = Thread::<A>::calling(&[SMALL; 12]);
    thread.assert_exact();
    // One frame takes the place of three, and its callees have the very stack pointers of before.
    thread.calls.truncate(6);
    for function in [THRICE_AS_LARGE, SMALL, SMALL, SMALL, SMALL] {
        thread.call(function);
    }
    let kept = thread.assert_exact();
    if Machine::of::<A>() == Machine::X86_64 {
        assert_eq!(kept, 5);
    }
}

fn other_code_at_the_same_addresses_is_walked_by_its_own_rules<A: Architecture>() {
    let machine = Machine::of::<A>();
    let mut thread = Thread::<A>::calling(&[SMALL, SMALL, OTHER_SMALL, SMALL, SMALL]);
    thread.assert_exact();

    // In the library that replaces the first, one of the functions is a root.
    let mut rules = rules(machine);
    rules[OTHER_SMALL as usize] = Rule::Root;
    thread.process = process_with_functions(machine, &rules);
    thread.kernel.replace_process(&thread.process);
    thread.published = thread.kernel.publish();
    assert_eq!(thread.assert_walkers_agree(), 3);
}

fn a_stack_that_changes_at_random_is_always_exact<A: Architecture>() {
    let mut random = fastrand::Rng::with_seed(1);
    let mut thread = Thread::<A>::new();
    let mut kept = 0;
    for round in 0..3000 {
        let most = if round % 50 == 0 { 90 } else { 6 };
        let depth = thread.calls.len().saturating_sub(random.usize(..most));
        thread.calls.truncate(depth.clamp(1, 120));
        for _ in 0..random.usize(..most) {
            match random.u32(..100) {
                0 => thread.call(UNUSUAL),
                1..3 => thread.call(HUGE),
                3..25 => thread.call_with_frame(BY_FP, SMALL_BYTES * random.u64(1..4)),
                25..45 => thread.call(KEEPS_FP),
                _ => thread.call(random.u64(SMALL..=THRICE_AS_LARGE)),
            }
        }
        kept += thread.assert_exact();

        // These are queued too, or go to the ring, and must not disturb what is kept.
        match random.u32(..20) {
            0 => drop(thread.kernel.run(Entry::KernelMode)),
            1 => {
                thread.call(SMALL);
                thread.stop();
                thread.kernel.run(Entry::Probe);
                thread.calls.pop();
            }
            _ => {}
        }
    }
    assert!(kept > 10_000 || Machine::of::<A>() != Machine::X86_64);
}
