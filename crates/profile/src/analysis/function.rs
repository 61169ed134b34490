//! What counts as one function when costs are added up.

use std::fmt;

use crate::display::{Caption, Kind};

/// A function, in whichever file it is and whether it was inlined or called.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Function {
    /// Its name, already [`printable`](crate::printable).
    pub name: String,
    /// Whether it is the kernel's. A user function of the same name is another function.
    pub kernel: bool,
}

impl Function {
    pub(crate) fn of(caption: Caption) -> Self {
        Self {
            name: caption.name,
            kernel: caption.kind == Kind::Kernel,
        }
    }
}

/// As tables show it: `parse`, or `vfs_read [kernel]`.
impl fmt::Display for Function {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        out.write_str(&self.name)?;
        if self.kernel {
            out.write_str(" [kernel]")?;
        }
        Ok(())
    }
}
