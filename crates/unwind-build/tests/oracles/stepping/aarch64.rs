//! A traced thread's registers and instructions on arm64.

use nix::libc::{self, user_regs_struct};
use nix::sys::ptrace;
use nix::unistd::Pid;
use unspool_unwind::{Memory, Registers, RuntimeAddress};

use super::process::Process;
use super::{Instruction, Kind};

#[derive(Clone, Copy)]
pub(crate) struct State(pub(crate) user_regs_struct);

impl State {
    pub(crate) fn pc(&self) -> u64 {
        self.0.pc
    }

    pub(crate) fn sp(&self) -> u64 {
        self.0.sp
    }

    pub(crate) fn registers(&self) -> Registers {
        Registers::all(std::array::from_fn(|number| {
            self.0.regs.get(number).copied().unwrap_or(self.0.sp)
        }))
    }

    pub(crate) fn system_call(&self) -> i64 {
        self.0.regs[8] as i64
    }

    /// At a function's entry, the place on the stack that stands for its call.
    pub(crate) fn slot(&self) -> u64 {
        self.0.sp - 8
    }

    /// The kernel points x29 at a frame record above the saved registers.
    pub(crate) fn enters_handler(&self, signal: u64) -> bool {
        self.0.regs[0] == signal
            && self.0.regs[29].wrapping_sub(self.0.sp) >= size_of::<libc::mcontext_t>() as u64
    }

    /// At a handler's entry, where it returns to and where the thread then resumes.
    pub(crate) fn after_handler(&self, process: &Process) -> (u64, u64) {
        let pc =
            size_of::<libc::siginfo_t>() + std::mem::offset_of!(libc::ucontext_t, uc_mcontext.pc);
        let resumes = process.read(RuntimeAddress(self.0.sp + pc as u64)).unwrap();
        (self.0.regs[30], resumes)
    }

    /// Carries out an instruction that cannot be stepped, and says whether this was one. A trap
    /// makes every store-exclusive fail.
    pub(crate) fn emulate(&self, thread: Pid, process: &Process) -> bool {
        let word = process.read(RuntimeAddress(self.0.pc)).unwrap() as u32;
        if word & 0x3fe0_0000 != 0x0800_0000 {
            return false;
        }
        let [value, base, status] = [0, 5, 16].map(|lowest| (word >> lowest & 31) as usize);
        let value = self.0.regs.get(value).copied().unwrap_or(0).to_le_bytes();
        process.write(self.registers().values[base], &value[..1 << (word >> 30)]);
        let mut after = self.0;
        after.pc += 4;
        if let Some(status) = after.regs.get_mut(status) {
            *status = 0;
        }
        ptrace::setregs(thread, after).is_ok()
    }
}

pub(crate) fn decode(code: &[u8], address: u64) -> impl Iterator<Item = Instruction> {
    code.as_chunks()
        .0
        .iter()
        .zip((address..).step_by(4))
        .map(|(&bytes, address)| {
            let word = u32::from_le_bytes(bytes);
            let target = address.wrapping_add_signed((((word << 6) as i32) >> 4).into());
            let kind = match word >> 21 {
                0x0a0..=0x0bf => Kind::Jump(target),
                0x4a0..=0x4bf => Kind::Call(Some(target)),
                0x6b1 | 0x6b9 => Kind::Call(None),
                0x6b2 => Kind::Return,
                // `longjmp` ends in `br x30`.
                0x6b0 if word >> 5 & 31 == 30 => Kind::Return,
                0x6b0 | 0x6b8 => Kind::JumpIndirect { by_table: false },
                _ if word == 0xd400_0001 => Kind::SystemCall,
                _ => Kind::Other,
            };
            Instruction {
                end: address + 4,
                kind,
            }
        })
}
