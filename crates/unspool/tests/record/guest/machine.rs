//! A guest: one of Debian's kernels, booted in QEMU to run a script.

use std::fmt;
use std::time::Duration;

use crate::harness::{Recording, Scratch};

/// Longer than `guest-run` waits, since that prints the console of a guest that hangs.
pub(super) const PATIENCE: Duration = Duration::from_secs(2000);

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Architecture {
    X86_64,
    Aarch64,
}

impl Architecture {
    fn debian_name(self) -> &'static str {
        match self {
            Self::X86_64 => "amd64",
            Self::Aarch64 => "arm64",
        }
    }
}

impl fmt::Display for Architecture {
    /// Writes the name that compilers and QEMU use.
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        out.write_str(match self {
            Self::X86_64 => "x86_64",
            Self::Aarch64 => "aarch64",
        })
    }
}

#[derive(Clone, Copy)]
pub(crate) struct Guest {
    pub(super) suite: &'static str,
    pub(super) architecture: Architecture,
    /// What follows `linux-image-` in the name of the kernel's package.
    pub(super) flavour: &'static str,
    has_shadow_stacks: bool,
}

impl Guest {
    pub(crate) const fn x86_64(suite: &'static str, flavour: &'static str) -> Self {
        Self {
            suite,
            architecture: Architecture::X86_64,
            flavour,
            has_shadow_stacks: false,
        }
    }

    pub(crate) const fn aarch64(suite: &'static str, flavour: &'static str) -> Self {
        Self {
            suite,
            architecture: Architecture::Aarch64,
            flavour,
            has_shadow_stacks: false,
        }
    }

    pub(crate) fn with_shadow_stacks(self) -> Self {
        Self {
            has_shadow_stacks: true,
            ..self
        }
    }

    /// Runs a script of `programs/guest` in a copy of the folder `job`.
    #[track_caller]
    pub(crate) fn run<'a>(self, scratch: &'a Scratch, script: &str) -> Outputs<'a> {
        let Self {
            suite,
            architecture,
            flavour,
            has_shadow_stacks,
        } = self;
        let option = if has_shadow_stacks {
            "--shadow-stacks"
        } else {
            ""
        };
        let debian_architecture = architecture.debian_name();
        let boot = scratch.start(&format!(
            "rm -rf job/out
            kernel=$($SCRIPTS/guest-file {suite} {debian_architecture} linux-image-{flavour})
            $SCRIPTS/guest-run {option} {architecture} $kernel job $SRC/guest/{script}"
        ));
        let outcome = boot.allow(PATIENCE).finish();
        if outcome.status != 0 {
            println!("{}", scratch.output("tail job/out/*.log || true"));
        }
        outcome.expect_status(0);
        Outputs(scratch)
    }
}

/// The files that a guest has left in `job/out`.
pub(crate) struct Outputs<'a>(pub(super) &'a Scratch);

impl Outputs<'_> {
    #[track_caller]
    pub(crate) fn text(&self, file: &str) -> String {
        self.0.read(&format!("job/out/{file}"))
    }

    #[track_caller]
    pub(super) fn assert_has(&self, file: &str, text: &str) {
        self.0.assert_file_has(&format!("job/out/{file}"), text);
    }

    #[track_caller]
    pub(super) fn recording(&self, name: &str) -> Recording {
        let stem = self.0.path(&format!("job/out/{name}"));
        Recording::read(&stem, self.text(&format!("{name}.log")))
    }
}
