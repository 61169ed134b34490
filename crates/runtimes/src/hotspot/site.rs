//! What the code at a frame's address says of that frame: its rule, and the methods that it is in.
//!
//! A blob states the size of its frame, but that holds only at its safepoints. Anywhere else, the
//! instructions ahead are followed to a place whose rule is known.

use rustc_hash::FxHashMap;
use unspool_unwind::{Cfa, Frame, HOST, Step};
use unspool_unwind_build::{Ahead, Flow, Landmark, Upcoming};

use super::blob::{Blob, Compiled, Content};
use super::layout::IS_ARM64;
use super::rules::{self, AT_ENTRY, EXCEPTION_HANDLER, PASSING_EXCEPTION};
use super::scopes::{Places, Scope};
use super::vm::Vm;

/// A compiled method that has pushed something pops it again within this many instructions.
const LONGEST_DETOUR: usize = 128;
/// How many instructions are searched for the debug record that is nearest to an interrupted one.
const NEAR: usize = 256;

/// By address, the rules that have been deduced in one stub. A path can end at any of them, which
/// matters where a stub is thousands of instructions in a row.
pub(super) type KnownRules = FxHashMap<u64, Step>;

pub(super) struct Findings {
    /// `None` if the frame is half built, and its caller cannot be found.
    pub(super) rule: Option<Step>,
    /// The rule does not follow from the size that the blob states for its frame.
    pub(super) is_deduced: bool,
    pub(super) role: Role,
}

pub(super) enum Role {
    /// In these methods, innermost first.
    Java(Vec<Scope>),
    Stub(String),
    /// It is to return to a handler that deoptimises it, and has its own pc at this offset.
    Deoptimised(u32),
    /// No call returns there.
    Impossible,
}

/// `frame` is in `blob`, which is not the interpreter.
pub(super) fn examine(vm: &Vm, blob: &Blob, frame: Frame, known: &mut KnownRules) -> Findings {
    let read = |address, length| vm.layout.memory.up_to(address, length);
    let mut examiner = Examiner {
        vm,
        blob,
        frame,
        ahead: Ahead::new(read),
        whole: rules::with_record(HOST.sp, blob.frame_bytes),
    };
    match &blob.content {
        Content::Compiled(compiled) => examiner.in_method(compiled),
        &Content::Wrapper { method, .. } => examiner.in_stub("", whole_method(method), known),
        Content::Stub(name) => examiner.in_stub(name, Role::Stub(name.clone()), known),
    }
}

fn whole_method(method: u64) -> Role {
    Role::Java(vec![Scope {
        method,
        bytecode_index: None,
    }])
}

struct Examiner<'a, R> {
    vm: &'a Vm,
    blob: &'a Blob,
    frame: Frame,
    ahead: Ahead<R>,
    /// The rule where the frame has the size that the blob states.
    whole: Step,
}

