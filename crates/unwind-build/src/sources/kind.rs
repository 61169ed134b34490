//! The list of sources, and how far each is trusted.

/// Where rules come from, most trusted first. Where two describe the same code, the first wins.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum SourceKind {
    /// Replacements for the rules of other sources that are known to be untrue.
    Corrections,
    /// It comes before Go's own `.debug_frame`, which knows nothing of the frame pointer or of
    /// stack switches.
    Go,
    EhFrame,
    DebugFrame,
    SFrame,
    /// Rules that are deduced from the code that no section describes.
    Instructions,
}

impl SourceKind {
    /// The sources that are sections of a file.
    pub(crate) const SECTIONS: [Self; 4] =
        [Self::Go, Self::EhFrame, Self::DebugFrame, Self::SFrame];

    /// The name that users see.
    pub(crate) fn name(self) -> &'static str {
        match self {
            Self::Corrections => "corrections",
            Self::Go => ".gopclntab",
            Self::EhFrame => ".eh_frame",
            Self::DebugFrame => ".debug_frame",
            Self::SFrame => ".sframe",
            Self::Instructions => "instructions",
        }
    }

    /// Whether its rules are just what a compiler or an assembler has written.
    pub(crate) fn has_stated_rules(self) -> bool {
        matches!(self, Self::EhFrame | Self::DebugFrame | Self::SFrame)
    }
}

/// What a source reports after reading.
#[derive(Default)]
pub(crate) struct Totals {
    /// Its length, decompressed.
    pub(crate) bytes: u64,
    /// How many of its records were damaged and skipped.
    pub(crate) damaged: usize,
}
