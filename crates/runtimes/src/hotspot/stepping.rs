//! Steps the JVM's frames in the user walker. Twin of `bpf/runtimes/hotspot/hotspot.h`, which this
//! also teaches the rules that it cannot find itself.

use unspool_unwind::{Cfa, Cut, Frame, HOST, Register, RuntimeAddress, Step};
use unspool_unwind_build::Ahead;

use super::blob::Content;
use super::cache::Missing;
use super::interpreter::{Unframed, WHOLE_FRAME};
use super::layout::{
    HOTSPOT_BYTECODE_REGISTER, HOTSPOT_INTERPRETED, HOTSPOT_INTERPRETED_SOMEWHERE,
    HOTSPOT_METHOD_FROM_FP, HOTSPOT_METHOD_REGISTER, HOTSPOT_ORIGINAL_PC, IS_ARM64, Item,
};
use super::running::Running;
use super::site::Role;
use super::virtual_thread;
use crate::readings::Items;
use crate::request::Lesson;
use crate::runtime::{CurrentFrame, WaitingStack};

const MOV_RBP_PUSH_R13: [u8; 5] = [0x48, 0x8b, 0xec, 0x41, 0x55];
const MAX_METHOD_BYTES: u64 = 1 << 16;

impl Running {
    pub(super) fn step(
        &mut self,
        current: &CurrentFrame<'_>,
        items: &mut Items,
    ) -> Result<Step, Cut> {
        let address = current.frame.lookup_address().0;
        let moment = self.vm.unloading.at(current.time);
        if self.vm.interpreter.code.contains(&address) {
            let rule = self.rule_in_interpreter(current.frame)?;
            if let Some(item) = self.read_interpreted(current, rule) {
                self.cache.read_method(&self.vm, item.word, moment);
                items.push(item);
            }
            return Ok(rule);
        }
        let code = self.cache.blob(&self.vm, address, moment, None);
        let code = code.map_err(Missing::cut)?;
        self.learn_from(&code.blob);
        if self.thawing.contains(&address) {
            return virtual_thread::step_to_entry(&self.vm, current);
        }
        let site = self.cache.site(&self.vm, current.frame, moment, None);
        let site = site.map_err(Missing::cut)?;
        let rule = site.rule.ok_or(Cut::HalfBuiltFrame)?;
        match site.role {
            Role::Impossible => return Err(Cut::BadReturnAddress),
            Role::Deoptimised(offset) => {
                let slot = current.register(HOST.sp)?.wrapping_add(offset.into());
                let pc = current.stack.read(RuntimeAddress(slot))?;
                let original = Frame::returning_to(RuntimeAddress(pc));
                let _ = self.cache.site(&self.vm, original, moment, None);
                items.push(item(HOTSPOT_ORIGINAL_PC, current, 0, pc));
            }
            // The kernel walker steps the wrapper of a native method as it does a stub.
            _ if site.is_deduced || matches!(code.blob.content, Content::Wrapper { .. }) => {
                self.teach(address, code.blob.identity(), rule);
            }
            _ => {}
        }
        Ok(rule)
    }

    pub(super) fn teach(&mut self, address: u64, identity: u64, rule: Step) {
        self.lessons.push(Lesson {
            address,
            identity,
            rule,
        });
    }

    fn rule_in_interpreter(&mut self, frame: Frame) -> Result<Step, Cut> {
        let address = frame.lookup_address().0;
        let interpreter = &self.vm.interpreter;
        let Some(kind) = interpreter.unframed_at(address) else {
            return Ok(WHOLE_FRAME);
        };
        let rule = self.interpreter_rules.entry(frame).or_insert_with(|| {
            let mut ahead = Ahead::new(|at, length| self.vm.layout.memory.up_to(at, length));
            // Between these two, the slot that the frame pointer leads to has yet to be filled
            // through the stack pointer. The rule from before the first still holds.
            let mut pc = frame.pc().0;
            if !IS_ARM64 && self.vm.layout.memory.get(pc - 3) == Some(MOV_RBP_PUSH_R13) {
                pc -= 3;
            }
            if IS_ARM64 && lacks_sender_sp(self.vm.layout.memory.get(pc - 32)?) {
                return None;
            }
            ahead.rule(pc, |next| interpreter.landmark(kind, next))
        });
        let rule = rule.ok_or(Cut::HalfBuiltFrame)?;
        self.teach(address, 0, rule);
        Ok(rule)
    }