impl<R: FnMut(u64, usize) -> Option<Vec<u8>>> Examiner<'_, R> {
    fn stated(&self, role: Role) -> Findings {
        Findings {
            rule: Some(self.whole),
            is_deduced: false,
            role,
        }
    }

    fn is_impossible(&mut self) -> bool {
        !self.frame.is_interrupted() && !self.ahead.follows_call(self.frame.pc().0)
    }

    fn in_method(&mut self, method: &Compiled) -> Findings {
        let pc = self.frame.pc().0;
        let is_past_body = self.frame.lookup_address().0 >= method.body.end;
        if is_past_body && !self.frame.is_interrupted() {
            return self.stated(Role::Deoptimised(method.original_pc_offset));
        }
        let places = method.debug_info.places(self.vm, self.blob.code.start);
        let places = places.unwrap_or_default();
        if !self.frame.is_interrupted()
            && let Some(scope) = places.at(pc)
        {
            return self.stated(self.role_of(method, Some(scope)));
        }
        if self.is_impossible() {
            return self.stated(Role::Impossible);
        }
        let (blob, whole) = (self.blob, self.whole);
        let landmark = |next: &Upcoming| landmark_in_method(blob, method, &places, whole, next);
        let (rule, role) = if pc >= method.handlers {
            (None, whole_method(method.method))
        } else if is_past_body {
            // Its return address is into the method that it belongs to.
            (Some(AT_ENTRY), Role::Stub("trampoline".into()))
        } else {
            let rule = self.ahead.rule(pc, landmark);
            let is_at_edge = pc < method.body.start || is_lower(rule, self.blob.frame_bytes);
            let scope = (!is_at_edge).then(|| self.nearest_scope(&places));
            (rule, self.role_of(method, scope.flatten()))
        };
        Findings {
            rule,
            is_deduced: pc < method.body.start || rule.map(|rule| rule.cfa) != Some(whole.cfa),
            role,
        }
    }

    fn nearest_scope(&mut self, places: &Places) -> Option<u32> {
        if self.vm.has_all_scopes() {
            return places.first_after(self.frame.lookup_address().0);
        }
        // A check that can fail branches to a call with a record, so most code is near one.
        let has_record = |address| places.at(address).is_some();
        places.at(self.ahead.nearest(self.frame.pc().0, NEAR, has_record)?)
    }

    fn role_of(&self, method: &Compiled, innermost: Option<u32>) -> Role {
        match innermost.and_then(|scope| method.debug_info.scopes(self.vm, scope)) {
            Some(scopes)
                if scopes
                    .last()
                    .is_some_and(|last| last.method == method.method) =>
            {
                Role::Java(scopes)
            }
            _ => whole_method(method.method),
        }
    }

    fn in_stub(&mut self, name: &str, role: Role, known: &mut KnownRules) -> Findings {
        let pc = self.frame.pc().0;
        if self.is_impossible() {
            return self.stated(Role::Impossible);
        }
        if pc == self.vm.call_stub_return {
            return Findings {
                rule: Some(rules::with_record(HOST.fp, 16)),
                ..self.stated(Role::Stub("call_stub".into()))
            };
        }
        let kind = StubKind::of(self.vm, self.blob, name, pc);
        let has_stated_frame = !self.frame.is_interrupted() && self.blob.frame_bytes > 0;
        let rule = match kind {
            // They replace their caller's frame with the interpreter's, and then make a second call
            // from a frame with a frame pointer.
            StubKind::Deoptimising => {
                let is_second_call = |rule: Step| rule == rules::with_record(HOST.fp, 16);
                let deduced = self.deduce(kind, &KnownRules::default(), AT_ENTRY);
                (has_stated_frame && !deduced.is_some_and(is_second_call)).then_some(self.whole)
            }
            _ if has_stated_frame => Some(self.whole),
            // If the register has been borrowed, the caller is interpreted and needs no stack pointer.
            StubKind::Adapter => [self.vm.sender_sp(), HOST.fp]
                .into_iter()
                .find_map(|sender_sp| self.deduce(kind, known, rules::leaving_adapter(sender_sp))),
            _ => self.deduce(kind, known, AT_ENTRY),
        };
        if let Some(rule) = rule {
            known.insert(pc, rule);
        }
        Findings {
            rule,
            is_deduced: true,
            role,
        }
    }

    /// `at_jump` holds where the stub ends with an indirect jump.
    fn deduce(&mut self, kind: StubKind, known: &KnownRules, at_jump: Step) -> Option<Step> {
        let code = &self.blob.code;
        let memory = &self.vm.layout.memory;
        self.ahead.rule(self.frame.pc().0, |next| {
            if let Some(&rule) = known.get(&next.address) {
                return Landmark::Rule(rule);
            }
            // The stub pops its return address just before it goes to the handler.
            if kind == StubKind::Rethrowing && memory.get(next.address) == Some(POP_RDX) {
                return Landmark::Rule(AT_ENTRY);
            }
            let is_to_handler = next
                .jump_register
                .is_some_and(|to| EXCEPTION_HANDLER.contains(&to));
            match (next.flow, kind) {
                _ if !code.contains(&next.address) => Landmark::Rule(AT_ENTRY),
                (Flow::Return, _) => Landmark::Rule(AT_ENTRY),
                (Flow::JumpIndirect, StubKind::Throwing) if is_to_handler => {
                    Landmark::Rule(PASSING_EXCEPTION)
                }
                (Flow::JumpIndirect, StubKind::Rethrowing)
                    if memory.get(next.address - 1) == Some(POP_RDX) =>
                {
                    Landmark::Rule(PASSING_EXCEPTION)
                }
                (Flow::JumpIndirect, StubKind::Forwarding | StubKind::Adapter) => {
                    Landmark::Rule(at_jump)
                }
                (Flow::JumpIndirect, _) => Landmark::DeadEnd,
                _ => Landmark::None,
            }
        })
    }
}

/// Whether `rule` is that of a frame which has been taken down in part.
fn is_lower(rule: Option<Step>, frame_bytes: i32) -> bool {
    matches!(rule, Some(Step { cfa: Cfa::Offset { offset, .. }, .. }) if offset < frame_bytes)
}

fn landmark_in_method(
    blob: &Blob,
    method: &Compiled,
    places: &Places,
    whole: Step,
    next: &Upcoming,
) -> Landmark {
    // A method jumps elsewhere only when it has no frame. arm64 does that through a register, where
    // x86-64 has a `switch`.
    let is_far_jump = IS_ARM64 && next.flow == Flow::JumpIndirect;
    if !blob.code.contains(&next.address) || next.flow == Flow::Return || is_far_jump {
        return Landmark::Rule(AT_ENTRY);
    }
    let is_safepoint = matches!(next.flow, Flow::Call(_)) && places.at(next.end).is_some();
    let is_settled = next.is_repeated
        || next.since_sp_moved >= LONGEST_DETOUR
        || matches!(next.flow, Flow::JumpIndirect | Flow::Trap);
    if next.address == method.body.start
        || (next.address > method.body.start && (is_safepoint || is_settled))
    {
        return Landmark::Rule(whole);
    }
    Landmark::None
}

const POP_RDX: u8 = 0x5a;

/// How a stub ends, other than by a return.
#[derive(Clone, Copy, PartialEq, Eq)]
enum StubKind {
    /// It jumps to a method or another stub, which returns in its place.
    Forwarding,
    /// The same, but it has moved the arguments and the return address.
    Adapter,
    /// It jumps to its caller's handler for an exception.
    Throwing,
    /// The same on x86-64, through any register.
    Rethrowing,
    /// Its indirect jumps tell nothing: they are within it, or of more than one kind.
    Routine,
    Deoptimising,
}

impl StubKind {
    fn of(vm: &Vm, blob: &Blob, name: &str, pc: u64) -> Self {
        // `forward_exception` is the first of the routines, and the call stub is the second.
        let is_forwarding_exception =
            blob.code.contains(&vm.call_stub_return) && pc < vm.call_stub_return;
        if name.ends_with("adapters") {
            Self::Adapter
        } else if name.contains("xception") || is_forwarding_exception {
            Self::Throwing
        } else if name.contains("rethrow") && !IS_ARM64 {
            Self::Rethrowing
        } else if name.starts_with("StubRoutines") {
            Self::Routine
        } else if matches!(name, "DeoptimizationBlob" | "UncommonTrapBlob") {
            Self::Deoptimising
        } else {
            Self::Forwarding
        }
    }
}
