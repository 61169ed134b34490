//! Steps the frames whose rules are not in the cache, and puts them there.

use unspool_unwind::{
    Cut, End, Frame, HOST, Host, Registers, Rule, RuntimeAddress, ShadowEntry, ShadowStack, step,
};
use unspool_unwind_build::{LONGEST_CALL, ends_with_call};

use super::cache::{self, KEY_MASK};
use super::quick::{self, Position, Unloadable};
use super::stack::Stack;
use crate::modules::{Lifetime, Module};
use crate::system::{SavedErrno, is_readable, load};

/// A caller's frame is above its callee's, unless the stack has been switched. With more switches
/// than this, the walk is taken to be going round in a damaged stack.
const MAX_SWITCHES: usize = 32;

/// The first frame of a walk.
#[derive(Clone, Copy)]
pub(crate) struct Start {
    pub(crate) frame: Frame,
    pub(crate) registers: Registers,
    /// The thread has jumped to this address, and could not run what is there.
    pub(crate) is_failed_jump: bool,
    /// The thread's shadow stack, at the first frame that waits for a call to return.
    pub(crate) shadow: Option<ShadowStack>,
}

/// What a walk came to.
pub(crate) struct Walk {
    /// How many addresses it has stored.
    pub(crate) count: usize,
    pub(crate) end: End,
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Pace {
    /// The cache is used. Its rules recover only the stack pointer and the frame pointer.
    Quick,
    /// Every rule is looked up, so that one more register is recovered too.
    Thorough,
}

struct Walker<'a> {
    frame: Frame,
    registers: Registers,
    stack: Stack,
    /// That of the last frame which was looked up.
    module: Option<Module>,
    library: Unloadable,
    switches: usize,
    out: &'a mut [usize],
    count: usize,
}

/// Walks from any frame of this thread.
pub(crate) fn walk_from(start: &Start, out: &mut [usize]) -> Walk {
    finish(start, Walker::new(start.frame, start.registers, out, 0))
}

/// Goes on with a walk from `start` that has stored `count` addresses, and has come to `reached`.
pub(super) fn go_on(start: &Start, reached: Position, out: &mut [usize], count: usize) -> Walk {
    let frame = Frame::returning_to(RuntimeAddress(reached.pc));
    finish(start, Walker::new(frame, reached.registers(), out, count))
}

fn finish(start: &Start, mut walker: Walker<'_>) -> Walk {
    let _errno = SavedErrno::new();
    let mut end = walker.run(start, Pace::Quick);
    // glibc's lazy-binding resolver keeps its CFA in rbx.
    if end == End::Cut(Cut::LostRegister) {
        walker = Walker::new(start.frame, start.registers, walker.out, 0);
        end = walker.run(start, Pace::Thorough);
    }
    if let (End::Cut(cut), Some(list)) = (end, start.shadow)
        && ShadowStack::can_mend(cut)
    {
        end = walker.follow_shadow_stack(list, start).unwrap_or(end);
    }
    Walk {
        count: walker.count,
        end,
    }
}

impl<'a> Walker<'a> {
    fn new(frame: Frame, registers: Registers, out: &'a mut [usize], count: usize) -> Self {
        let stack = Stack::unknown();
        stack.resume_at(registers.sp());
        Self {
            frame,
            registers,
            stack,
            module: None,
            library: Unloadable::NONE,
            switches: 0,
            out,
            count,
        }
    }

    fn run(&mut self, start: &Start, pace: Pace) -> End {
        loop {
            if pace == Pace::Quick && self.run_cached() {
                return End::Root;
            }
            if self.count == self.out.len() {
                return End::Cut(Cut::TooDeep);
            }
            if self.enter_module() && pace == Pace::Quick {
                continue;
            }
            let rule = if self.count == 0 && start.is_failed_jump {
                Ok(Rule::Step(HOST.entry))
            } else {
                self.rule()
            };
            if let Err(end) = rule.and_then(|rule| self.step(&rule)) {
                return end;
            }
        }
    }

    /// Goes on by `list`, from the last frame of the walk that it confirms. `None` if it does not reach
    /// the root either.
    fn follow_shadow_stack(&mut self, mut list: ShadowStack, start: &Start) -> Option<End> {
        let leaf = usize::from(start.frame.is_interrupted());
        let callers = self.out.get(leaf..self.count)?.iter();
        let callers = callers.map(|&pc| RuntimeAddress(pc as u64));
        let mut count = leaf + list.pop_agreeing::<Host>(callers, &self.stack);
        while let ShadowEntry::Return(pc) = list.pop::<Host>(&self.stack) {
            self.frame = Frame::returning_to(pc);
            self.enter_module();
            // This also tells a return address from whatever lies beyond the list.
            let rule = self.rule().ok()?;
            if count == self.out.len() {
                return Some(End::Cut(Cut::TooDeep));
            }
            self.out[count] = pc.0 as usize;
            count += 1;
            self.count = count;
            if rule == Rule::Root {
                return Some(End::Root);
            }
        }
        None
    }