    /// Twin of `read_interpreted_frame`.
    fn read_interpreted(&self, current: &CurrentFrame<'_>, rule: Step) -> Option<Item> {
        let is_leaf = current.frame.is_interrupted();
        let register = |number| current.register(Register(number)).ok();
        let fp = current.register(HOST.fp).ok()?;
        let bytecode_at = fp.wrapping_add_signed(self.vm.bytecode_from_fp().into());
        let has_frame = matches!(rule.cfa, Cfa::Loaded { base, .. } if base == HOST.fp)
            && (!is_leaf || current.register(HOST.sp).ok()? <= bytecode_at);
        if !has_frame {
            let place = self.vm.interpreter.unframed_at(current.frame.pc().0);
            let method = register(HOTSPOT_METHOD_REGISTER)?;
            return (is_leaf && place == Some(Unframed::Entries))
                .then(|| item(HOTSPOT_INTERPRETED_SOMEWHERE, current, 0, method));
        }
        let word = |address| current.stack.read(RuntimeAddress(address)).ok();
        let method = word(fp.wrapping_add_signed(HOTSPOT_METHOD_FROM_FP.into()))?;
        let at_last_call = word(bytecode_at)?;
        if !is_leaf {
            return Some(item(HOTSPOT_INTERPRETED, current, at_last_call, method));
        }
        let bytecode = register(HOTSPOT_BYTECODE_REGISTER)?;
        let kind = if bytecode.abs_diff(at_last_call) < MAX_METHOD_BYTES {
            HOTSPOT_INTERPRETED
        } else {
            HOTSPOT_INTERPRETED_SOMEWHERE
        };
        Some(item(kind, current, bytecode, method))
    }

    /// Reads the code and the methods of whatever looks like a frame in `stack`.
    pub(super) fn read_ahead(&mut self, stack: &WaitingStack<'_>) {
        let moment = self.vm.unloading.at(stack.time);
        for (slot, word) in stack.words() {
            let frame = Frame::returning_to(RuntimeAddress(word & (HOST.code_mask)()));
            let address = frame.lookup_address().0;
            if self.vm.interpreter.code.contains(&address) {
                let _ = self.rule_in_interpreter(frame);
                // The callee has saved the frame pointer beside its return address.
                let fp = stack.word(slot.wrapping_sub(8)).unwrap_or(0);
                let method = stack.word(fp.wrapping_add_signed(HOTSPOT_METHOD_FROM_FP.into()));
                if let Some(method) = method {
                    self.cache.read_possible_method(&self.vm, method, moment);
                }
            } else if self.vm.code.contains(&address) {
                let _ = self.cache.site(&self.vm, frame, moment, None);
            }
        }
    }
}

impl Missing {
    fn cut(self) -> Cut {
        match self {
            Self::Gone => Cut::NoRule,
            Self::Replaced => Cut::MappingChanged,
        }
    }
}

fn item(kind: u16, current: &CurrentFrame<'_>, number: u64, word: u64) -> Item {
    Item {
        kind,
        index: current.index as u16,
        number: number as u32,
        word,
    }
}

/// Whether arm64's `generate_fixed_frame` has set the frame pointer, but has yet to fill the slot
/// for the caller's stack pointer. `before` are the last instructions that it has run.
fn lacks_sender_sp(before: [u32; 8]) -> bool {
    const ADD_X29_SP_80: u32 = 0x9101_43fd;
    const STP_XZR_AT_SP_64: u32 = 0xa904_03ff;
    const SECOND_REGISTER: u32 = 31 << 10;
    for word in before.into_iter().rev() {
        if word & !SECOND_REGISTER == STP_XZR_AT_SP_64 {
            return false;
        }
        if word == ADD_X29_SP_80 {
            return true;
        }
    }
    false
}
