//! How to get from one frame's registers to its caller's. Every source of unwind information
//! compiles to these.

use std::fmt;

use crate::{Abi, HOST};

/// A general register, by its DWARF number.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Register(pub u8);

/// What a walker does at an instruction.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Rule {
    /// Nothing describes this code. A walker tries the frame pointer.
    Missing,
    /// The file describes it in a way that we cannot express.
    Unsupported,
    /// The file's description is damaged or cannot be true.
    Invalid,
    /// The outermost frame of its stack.
    Root,
    /// An ordinary frame.
    Step(Step),
    /// A signal trampoline: every register comes from the kernel's signal frame at the stack
    /// pointer.
    Signal,
    /// A function of Go's runtime that runs its callee on another stack.
    Go(GoSwitch),
    /// Code such as `longjmp`, once it has begun to replace what would lead to its caller.
    NonLocalJump,
}

/// The caller's registers, in terms of this frame's.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Step {
    /// The canonical frame address, from which the rest usually counts.
    pub cfa: Cfa,
    /// The return address.
    pub pc: Saved,
    /// The stack pointer: the CFA itself, except in some hand-written code.
    pub sp: Saved,
    /// The frame pointer.
    pub fp: Saved,
    /// One more register that a caller may need: on x86-64 rbx, where glibc's lazy-binding resolver
    /// keeps its CFA, and on arm64 the link register, which only Go's runtime gives back.
    pub extra: Saved,
    /// No other register has been saved, so a caller that depends on one will find it unchanged.
    pub keeps_others: bool,
    /// The caller was interrupted at `pc`, and did not make a call before it.
    pub interrupts_caller: bool,
    /// The code follows the system call in `clone`. A thread whose result is zero is new, and has
    /// no caller.
    pub may_be_new_thread: bool,
    /// This was deduced from instructions or a frame pointer; no unwind information states it.
    pub inferred: bool,
}

/// The canonical frame address: the stack pointer just before the call that made the frame.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[allow(missing_docs, reason = "each variant's equation explains its fields")]
pub enum Cfa {
    /// `base + offset`
    Offset { base: Register, offset: i32 },
    /// `[base + offset + index * scale] + addend`
    Loaded {
        base: Register,
        offset: i32,
        index: Option<(Register, u8)>,
        addend: i32,
    },
    /// `sp + offset`, and 8 more where `pc % 16 >= threshold`: one rule for all the stubs of a PLT.
    Plt { offset: i32, threshold: u8 },
    /// A frame with arm64's scalable vectors, where `VG` is their length in 8-byte granules. The
    /// saved registers count from `base + offset + VG * below`, and the caller's stack pointer is
    /// `VG * above` higher.
    Scalable {
        base: Register,
        offset: i32,
        below: u16,
        above: u16,
    },
}

/// Where a caller's register is.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Saved {
    /// Still in the register.
    Same,
    /// Nowhere that we can tell.
    Lost,
    /// `[base + offset]`
    At(Base, i32),
    /// `base + offset`
    Value(Base, i32),
}

/// What a [`Saved`] counts from.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Base {
    /// The canonical frame address.
    Cfa,
    /// A register of this frame.
    Register(Register),
}

/// The way back to a goroutine's stack from its thread's. `curg` is the offset of that field in the
/// runtime's `m`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[allow(missing_docs, reason = "each variant's equation explains its fields")]
pub enum GoSwitch {
    /// `morestack`: `g = g0.m.curg; sp = g.sched.sp; pc = g.sched.pc`, and a link register is
    /// `[g + link]`
    Grow { curg: u16, link: u16 },
    /// A `systemstack` with no frame pointer:
    /// `g = g0.m.curg; pc = [g.sched.sp]; sp = g.sched.sp + frame`
    System { curg: u16, frame: u16 },
    /// `asmcgocall`: `depth = [sp + slot]`, with `g` beside it;
    /// `sp = (g ? g.stack.hi - depth : depth) + frame`, and `pc` is where that frame keeps it
    Cgo { slot: u16, frame: u16 },
}

impl Rule {
    /// The size of a dictionary entry in the kernel.
    pub const BYTES: usize = 32;
    /// The largest offset, in either direction, of a [`Saved`] register.
    pub const MAX_SAVED_OFFSET: u32 = (1 << 23) - 1;