    /// True if that has come to the root.
    fn run_cached(&mut self) -> bool {
        let position = Position::of(self.frame.pc().0, &self.registers);
        let Some(mut position) = position.filter(|_| !self.frame.is_interrupted()) else {
            return false;
        };
        let rest = &mut self.out[self.count..];
        let (count, has_ended) = quick::run(&mut position, &mut self.stack, &self.library, rest);
        self.count += count;
        if count > 0 {
            self.frame = Frame::returning_to(RuntimeAddress(position.pc));
            self.registers = position.registers();
        }
        has_ended && self.count < self.out.len()
    }

    /// Finds the module of the current frame. True if the cache may now have more of its rules.
    fn enter_module(&mut self) -> bool {
        let address = self.frame.lookup_address().0;
        if self
            .module
            .as_ref()
            .is_some_and(|module| module.has_code_at(address))
        {
            return false;
        }
        self.module = Module::with_code_at(address);
        let Some(module) = &self.module else {
            return false;
        };
        let Lifetime::Unloadable(Some(identity)) = module.lifetime else {
            return false;
        };
        self.library = Unloadable {
            addresses: module.addresses(),
            salt: salt_of(identity),
        };
        true
    }

    /// The rule of the current frame. The error ends the walk without that frame.
    fn rule(&self) -> Result<Rule, End> {
        let pc = self.frame.pc().0;
        let Some(module) = &self.module else {
            return self.rule_outside_modules();
        };
        if module.has_trampoline_at(pc) {
            return Ok(Rule::Signal);
        }
        let rule = module.rule_at(self.frame.lookup_address().0);
        if self.frame.is_interrupted() {
            return Ok(rule);
        }
        // Damage, or a wrong rule, gives a word that no call has pushed.
        if !ends_with_call(module.code_before(pc, LONGEST_CALL)) && rule != Rule::Signal {
            return Err(End::Cut(Cut::BadReturnAddress));
        }
        match module.lifetime {
            Lifetime::Permanent => cache::insert(pc, 0, &rule),
            Lifetime::Unloadable(Some(identity)) => cache::insert(pc, salt_of(identity), &rule),
            Lifetime::Unloadable(None) => {}
        }
        Ok(rule)
    }

    /// For generated code, an emulator's signal trampoline, or no code at all.
    fn rule_outside_modules(&self) -> Result<Rule, End> {
        let pc = self.frame.pc().0;
        if self.frame.is_interrupted() {
            let has_jumped_nowhere = !is_readable(pc, 1);
            return Ok(if has_jumped_nowhere {
                Rule::Step(HOST.entry)
            } else {
                Rule::Missing
            });
        }
        if Module::is_trampoline(pc) {
            return Ok(Rule::Signal);
        }
        let start = pc.wrapping_sub(LONGEST_CALL as u64);
        // SAFETY: it is loaded only if it can be read.
        let before = || unsafe { load::<[u8; LONGEST_CALL]>(start) };
        if is_readable(start, LONGEST_CALL as u64) && ends_with_call(&before()) {
            return Ok(Rule::Missing);
        }
        Err(End::Cut(Cut::BadReturnAddress))
    }

    /// Stores the current frame, and goes to its caller.
    fn step(&mut self, rule: &Rule) -> Result<(), End> {
        self.out[self.count] = self.frame.pc().0 as usize;
        self.count += 1;
        // A frame pointer would be a guess, and a wrong one skips callers with no sign of that.
        if *rule == Rule::Missing {
            return Err(End::Cut(Cut::NoRule));
        }
        let before = self.registers.sp();
        self.frame = step(rule, self.frame, 0, &mut self.registers, &self.stack)?;
        if *rule == Rule::Signal {
            self.stack.resume_at(self.registers.sp());
        }
        self.switches += usize::from(self.registers.sp() <= before);
        if self.switches > MAX_SWITCHES {
            return Err(End::Cut(Cut::BadReturnAddress));
        }
        Ok(())
    }
}

/// It is never 0, which is for code that stays.
fn salt_of(identity: u64) -> u64 {
    identity & KEY_MASK | 1 << 47
}
