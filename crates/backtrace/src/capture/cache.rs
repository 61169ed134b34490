//! The rules of return addresses that have been met, for all threads. An entry is one word with its
//! own key in it, so it needs no lock, and threads that only read share their cache lines.

use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;

use unspool_unwind::{Base, Cfa, HOST, Rule, Saved};

/// The low bits of a key are told by an entry's place, and the other 34 are in the entry.
const INDEX_BITS: u32 = 14;
const RULE_BITS: u32 = 30;
pub(super) const KEY_MASK: u64 = (1 << 48) - 1;

/// This is indexed by those bits as they are, since each step waits for the one before.
static FIRST: [AtomicU64; 1 << INDEX_BITS] = [const { AtomicU64::new(0) }; _];
/// The keys whose place in [`FIRST`] was taken.
static SECOND: [AtomicU64; 1 << 16] = [const { AtomicU64::new(0) }; _];

/// A rule of the kind that nearly all calls have.
#[derive(Clone, Copy)]
pub(super) struct Cached(u64);

impl Cached {
    /// One of these three is set. The CFA counts from the stack pointer or the frame pointer.
    const FROM_SP: u64 = 1;
    const FROM_FP: u64 = 2;
    const ROOT: u64 = 4;
    /// The offset from there to the return address, a multiple of 8 below 32 KiB. The CFA's own
    /// offset would put one more addition between one frame's load and the next.
    const OFFSET: u64 = 0x7ff8;
    /// How many words the return address is below the CFA, in 12 bits.
    const PC_SHIFT: u32 = 15;
    /// How many words the frame pointer is below that, in 3 bits; 0 if it has not been saved.
    const FP_SHIFT: u32 = 27;

    fn of(rule: &Rule) -> Option<Self> {
        let step = match rule {
            Rule::Root => return Some(Self(Self::ROOT)),
            Rule::Step(step) => step,
            _ => return None,
        };
        let (Cfa::Offset { base, offset }, Saved::At(Base::Cfa, pc)) = (step.cfa, step.pc) else {
            return None;
        };
        let words = |bytes: i32, bits: u32| {
            let bytes = u64::try_from(bytes).ok()?;
            (bytes % 8 == 0 && bytes / 8 < 1 << bits).then_some(bytes / 8)
        };
        let fp = match step.fp {
            Saved::Same => 0,
            Saved::At(Base::Cfa, fp) if fp < pc => words(pc - fp, 3)?,
            _ => return None,
        };
        let kind = match base {
            _ if base == HOST.sp => Self::FROM_SP,
            _ if base == HOST.fp => Self::FROM_FP,
            _ => return None,
        };
        let is_plain =
            step.sp == HOST.entry.sp && !step.interrupts_caller && !step.may_be_new_thread;
        if !is_plain || pc >= 0 || (!HOST.has_link_register && pc != -8) {
            return None;
        }
        let slots = words(-pc, 12)? << Self::PC_SHIFT | fp << Self::FP_SHIFT;
        Some(Self(
            kind | words(offset.checked_add(pc)?, 12)? << 3 | slots,
        ))
    }

    #[inline(always)]
    pub(super) fn is_step(self) -> bool {
        self.0 & (Self::FROM_SP | Self::FROM_FP) != 0
    }

    #[inline(always)]
    pub(super) fn is_root(self) -> bool {
        self.0 & Self::ROOT != 0
    }

    #[inline(always)]
    pub(super) fn is_from_fp(self) -> bool {
        self.0 & Self::FROM_FP != 0
    }

    #[inline(always)]
    pub(super) fn offset_of_pc(self) -> u64 {
        self.0 & Self::OFFSET
    }

    /// In bytes.
    #[inline(always)]
    pub(super) fn pc_below_cfa(self) -> u64 {
        if HOST.has_link_register {
            8 * (self.0 >> Self::PC_SHIFT & 0xfff)
        } else {
            8
        }
    }

    /// In bytes.
    #[inline(always)]
    pub(super) fn fp_below_pc(self) -> u64 {
        8 * (self.0 >> Self::FP_SHIFT & 7)
    }
}

#[inline(always)]
fn first_place(key: u64) -> &'static AtomicU64 {
    &FIRST[key as usize % FIRST.len()]
}

/// Given the part of the key that is in the entry, the place still tells the rest.
#[inline(always)]
fn second_place(key: u64) -> &'static AtomicU64 {
    let mixed = (key >> INDEX_BITS).wrapping_mul(0x9e37_79b9_7f4a_7c15) >> 48;
    &SECOND[(key ^ mixed) as usize % SECOND.len()]
}

/// An empty entry fits the lowest keys, and is then neither a step nor a root.
#[inline(always)]
fn read(place: &AtomicU64, key: u64) -> Option<Cached> {
    let entry = place.load(Relaxed);
    (entry >> RULE_BITS == key >> INDEX_BITS).then_some(Cached(entry))
}

#[inline(always)]
pub(super) fn first(address: u64) -> Option<Cached> {
    read(first_place(address), address)
}

#[inline(always)]
pub(super) fn second(key: u64) -> Option<Cached> {
    read(second_place(key), key)
}

/// True only if the return address `pc` is in code that is never unloaded.
#[inline]
pub(crate) fn is_permanent(pc: u64) -> bool {
    first(pc).or_else(|| second(pc)).is_some()
}

/// Keeps `rule` if it is of the right kind. Its key is `address ^ salt`.
pub(super) fn insert(address: u64, salt: u64, rule: &Rule) {
    let Some(Cached(bits)) = Cached::of(rule).filter(|_| address <= KEY_MASK) else {
        return;
    };
    let key = address ^ salt;
    let entry = key >> INDEX_BITS << RULE_BITS | bits;
    let is_first = salt == 0 && (first_place(key).load(Relaxed) == 0 || first(key).is_some());
    let place = if is_first {
        first_place(key)
    } else {
        second_place(key)
    };
    place.store(entry, Relaxed);
}
