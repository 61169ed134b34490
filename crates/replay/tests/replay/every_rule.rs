//! The walkers agree on every kind of rule, also those that no program here has. The tables and the
//! stacks are random, so there is no true stack, and the user walker is the reference.

use std::collections::HashSet;

use fastrand::Rng;
use unspool_replay::{Comparison, Machine, PAGE_BYTES, Pages, Process, Snapshot, ThreadState};
use unspool_unwind::{Architecture, Base, Cfa, Cut, End, GoSwitch, Register, Rule, Saved, Step};

use crate::made_up::{CODE, process_with_rules};
use crate::support::on_both_machines;

on_both_machines!(the_walkers_agree_on_random_rules_and_stacks);

/// The table then has several pages.
const CODE_BYTES: u64 = 40 << 10;
const STACK: u64 = 0x7000_0000;
const STACK_BYTES: u64 = 2 * PAGE_BYTES;

/// Makes up rules that the table builder could give, and threads that they lead somewhere in.
struct Inventor {
    machine: Machine,
    random: Rng,
}

impl Inventor {
    fn one_in(&mut self, cases: u32) -> bool {
        self.random.u32(..cases) == 0
    }

    /// A multiple of 8 below `8 * limit`, or now and then any number below that.
    fn words(&mut self, limit: i32) -> i32 {
        if self.one_in(30) {
            self.random.i32(0..8 * limit)
        } else {
            8 * self.random.i32(0..limit)
        }
    }

    fn register(&mut self) -> Register {
        let abi = self.machine.abi();
        match self.random.u8(..10) {
            0..5 => abi.sp,
            5..8 => abi.fp,
            8 => abi.extra,
            _ => Register(self.random.u8(..self.machine.register_count() as u8)),
        }
    }

    fn cfa(&mut self) -> Cfa {
        let base = self.register();
        let offset = self.words(26);
        match (self.random.u8(..12), self.machine) {
            (0, _) => Cfa::Loaded {
                base,
                offset,
                index: None,
                addend: self.words(4),
            },
            (1, _) => Cfa::Loaded {
                base,
                offset,
                index: Some((self.register(), 8)),
                addend: self.words(4),
            },
            (2, Machine::X86_64) => Cfa::Plt {
                offset,
                threshold: self.random.u8(1..16),
            },
            (2, Machine::Aarch64) => Cfa::Scalable {
                base,
                offset,
                below: 8 * self.random.u16(..3),
                above: 8 * self.random.u16(..3),
            },
            _ => Cfa::Offset { base, offset },
        }
    }

    /// Somewhere that a register could be recovered from.
    fn place(&mut self) -> Saved {
        match self.random.u8(..4) {
            0 => Saved::At(Base::Cfa, -self.words(20)),
            1 => Saved::At(Base::Register(self.register()), self.words(8) - 32),
            2 => Saved::Value(Base::Cfa, self.words(4)),
            _ => Saved::Value(Base::Register(self.register()), 0),
        }
    }

    /// Where a register is that a caller may do without.
    fn optional_place(&mut self, usual: Saved) -> Saved {
        match self.random.u8(..8) {
            0 => Saved::Lost,
            1 => self.place(),
            2..5 => Saved::Same,
            _ => usual,
        }
    }

    /// Most parts of a step are the usual ones, or no walk would come far.
    fn step(&mut self) -> Step {
        let entry = self.machine.abi().entry;
        let record = match self.machine {
            Machine::X86_64 => -16,
            Machine::Aarch64 => -16 - self.words(2),
        };
        // A call overwrites the link register, so on arm64 no rule leaves that as it is.
        let machine = self.machine;
        let extra = match machine {
            Machine::X86_64 => self.optional_place(Saved::At(Base::Cfa, -24)),
            Machine::Aarch64 if self.one_in(8) => self.place(),
            Machine::Aarch64 => Saved::Lost,
        };
        let mut step = Step {
            cfa: self.cfa(),
            pc: Saved::At(Base::Cfa, record + 8),
            fp: self.optional_place(Saved::At(Base::Cfa, record)),
            extra,
            keeps_others: self.random.bool(),
            interrupts_caller: self.one_in(20),
            may_be_new_thread: self.one_in(20),
            ..entry
        };
        match self.random.u8(..16) {
            0 => step.pc = self.place(),
            1 => step.sp = self.place(),
            2 => step.cfa = entry.cfa,
            3 => step.pc = entry.pc,
            4 => step = entry,
            _ => {}
        }
        step
    }

