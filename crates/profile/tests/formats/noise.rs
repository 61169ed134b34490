//! The gate of a comparison, on simulated recordings whose true costs are known.

use std::time::Duration;

use unspool_profile::{Comparison, Measure, Moment, Normalization, Profile};

use crate::fixture::from_stacks;

const FUNCTIONS: usize = 300;
const THRESHOLD: f64 = 5.0;
/// The function that gets a planted cost. It has 8% of the time.
const PLANTED: usize = 1;

/// SplitMix64
struct Random(u64);

impl Random {
    fn uniform(&mut self) -> f64 {
        self.0 = self.0.wrapping_add(0x9e37_79b9_7f4a_7c15);
        let mixed = (self.0 ^ (self.0 >> 30)).wrapping_mul(0xbf58_476d_1ce4_e5b9);
        let mixed = (mixed ^ (mixed >> 27)).wrapping_mul(0x94d0_49bb_1331_11eb);
        ((mixed ^ (mixed >> 31)) >> 11) as f64 / (1u64 << 53) as f64
    }

    /// About normal, with a mean of 1.
    fn factor(&mut self, deviation: f64) -> f64 {
        1.0 + deviation * ((0..12).map(|_| self.uniform()).sum::<f64>() - 6.0)
    }
}

/// A program that calls each function once in a round. The function of rank `n` costs in proportion
/// to `1 / n`.
#[derive(Clone, Copy)]
struct Program {
    milliseconds: f64,
    rounds: usize,
    /// Further work in [`PLANTED`], as a share of the whole.
    planted: f64,
    /// Further work in every function.
    spread: f64,
}

/// Each function runs for many samples on end.
const IN_PHASES: Program = Program {
    milliseconds: 1500.0,
    rounds: 1,
    planted: 0.0,
    spread: 0.0,
};
/// No function runs for as long as a period.
const IN_TURNS: Program = Program {
    rounds: 250,
    ..IN_PHASES
};

/// Runs the program on a machine whose speed varies by 1.5% between runs and by 5% between calls,
/// under a timer.
fn record(program: Program, period_microseconds: u64, random: &mut Random) -> Profile {
    let names: Vec<_> = (0..FUNCTIONS)
        .map(|rank| ["t".to_owned(), format!("f{rank}")])
        .collect();
    let mut profile = from_stacks(&Vec::from_iter(names.iter().map(|names| (&names[..], 0))));
    for sample in &mut profile.samples {
        sample.thread.0 = 0;
    }
    let harmonic: f64 = (1..=FUNCTIONS).map(|rank| 1.0 / rank as f64).sum();
    let round = 1000.0 * program.milliseconds * random.factor(0.015) / program.rounds as f64;
    let period = period_microseconds as f64;
    let mut now = 0.0;
    let mut next_sample = period * random.uniform();
    for number in 0..program.rounds {
        // Rounds differ, in the same way in every run. Rounds that kept step with the timer would
        // defeat any sampler.
        let length = round * (0.5 + (0.5 + 0.618_034 * (number * number) as f64).fract());
        for rank in 0..FUNCTIONS {
            let planted = if rank == PLANTED {
                program.planted
            } else {
                0.0
            };
            let share = (1.0 + program.spread) / harmonic / (rank + 1) as f64 + planted;
            now += length * share * (1.0 + 0.17 * (random.uniform() - 0.5));
            while next_sample < now {
                profile.samples[rank].values[0] += 1;
                profile.timeline.push(Moment {
                    time: next_sample as u64,
                    sample: rank as u32,
                    count: 1,
                });
                next_sample += period;
            }
        }
    }
    // A command also waits, for a time that has nothing to do with its cost.
    let duration = Duration::from_micros((now * (1.0 + random.uniform())) as u64);
    Profile {
        duration,
        period: Duration::from_micros(period_microseconds),
        ran_to_end: true,
        ..profile
    }
}

fn compare(before: &Profile, after: &Profile) -> Comparison {
    Comparison::new(before, after, Normalization::suited_to(before, after)).unwrap()
}

fn fires(comparison: &Comparison, threshold: f64) -> bool {
    comparison.is_total_over(threshold) || !comparison.functions_over(threshold).is_empty()
}

