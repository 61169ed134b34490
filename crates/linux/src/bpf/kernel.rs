//! What is known of the running kernel's structures and helpers, as BTF to relocate the walker with.

use super::btf::{self, Btf};
use super::kernel_types::KernelTypes;
use super::restate::{self, Field};
use super::survey::REGISTER_BYTES;
use super::{guard, helpers};
use crate::error::{Context, Result};

/// Where that knowledge comes from.
pub(super) enum Kernel {
    /// It has BTF.
    Described,
    /// It has none, and these fields have been found.
    Surveyed(Vec<Field>),
}

impl Kernel {
    /// Those of its types that are among the walker's `own`.
    pub(super) fn types(&self, own: &[u8]) -> Result<aya_obj::btf::Btf> {
        const ACTION: &str = "read the kernel's BTF";
        let mut missing = helpers::missing();
        let types = match self {
            Self::Described => {
                let all = KernelTypes::read().cannot(ACTION)?;
                let all = Btf::parse(all.bytes())
                    .ok_or("its form is unknown")
                    .cannot(ACTION)?;
                guard::check_ring_lock(&all)?;
                btf::trim(&all, own)
            }
            Self::Surveyed(fields) => {
                missing.extend(helpers::TYPED);
                restate::with_only(own, fields, REGISTER_BYTES as u32)
            }
        };
        let types = types
            .and_then(|types| restate::hide_enumerators(&types, &missing))
            .ok_or("it is damaged")
            .cannot(ACTION)?;
        aya_obj::btf::Btf::parse(&types, Default::default()).cannot(ACTION)
    }
}
