//! What counts as one function when costs are added up.

use std::fmt;

use crate::display::{Caption, Kind, functions_in};
use crate::numbering::Numbering;
use crate::{Frame, Profile, printable};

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

impl Profile {
    /// The functions that a frame is shown as, outermost first.
    pub fn functions_of(&self, frame: &Frame) -> Vec<Function> {
        let shown = functions_in(self, frame).into_iter();
        shown.map(|shown| Function::of(shown.caption)).collect()
    }

    /// The same functions, each with its line where that is known: `parse (app.c:12)`.
    pub fn places_of(&self, frame: &Frame) -> Vec<String> {
        let mut places = Vec::new();
        for shown in functions_in(self, frame) {
            let place = shown.source.and_then(|source| {
                let file = source.file.as_deref()?.rsplit('/').next()?;
                Some(format!("{} ({file}:{})", source.function, source.line?))
            });
            places.push(place.map_or(shown.caption.name, |place| printable(&place).to_string()));
        }
        places
    }

    /// Every function, and for each frame the numbers of its own, outermost first.
    pub(super) fn numbered_functions(&self) -> (Numbering<Function>, Vec<Vec<u32>>) {
        let mut functions = Numbering::default();
        let mut by_frame = Vec::with_capacity(self.frames.len());
        for frame in &self.frames {
            let shown = self.functions_of(frame).into_iter();
            by_frame.push(shown.map(|function| functions.number(function)).collect());
        }
        (functions, by_frame)
    }
}
