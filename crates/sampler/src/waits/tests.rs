use unspool_profile::{LabelSetId, StackId, ThreadId};

use unspool_linux::perf::Task;

use super::*;

const TASK: Task = Task { pid: 1, tid: 1 };

fn ids(stack: u32) -> SampleIds {
    SampleIds {
        thread: ThreadId(0),
        stack: StackId(stack),
        labels: LabelSetId::EMPTY,
    }
}

fn waker(tid: u32) -> Waker {
    Waker {
        name: "waker".into(),
        tid,
    }
}

/// Each charge's phase, length and waker's stack.
fn charged(waits: &Waits) -> Vec<(Phase, u64, Option<StackId>)> {
    let charges = waits.charges.iter();
    charges
        .map(|it| (it.phase.clone(), it.span.length, it.waker_stack))
        .collect()
}

#[test]
fn waits_that_borrow_a_stack_keep_their_own_wakers_and_the_wakers_stack_may_come_last() {
    let mut waits = Waits::default();
    let mut waker_ticket = None;
    for (round, tid) in (0..).zip([7, 8, 7]) {
        if round == 2 {
            let ticket = waits.expect_leaving(TASK);
            waits.resolve(ticket, ids(0));
        }
        waits.blocked(TASK, 1000 * round);
        waits.woken(TASK.tid, 1000 * round + 90, waker(tid));
        if round == 2 {
            waker_ticket = waits.expect_waker(TASK);
        }
        waits.resumed(TASK, 1000 * round + 100);
    }
    waits.resolve(waker_ticket.unwrap(), ids(5));
    let by = |tid| Phase::Blocked(Some(waker(tid)));
    let expected = [
        (Phase::Runnable, 30, None),
        (by(8), 90, None),
        (by(7), 180, Some(StackId(5))),
    ];
    assert_eq!(charged(&waits), expected);
}

#[test]
fn a_sleep_and_a_wait_for_a_thread_do_not_borrow_each_others_stacks() {
    let timer = Waker {
        name: "[timer]".into(),
        tid: 0,
    };
    let sites = [timer, waker(7)];
    let mut waits = Waits::default();
    // Of each site's three waits, only the second has a stack.
    for round in 0..6 {
        let site = round as usize % 2;
        if round / 2 == 1 {
            let ticket = waits.expect_leaving(TASK);
            waits.resolve(ticket, ids(site as u32));
        }
        waits.blocked(TASK, 1000 * round);
        waits.woken(TASK.tid, 1000 * round + 100, sites[site].clone());
        waits.resumed(TASK, 1000 * round + 100);
    }
    waits.forget(TASK);

    let mut totals = [0; 2];
    for charge in &waits.charges {
        let site = charge.ids.stack.0 as usize;
        assert_eq!(charge.phase, Phase::Blocked(Some(sites[site].clone())));
        totals[site] += charge.span.length;
    }
    assert_eq!(totals, [300, 300]);
}

#[test]
fn a_thread_that_is_woken_as_it_leaves_was_never_blocked_unless_it_stays_away() {
    let phase_if = |end: fn(&mut Waits)| {
        let mut waits = Waits::default();
        let ticket = waits.expect_leaving(TASK);
        waits.resolve(ticket, ids(0));
        waits.woken(TASK.tid, 5, waker(7));
        waits.blocked(TASK, 10);
        end(&mut waits);
        charged(&waits)
    };
    assert_eq!(
        phase_if(|waits| waits.resumed(TASK, 30)),
        [(Phase::Runnable, 20, None)]
    );
    assert_eq!(
        phase_if(|waits| waits.end(30)),
        [(Phase::Blocked(None), 20, None)]
    );
}

#[test]
fn with_one_stack_in_fifty_the_total_is_exact_and_rare_long_waits_keep_their_share() {
    let mut waits = Waits::default();
    let mut now = 0;
    let mut random = fastrand::Rng::with_seed(1);
    // Each site's wait, and how many it makes in a round.
    let sites = [(10_000, 100), (30_000, 100), (5_000_000, 1)];
    for _ in 0..500 {
        for (site, (length, times)) in (0..).zip(sites) {
            for _ in 0..times {
                if random.u32(..50) == 0 {
                    let ticket = waits.expect_leaving(TASK);
                    waits.resolve(ticket, ids(site));
                }
                waits.blocked(TASK, now);
                now += length;
                waits.resumed(TASK, now);
            }
        }
    }
    waits.forget(TASK);

    let mut totals = [0; 3];
    for charge in &waits.charges {
        totals[charge.ids.stack.0 as usize] += charge.span.length;
    }
    assert_eq!(totals, sites.map(|(length, times)| 500 * length * times));
}

const SLEEP: u64 = 20_000_000;

#[test]
fn a_sleep_is_like_other_sleeps_although_its_thread_was_found_ready_near_its_end() {
    assert_eq!(charged_to_the_next_sleep(SLEEP - 1), 2 * SLEEP);
    assert_eq!(charged_to_the_next_sleep(SLEEP + 1), 2 * SLEEP);
}

#[test]
fn a_wait_that_was_mostly_for_a_cpu_is_not_like_a_sleep() {
    assert_eq!(charged_to_the_next_sleep(SLEEP / 4), SLEEP);
}

/// A wait with no stack, whose thread is found running, and then a sleep of the same length.
fn charged_to_the_next_sleep(found_running_at: u64) -> u64 {
    let mut waits = Waits::default();
    waits.blocked(TASK, 0);
    assert_eq!(waits.due(SLEEP / 4), [TASK]);
    waits.found_running(TASK, found_running_at);
    waits.resumed(TASK, SLEEP);

    let ticket = waits.expect_leaving(TASK);
    waits.resolve(ticket, ids(0));
    waits.blocked(TASK, 2 * SLEEP);
    waits.resumed(TASK, 3 * SLEEP);
    waits.charges[0].span.length
}

#[test]
fn a_stack_that_was_read_after_its_wait_had_ended_is_not_used() {
    let mut waits = Waits::default();
    waits.assume(TASK, 0);
    assert_eq!(waits.due(10), [TASK]);
    let ticket = waits.expect_stopped(TASK, 30);
    waits.resolve(ticket, ids(0));
    waits.resumed(TASK, 20);

    assert!(waits.charges.is_empty());
    let lengths: Vec<u64> = waits
        .without_stack
        .iter()
        .map(|(_, part)| part.span.length)
        .collect();
    assert_eq!(lengths, [20]);
}
