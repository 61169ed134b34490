//! A rule as the `.unspool` section stores it. `docs/embedding.md` is the specification.

use crate::abi::Abi;
use crate::rule::{Base, Cfa, GoSwitch, Register, Rule, Saved, Step};

/// Four bytes of kind, flags, base and index; an offset, an addend and a scale; and the places of
/// the pc, the stack pointer, the frame pointer and the extra register.
pub type StoredRule = [u32; 8];

const MISSING: u8 = 0;
const UNSUPPORTED: u8 = 1;
const INVALID: u8 = 2;
const ROOT: u8 = 3;
const SIGNAL: u8 = 4;
const NON_LOCAL_JUMP: u8 = 5;
const GO_GROW: u8 = 6;
const GO_SYSTEM: u8 = 7;
const GO_CGO: u8 = 8;
const OFFSET: u8 = 9;
const LOADED: u8 = 10;
const PLT: u8 = 11;
const SCALABLE: u8 = 12;

/// Stands for the CFA as a base, and for no register as an index.
const NO_REGISTER: u8 = 63;

impl Rule {
    /// Its stored form.
    pub fn store(&self) -> StoredRule {
        let plain = |kind: u8, offset: u16, addend: u16| {
            [kind.into(), offset.into(), addend.into(), 0, 0, 0, 0, 0]
        };
        match *self {
            Self::Missing => plain(MISSING, 0, 0),
            Self::Unsupported => plain(UNSUPPORTED, 0, 0),
            Self::Invalid => plain(INVALID, 0, 0),
            Self::Root => plain(ROOT, 0, 0),
            Self::Signal => plain(SIGNAL, 0, 0),
            Self::NonLocalJump => plain(NON_LOCAL_JUMP, 0, 0),
            Self::Go(GoSwitch::Grow { curg, link }) => plain(GO_GROW, curg, link),
            Self::Go(GoSwitch::System { curg, frame }) => plain(GO_SYSTEM, curg, frame),
            Self::Go(GoSwitch::Cgo { slot, frame }) => plain(GO_CGO, slot, frame),
            Self::Step(step) => store_step(&step),
        }
    }

    /// The rule that `words` stand for. `None` if they are damaged.
    pub fn load(words: &StoredRule, abi: &Abi) -> Option<Self> {
        let [head, offset, addend, scale, pc, sp, fp, extra] = *words;
        let [kind, flags, base, index] = head.to_le_bytes();
        let (first, second) = (offset as u16, addend as u16);
        let offset = offset.cast_signed();
        let cfa = match kind {
            MISSING => return Some(Self::Missing),
            UNSUPPORTED => return Some(Self::Unsupported),
            INVALID => return Some(Self::Invalid),
            ROOT => return Some(Self::Root),
            SIGNAL => return Some(Self::Signal),
            NON_LOCAL_JUMP => return Some(Self::NonLocalJump),
            GO_GROW => {
                return Some(Self::Go(GoSwitch::Grow {
                    curg: first,
                    link: second,
                }));
            }
            GO_SYSTEM => {
                return Some(Self::Go(GoSwitch::System {
                    curg: first,
                    frame: second,
                }));
            }
            GO_CGO => {
                return Some(Self::Go(GoSwitch::Cgo {
                    slot: first,
                    frame: second,
                }));
            }
            OFFSET => Cfa::Offset {
                base: abi.general(base.into())?,
                offset,
            },
            LOADED => Cfa::Loaded {
                base: abi.general(base.into())?,
                offset,
                index: match index {
                    NO_REGISTER => None,
                    _ => Some((abi.general(index.into())?, scale.try_into().ok()?)),
                },
                addend: addend.cast_signed(),
            },
            PLT => Cfa::Plt {
                offset,
                threshold: scale.try_into().ok()?,
            },
            SCALABLE => Cfa::Scalable {
                base: abi.general(base.into())?,
                offset,
                below: scale.try_into().ok()?,
                above: second,
            },
            _ => return None,
        };
        Some(Self::Step(Step {
            cfa,
            pc: load_saved(pc, abi)?,
            sp: load_saved(sp, abi)?,
            fp: load_saved(fp, abi)?,
            extra: load_saved(extra, abi)?,
            keeps_others: flags & 1 != 0,
            interrupts_caller: flags & 2 != 0,
            may_be_new_thread: flags & 4 != 0,
            inferred: flags & 8 != 0,
        }))
    }
}

fn store_step(step: &Step) -> StoredRule {
    let mut index = NO_REGISTER;
    let (kind, Register(base), offset, addend, scale): (_, _, _, i32, u32) = match step.cfa {
        Cfa::Offset { base, offset } => (OFFSET, base, offset, 0, 0),
        Cfa::Plt { offset, threshold } => (PLT, Register(0), offset, 0, threshold.into()),
        Cfa::Scalable {
            base,
            offset,
            below,
            above,
        } => (SCALABLE, base, offset, above.into(), below.into()),
        Cfa::Loaded {
            base,
            offset,
            index: scaled,
            addend,
        } => {
            let (register, scale) = scaled.unwrap_or((Register(NO_REGISTER), 0));
            index = register.0;
            (LOADED, base, offset, addend, scale.into())
        }
    };
    let flags = u8::from(step.keeps_others)
        | u8::from(step.interrupts_caller) << 1
        | u8::from(step.may_be_new_thread) << 2
        | u8::from(step.inferred) << 3;
    [
        u32::from_le_bytes([kind, flags, base, index]),
        offset.cast_unsigned(),
        addend.cast_unsigned(),
        scale,
        store_saved(step.pc),
        store_saved(step.sp),
        store_saved(step.fp),
        store_saved(step.extra),
    ]
}

/// 24 bits of offset, 6 of base and 2 of kind.
fn store_saved(saved: Saved) -> u32 {
    let pack = |kind: u32, base, offset: i32| {
        let number = match base {
            Base::Cfa => NO_REGISTER,
            Base::Register(register) => register.0,
        };
        offset.cast_unsigned() << 8 | u32::from(number) << 2 | kind
    };
    match saved {
        Saved::Same => 0,
        Saved::Lost => 1,
        Saved::At(base, offset) => pack(2, base, offset),
        Saved::Value(base, offset) => pack(3, base, offset),
    }
}

fn load_saved(word: u32, abi: &Abi) -> Option<Saved> {
    let offset = word.cast_signed() >> 8;
    let base = match word as u8 >> 2 {
        NO_REGISTER => Base::Cfa,
        number => Base::Register(abi.general(number.into())?),
    };
    Some(match word & 3 {
        0 => Saved::Same,
        1 => Saved::Lost,
        2 => Saved::At(base, offset),
        _ => Saved::Value(base, offset),
    })
}
