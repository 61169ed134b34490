//! A traced thread's registers and instructions on x86-64.

use iced_x86::{Decoder, DecoderOptions, FlowControl, Mnemonic, OpKind};
use nix::libc::{self, user_regs_struct};
use nix::unistd::Pid;
use unspool_unwind::{Memory, Registers, RuntimeAddress};

use super::process::Process;
use super::{Instruction, Kind};

#[derive(Clone, Copy)]
pub(crate) struct State(pub(crate) user_regs_struct);

impl State {
    pub(crate) fn pc(&self) -> u64 {
        self.0.rip
    }

    pub(crate) fn sp(&self) -> u64 {
        self.0.rsp
    }

    pub(crate) fn registers(&self) -> Registers {
        let r = &self.0;
        Registers::all([
            r.rax, r.rdx, r.rcx, r.rbx, r.rsi, r.rdi, r.rbp, r.rsp, r.r8, r.r9, r.r10, r.r11,
            r.r12, r.r13, r.r14, r.r15,
        ])
    }

    pub(crate) fn system_call(&self) -> i64 {
        self.0.rax as i64
    }

    /// At a function's entry, the place on the stack that stands for its call.
    pub(crate) fn slot(&self) -> u64 {
        self.0.rsp
    }

    pub(crate) fn enters_handler(&self, signal: u64) -> bool {
        self.0.rdi == signal && self.0.rdx == self.0.rsp + 8
    }

    /// At a handler's entry, where it returns to and where the thread then resumes.
    pub(crate) fn after_handler(&self, process: &Process) -> (u64, u64) {
        let registers = self.0.rdx + std::mem::offset_of!(libc::ucontext_t, uc_mcontext) as u64;
        let read = |address| process.read(RuntimeAddress(address)).unwrap();
        (read(self.0.rsp), read(registers + 8 * libc::REG_RIP as u64))
    }

    /// Carries out an instruction that cannot be stepped, and says whether this was one.
    pub(crate) fn emulate(&self, _: Pid, _: &Process) -> bool {
        false
    }
}

pub(crate) fn decode(code: &[u8], address: u64) -> impl Iterator<Item = Instruction> {
    Decoder::with_ip(64, code, address, DecoderOptions::NONE)
        .into_iter()
        .map(|decoded| {
            let target = Some(decoded.near_branch_target()).filter(|&target| target != 0);
            let kind = match (decoded.mnemonic(), decoded.flow_control()) {
                (Mnemonic::Call, _) => Kind::Call(target),
                (Mnemonic::Syscall, _) => Kind::SystemCall,
                (Mnemonic::Push, _) if decoded.op0_kind() == OpKind::Memory => Kind::PushFromMemory,
                (_, FlowControl::Return) => Kind::Return,
                (_, FlowControl::IndirectBranch) => Kind::JumpIndirect {
                    by_table: decoded.memory_index_scale() == 8,
                },
                (Mnemonic::Jmp, _) => target.map_or(Kind::Other, Kind::Jump),
                _ => Kind::Other,
            };
            Instruction {
                end: decoded.next_ip(),
                kind,
            }
        })
}
