//! The CPUs' own queues, which only x86-64 has, and when the walker wakes user space.

use unspool_linux::bpf::Record;
use unspool_linux::bpf::layout::{QUEUE_BYTES, QUEUE_WAKE_BYTES};
use unspool_replay::{Config, Entry, Machine, Sample};
use unspool_unwind::{Aarch64, Architecture, X86_64};

use crate::support::{Case, on_both_machines};

on_both_machines!(
    during_a_rest_only_the_first_hand_offs_of_a_familiar_program_wait,
    the_samples_of_256_cpus_come_whole_and_in_order,
);

fn read_all<A: Architecture>(case: &mut Case<A>) -> Vec<Sample<A>> {
    let mut samples = Vec::new();
    let is_drained = case.kernel.ring.drain(u64::MAX, |record| {
        if let Record::Sample(sample) = record {
            samples.push(Sample::new(sample));
        }
    });
    assert!(is_drained);
    samples
}

/// Every sample must have the true stack, and they must be `count` in a row.
#[track_caller]
fn assert_reads<A: Architecture>(case: &mut Case<A>, count: usize) -> Vec<Sample<A>> {
    let samples = read_all(case);
    assert_eq!(samples.len(), count);
    for (sample, next) in samples.iter().zip(&samples[1..]) {
        assert_eq!(
            next.header.time - sample.header.time,
            case.kernel.task.period
        );
    }
    for sample in &samples {
        case.assert_walked(sample);
    }
    samples
}

fn samples_until_wakeup<A: Architecture>(case: &mut Case<A>) -> usize {
    let woken = (1..10_000).find(|_| case.kernel.run_unread(Entry::UserMode).wakeups > 0);
    woken.expect("user space was never woken")
}

/// The header, the leaf and its caller. The other frames are kept.
const QUEUED_BYTES: usize = 64;

#[test]
fn a_queue_wakes_user_space_once_it_has_enough_wherever_it_wraps() {
    for (cpu_count, enough) in [(2, QUEUE_WAKE_BYTES), (256, 8 << 10)] {
        let mut config = Config::new(Machine::X86_64);
        config.settings.wake_bytes = 2 << 20;
        config.settings.cpu_count = cpu_count;
        let mut case = Case::<X86_64>::ordinary_with(&config);
        let _published = case.kernel.publish();
        for _ in 0..3 {
            let count = samples_until_wakeup(&mut case);
            assert!(count.abs_diff(enough / QUEUED_BYTES) <= 2, "{count}");
            assert_reads(&mut case, count);
        }
    }
}

#[test]
fn what_a_full_queue_cannot_hold_goes_to_the_ring_and_then_counts_as_lost() {
    let mut config = Config::new(Machine::X86_64);
    config.ring_bytes = 16 << 10;
    let mut case = Case::<X86_64>::ordinary_with(&config);
    let _published = case.kernel.publish();
    let mut taken = 0;
    while case.kernel.run_unread(Entry::UserMode).lost == 0 {
        taken += 1;
    }
    assert!(taken > QUEUE_BYTES / QUEUED_BYTES * 9 / 10, "{taken}");
    let samples = assert_reads(&mut case, taken);
    assert_eq!(samples[taken - 1].header.kept_frames, 0);
    assert!(samples[taken / 4].header.kept_frames > 0);
    case.assert_next_is_walked();
}

#[test]
fn without_queues_the_ring_wakes_user_space_once_it_holds_enough() {
    let config = Config::new(Machine::Aarch64);
    let mut case = Case::<Aarch64>::ordinary_with(&config);
    let _published = case.kernel.publish();
    let count = samples_until_wakeup(&mut case);
    let sample = &assert_reads(&mut case, count)[0];
    let bytes = count * (8 + size_of_val(&sample.header) + size_of_val(&sample.user_frames[..]));
    let enough = config.settings.wake_bytes as usize;
    assert!((enough..enough * 3 / 2).contains(&bytes), "{bytes}");
}

fn during_a_rest_only_the_first_hand_offs_of_a_familiar_program_wait<A: Architecture>() {
    let mut case = Case::<A>::ordinary();
    let wakes = |case: &mut Case<A>| {
        let run = case.kernel.run(Entry::UserMode);
        case.assert_handed_off(&run.sample.unwrap());
        run.wakeups > 0
    };
    let wakes_in_new_process = |case: &mut Case<A>| {
        case.kernel.task.pid += 1;
        wakes(case)
    };
    case.kernel.ring.begin_rest();
    assert!(wakes_in_new_process(&mut case));
    assert!(!wakes_in_new_process(&mut case));
    let staying = [(); 5].map(|()| wakes(&mut case));
    assert_eq!(staying, [false, false, false, true, true]);

    // The program has been built anew, with the same inode.
    case.kernel.task.program_written_at += 1;
    assert!(wakes_in_new_process(&mut case));
    assert!(!wakes_in_new_process(&mut case));
    // This run has loaded another library.
    case.kernel.task.stamp.exec_vm += 1;
    assert!(wakes_in_new_process(&mut case));
    assert!(!wakes_in_new_process(&mut case));

    case.kernel.ring.end_rest();
    assert!(wakes_in_new_process(&mut case));
}

fn the_samples_of_256_cpus_come_whole_and_in_order<A: Architecture>() {
    let mut case = Case::<A>::ordinary();
    let _published = case.kernel.publish();
    let mut random = fastrand::Rng::with_seed(1);
    for _ in 0..3 {
        let mut cpus = Vec::new();
        for _ in 0..1000 {
            case.kernel.task.cpu = random.u32(..256);
            cpus.push(case.kernel.task.cpu as u16);
            // A probe's sample goes to the ring, among those in the queues.
            let entries = [Entry::UserMode, Entry::KernelMode, Entry::Probe];
            case.kernel.run_unread(random.choice(entries).unwrap());
        }
        let samples = assert_reads(&mut case, cpus.len());
        assert!(samples.iter().map(|sample| sample.header.cpu).eq(cpus));
    }
}
