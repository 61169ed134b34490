//! A JVM that has started, and what has been learnt of it since.

use std::ops::Range;

use rustc_hash::FxHashMap;
use unspool_unwind::{Frame, Step};

use super::blob::{Blob, Content};
use super::cache::Cache;
use super::layout::Config;
use super::threads::Threads;
use super::virtual_thread;
use super::vm::Vm;
use crate::request::{Lesson, Request};

pub(super) struct Running {
    pub(super) vm: Vm,
    pub(super) cache: Cache,
    pub(super) threads: Threads,
    /// The rules of the interpreter's frames, where they may not be whole.
    pub(super) interpreter_rules: FxHashMap<Frame, Option<Step>>,
    /// The stubs that bring a virtual thread's frames back to the stack, once we have met them.
    pub(super) thawing: Range<u64>,
    /// What the kernel walker has yet to be taught.
    pub(super) lessons: Vec<Lesson>,
    config: Config,
}

impl Running {
    /// `None` if the kernel walker could not follow its structures.
    pub(super) fn new(vm: Vm) -> Option<Self> {
        Some(Self {
            config: vm.config()?,
            vm,
            cache: Cache::default(),
            threads: Threads::default(),
            interpreter_rules: FxHashMap::default(),
            thawing: 0..0,
            lessons: Vec::new(),
        })
    }

    pub(super) fn request(&self) -> Request {
        let mut request = Request::new(&self.config);
        request.code = self.vm.code.clone();
        request.code_epoch = self.cache.code_epoch;
        request
    }

    /// The kernel walker knows a kind of blob only once it has handed one off.
    pub(super) fn learn_from(&mut self, blob: &Blob) {
        match &blob.content {
            Content::Compiled(_) => self.config.method_name = blob.name_address,
            Content::Stub(name) if name == "vtable chunks" => {
                self.config.vtable_name = blob.name_address;
            }
            Content::Stub(name) if self.thawing.is_empty() && virtual_thread::is_thawing(name) => {
                self.thawing = blob.code.clone();
                self.config.thawing = self.vm.range(&blob.code);
                self.config.chunks = virtual_thread::chunks(&self.vm).unwrap_or_default();
            }
            Content::Stub(_) | Content::Wrapper { .. } => {}
        }
    }
}
