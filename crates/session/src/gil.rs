//! Recognises a wait for Python's GIL by the names of its frames.
//!
//! On Linux, CPython's other locks are semaphores. So where the interpreter itself waits for a condition variable
//! or a mutex, it is for the GIL's.

use unspool_profile::{Frame, FrameId, Language, Line, Mapping, MappingId, Profile};

const WAITING_FOR_GIL: &str = "[waiting for the GIL]";

/// Parts of the names that C libraries have for those waits.
const WAITS: [&str; 3] = [
    "pthread_cond_timedwait",
    "pthread_cond_wait",
    "pthread_mutex_lock",
];

/// How the names start of the functions that wait, and of those that a compiler inlines them into.
const WAITERS: [&str; 10] = [
    "take_gil",
    "drop_gil",
    "PyEval_",
    "_PyEval_",
    "PyGILState_",
    "_PyThreadState_Attach",
    "_PyThreadState_Detach",
    "_Py_HandlePending",
    "eval_frame_handle_pending",
    "detach_thread",
];

/// In each stack that waits for the GIL, puts one frame that says so in place of the C library's and the kernel's.
/// The result says for each stack whether it does.
pub(crate) fn name_gil_waits(profile: &mut Profile) -> Vec<bool> {
    let mut is_waiting = vec![false; profile.stacks.len()];
    for sample in &profile.samples {
        is_waiting[sample.stack.index()] |= profile.is_waiting(sample);
    }
    let mut gil_frame = None;
    for (index, is_for_gil) in is_waiting.iter_mut().enumerate() {
        let frames = &profile.stacks[index].frames;
        match is_for_gil
            .then(|| index_of_waiter(profile, frames))
            .flatten()
        {
            Some(waiter) => {
                let frame = *gil_frame.get_or_insert_with(|| add_gil_frame(profile));
                profile.stacks[index].frames.splice(..waiter, [frame]);
            }
            None => *is_for_gil = false,
        }
    }
    is_waiting
}

/// The index of the interpreter's frame that waits for the GIL. `frames` are leaf first.
fn index_of_waiter(profile: &Profile, frames: &[FrameId]) -> Option<usize> {
    let is_wait = |id: &FrameId| {
        let mut lines = profile.frame(*id).lines.iter();
        lines.any(|line| WAITS.iter().any(|name| line.function.contains(name)))
    };
    let innermost = frames.iter().position(is_wait)?;
    let index = innermost
        + frames[innermost..]
            .iter()
            .take_while(|id| is_wait(id))
            .count();
    let caller = profile.frame(*frames.get(index)?);

    // A stripped interpreter has no name for these functions.
    let file = profile
        .mapping(caller.mapping)
        .path
        .rsplit('/')
        .next()
        .unwrap_or_default();
    let is_stripped_python =
        caller.lines.is_empty() && file.trim_start_matches("lib").starts_with("python");
    // A Python frame stands for an evaluation loop.
    let is_loop = caller.code.language == Language::Python;
    let is_waiter = |line: &Line| WAITERS.iter().any(|name| line.function.starts_with(name));
    (is_stripped_python || is_loop || caller.lines.iter().any(is_waiter)).then_some(index)
}

/// It has a mapping of its own, so that it is not folded away with the interpreter's frames.
fn add_gil_frame(profile: &mut Profile) -> FrameId {
    profile.mappings.push(Mapping::unbounded("[wait]"));
    let mapping = MappingId(profile.mappings.len() as u32 - 1);
    let line = Line {
        function: WAITING_FOR_GIL.into(),
        ..Line::default()
    };
    profile.frames.push(Frame::new(mapping, 1, vec![line]));
    FrameId(profile.frames.len() as u32 - 1)
}
