//! Names V8's frames in one sample.

use rustc_hash::FxHashMap;
use unspool_profile::{Code, Language};
use unspool_unwind::Frame;

use super::cache::{Cache, Hint, name_stub};
use super::layout::Item;
use super::lines::unknown_inlining;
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

impl Namer<'_> {
    pub(super) fn name_frames(&mut self) {
        let sample = self.sample;
        let mut items = sample.items.as_slice::<Item>().iter().peekable();
        for (index, &frame) in sample.stack.frames.iter().enumerate() {
            let item =
                items.next_if(|item| sample.owner_of_frame_pointer(item.index.into()) == index);
            if sample.code.kind_of(frame) == Some(CodeKind::Generated) {
                self.name_generated(index, frame, item);
            } else if let Some(item) = item
                && self.is_builtin(frame)
                && let Some(held) = self.held(item)
            {
                // The interpreter is a builtin. Any other has been called by the function, and has
                // made no frame of its own.
                if held.is_interpreted && !frame.is_interrupted() {
                    self.frames.replace(index, held.name);
                } else {
                    self.frames.add_caller(index, held.name);
                }
            }
        }
    }

    fn name_generated(&mut self, index: usize, frame: Frame, item: Option<&Item>) {
        let hint = item.map_or(Hint::None, Hint::of);
        let site = self.cache.site(frame, self.sample.stack.time, hint);
        let (function, is_stub, name) = match site {
            Some(site) => (site.function, site.is_stub(), site.name(self.names)),
            None => (None, false, None),
        };
        let (Some(item), Hint::Function(key)) = (item, hint) else {
            match name {
                Some(name) => self.frames.replace(index, name),
                None if matches!(hint, Hint::Stub) => {
                    self.frames.replace(index, name_stub(self.names));
                }
                None => self.frames.is_unread = true,
            }
            return;
        };
        // Interrupted code may have its caller's frame pointer.
        let name = name.filter(|_| function == Some(key) || (frame.is_interrupted() && !is_stub));
        if let Some(name) = name {
            self.frames.replace(index, name);
        }
        if function == Some(key) {
            return;
        }
        match self.held(item) {
            Some(held) if !is_stub && (name.is_some() || !frame.is_interrupted()) => {
                // Without the return address, or the code there, any inlined function may have called.
                let line = unknown_inlining();
                let unknown = self.names.intern(Code::jit(Language::Unknown), vec![line]);
                self.frames.replace(index, unknown);
                self.frames.replace(index, held.name);
            }
            Some(held) if is_stub => self.frames.replace(index, held.name),
            // The code may be the function's own, or that of a callee which has made no frame.
            Some(held) => self.frames.add_caller(index, held.name),
            None if name.is_none() && is_stub => self.frames.replace(index, name_stub(self.names)),
            None => {}
        }
        self.frames.is_unread |= name.is_none() && !is_stub;
    }

    /// `None` unless the item is of a function that is written in JavaScript.
    fn held(&mut self, item: &Item) -> Option<Held> {
        let Hint::Function(key) = Hint::of(item) else {
            return None;
        };
        let Some(function) = self.cache.functions.with_key(key) else {
            self.frames.is_unread = true;
            return None;
        };
        let function = function?;
        let index = function.index_of(&self.cache.heap, item.offset);
        let time = self.sample.stack.time;
        Some(Held {
            name: self
                .cache
                .functions
                .name(&function, index, time, self.names)?,
            is_interpreted: item.offset != 0,
        })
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
