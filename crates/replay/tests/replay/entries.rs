//! The ways into the kernel walker, and which tasks it samples.

use unspool_linux::bpf::Outcome;
use unspool_replay::{Config, Entry, Machine, Release, StubKernel, assert_same};
use unspool_unwind::{Architecture, Cut};

use crate::support::{Case, HANDWRITTEN, on_both_machines, recording};

on_both_machines!(
    every_entry_finds_the_true_stack_on_every_release,
    a_sample_has_its_task_its_period_and_its_kernel_frames,
    a_probe_samples_one_call_in_each_period,
    a_task_whose_saved_registers_are_of_no_stack_has_only_kernel_frames,
    a_32_bit_process_is_cut_at_its_leaf,
    only_targets_and_their_new_children_are_sampled,
    an_excluded_process_is_not_sampled,
);

fn every_entry_finds_the_true_stack_on_every_release<A: Architecture>() {
    let machine = Machine::of::<A>();
    let recording = recording(machine, HANDWRITTEN);
    let mut kernel = StubKernel::<A>::new(&recording.process);
    let _published = kernel.publish();
    for snapshot in &recording.snapshots {
        kernel.load(snapshot);
        for release in [Release::Current, Release::Oldest] {
            kernel.task.release = release;
            for entry in [Entry::UserMode, Entry::KernelMode, Entry::Probe] {
                let stack = kernel.run(entry).sample.unwrap().stack();
                let way = format!("the kernel walker, by {entry:?} on {release:?},");
                assert_same(&recording.process, &way, &stack, &snapshot.true_stack());
            }
        }
    }
}

fn a_sample_has_its_task_its_period_and_its_kernel_frames<A: Architecture>() {
    let mut case = Case::<A>::ordinary();
    let _published = case.kernel.publish();
    case.kernel.task.tid = 123;
    case.kernel.task.period = 456;
    case.kernel.task.kernel_frames = 2;
    let sample = case.kernel.run(Entry::KernelMode).sample.unwrap();
    case.assert_walked(&sample);
    assert_eq!(sample.header.pid, case.kernel.task.pid);
    assert_eq!(sample.header.tid, 123);
    assert_eq!(sample.header.period, 456);
    // `c/task.h` makes these up.
    assert_eq!(
        sample.kernel_frames,
        [0xffff_ffff_8100_0000, 0xffff_ffff_8100_0001]
    );
    assert!(case.kernel.sample().kernel_frames.is_empty());
}

fn a_probe_samples_one_call_in_each_period<A: Architecture>() {
    let machine = Machine::of::<A>();
    let mut config = Config::new(machine);
    config.settings.call_period = 3;
    let mut case = Case::<A>::ordinary_with(&config);
    let mut periods = Vec::new();
    for _ in 0..6 {
        let sample = case.kernel.run(Entry::Probe).sample;
        periods.push(sample.map(|sample| sample.header.period));
    }
    assert_eq!(periods, [None, None, Some(3), None, None, Some(3)]);
}

fn a_task_whose_saved_registers_are_of_no_stack_has_only_kernel_frames<A: Architecture>() {
    let machine = Machine::of::<A>();
    const PF_EXITING: u32 = 0x4;
    const PF_KTHREAD: u32 = 0x20_0000;
    let execve = match machine {
        Machine::X86_64 => 59,
        Machine::Aarch64 => 221,
    };
    let mut case = Case::<A>::ordinary();
    for (flags, system_call) in [(PF_KTHREAD, -1), (PF_EXITING, -1), (0, execve)] {
        case.kernel.task.flags = flags;
        case.kernel.task.system_call = system_call;
        let sample = case.kernel.run(Entry::KernelMode).sample.unwrap();
        assert!(matches!(sample.outcome, Outcome::NoUserStack));
        assert_eq!(sample.user_frames, []);
        assert_eq!(sample.kernel_frames.len(), 3);
    }
}

fn a_32_bit_process_is_cut_at_its_leaf<A: Architecture>() {
    let machine = Machine::of::<A>();
    const X86_64_CODE_SEGMENT: usize = 17;
    const AARCH64_PSTATE: usize = 33;
    let mut case = Case::<A>::ordinary();
    let mut words = machine.saved_by_kernel(&case.snapshot.state);
    match machine {
        Machine::X86_64 => words[X86_64_CODE_SEGMENT] = 0x23,
        Machine::Aarch64 => words[AARCH64_PSTATE] = 0x10,
    }
    case.kernel.load_registers(&words);
    let expected = case.snapshot.true_stack_cut(1, Cut::Not64Bit);
    for entry in [Entry::UserMode, Entry::KernelMode] {
        assert_eq!(case.kernel.run(entry).sample.unwrap().stack(), expected);
    }
}

fn is_sampled<A: Architecture>(kernel: &mut StubKernel<A>) -> bool {
    kernel.run(Entry::UserMode).sample.is_some()
}

fn only_targets_and_their_new_children_are_sampled<A: Architecture>() {
    let machine = Machine::of::<A>();
    let mut config = Config::new(machine);
    config.settings.only_targets = 1;
    config.settings.attach_time = 5000;
    let mut kernel = Case::<A>::ordinary_with(&config).kernel;
    kernel.task.stamp.start_time = 6000;
    assert!(!is_sampled(&mut kernel));

    kernel.publisher.add_target(kernel.task.parent_pid);
    assert!(is_sampled(&mut kernel));
    kernel.task.stamp.start_time = 4000;
    assert!(!is_sampled(&mut kernel));

    kernel.publisher.add_target(kernel.task.pid);
    assert!(is_sampled(&mut kernel));
}

fn an_excluded_process_is_not_sampled<A: Architecture>() {
    let machine = Machine::of::<A>();
    let mut config = Config::new(machine);
    config.settings.has_exclusions = 1;
    let mut kernel = Case::<A>::ordinary_with(&config).kernel;
    assert!(is_sampled(&mut kernel));
    kernel.publisher.add_exclusion(kernel.task.pid);
    assert!(!is_sampled(&mut kernel));
}
