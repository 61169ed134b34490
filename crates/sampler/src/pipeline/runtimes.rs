//! The second stage: has the process's language runtimes put their frames among the native ones.

use unspool_runtimes::{Names, NativeStack, RuntimeFrames};

use super::code::Code;
use super::sample::{MixedSample, WalkedSample};
use crate::files::Files;
use crate::processes::Processes;

/// The runtimes name their frames now, into `names`, since they may have to read the process.
pub(super) fn runtimes<'a>(
    sample: WalkedSample<'a>,
    processes: &Processes,
    files: &Files,
    names: &mut Names,
) -> MixedSample<'a> {
    let WalkedSample {
        header,
        mut user,
        runtime_input,
    } = sample;
    let mut runtime_frames = RuntimeFrames::default();
    if let (Some(user), Some(input)) = (&mut user, runtime_input) {
        let mut native = NativeStack {
            time: header.time,
            frames: std::mem::take(&mut user.frames).into_owned(),
            end: user.end,
            stack_pointers: input.stack_pointers,
            readings: input.readings,
            has_kernel_walker: processes.has_kernel_walker(),
            stepped_in_kernel: input.stepped_in_kernel,
        };
        let code = Code::of(&header, files);
        runtime_frames = header.runtimes.get().name(&mut native, &code, names);
        user.frames = native.frames.into();
        user.end = native.end;
    }
    MixedSample {
        header,
        user,
        runtime_frames,
    }
}
