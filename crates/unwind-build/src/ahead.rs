//! Follows generated code ahead to a place whose rule its runtime knows, and so finds the rule at
//! the start. Unlike [`Deduction`](crate::Deduction), this needs no return, and lets the return
//! address and the caller's stack pointer pass through any register, as an interpreter's do.
//!
//! Two registers are never taken to point to the same place, unless an instruction ahead makes them.

use std::collections::VecDeque;
use std::ops::Range;

use rustc_hash::FxHashSet;
use unspool_unwind::{HOST, Register, Step};

use crate::code_reader::CodeReader;
use crate::instructions::Flow;
use crate::symbolic::{Machine, Origins};

/// How many instructions are followed from one start.
const MAX_FOLLOWED: usize = 16_384;

/// An instruction that is about to run.
pub struct Upcoming {
    /// Where it is.
    pub address: u64,
    /// Where the next one is.
    pub end: u64,
    /// Where it leads.
    pub flow: Flow,
    /// The register that holds the target of an indirect jump, unless that is in memory.
    pub jump_register: Option<Register>,
    /// The path has come to it before.
    pub is_repeated: bool,
    /// How many instructions have run since the stack pointer last moved.
    pub since_sp_moved: usize,
}

/// What a runtime knows of an [`Upcoming`] instruction.
pub enum Landmark {
    /// Nothing.
    None,
    /// This rule holds before it.
    Rule(Step),
    /// The path leads nowhere that is understood, so another is to be tried.
    DeadEnd,
}

/// The code of a process.
pub struct Ahead<R> {
    reader: CodeReader<R>,
}

struct Path {
    address: u64,
    machine: Machine,
    since_sp_moved: usize,
}

impl<R: FnMut(u64, usize) -> Option<Vec<u8>>> Ahead<R> {
    /// `read` gives up to so many bytes from an address.
    pub fn new(read: R) -> Self {
        Self {
            reader: CodeReader::new(read),
        }
    }

    /// Whether a call ends at `pc`.
    pub fn follows_call(&mut self, pc: u64) -> bool {
        self.reader.follows_call(pc)
    }

    /// Whether the instruction at `pc` is a call.
    pub fn is_call(&mut self, pc: u64) -> bool {
        self.reader
            .decode(pc)
            .is_some_and(|instruction| instruction.is_call())
    }

    /// Where the first instruction in `range` that does not simply lead to the next leads, and where
    /// it ends.
    pub fn first_transfer(&mut self, range: Range<u64>) -> Option<(Flow, u64)> {
        let mut address = range.start;
        while address < range.end {
            let instruction = self.reader.decode(address)?;
            if instruction.flow != Flow::Next {
                return Some((instruction.flow, instruction.end));
            }
            address = instruction.end;
        }
        None
    }

    /// The rule at `pc`, by the first path from there that comes to a landmark. Any path gives the
    /// same, so a branch is taken only when the way past it has failed.
    pub fn rule(
        &mut self,
        pc: u64,
        mut landmark: impl FnMut(&Upcoming) -> Landmark,
    ) -> Option<Step> {
        let mut origins = Origins::default();
        let mut paths = vec![Path {
            address: pc,
            machine: Machine::new(),
            since_sp_moved: 0,
        }];
        let mut visited = FxHashSet::default();
        for _ in 0..MAX_FOLLOWED {
            let mut path = paths.pop()?;
            let Some(instruction) = self.reader.decode(path.address) else {
                continue;
            };
            let upcoming = Upcoming {
                address: path.address,
                end: instruction.end,
                flow: instruction.flow,
                jump_register: instruction.effect.jump_register,
                is_repeated: !visited.insert(path.address),
                since_sp_moved: path.since_sp_moved,
            };
            match landmark(&upcoming) {
                Landmark::Rule(step) => match path.machine.rule_at_start(&step, &mut origins) {
                    Some(step) => return Some(step),
                    None => continue,
                },
                Landmark::DeadEnd => continue,
                Landmark::None if upcoming.is_repeated => continue,
                Landmark::None => {}
            }
            path.machine.run(&instruction.effect, &mut origins);
            path.since_sp_moved += 1;
            if instruction.effect.changes(HOST.sp) {
                path.since_sp_moved = 0;
            }
            if let Some(address) = instruction.target() {
                paths.push(Path {
                    address,
                    machine: path.machine.clone(),
                    ..path
                });
            }
            if instruction.falls_through() {
                path.address = instruction.end;
                paths.push(path);
            }
        }
        None
    }

    /// The address that `is_wanted` and that the fewest instructions lead to from `pc`, among the
    /// first `limit` that are looked at.
    pub fn nearest(
        &mut self,
        pc: u64,
        limit: usize,
        is_wanted: impl Fn(u64) -> bool,
    ) -> Option<u64> {
        let mut queue = VecDeque::from([pc]);
        let mut visited = FxHashSet::default();
        while visited.len() < limit {
            let address = queue.pop_front()?;
            if is_wanted(address) {
                return Some(address);
            }
            if visited.insert(address)
                && let Some(instruction) = self.reader.decode(address)
            {
                if instruction.falls_through() {
                    queue.push_back(instruction.end);
                }
                queue.extend(instruction.target());
            }
        }
        None
    }
}

