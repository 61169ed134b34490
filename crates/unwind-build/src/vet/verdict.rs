//! Decides how much of a walk to believe.

use unspool_unwind::{Cut, End, Frame};

use super::site::{Plausibility, Site};

/// The part of a walk that is believed.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Verdict {
    /// How many frames, from the leaf.
    pub frames: usize,
    /// How the stack ends.
    pub end: End,
    /// Whether a step between those frames was an inference.
    pub inferred: bool,
}

/// Judges a walk that found `frames` and ended with `end`. `site_of` is called for each frame in
/// turn, until the verdict is clear; it fails with [`Cut::UnknownMapping`] for an address that is
/// not code.
pub fn vet(
    frames: impl ExactSizeIterator<Item = Frame>,
    end: End,
    mut site_of: impl FnMut(Frame) -> Result<Site, Cut>,
) -> Verdict {
    let mut inferred = false;
    let mut last_step_inferred = false;
    let count = frames.len();
    for (index, frame) in frames.enumerate() {
        let cut = |cut| Verdict {
            frames: index,
            end: End::Cut(cut),
            inferred,
        };
        // An impossible frame is the fault of the step that led to it.
        let reason = if last_step_inferred {
            Cut::NoRule
        } else {
            Cut::BadReturnAddress
        };
        let impossible = cut(reason);
        let site = match site_of(frame) {
            Ok(site) => site,
            Err(Cut::UnknownMapping) if index > 0 => return impossible,
            Err(reason) => return cut(reason),
        };
        match site.plausibility {
            Plausibility::Possible => {}
            // Any function pointer on the stack looks planted, so only a stated rule may lead to
            // one.
            Plausibility::Planted if !last_step_inferred => {
                return Verdict {
                    frames: index + 1,
                    end: End::Root,
                    inferred,
                };
            }
            Plausibility::Planted | Plausibility::Impossible => return impossible,
        }
        inferred |= last_step_inferred;
        last_step_inferred = site.inferred;
    }
    Verdict {
        frames: count,
        end,
        inferred,
    }
}
