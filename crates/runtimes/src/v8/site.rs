//! What is known of all frames at one address in generated code, and when that may be believed.
//!
//! The collector moves and frees code, which is known only by its address. So it names a frame only
//! if it is of the function which the frame held, or if it was seen there both before and after the
//! sample.

use std::ops::Range;
use std::rc::Rc;

use unspool_profile::{Code, Language, Line};
use unspool_unwind::Frame;
use unspool_unwind_build::{Ahead, Flow, Unframed};

use super::code::Tier;
use super::function::FunctionKey;
use super::heap::{Heap, Object};
use super::layout::{Item, V8_AT_HAND, V8_JAVASCRIPT, V8_REGEXP, V8_STUB, V8_WASM};
use super::lines::{KnownCode, without_file};
use super::span::{ONE_COLLECTION, Span};
use super::wasm::WasmCode;
use crate::names::{NameId, Names};

/// A function has made its frame, or has called the builtin that does, within so many bytes.
const MAX_ENTRY_BYTES: u64 = 48;

pub(super) struct Site {
    holder: Holder,
    /// What the frame held for which it was read.
    held: Option<FunctionKey>,
    /// Innermost first. Empty if it could not be named.
    lines: Vec<Line>,
    name: Option<NameId>,
    /// It is in the first instructions of a function whose frame a builtin makes, up to that call.
    pub(super) is_before_frame: bool,
}

pub(super) enum Holder {
    Heap(Rc<KnownCode>),
    Wasm(WasmCode, Span),
    /// No code was found at that time.
    Unknown(u64),
}

/// What a frame holds, and may help to name its code.
#[derive(Clone, Copy)]
pub(super) enum Hint {
    None,
    Function(FunctionKey),
    Wasm(Object),
    RegExp(Object),
    Stub,
}

impl Site {
    pub(super) fn new(
        heap: &Heap,
        frame: Frame,
        holder: Holder,
        hint: Hint,
        lines: Vec<Line>,
    ) -> Self {
        let is_before_frame = match &holder {
            Holder::Heap(code) if code.compiled.tier == Tier::Baseline => {
                is_before_frame(heap, &code.compiled.instructions, frame)
            }
            Holder::Wasm(code, _) if !lines.is_empty() => {
                is_before_frame(heap, &code.instructions, frame)
            }
            _ => false,
        };
        Self {
            holder,
            held: hint.function(),
            lines,
            name: None,
            is_before_frame,
        }
    }

    /// Whether reading it again would tell no more of a frame with `hint` at `time`.
    pub(super) fn is_current(&self, heap: &Heap, time: u64, hint: Hint) -> bool {
        match &self.holder {
            Holder::Heap(code) => {
                // Baseline code does not say whose it is, nor a regular expression what its source is.
                let has_waited_for_hint = match (code.compiled.tier, hint) {
                    (Tier::Baseline, Hint::Function(key)) => self.held != Some(key),
                    (Tier::RegExp, Hint::RegExp(_)) => true,
                    _ => false,
                };
                !(self.lines.is_empty() && has_waited_for_hint)
                    && code.lasts_until(heap, time, hint.function())
            }
            Holder::Wasm(code, span) => span.lasts_until(time, || code.is_still_there(heap)),
            Holder::Unknown(looked_at) => {
                matches!(hint, Hint::None | Hint::Stub | Hint::Function(_))
                    && time <= looked_at + ONE_COLLECTION
            }
        }
    }

    /// Whether a frame with `hint` shows that it was in this code, even if that has gone since.
    pub(super) fn fits(&self, hint: Hint) -> bool {
        match hint {
            Hint::Function(key) => self.function() == Some(key),
            Hint::Wasm(_) => matches!(self.holder, Holder::Wasm(..)),
            Hint::None | Hint::Stub | Hint::RegExp(_) => false,
        }
    }

