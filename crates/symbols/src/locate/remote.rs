//! A source of files that are not on this machine.

use std::path::PathBuf;

use unspool_elf::{BuildId, Elf};

/// What is asked for by a build id.
#[derive(Clone, Copy)]
pub(super) enum Artifact {
    DebugInfo,
    Executable,
}

/// It is a trait so that a program which never makes one links no HTTP client.
pub(super) trait Remote: Sync {
    fn fetch(&self, id: &BuildId, artifact: Artifact) -> Option<(PathBuf, Elf)>;
}
