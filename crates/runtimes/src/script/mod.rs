//! What Ruby, PHP and Perl have in common. Each is an [`Interpreter`]: a loop in C that runs frames
//! from a list of its own, and that is entered anew whenever C calls the script.
//!
//! `runtime.rs` makes a [`Runtime`](crate::Runtime) of one. `functions.rs` keeps what the kernel
//! walker has sent of each function, and `placement.rs` matches a sample's frames to the calls of the
//! loop. `thread.rs` and `reading.rs` serve to read a thread that the kernel walker has not seen.

mod functions;
mod interpreter;
pub(crate) mod layout;
mod placement;
mod reading;
mod runtime;
mod thread;

pub(crate) use functions::{Function, Lines, Parts, text_at};
pub(crate) use interpreter::{Interpreter, is_within, relocated};
pub(crate) use placement::{Loop, Loops};
pub(crate) use reading::{Reading, Stop};
pub(crate) use runtime::start;
pub(crate) use thread::StoppedThread;
