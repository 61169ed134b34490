//! What an executable or a library of Perl says of itself.

use std::ops::Range;

use unspool_elf::{Dynamic, Elf, SegmentKind};

use super::layout::Config;
use crate::tls::Tls;

/// The functions that C calls to run Perl.
const ENTRIES: [&str; 3] = ["Perl_call_sv", "Perl_eval_sv", "Perl_amagic_call"];
/// An interpreter has a `struct stat` before `PL_top_env`.
const STAT_BYTES: u64 = if cfg!(target_arch = "aarch64") {
    128
} else {
    144
};
/// glibc's `specific_1stblock`. On arm64 its distance from the thread pointer changes with glibc.
const KEY_VALUES: u16 = if cfg!(target_arch = "aarch64") {
    0
} else {
    0x310
};

/// The numbers of the ops that matter.
#[derive(Clone, Copy)]
pub(super) struct Ops {
    /// `OP_NEXTSTATE` and `OP_SCOPE`.
    pub(super) statement: u16,
    pub(super) scope: u16,
}

/// Its addresses are link-time ones.
pub(super) struct PerlBuild {
    pub(super) config: Config,
    pub(super) ops: Ops,
    pub(super) code: Range<u64>,
    /// The loop, and the one that a build for debugging uses.
    pub(super) loops: [Range<u64>; 2],
    pub(super) entries: [Range<u64>; 3],
    /// `perl_run`, which runs the main program.
    pub(super) run: Range<u64>,
}

impl PerlBuild {
    /// `None` if we cannot read Perl 5.`release`.
    pub(super) fn examine(file: &Elf, exports: &Dynamic<'_>, release: u8) -> Option<Self> {
        let (statement, stack, jump_buffer, statement_op) = match release {
            32 => (224, 240, 632, 195),
            34 | 36 => (208, 224, 616, 195),
            38 | 40 => (208, 224, 632, 198),
            42 | 44 => (208, 224, 632, 202),
            _ => return None,
        };
        let code = |name| exports.export(name).unwrap_or_default();
        let address = |name| Some(exports.export(name)?.start);
        let mut config = Config {
            has_file_globs: address("perl_clone").is_none().into(),
            has_extra_in_body: (release >= 36).into(),
            call_op: statement_op - 11,
            ..Config::default()
        };
        if let Some(current_statement) = address("PL_curcop") {
            config.statement = current_statement;
            config.op = address("PL_op")?;
            config.stack = address("PL_curstackinfo")?;
            config.jump_buffer = address("PL_top_env")?;
        } else {
            config.statement = statement;
            config.op = 8;
            config.stack = stack;
            config.jump_buffer = jump_buffer + STAT_BYTES;
            config.first_interpreter = address("PL_curinterp")?;
            if let Some(variable) = address("PL_current_context") {
                config.own_interpreter = variable;
                config.tls = Tls::of(file, exports)?;
            } else if let Some(key) = address("PL_thr_key").filter(|_| exports.needs_glibc()) {
                config.thread_key = key;
                config.key_values = KEY_VALUES;
            }
        }
        Some(Self {
            config,
            ops: Ops {
                statement: statement_op,
                scope: statement_op + 5,
            },
            code: file.segments(SegmentKind::Code).next()?.addresses(),
            loops: ["Perl_runops_standard", "Perl_runops_debug"].map(code),
            entries: ENTRIES.map(code),
            run: code("perl_run"),
        })
    }

    /// Its config in a process that has loaded it with `bias`.
    pub(super) fn config_at(&self, bias: u64) -> Config {
        let mut config = self.config;
        config.tls = config.tls.relocated(bias);
        let addresses = if config.first_interpreter == 0 {
            vec![
                &mut config.op,
                &mut config.statement,
                &mut config.stack,
                &mut config.jump_buffer,
            ]
        } else {
            vec![&mut config.first_interpreter, &mut config.thread_key]
        };
        for address in addresses {
            *address = address.wrapping_add(bias);
        }
        config
    }
}