#[cfg(all(test, target_arch = "x86_64"))]
mod tests {
    use unspool_unwind::x86_64::{FP, SP};
    use unspool_unwind::{Base, Cfa, Saved};

    use super::*;

    const RAX: Register = Register(0);
    const RBX: Register = Register(3);
    const R13: Register = Register(13);

    /// The rule before each instruction, where the last one has the rule `last`.
    fn rules(instructions: &[&[u8]], last: Step) -> Vec<(Cfa, Saved, Saved)> {
        let code = instructions.concat();
        let read = |address: u64, _| Some(code.get(address as usize..)?.to_vec());
        let mut rules = Vec::new();
        let mut pc = 0;
        for instruction in instructions {
            let step = Ahead::new(read).rule(pc, |next| {
                if next.end == code.len() as u64 {
                    Landmark::Rule(last)
                } else {
                    Landmark::None
                }
            });
            let step = step.unwrap();
            rules.push((step.cfa, step.pc, step.fp));
            pc += instruction.len() as u64;
        }
        rules
    }

    fn from(base: Register, offset: i32) -> Cfa {
        Cfa::Offset { base, offset }
    }

    fn loaded(base: Register, offset: i32, addend: i32) -> Cfa {
        Cfa::Loaded {
            base,
            offset,
            index: None,
            addend,
        }
    }

    fn at(register: Register, offset: i32) -> Saved {
        Saved::At(Base::Register(register), offset)
    }

    fn held_by(register: Register) -> Saved {
        Saved::Value(Base::Register(register), 0)
    }

    #[test]
    fn a_return_address_is_followed_through_a_register_and_a_loop() {
        let built = Step {
            cfa: loaded(FP, -8, 0),
            pc: at(FP, 8),
            fp: at(FP, 0),
            ..HOST.entry
        };
        let entry: [&[u8]; 8] = [
            &[0x58],                         // pop %rax
            &[0x6a, 0x00],                   // 1: push $0
            &[0x7f, 0xfc],                   // jg 1b
            &[0x50],                         // push %rax
            &[0x55],                         // push %rbp
            &[0x41, 0x55],                   // push %r13
            &[0x48, 0x8d, 0x6c, 0x24, 0x08], // lea 8(%rsp), %rbp
            &[0x90],
        ];
        let sender = from(R13, 0);
        let expected = [
            (sender, at(SP, 0), Saved::Same),
            (sender, held_by(RAX), Saved::Same),
            (sender, held_by(RAX), Saved::Same),
            (sender, held_by(RAX), Saved::Same),
            (sender, at(SP, 0), Saved::Same),
            (sender, at(SP, 8), at(SP, 0)),
            (loaded(SP, 0, 0), at(SP, 16), at(SP, 8)),
            (built.cfa, built.pc, built.fp),
        ];
        assert_eq!(rules(&entry, built), expected);
    }

    #[test]
    fn a_frame_is_followed_as_it_is_taken_down_for_a_jump() {
        let jumping = Step {
            cfa: from(SP, 0),
            pc: held_by(R13),
            ..HOST.entry
        };
        let exit: [&[u8]; 5] = [
            &[0x48, 0x8b, 0x5d, 0xf8], // mov -8(%rbp), %rbx
            &[0xc9],                   // leave
            &[0x41, 0x5d],             // pop %r13
            &[0x48, 0x8b, 0xe3],       // mov %rbx, %rsp
            &[0x41, 0xff, 0xe5],       // jmp *%r13
        ];
        let expected = [
            (loaded(FP, -8, 0), at(FP, 8), at(FP, 0)),
            (from(RBX, 0), at(FP, 8), at(FP, 0)),
            (from(RBX, 0), at(SP, 0), Saved::Same),
            (from(RBX, 0), held_by(R13), Saved::Same),
            (from(SP, 0), held_by(R13), Saved::Same),
        ];
        assert_eq!(rules(&exit, jumping), expected);
    }

    #[test]
    fn a_stub_that_has_borrowed_the_frame_pointer_and_aligned_its_stack_is_left() {
        let stub: [&[u8]; 4] = [
            &[0x48, 0x8b, 0x64, 0x24, 0x40], // mov 64(%rsp), %rsp
            &[0x5d],                         // pop %rbp
            &[0xc9],                         // leave
            &[0xc3],
        ];
        let below_cfa = |offset: i32| Saved::At(Base::Cfa, -offset);
        let expected = (loaded(SP, 64, 24), below_cfa(8), below_cfa(16));
        assert_eq!(rules(&stub, HOST.entry)[0], expected);
    }
}