    fn rule(&mut self) -> Rule {
        let first = self.words(8) as u16;
        let second = self.words(8) as u16;
        match self.random.u8(..60) {
            0 => Rule::Root,
            1 => Rule::Unsupported,
            2 => Rule::Invalid,
            3 => Rule::NonLocalJump,
            4 | 5 => Rule::Signal,
            6..12 => Rule::Missing,
            12 | 13 => Rule::Go(GoSwitch::Grow {
                curg: first,
                link: second,
            }),
            14 | 15 => Rule::Go(GoSwitch::System {
                curg: first,
                frame: second,
            }),
            16 | 17 => Rule::Go(GoSwitch::Cgo {
                slot: first,
                frame: second,
            }),
            _ => {
                let step = self.step();
                match (self.machine.abi().classify)(step) {
                    Rule::Invalid => Rule::Invalid,
                    _ => Rule::Step(step),
                }
            }
        }
    }

    fn process(&mut self) -> Process {
        let mut rules = Vec::new();
        let mut start = 0;
        while start < CODE_BYTES {
            let end = CODE_BYTES.min(start + self.random.u64(1..40));
            rules.push((start..end, self.rule()));
            start = end;
        }
        let mut process = process_with_rules(self.machine, rules);
        process.start_stack = STACK + STACK_BYTES;
        process
    }

    /// A few lie beyond the mapping, where the kernel walker hands its registers off.
    fn code_address(&mut self) -> u64 {
        CODE + self.random.u64(..CODE_BYTES * 9 / 8)
    }

    fn stack_address(&mut self) -> u64 {
        STACK + 8 * self.random.u64(..STACK_BYTES / 8)
    }

    fn word(&mut self) -> u64 {
        match self.random.u8(..20) {
            0 => 0,
            1 => 8 * self.random.u64(..8),
            2..10 => self.stack_address(),
            // On arm64 this is an authentication code.
            10 | 11 => self.code_address() | self.random.u64(..) & !self.machine.code_mask(),
            _ => self.code_address(),
        }
    }

    fn memory(&mut self) -> Pages {
        let mut memory = Pages::default();
        for address in (STACK..STACK + STACK_BYTES).step_by(8) {
            memory.write_word(address, self.word());
        }
        memory
    }

    fn state(&mut self) -> ThreadState {
        let mut registers = Vec::new();
        for _ in 0..self.machine.register_count() {
            registers.push(self.word());
        }
        registers[self.machine.sp()] = self.stack_address();
        registers[self.machine.fp()] = registers[self.machine.sp()] + self.words(16) as u64;
        ThreadState {
            pc: self.code_address(),
            registers,
        }
    }
}

/// The name of a rule's kind, and of its CFA's.
fn kind_of(rule: Rule) -> &'static str {
    match rule {
        Rule::Missing => "frame pointer",
        Rule::Signal => "signal",
        Rule::Go(GoSwitch::Grow { .. }) => "morestack",
        Rule::Go(GoSwitch::System { .. }) => "systemstack",
        Rule::Go(GoSwitch::Cgo { .. }) => "cgo",
        Rule::Step(step) => match step.cfa {
            Cfa::Offset { .. } => "offset",
            Cfa::Loaded { index: None, .. } => "loaded",
            Cfa::Loaded { .. } => "indexed",
            Cfa::Plt { .. } | Cfa::Scalable { .. } => "the architecture's own",
        },
        _ => panic!("{rule:?} has led to a caller"),
    }
}

fn the_walkers_agree_on_random_rules_and_stacks<A: Architecture>() {
    let machine = Machine::of::<A>();
    let mut inventor = Inventor {
        machine,
        random: Rng::with_seed(1),
    };
    let process = inventor.process();
    let mut comparison = Comparison::<A>::new(&process);
    let mut kinds_stepped = HashSet::new();
    let mut ends = HashSet::new();
    for _ in 0..100 {
        let memory = inventor.memory();
        for _ in 0..100 {
            let stack = comparison.agreed_stack(&Snapshot {
                state: inventor.state(),
                memory: memory.clone(),
                true_frames: Vec::new(),
            });
            let (_last, stepped) = stack.frames.split_last().unwrap();
            for &frame in stepped {
                kinds_stepped.insert(kind_of(process.rule_of(frame).unwrap()));
            }
            ends.insert(stack.end);
        }
    }

    assert_eq!(kinds_stepped.len(), 9, "only {kinds_stepped:?}");
    assert!(ends.contains(&End::Root));
    for cut in [
        Cut::NoRule,
        Cut::UnsupportedRule,
        Cut::InvalidRule,
        Cut::LostRegister,
        Cut::UnreadableStack,
        Cut::BadReturnAddress,
        Cut::UnknownMapping,
        Cut::NonLocalJump,
    ] {
        assert!(ends.contains(&End::Cut(cut)), "no walk ended in {cut:?}");
    }
}
