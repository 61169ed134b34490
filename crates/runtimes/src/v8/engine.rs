//! V8 in one process.

use std::sync::Arc;

use rustc_hash::FxHashMap;
use unspool_unwind::Frame;

use super::build::Release;
use super::cache::Cache;
use super::dialect::DIALECT;
use super::frames::{read_ahead, read_frames};
use super::heap::Heap;
use super::naming::Namer;
use crate::code_log::Dialect;
use crate::names::Names;
use crate::native_code::NativeCode;
use crate::readings::Items;
use crate::request::Request;
use crate::runtime::{Build, FramePointers, Runtime, Source, Target, WaitingStack};
use crate::sample::{RuntimeFrames, Sample};

/// The error names a build that we cannot read.
pub(super) struct V8Build(pub(super) Result<Arc<Release>, String>);

impl Build for V8Build {
    fn start(&self, target: Target) -> Box<dyn Runtime> {
        let memory = target.memory;
        let cache = self
            .0
            .clone()
            .map(|release| Cache::new(Heap { memory, release }));
        Box::new(V8 {
            cache: cache.map_err(|build| {
                format!("{build} has JavaScript names only with --perf-basic-prof; unspool reads the V8 of Node 20 to 26")
            }),
            builtins: FxHashMap::default(),
        })
    }
}

struct V8 {
    /// The error is the note for a build that we cannot read.
    cache: Result<Cache, String>,
    builtins: FxHashMap<Frame, bool>,
}

impl Runtime for V8 {
    fn request(&mut self) -> Option<Request> {
        Some(Request::new(&self.cache.as_ref().ok()?.heap.release.config))
    }

    fn read(&mut self, source: &Source<'_>, items: &mut Items) {
        if let (Source::Walk(walk), Ok(cache)) = (source, &mut self.cache) {
            read_frames(cache, walk, items);
        }
    }

    fn read_ahead(&mut self, stack: &WaitingStack<'_>, code: &dyn NativeCode) {
        if let Ok(cache) = &mut self.cache {
            read_ahead(cache, stack, code);
        }
    }

    fn name(&mut self, sample: &Sample<'_>, frames: &mut RuntimeFrames, names: &mut Names) {
        let cache = match &mut self.cache {
            Ok(cache) if cache.heap.memory.is_forbidden() => {
                return names
                    .note("JavaScript has no names; reading V8 needs root or CAP_SYS_PTRACE");
            }
            Ok(cache) => cache,
            Err(note) => return names.note(note),
        };
        Namer {
            cache,
            builtins: &mut self.builtins,
            sample,
            frames,
            names,
        }
        .name_frames();
        cache.empty_if_full();
    }

    fn forget_names(&mut self) {
        if let Ok(cache) = &mut self.cache {
            cache.forget_names();
        }
    }

    fn frame_pointers(&self) -> FramePointers {
        FramePointers::OnlyChoice
    }

    fn dialect(&self) -> Option<&'static Dialect> {
        Some(&DIALECT)
    }
}
