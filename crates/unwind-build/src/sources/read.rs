//! Leads from each kind of source to its reader.

use unspool_elf::{Elf, Result};

use super::{SourceKind, Totals, cfi, corrections, gaps, go, sframe};
use crate::builder::Builder;

/// Adds what `source` says of `file`, whose separate debug file is `debug`. `None` if the file has
/// no such source.
pub(crate) fn read(
    source: SourceKind,
    file: &Elf,
    debug: Option<&Elf>,
    builder: &mut Builder,
) -> Result<Option<Totals>> {
    builder.source = source;
    match source {
        SourceKind::Go => Ok(go::read(file, builder)),
        SourceKind::EhFrame => cfi::read_eh_frame(file, builder),
        SourceKind::DebugFrame => match debug {
            Some(debug) if file.section(".debug_frame").is_none() => {
                cfi::read_debug_frame(debug, builder)
            }
            _ => cfi::read_debug_frame(file, builder),
        },
        SourceKind::SFrame => sframe::read(file, builder),
        SourceKind::Instructions => gaps::read(file, builder).map(Some),
        SourceKind::Corrections => {
            corrections::apply(file, builder);
            Ok(None)
        }
    }
}
