//! Names V8's frames in one sample.

use rustc_hash::FxHashMap;
use unspool_linux::bpf::layout::LEAF_CODE_BYTES;
use unspool_profile::{Code, Language};
use unspool_unwind::{Cut, Frame, Rule};
use unspool_unwind_build::Unframed;

use super::cache::Cache;
use super::function::FunctionKey;
use super::layout::{Item, V8_AT_HAND, V8_UNREAD};
use super::lines::unknown_inlining;
use super::site::{Hint, has_made_frame};
use crate::names::{NameId, Names};
use crate::native_code::CodeKind;
use crate::sample::{RuntimeFrames, Sample};

const MAX_KNOWN_PLACES: usize = 1 << 14;

pub(super) struct Namer<'a> {
    pub(super) cache: &'a mut Cache,
    /// Whether each frame in a file is in one of V8's builtins.
    pub(super) builtins: &'a mut FxHashMap<Frame, bool>,
    pub(super) sample: &'a Sample<'a>,
    pub(super) frames: &'a mut RuntimeFrames,
    pub(super) names: &'a mut Names,
}

/// The function that a frame has held.
struct Held {
    name: NameId,
    is_interpreted: bool,
}

/// A frame has held a function that could not be read.
struct Unread;

/// What the code at a frame's address has turned out to be.
#[derive(Default)]
struct Found {
    name: Option<NameId>,
    function: Option<FunctionKey>,
    is_stub: bool,
    is_before_frame: bool,
}