    /// Whether its code, which [is current](Self::is_current), was there at `time` already.
    pub(super) fn was_there(&self, heap: &Heap, time: u64, hint: Hint) -> bool {
        let span = match &self.holder {
            Holder::Heap(code) => &code.span,
            Holder::Wasm(_, span) => span,
            Holder::Unknown(_) => return false,
        };
        if span.starts_by(time) {
            return true;
        }
        let is_borne_out = match (&self.holder, hint) {
            (Holder::Heap(code), Hint::RegExp(regexp)) => {
                code.lines_of_regexp(heap, regexp).as_ref() == Some(&self.lines)
            }
            // All stubs have one name.
            (_, Hint::Stub) => self.is_stub(),
            _ => self.fits(hint),
        };
        if is_borne_out {
            span.extend_back_to(time);
        }
        is_borne_out
    }

    pub(super) fn is_unknown(&self) -> bool {
        matches!(self.holder, Holder::Unknown(_))
    }

    /// The outermost, if it is JavaScript.
    pub(super) fn function(&self) -> Option<FunctionKey> {
        match &self.holder {
            Holder::Heap(code) if !self.lines.is_empty() => code.function(),
            _ => None,
        }
    }

    fn has_tier(&self, tier: Tier) -> bool {
        matches!(&self.holder, Holder::Heap(code) if code.compiled.tier == tier)
    }

    /// Whether it is a wrapper or a copy of a builtin, such as the interpreter's.
    pub(super) fn is_stub(&self) -> bool {
        match &self.holder {
            Holder::Wasm(..) => self.lines.is_empty(),
            _ => self.has_tier(Tier::Stub),
        }
    }

    pub(super) fn name(&mut self, names: &mut Names) -> Option<NameId> {
        if self.name.is_none() {
            let javascript = Code::jit(Language::JavaScript);
            self.name = Some(if !self.lines.is_empty() {
                names.intern(javascript, self.lines.clone())
            } else if self.has_tier(Tier::RegExp) {
                names.intern(javascript, vec![without_file("RegExp".into())])
            } else if self.is_stub() {
                names.stub("V8 stub")
            } else {
                return None;
            });
        }
        self.name
    }

    pub(super) fn forget_name(&mut self) {
        self.name = None;
    }
}

/// On x86-64, Sparkplug's and Liftoff's code starts by calling a builtin that makes its frame.
fn is_before_frame(heap: &Heap, instructions: &Range<u64>, frame: Frame) -> bool {
    let address = frame.lookup_address().0;
    if address - instructions.start >= MAX_ENTRY_BYTES {
        return false;
    }
    let code = heap
        .memory
        .up_to(instructions.start, 2 * MAX_ENTRY_BYTES as usize);
    if code.is_none_or(|code| Unframed::of(&code).is_some()) {
        return false;
    }
    let mut ahead = Ahead::new(|at, length| heap.memory.up_to(at, length));
    let first = ahead.first_transfer(instructions.start..instructions.start + MAX_ENTRY_BYTES);
    matches!(first, Some((Flow::Call(_), end)) if address < end)
}

/// Whether that builtin, which was interrupted in `frame`, has only to return.
pub(super) fn has_made_frame(heap: &Heap, frame: Frame) -> bool {
    let mut ahead = Ahead::new(|at, length| heap.memory.up_to(at, length));
    let pc = frame.pc().0;
    matches!(
        ahead.first_transfer(pc..pc + MAX_ENTRY_BYTES),
        Some((Flow::Return, _))
    )
}

impl Hint {
    pub(super) fn function(self) -> Option<FunctionKey> {
        match self {
            Self::Function(key) => Some(key),
            _ => None,
        }
    }

    pub(super) fn of(item: &Item) -> Self {
        let object = Object(item.object);
        match item.kind {
            V8_JAVASCRIPT | V8_AT_HAND => Self::Function(FunctionKey {
                shared: object,
                script_id: item.script_id,
                function_id: item.function_id,
            }),
            V8_WASM => Self::Wasm(object),
            V8_REGEXP => Self::RegExp(object),
            V8_STUB => Self::Stub,
            _ => Self::None,
        }
    }
}
