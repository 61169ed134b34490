//! Names a function as PHP's own backtrace does, but always with `::` after its class.

use crate::script::layout::{SCRIPT_FILE, SCRIPT_NAME, SCRIPT_OWNER};
use crate::script::{Function, Lines, Parts};

pub(super) fn describe(parts: &Parts) -> Function {
    let name = match (parts.text(SCRIPT_OWNER), parts.text(SCRIPT_NAME)) {
        (Some(class), Some(name)) => format!("{class}::{name}"),
        (None, Some(name)) => name,
        // The code of a file, outside its functions.
        (_, None) => "{main}".into(),
    };
    Function {
        name,
        file: parts.text(SCRIPT_FILE),
        lines: Lines::Positions,
    }
}
