//! What an executable or a library of Ruby says of itself. It exports nothing of its structures, so
//! their offsets go by its release.

use std::ops::Range;
use std::sync::{Arc, OnceLock};

use unspool_elf::{Dynamic, Elf, SegmentKind};
use unspool_unwind_build::Outline;

use super::layout::{Config, RUBY_CLASS_HAS_ARRAY, RUBY_CLASS_HAS_FIELDS, RUBY_CLASS_HAS_TABLE};
use crate::tls::Tls;

/// `vm_exec_core` has the code of every instruction. No other function near it is this large.
const LEAST_CORE_BYTES: u64 = 12 << 10;

/// Its addresses are link-time ones.
#[derive(Clone)]
pub(super) struct RubyBuild {
    pub(super) config: Config,
    /// `ruby_current_vm_ptr`, from which the shapes of 3.2 are found.
    pub(super) vm: u64,
    pub(super) code: Range<u64>,
    pub(super) data: Vec<Range<u64>>,
    /// `rb_vm_exec`, and `vm_exec_core`, which that calls to run instructions.
    pub(super) execute: Range<u64>,
    pub(super) core: Range<u64>,
    /// Where `data` points to the table of symbols, once a process has shown that.
    pub(super) symbols: Arc<OnceLock<u64>>,
}

impl RubyBuild {
    /// `None` for a release that we cannot read.
    pub(super) fn examine(file: &Elf, exports: &Dynamic<'_>, release: (u32, u32)) -> Option<Self> {
        let (class_style, class_attached, body_parent) = match release {
            (3, 1) => (RUBY_CLASS_HAS_TABLE, 0, 0),
            (3, 2) => (RUBY_CLASS_HAS_ARRAY, 0, 0),
            (3, 3) => (RUBY_CLASS_HAS_FIELDS, 128, 0),
            (3, 4) => (RUBY_CLASS_HAS_FIELDS, 128, 160),
            (4, 0) => (RUBY_CLASS_HAS_FIELDS, 136, 168),
            _ => return None,
        };
        let (execute, core) = find_loop(file, exports)?;
        let data = file.segments(SegmentKind::Data);
        Some(Self {
            config: Config {
                tls: Tls::of(file, exports)?,
                frame_bytes: if release < (3, 3) { 64 } else { 56 },
                string_embedded: if release < (3, 2) { 16 } else { 24 },
                body_lines: if release < (3, 2) { 120 } else { 112 },
                body_parent,
                class_style,
                class_name: 152,
                class_attached,
                singleton: if release < (3, 4) { 1 << 12 } else { 1 << 13 },
            },
            vm: exports
                .export("ruby_current_vm_ptr")
                .unwrap_or_default()
                .start,
            code: file.segments(SegmentKind::Code).next()?.addresses(),
            data: data.map(|segment| segment.addresses()).collect(),
            execute,
            core,
            symbols: Arc::default(),
        })
    }
}

/// `rb_vm_exec` and `vm_exec_core`. From 3.3 neither is exported, but `rb_iseq_eval` calls the one,
/// which calls the other, perhaps through a third.
fn find_loop(file: &Elf, exports: &Dynamic<'_>) -> Option<(Range<u64>, Range<u64>)> {
    let outline = Outline::read(file)?;
    let candidates = match exports.export("rb_vm_exec") {
        Some(execute) => vec![execute],
        None => outline.callees(&exports.export("rb_iseq_eval")?),
    };
    let mut reached = Vec::from_iter(candidates.into_iter().map(|code| (code.clone(), code)));
    for _ in 0..2 {
        let mut further = Vec::new();
        for (execute, caller) in &reached {
            let callees = outline.callees(caller).into_iter();
            further.extend(callees.map(|callee| (execute.clone(), callee)));
        }
        let size = |code: &Range<u64>| code.end - code.start;
        let largest = further.iter().max_by_key(|(_, callee)| size(callee))?;
        if size(&largest.1) >= LEAST_CORE_BYTES {
            return Some(largest.clone());
        }
        reached = further;
    }
    None
}
