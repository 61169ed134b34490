//! Every language runtime. Those that have a half in the kernel are also listed in `bpf/runtimes/list.h`.

use std::path::Path;
use std::sync::Arc;

use unspool_elf::{Dynamic, Elf, SegmentKind};

use crate::file::{FileNames, RuntimeFile, RuntimeKind};
use crate::{go, hotspot, otel, perl, php, publishers, python, ruby, v8};

const RUNTIMES: &[RuntimeKind] = &[
    python::KIND,
    hotspot::KIND,
    v8::KIND,
    ruby::KIND,
    php::KIND,
    perl::KIND,
    publishers::KIND,
    otel::KIND,
    go::KIND,
];

/// What `file` holds of a runtime. This reads the file.
pub fn recognise(file: &Elf) -> Option<Arc<RuntimeFile>> {
    recognise_among(RUNTIMES, file)
}

/// The same for a file that has just been mapped from `path`, and may never be sampled. It is looked at
/// closely only if it has a runtime's name.
pub fn recognise_early(file: &Elf, path: &Path) -> Option<Arc<RuntimeFile>> {
    let name = path.file_name().unwrap_or_default().as_encoded_bytes();
    let name = name.strip_prefix(b"lib").unwrap_or(name);
    let is_named = |kind: &RuntimeKind| match kind.file_names {
        FileNames::Starting(starts) => starts
            .iter()
            .any(|start| name.starts_with(start.as_bytes())),
        FileNames::Any => false,
    };
    if RUNTIMES.iter().any(is_named) {
        return recognise(file);
    }
    let in_any_file = RUNTIMES
        .iter()
        .filter(|kind| matches!(kind.file_names, FileNames::Any));
    let found = recognise_among(in_any_file, file)?;
    // A file has only one runtime, and one with frames comes first.
    recognise(file).or(Some(found))
}

fn recognise_among<'a>(
    kinds: impl IntoIterator<Item = &'a RuntimeKind>,
    file: &Elf,
) -> Option<Arc<RuntimeFile>> {
    if !file.is_64() {
        return None;
    }
    let exports = Dynamic::read(file).ok()?;
    for kind in kinds {
        if let Some(contents) = (kind.recognise)(file, &exports) {
            return Some(Arc::new(RuntimeFile {
                number: kind.number,
                contents,
                code: *file.segments(SegmentKind::Code).next()?,
            }));
        }
    }
    None
}
