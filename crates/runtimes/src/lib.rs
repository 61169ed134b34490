//! Language runtimes, and code that was generated at run time.
//!
//! A [`Runtime`] may **step** a frame in its own code, **read** its frames at the moment of a
//! sample, and **name** them later. The sampler asks for these through one [`ProcessRuntimes`] for
//! each process.
//!
//! | Where | What |
//! | --- | --- |
//! | `runtime.rs` | The trait, and what its methods are given |
//! | `list.rs` | Every runtime, and how a file is found to hold one |
//! | `python/`, `hotspot/`, `v8/`, `ruby/`, `php/`, `perl/` | One runtime each, with its C in `bpf/runtimes/` |
//! | `script/` | What the last three have in common |
//! | `otel/`, `go/` | Two that have no frames, and give a sample labels |
//! | `head_start.rs` | Whether such a one has missed a program's first labels |
//! | `tls/` | Where a thread has a file's thread-local variables |
//! | `publishers/` | The runtimes that only write perf maps |
//! | `settled.rs` | Which of an interpreter's frames hold for a sample that is read late |
//! | `failures.rs` | Whether an interpreter's build cannot be read at all |
//! | `process.rs` | Calls the runtimes of one process |
//! | `generated/` | Steps generated code that no runtime steps |
//! | `code_log/` | Perf maps and jitdumps, and the thread that reads them |

mod code_log;
mod code_map;
mod failures;
mod file;
mod generated;
mod go;
mod head_start;
mod hotspot;
mod list;
mod memory;
mod names;
mod native_code;
mod otel;
mod perl;
mod php;
mod process;
mod publishers;
mod python;
mod readings;
mod request;
mod ruby;
mod runtime;
mod sample;
mod script;
mod settled;
mod started;
mod tls;
mod unsupported;
mod v8;

pub use code_log::{CodeLog, Follower, Lookup, is_jitdump, open_jitdump, perf_map};
pub use file::{Contents, RuntimeFile};
pub use list::{recognise, recognise_early};
pub use memory::TargetMemory;
pub use names::{Name, NameId, Names};
pub use native_code::{CodeKind, NativeCode, NotReady};
pub use process::{Discovery, ProcessRuntimes};
pub use readings::{Items, Readings};
pub use request::{InGeneratedCode, Lesson, Request, WalkerNeeds};
pub use runtime::{
    Build, CurrentFrame, FramePointers, Runtime, Source, Target, Thread, WaitingStack, WalkedFrames,
};
pub use sample::{NativeFrame, NativeStack, Replacement, RuntimeFrames, Sample};
