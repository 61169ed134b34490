//! LuaJIT. A trace runs in the interpreter's native frame, and lowers the stack pointer for what it
//! spills. That frame holds the Lua state, which points back to it.

use std::rc::Rc;

use unspool_elf::Arch;
use unspool_unwind::{Base, Cfa, RuntimeAddress, Saved, Step};

use crate::code_log::Dialect;
use crate::memory::TargetMemory;
use crate::names::Names;
use crate::native_code::{CodeKind, NativeCode, NotReady};
use crate::runtime::{Build, CurrentFrame, Runtime, Target};
use crate::sample::{RuntimeFrames, Sample};

static DIALECT: Dialect = Dialect::with_setting(
    "LuaJIT names its traces only if it was built with -DLUAJIT_USE_PERFTOOLS",
);

/// The interpreter's frame on x86-64, from `lj_frame.h`.
const FRAME_BYTES: i32 = 80;
const FRAME_STATE: u64 = 16;
/// `lua_State.cframe`, whose low bits are flags.
const STATE_FRAME: u64 = 80;
const FRAME_FLAGS: u64 = 3;
/// A trace spills to at most 256 slots of 4 bytes, and may have called out with some more.
const MAX_TRACE_BYTES: i32 = 1536;

pub(super) struct LuaJitBuild;

impl Build for LuaJitBuild {
    fn start(&self, target: Target) -> Box<dyn Runtime> {
        Box::new(LuaJit {
            memory: target.memory,
            last_frame: None,
        })
    }
}

struct LuaJit {
    memory: Rc<dyn TargetMemory>,
    /// The frame and the state that were last seen to point to each other. They serve once the process
    /// has gone.
    last_frame: Option<(u64, u64)>,
}

impl Runtime for LuaJit {
    fn step_generated(
        &mut self,
        current: &CurrentFrame<'_>,
        code: &dyn NativeCode,
    ) -> Result<Option<Step>, NotReady> {
        let abi = current.abi;
        let (Arch::X86_64, Ok(sp)) = (abi.arch, current.register(abi.sp)) else {
            return Ok(None);
        };
        for height in (FRAME_BYTES..=FRAME_BYTES + MAX_TRACE_BYTES).step_by(8) {
            let end = sp.wrapping_add_signed(height.into());
            let frame = end.wrapping_sub(FRAME_BYTES as u64);
            if let Some(caller) = current.caller_at(end.wrapping_sub(8))
                && code.kind_of(caller) == Some(CodeKind::File)
                && let Ok(state) = current
                    .stack
                    .read(RuntimeAddress(frame.wrapping_add(FRAME_STATE)))
                && self.is_frame_of(frame, state)
            {
                return Ok(Some(Step {
                    cfa: Cfa::Offset {
                        base: abi.sp,
                        offset: height,
                    },
                    fp: Saved::At(Base::Cfa, -16),
                    extra: Saved::At(Base::Cfa, -24),
                    keeps_others: false,
                    inferred: true,
                    ..abi.entry
                }));
            }
        }
        Ok(None)
    }

    fn name(&mut self, _: &Sample<'_>, _: &mut RuntimeFrames, _: &mut Names) {}

    fn dialect(&self) -> Option<&'static Dialect> {
        Some(&DIALECT)
    }
}

impl LuaJit {
    fn is_frame_of(&mut self, frame: u64, state: u64) -> bool {
        if self.last_frame != Some((frame, state)) {
            let own = self.memory.pointer(state.wrapping_add(STATE_FRAME));
            if own.is_none_or(|own| own & !FRAME_FLAGS != frame) {
                return false;
            }
            self.last_frame = Some((frame, state));
        }
        true
    }
}
