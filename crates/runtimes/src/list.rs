//! Every language runtime. Those that have a half in the kernel are also listed in `bpf/runtimes/list.h`.

use std::path::Path;
use std::sync::Arc;

use unspool_elf::{Dynamic, Elf, SegmentKind};

use crate::file::{RuntimeFile, RuntimeKind};
use crate::{hotspot, perl, php, publishers, python, ruby, v8};

const RUNTIMES: &[RuntimeKind] = &[
    python::KIND,
    hotspot::KIND,
    v8::KIND,
    ruby::KIND,
    php::KIND,
    perl::KIND,
    publishers::KIND,
];

/// What `file` holds of a runtime. This reads the file.
pub fn recognise(file: &Elf) -> Option<Arc<RuntimeFile>> {
    if !file.is_64() {
        return None;
    }
    let exports = Dynamic::read(file).ok()?;
    for kind in RUNTIMES {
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

/// Whether a file is worth [`recognise`] as soon as it is mapped. Any other waits for its first
/// sample.
pub fn is_likely(path: &Path) -> bool {
    let name = path.file_name().unwrap_or_default().as_encoded_bytes();
    let name = name.strip_prefix(b"lib").unwrap_or(name);
    let mut starts = RUNTIMES.iter().flat_map(|kind| kind.file_names);
    starts.any(|start| name.starts_with(start.as_bytes()))
}
