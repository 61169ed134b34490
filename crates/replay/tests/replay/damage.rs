//! On a stack that cannot be read or has been overwritten, both walkers stop at the same frame, and
//! for the same reason.

use std::collections::HashSet;

use unspool_replay::{Comparison, Machine, PAGE_BYTES, Snapshot, Stack, TableState, assert_same};
use unspool_unwind::{Architecture, Cut, End, Frame};

use crate::support::{Case, FRAMES, HANDWRITTEN, SIGNALS, on_both_machines, recording};

on_both_machines!(
    an_unreadable_page_cuts_the_stack_after_true_frames,
    an_overwritten_return_address_cuts_the_stack_there,
    the_walkers_agree_on_randomly_damaged_stacks,
    an_unreadable_file_cuts_the_stack_at_its_first_frame,
);

fn an_unreadable_page_cuts_the_stack_after_true_frames<A: Architecture>() {
    let machine = Machine::of::<A>();
    for build in [FRAMES, SIGNALS] {
        let recording = recording(machine, build);
        let mut comparison = Comparison::<A>::new(&recording.process);
        let mut ends = HashSet::new();
        for snapshot in recording.snapshots.iter().step_by(7) {
            for page in snapshot.memory.addresses() {
                let mut damaged = snapshot.clone();
                damaged.memory.remove_page(page);
                let stack = comparison.agreed_stack(&damaged);
                let expected = match stack.end {
                    End::Root => snapshot.true_stack(),
                    End::Cut(cut) => snapshot.true_stack_cut(stack.frames.len(), cut),
                };
                assert_same(&recording.process, "both walkers", &stack, &expected);
                ends.insert(stack.end);
            }
        }
        // A frame pointer may be saved in the page below its frame's return address.
        ends.remove(&End::Cut(Cut::LostRegister));
        assert_eq!(ends, [End::Root, End::Cut(Cut::UnreadableStack)].into());
    }
}

/// `snapshot`, with `word` wherever its stack held the return address of the frame at `index`.
fn with_return_address(snapshot: &Snapshot, index: usize, word: u64) -> Snapshot {
    let mut damaged = snapshot.clone();
    for page in snapshot.memory.addresses() {
        for address in (page..page + PAGE_BYTES).step_by(8) {
            if snapshot.memory.word(address) == Some(snapshot.true_frames[index].pc().0) {
                damaged.memory.write_word(address, word);
            }
        }
    }
    damaged
}

fn an_overwritten_return_address_cuts_the_stack_there<A: Architecture>() {
    let machine = Machine::of::<A>();
    let recording = recording(machine, FRAMES);
    let mut comparison = Comparison::<A>::new(&recording.process);
    let snapshot = recording.in_function("large")[0];
    // On arm64, the first return address is still in a register.
    for index in 2..snapshot.true_frames.len() {
        let cut = snapshot.true_stack_cut(index, Cut::BadReturnAddress);
        // The last is too large for x86-64, and on arm64 nothing but a tag.
        for word in [0, PAGE_BYTES - 1, 1 << 56] {
            comparison.assert_finds(&with_return_address(snapshot, index, word), &cut);
        }

        // Only user space can tell whether code has just been mapped there.
        let unmapped = PAGE_BYTES;
        let expected = Stack {
            frames: [&cut.frames[..], &[Frame(unmapped)]].concat(),
            end: End::Cut(Cut::UnknownMapping),
        };
        comparison.assert_finds(&with_return_address(snapshot, index, unmapped), &expected);
    }
}

/// A word that could mislead a walker: most look like code or like a place on the stack.
fn misleading_word(machine: Machine, all: &[Snapshot], random: &mut fastrand::Rng) -> u64 {
    let other = &all[random.usize(..all.len())];
    let sp = other.state.registers[machine.sp()];
    match random.u8(..8) {
        0 => 0,
        1 => random.u64(..),
        2 => sp + random.u64(..64),
        3 | 4 => sp + 8 * random.u64(..32),
        5 => other.state.pc,
        _ => random.choice(&other.true_frames).unwrap().pc().0,
    }
}

fn damage(machine: Machine, all: &[Snapshot], random: &mut fastrand::Rng) -> Snapshot {
    let mut snapshot = all[random.usize(..all.len())].clone();
    let sp = snapshot.state.registers[machine.sp()];
    for _ in 0..random.usize(1..24) {
        let word = misleading_word(machine, all, random);
        let registers = &mut snapshot.state.registers;
        match random.u8(..32) {
            0 => snapshot.state.pc = all[random.usize(..all.len())].state.pc,
            1 => registers[machine.sp()] = word,
            2 | 3 => registers[machine.fp()] = word,
            4..8 => registers[random.usize(..machine.register_count())] = word,
            _ => snapshot.memory.write_word(sp + 8 * random.u64(..64), word),
        }
    }
    snapshot
}

fn the_walkers_agree_on_randomly_damaged_stacks<A: Architecture>() {
    let machine = Machine::of::<A>();
    let mut random = fastrand::Rng::with_seed(1);
    let mut ends = HashSet::new();
    for build in [FRAMES, SIGNALS, HANDWRITTEN] {
        let recording = recording(machine, build);
        let mut comparison = Comparison::<A>::new(&recording.process);
        for _ in 0..1000 {
            let damaged = damage(machine, &recording.snapshots, &mut random);
            ends.insert(comparison.agreed_stack(&damaged).end);
        }
    }
    for cut in [
        Cut::UnreadableStack,
        Cut::BadReturnAddress,
        Cut::UnknownMapping,
        Cut::LostRegister,
    ] {
        assert!(ends.contains(&End::Cut(cut)), "no walk ended in {cut:?}");
    }
}

fn an_unreadable_file_cuts_the_stack_at_its_first_frame<A: Architecture>() {
    let mut case = Case::<A>::ordinary();
    let pc = case.snapshot.state.pc;
    let mappings = case.kernel.mappings(|mapping| {
        if mapping.addresses.contains(&pc) {
            TableState::Loaded
        } else {
            TableState::Unreadable
        }
    });
    let _published = case.kernel.publish_with(case.kernel.header(), &mappings);
    // The third frame is the C library's, which has called `main`.
    let expected = case.snapshot.true_stack_cut(3, Cut::UnreadableFile);
    let stack = case.kernel.sample().stack();
    assert_same(case.process, "the kernel walker", &stack, &expected);
}