    /// Whether a step by this rule rests on a deduction.
    pub fn is_inferred(&self) -> bool {
        matches!(
            self,
            Self::Missing | Self::Step(Step { inferred: true, .. })
        )
    }
}

impl Saved {
    /// [`Saved::At`] or [`Saved::Value`], if `offset` is within [`Rule::MAX_SAVED_OFFSET`].
    pub(crate) fn new(base: Base, offset: i64, in_memory: bool) -> Self {
        match i32::try_from(offset) {
            Ok(offset) if offset.unsigned_abs() > Rule::MAX_SAVED_OFFSET => Self::Lost,
            Ok(offset) if in_memory => Self::At(base, offset),
            Ok(offset) => Self::Value(base, offset),
            Err(_) => Self::Lost,
        }
    }
}

impl Rule {
    /// The rule as text, with the names that `abi` gives its registers.
    pub fn display(&self, abi: &Abi) -> impl fmt::Display {
        fmt::from_fn(move |out| match self {
            Self::Missing => write!(out, "none"),
            Self::Unsupported => write!(out, "unsupported"),
            Self::Invalid => write!(out, "invalid"),
            Self::Root => write!(out, "root"),
            Self::Step(step) => step.write(abi, out),
            Self::Signal => write!(out, "signal"),
            Self::NonLocalJump => write!(out, "non-local-jump"),
            Self::Go(GoSwitch::Grow { curg, link: 0 }) => write!(out, "go-morestack curg={curg}"),
            Self::Go(GoSwitch::Grow { curg, link }) => {
                write!(out, "go-morestack curg={curg} link={link}")
            }
            Self::Go(GoSwitch::System { curg, frame }) => {
                write!(out, "go-systemstack curg={curg} frame={frame}")
            }
            Self::Go(GoSwitch::Cgo { slot, frame }) => {
                write!(out, "go-cgo slot={slot} frame={frame}")
            }
        })
    }
}

impl fmt::Display for Rule {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.display(HOST).fmt(out)
    }
}

impl Step {
    fn write(&self, abi: &Abi, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        let name = |register: Register| {
            abi.names
                .get(usize::from(register.0))
                .copied()
                .unwrap_or("?")
        };
        match self.cfa {
            Cfa::Offset { base, offset } => write!(out, "cfa={}{offset:+}", name(base)),
            Cfa::Loaded {
                base,
                offset,
                index: None,
                addend,
            } => {
                write!(out, "cfa=[{}{offset:+}]{addend:+}", name(base))
            }
            Cfa::Loaded {
                base,
                offset,
                index: Some((index, scale)),
                addend,
            } => {
                write!(
                    out,
                    "cfa=[{}{offset:+}+{}*{scale}]{addend:+}",
                    name(base),
                    name(index)
                )
            }
            Cfa::Plt { offset, threshold } => {
                write!(out, "cfa={}{offset:+}+(pc%16>={threshold})*8", name(abi.sp))
            }
            Cfa::Scalable {
                base,
                offset,
                below,
                above,
            } => {
                write!(
                    out,
                    "cfa={}{offset:+}+vg*{below} above=vg*{above}",
                    name(base)
                )
            }
        }?;
        let Step { sp, fp, extra, .. } = abi.entry;
        let others = [
            (abi.sp, self.sp, sp),
            (abi.fp, self.fp, fp),
            (abi.extra, self.extra, extra),
        ];
        let unusual = others
            .into_iter()
            .filter(|(_, saved, usually)| saved != usually);
        for (register, saved) in [("ra", self.pc)]
            .into_iter()
            .chain(unusual.map(|(own, saved, _)| (name(own), saved)))
        {
            let base = |base| {
                if let Base::Register(register) = base {
                    name(register)
                } else {
                    "cfa"
                }
            };
            match saved {
                Saved::Same => write!(out, " {register}=same"),
                Saved::Lost => write!(out, " {register}=lost"),
                Saved::At(from, offset) => write!(out, " {register}=[{}{offset:+}]", base(from)),
                Saved::Value(from, offset) => write!(out, " {register}={}{offset:+}", base(from)),
            }?;
        }
        let flags = [
            (self.keeps_others, " keeps-others"),
            (self.interrupts_caller, " interrupts-caller"),
            (self.may_be_new_thread, " root-if-new-thread"),
            (self.inferred, " inferred"),
        ];
        flags
            .iter()
            .filter(|(set, _)| *set)
            .try_for_each(|(_, name)| out.write_str(name))
    }
}
