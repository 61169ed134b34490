//! Erlang's virtual machine. Each of its processes has a stack of its own, which starts with a return
//! to the code that ends the process.

use unspool_unwind::End;

use crate::code_log::Dialect;
use crate::names::Names;
use crate::runtime::{Build, Runtime, Target};
use crate::sample::{RuntimeFrames, Sample};

static DIALECT: Dialect = Dialect::with_setting(
    "Erlang names its functions, and keeps their callers, only if it is started with +JPperf true",
);

pub(super) struct ErlangBuild {
    /// The link-time address of the variable that points to that code.
    pub(super) normal_exit: u64,
}

impl Build for ErlangBuild {
    fn start(&self, target: Target) -> Box<dyn Runtime> {
        Box::new(Erlang {
            variable: self.normal_exit.wrapping_add(target.bias),
            normal_exit: None,
            target,
        })
    }
}

struct Erlang {
    target: Target,
    variable: u64,
    normal_exit: Option<u64>,
}

impl Runtime for Erlang {
    fn name(&mut self, sample: &Sample<'_>, frames: &mut RuntimeFrames, _: &mut Names) {
        if self.normal_exit.is_none() {
            self.normal_exit = self.target.memory.pointer(self.variable);
        }
        let mut callers = sample.stack.frames.iter().skip(1);
        // The frame before it is the process's first function.
        if let Some(first) = callers.position(|frame| Some(frame.pc().0) == self.normal_exit) {
            frames.end_after(first, End::Root);
        }
    }

    fn dialect(&self) -> Option<&'static Dialect> {
        Some(&DIALECT)
    }
}
