//! Two profiles side by side in their default measures, matched by the names of their functions.

mod changes;
mod comparison;
mod cost;
mod labels;
mod merge;
mod names;
mod noise;
mod scale;

pub use changes::Change;
pub use comparison::Comparison;
pub(crate) use cost::{Cost, FALSE_ALARMS, RUN_TO_RUN, samples_with_costs, total_cost};
pub use scale::Normalization;
