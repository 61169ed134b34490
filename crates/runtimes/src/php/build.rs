//! What an executable or a library of PHP says of itself.

use std::ops::Range;

use memchr::memmem;
use unspool_elf::{Dynamic, Elf, SegmentKind};
use unspool_unwind_build::Outline;

use super::layout::Config;
use crate::tls::Tls;

/// The functions that enter the loop.
const ENTRIES: [&str; 3] = [
    "zend_execute",
    "zend_call_function",
    "zend_generator_resume",
];

pub(super) struct PhpBuild {
    /// With link-time addresses, as are the others.
    pub(super) config: Config,
    /// `execute_ex`, and the part of it that the compiler has set apart as cold.
    pub(super) execute: [Range<u64>; 2],
    pub(super) entries: [Range<u64>; 3],
}

impl PhpBuild {
    /// `None` for a release that we cannot read.
    pub(super) fn examine(file: &Elf, exports: &Dynamic<'_>, execute: Range<u64>) -> Option<Self> {
        let mut config = offsets_of(api_number(file)?)?;
        if let Some(globals) = exports.export("executor_globals") {
            config.globals = globals.start;
        } else {
            config.globals = exports.export("executor_globals_offset")?.start;
            config.tls = Tls::of(file, exports)?;
        }
        let cold = Outline::read(file).and_then(|outline| outline.cold_part(&execute));
        Some(Self {
            config,
            execute: [execute, cold.unwrap_or_default()],
            entries: ENTRIES.map(|name| exports.export(name).unwrap_or_default()),
        })
    }
}

/// Nothing that PHP exports states its release. But it has a text such as `API20220829,NTS`, with
/// which it checks that an extension was built for it.
fn api_number(file: &Elf) -> Option<u32> {
    let segments = file.segments(SegmentKind::ReadOnly);
    for segment in segments.chain(file.segments(SegmentKind::Code)) {
        let bytes = file.source().borrow(segment.offset, segment.size).ok()?;
        for start in memmem::find_iter(&bytes, b"API20") {
            if let Some([digits @ .., b',']) = bytes.get(start + 3..start + 12)
                && let Ok(number) = String::from_utf8_lossy(digits).parse()
            {
                return Some(number);
            }
        }
    }
    None
}

fn offsets_of(api_number: u32) -> Option<Config> {
    let (globals_frame, function_op_count, function_ops, function_file) = match api_number {
        20190902 => (488, 60, 64, 136),            // 7.4
        20200930 | 20210902 => (488, 68, 72, 144), // 8.0 and 8.1
        20220829 => (488, 80, 88, 152),            // 8.2
        20230831 => (488, 76, 80, 144),            // 8.3
        20240924 => (488, 96, 104, 168),           // 8.4
        20250925 => (512, 96, 104, 168),           // 8.5
        _ => return None,
    };
    let (generator_frame, generator_parent) = match api_number {
        20190902 => (64, 160),
        _ => (56, 152),
    };
    Some(Config {
        globals_frame,
        function_op_count,
        function_ops,
        function_file,
        generator_frame,
        generator_parent,
        ..Config::default()
    })
}
