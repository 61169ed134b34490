//! A file that Parca may want, to name frames from.

use unspool_elf::Source;
use unspool_profile::Mapping;

use super::debuginfo_proto::{Instructions, SIGNED_URL};

/// Opens a file for one attempt, so that its file system is not kept busy while it waits. `None` if
/// it has gone.
pub type Opener = Box<dyn Fn() -> Option<Source> + Send>;

/// What names the code of a mapping: its separate debug file, or the binary itself.
pub(crate) struct DebugFile {
    pub(crate) id: String,
    pub(crate) path: String,
    pub(super) has_build_id: bool,
    pub(super) open: Opener,
    /// How to upload it. The server starts an upload of a file only once in 17 minutes, but accepts
    /// the same instructions again. So they are kept for the next try.
    pub(super) instructions: Option<Instructions>,
}

impl DebugFile {
    /// `None` for a mapping that is no file's.
    pub(crate) fn id_of(mapping: &Mapping) -> Option<String> {
        mapping.code_hash.and(build_id_or_hash(mapping))
    }

    pub(crate) fn new(id: String, mapping: &Mapping, open: Opener) -> Self {
        Self {
            id,
            path: mapping.path.clone(),
            has_build_id: mapping.build_id.is_some(),
            open,
            instructions: None,
        }
    }

    /// Whether the server has said to send it to the server itself, and not to a bucket.
    pub(crate) fn goes_to_server(&self) -> bool {
        self.instructions
            .as_ref()
            .is_some_and(|instructions| instructions.strategy != SIGNED_URL)
    }
}

/// What Parca knows a file by: its build id, or failing that the hash of its code.
pub(super) fn build_id_or_hash(mapping: &Mapping) -> Option<String> {
    let hash = mapping.code_hash.map(|hash| format!("{hash:016x}"));
    mapping.build_id.clone().or(hash)
}