impl Namer<'_> {
    pub(super) fn name_frames(&mut self) {
        let sample = self.sample;
        let all = sample.items.as_slice::<Item>();
        let count = all.iter().take_while(|item| item.kind == V8_AT_HAND);
        let (at_hand, items) = all.split_at(count.count());
        let mut items = items.iter().peekable();
        for (index, &frame) in sample.stack.frames.iter().enumerate() {
            let item =
                items.next_if(|item| sample.owner_of_frame_pointer(item.index.into()) == index);
            let hides_caller = self.hides_caller(index);
            if hides_caller {
                self.frames.cut_after(index, Cut::HalfBuiltFrame);
            }
            let item = item.filter(|_| !hides_caller);
            if sample.code.kind_of(frame) == Some(CodeKind::Generated) {
                let at_hand = if index == 0 { at_hand } else { &[] };
                if let Err(cut) = self.name_generated(index, frame, item, at_hand) {
                    return self.frames.cut_after(index, cut);
                }
            } else if let Some(item) = item
                && self.is_builtin(frame)
            {
                self.name_builtin(index, frame, item);
            }
        }
    }

    /// Whether a signal has interrupted the frame with `index` while the frame pointer, by which it
    /// was left, was its caller's. Only for the leaf do the walkers see to that.
    fn hides_caller(&self, index: usize) -> bool {
        let frame = self.sample.stack.frames[index];
        if index == 0 || !frame.is_interrupted() {
            return false;
        }
        let has_rule = matches!(self.sample.code.rule_of(frame), Ok(Some(Rule::Step(_))));
        let code = self.cache.heap.memory.up_to(frame.pc().0, LEAF_CODE_BYTES);
        !has_rule && code.is_none_or(|code| Unframed::of(&code).is_some())
    }

    /// The interpreter is a builtin. Any other has been called by the frame's function, and has made
    /// no frame of its own.
    fn name_builtin(&mut self, index: usize, frame: Frame, item: &Item) {
        match self.held(item) {
            Ok(Some(held)) if held.is_interpreted && !frame.is_interrupted() => {
                self.frames.replace_uncalled(index, held.name);
            }
            Ok(Some(held)) => self.frames.add_caller(index, held.name),
            Ok(None) => {}
            Err(Unread) => {
                self.frames.is_unread = true;
                if frame.is_interrupted() {
                    self.frames.add_caller(index, self.names.stub("[anon]"));
                }
            }
        }
    }

    /// The error is why the stack must end with this frame.
    fn name_generated(
        &mut self,
        index: usize,
        frame: Frame,
        item: Option<&Item>,
        at_hand: &[Item],
    ) -> Result<(), Cut> {
        let hint = item.map_or(Hint::None, Hint::of);
        let mut found = self.find(frame, hint);
        for other in at_hand {
            if found.name.is_none() {
                found = self.find(frame, Hint::of(other));
            }
        }
        let is_own = found.function.is_some() && found.function == hint.function();
        // The builtin that makes the frame calls nothing before it has.
        let callee = self.sample.stack.frames[index.saturating_sub(1)];
        let is_making_frame =
            || callee.is_interrupted() && !has_made_frame(&self.cache.heap, callee);
        let may_lack_frame = found.is_before_frame && (frame.is_interrupted() || is_making_frame());
        if let Some(name) = found.name
            && (is_own || hint.function().is_none() || (found.is_stub && self.is_native(item)))
        {
            self.frames.replace(index, name);
            return if may_lack_frame {
                Err(Cut::HalfBuiltFrame)
            } else {
                Ok(())
            };
        }
        let held = item.map_or(Ok(None), |item| self.held(item));
        match (found.name, held) {
            // A copy of the interpreter.
            (_, Ok(Some(held))) if found.is_stub => self.frames.replace(index, held.name),
            // The frame pointer is still the caller's.
            (Some(name), Ok(Some(held))) if frame.is_interrupted() || may_lack_frame => {
                self.frames.replace(index, name);
                self.replace_without_code(index, held.name);
            }
            (Some(name), _) if frame.is_interrupted() || may_lack_frame => {
                self.frames.replace(index, name);
                return Err(Cut::HalfBuiltFrame);
            }
            // The code may be the function's own, or that of a callee which has made no frame.
            (_, Ok(Some(held))) if frame.is_interrupted() => {
                self.frames.add_caller(index, held.name);
                self.frames.is_unread = true;
            }
            (_, Ok(Some(held))) => {
                self.replace_without_code(index, held.name);
                self.frames.is_unread = true;
            }
            _ if matches!(hint, Hint::Stub) => {
                self.frames.replace(index, self.names.stub("V8 stub"));
            }
            _ => self.frames.is_unread = true,
        }
        Ok(())
    }

    fn find(&mut self, frame: Frame, hint: Hint) -> Found {
        match self.cache.site(frame, self.sample.stack.time, hint) {
            Some(site) => Found {
                name: site.name(self.names),
                function: site.function(),
                is_stub: site.is_stub(),
                is_before_frame: site.is_before_frame,
            },
            None => Found::default(),
        }
    }

    /// Without the return address, or the code there, any inlined function may have made the call.
    fn replace_without_code(&mut self, index: usize, function: NameId) {
        let line = unknown_inlining();
        let unknown = self.names.intern(Code::jit(Language::Unknown), vec![line]);
        self.frames.replace(index, unknown);
        self.frames.replace(index, function);
    }

    /// Whether the frame holds anything but a function that is written in JavaScript.
    fn is_native(&mut self, item: Option<&Item>) -> bool {
        item.is_none_or(|item| !matches!(self.held(item), Ok(Some(_))))
    }

    /// `None` unless the item is of a function that is written in JavaScript.
    fn held(&mut self, item: &Item) -> Result<Option<Held>, Unread> {
        if item.kind == V8_UNREAD {
            return Err(Unread);
        }
        let Hint::Function(key) = Hint::of(item) else {
            return Ok(None);
        };
        let functions = &mut self.cache.functions;
        let Some(function) = functions.with_key(key).ok_or(Unread)? else {
            return Ok(None);
        };
        let index = function.index_of(&self.cache.heap, item.offset);
        let name = functions.name(&function, index, self.sample.stack.time, self.names);
        Ok(Some(Held {
            name: name.ok_or(Unread)?,
            is_interpreted: item.offset != 0,
        }))
    }

    /// V8's C++ has unwind information, and may keep anything where its builtins keep a function.
    fn is_builtin(&mut self, frame: Frame) -> bool {
        if let Some(&known) = self.builtins.get(&frame) {
            return known;
        }
        let Ok(Some(rule)) = self.sample.code.rule_of(frame) else {
            return false;
        };
        if self.builtins.len() == MAX_KNOWN_PLACES {
            self.builtins.clear();
        }
        *self.builtins.entry(frame).or_insert(rule.is_inferred())
    }
}
