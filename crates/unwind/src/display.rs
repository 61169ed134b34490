//! Rules as text, as `unspool inspect --rows` shows them. `[x]` is the word at `x`.

use core::fmt::{self, Display, Formatter};

use crate::abi::Abi;
use crate::architecture::HOST;
use crate::rule::{Base, Cfa, GoSwitch, Register, Rule, Saved, Step};

impl Rule {
    /// The rule as text, with the names that `abi` gives its registers.
    pub fn display(&self, abi: &Abi) -> impl Display {
        fmt::from_fn(move |out| match self {
            Self::Missing => write!(out, "none"),
            Self::Unsupported => write!(out, "unsupported"),
            Self::Invalid => write!(out, "invalid"),
            Self::Root => write!(out, "root"),
            Self::Step(step) => write_step(out, step, abi),
            Self::Signal => write!(out, "signal"),
            Self::NonLocalJump => write!(out, "non-local-jump"),
            Self::Go(switch) => write_go_switch(out, *switch),
        })
    }
}

impl Display for Rule {
    fn fmt(&self, out: &mut Formatter<'_>) -> fmt::Result {
        self.display(HOST).fmt(out)
    }
}

fn write_go_switch(out: &mut Formatter<'_>, switch: GoSwitch) -> fmt::Result {
    match switch {
        GoSwitch::Grow { curg, link: 0 } => write!(out, "go-morestack curg={curg}"),
        GoSwitch::Grow { curg, link } => write!(out, "go-morestack curg={curg} link={link}"),
        GoSwitch::System { curg, frame } => write!(out, "go-systemstack curg={curg} frame={frame}"),
        GoSwitch::Cgo { slot, frame } => write!(out, "go-cgo slot={slot} frame={frame}"),
    }
}

/// A register is left out where it is as it was at the function's entry.
fn write_step(out: &mut Formatter<'_>, step: &Step, abi: &Abi) -> fmt::Result {
    write_cfa(out, step.cfa, abi)?;
    write_saved(out, "ra", step.pc, abi)?;
    for (register, saved, at_entry) in [
        (abi.sp, step.sp, abi.entry.sp),
        (abi.fp, step.fp, abi.entry.fp),
        (abi.extra, step.extra, abi.entry.extra),
    ] {
        if saved != at_entry {
            write_saved(out, name(register, abi), saved, abi)?;
        }
    }
    for (is_set, flag) in [
        (step.keeps_others, "keeps-others"),
        (step.interrupts_caller, "interrupts-caller"),
        (step.may_be_new_thread, "root-if-new-thread"),
        (step.inferred, "inferred"),
    ] {
        if is_set {
            write!(out, " {flag}")?;
        }
    }
    Ok(())
}

fn write_cfa(out: &mut Formatter<'_>, cfa: Cfa, abi: &Abi) -> fmt::Result {
    match cfa {
        Cfa::Offset { base, offset } => write!(out, "cfa={}{offset:+}", name(base, abi)),
        Cfa::Loaded {
            base,
            offset,
            index,
            addend,
        } => {
            write!(out, "cfa=[{}{offset:+}", name(base, abi))?;
            if let Some((index, scale)) = index {
                write!(out, "+{}*{scale}", name(index, abi))?;
            }
            write!(out, "]{addend:+}")
        }
        Cfa::Plt { offset, threshold } => {
            let sp = name(abi.sp, abi);
            write!(out, "cfa={sp}{offset:+}+(pc%16>={threshold})*8")
        }
        Cfa::Scalable {
            base,
            offset,
            below,
            above,
        } => {
            let base = name(base, abi);
            write!(out, "cfa={base}{offset:+}+vg*{below} above=vg*{above}")
        }
    }
}

fn write_saved(out: &mut Formatter<'_>, register: &str, saved: Saved, abi: &Abi) -> fmt::Result {
    let base_name = |base| match base {
        Base::Cfa => "cfa",
        Base::Register(base) => name(base, abi),
    };
    match saved {
        Saved::Same => write!(out, " {register}=same"),
        Saved::Lost => write!(out, " {register}=lost"),
        Saved::At(base, offset) => write!(out, " {register}=[{}{offset:+}]", base_name(base)),
        Saved::Value(base, offset) => write!(out, " {register}={}{offset:+}", base_name(base)),
    }
}

fn name(register: Register, abi: &Abi) -> &'static str {
    abi.names.get(usize::from(register.0)).unwrap_or(&"?")
}
