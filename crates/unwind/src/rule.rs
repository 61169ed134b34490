//! How to get from one frame's registers to its caller's. Every source of unwind information
//! compiles to these.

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

impl Step {
    /// Whether it has no way to the caller's pc or stack pointer.
    pub(crate) fn loses_caller(&self) -> bool {
        self.pc == Saved::Lost || self.sp == Saved::Lost
    }

    /// Whether no call can have made such a frame: it returns to itself, or has its caller's frame
    /// or its return address below the stack pointer `sp`.
    pub(crate) fn is_impossible(&self, sp: Register) -> bool {
        if self.pc == Saved::Same {
            return true;
        }
        match self.cfa {
            Cfa::Offset { base, offset } if base == sp => match self.pc {
                Saved::At(Base::Cfa, pc) => offset < 0 || offset.saturating_add(pc) < 0,
                _ => offset < 0,
            },
            _ => false,
        }
    }
}

impl Saved {
    /// [`Saved::At`], or [`Saved::Lost`] if `offset` is beyond [`Rule::MAX_SAVED_OFFSET`].
    #[inline]
    pub fn at(base: Base, offset: i64) -> Self {
        saved_offset(offset).map_or(Self::Lost, |offset| Self::At(base, offset))
    }

    /// [`Saved::Value`], or [`Saved::Lost`] if `offset` is beyond [`Rule::MAX_SAVED_OFFSET`].
    #[inline]
    pub fn value(base: Base, offset: i64) -> Self {
        saved_offset(offset).map_or(Self::Lost, |offset| Self::Value(base, offset))
    }
}

#[inline]
fn saved_offset(offset: i64) -> Option<i32> {
    (offset.unsigned_abs() <= Rule::MAX_SAVED_OFFSET.into()).then_some(offset as i32)
}