/// `pairs` comparisons, each of a recording of `before` with one of `after`.
fn comparisons(
    before: Program,
    after: Program,
    periods: [u64; 2],
    pairs: usize,
) -> Vec<Comparison> {
    let mut random = Random(1);
    let mut pair = || {
        compare(
            &record(before, periods[0], &mut random),
            &record(after, periods[1], &mut random),
        )
    };
    (0..pairs).map(|_| pair()).collect()
}

#[test]
fn at_most_one_identical_pair_in_50_fails_the_gate_at_any_threshold_and_rate() {
    let brief = Program {
        milliseconds: 100.0,
        ..IN_TURNS
    };
    for (program, periods) in [
        (IN_PHASES, [1001, 1001]),
        (IN_PHASES, [101, 101]),
        (IN_TURNS, [1001, 1001]),
        (IN_TURNS, [52_631, 1001]),
        (IN_TURNS, [1001, 52_631]),
        (brief, [1001, 1001]),
    ] {
        let all = comparisons(program, program, periods, 200);
        let alarms = all
            .iter()
            .filter(|comparison| fires(comparison, 0.0))
            .count();
        assert!(
            alarms <= 4,
            "{alarms} in 200, with {} rounds at {periods:?}",
            program.rounds
        );
    }
}

#[test]
fn a_tenth_more_in_one_function_is_found_and_named_every_time() {
    for program in [IN_PHASES, IN_TURNS] {
        for comparison in comparisons(
            program,
            Program {
                planted: 0.1,
                ..program
            },
            [1001, 1001],
            100,
        ) {
            let names: Vec<_> = comparison
                .functions_over(THRESHOLD)
                .iter()
                .map(|change| &change.name)
                .collect();
            assert_eq!(names, ["f1"], "with {} rounds", program.rounds);
        }
    }
}

#[test]
fn a_fifth_more_in_all_functions_is_found_every_time() {
    for program in [IN_PHASES, IN_TURNS] {
        for comparison in comparisons(
            program,
            Program {
                spread: 0.2,
                ..program
            },
            [1001, 1001],
            100,
        ) {
            assert!(
                comparison.is_total_over(THRESHOLD),
                "{:.1}%",
                comparison.percent(comparison.growth)
            );
        }
    }
}

#[test]
fn an_event_that_is_counted_many_times_is_as_uncertain_as_one() {
    const CYCLES_PER_SAMPLE: u64 = 3_000_017;
    let mut random = Random(1);
    let mut in_cycles = |program| {
        let mut profile = record(program, 1001, &mut random);
        for sample in &mut profile.samples {
            sample.values[0] *= CYCLES_PER_SAMPLE;
        }
        for moment in &mut profile.timeline {
            moment.count *= CYCLES_PER_SAMPLE;
        }
        // Given a rate, perf takes its first sample after a single cycle.
        let first = Moment {
            count: 1,
            ..profile.timeline[0]
        };
        profile.timeline.insert(0, first);
        profile.samples[first.sample as usize].values[0] += 1;
        Profile {
            measures: vec![Measure::events("cycles")],
            period: Duration::ZERO,
            ..profile
        }
    };
    // As `perf script` and a collapser would give it.
    let as_folded = |profile: &Profile| {
        let mut folded = Profile {
            measures: vec![Measure::samples()],
            timeline: Vec::new(),
            ..profile.clone()
        };
        folded.samples[profile.timeline[0].sample as usize].values[0] -= 1;
        folded
    };
    let mut alarms = 0;
    for _ in 0..50 {
        let [first, second, slower] = [
            IN_TURNS,
            IN_TURNS,
            Program {
                planted: 0.1,
                ..IN_TURNS
            },
        ]
        .map(&mut in_cycles);
        alarms += usize::from(fires(&compare(&first, &second), 0.0));
        alarms += usize::from(fires(
            &compare(&as_folded(&first), &as_folded(&second)),
            0.0,
        ));
        assert!(fires(&compare(&first, &slower), THRESHOLD));
    }
    assert!(alarms <= 2, "{alarms}");
}
