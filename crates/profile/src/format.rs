//! Choosing a file format and writing it.

use std::io::{self, BufWriter, Write};
use std::path::Path;

use crate::{Error, Profile, folded, html, pprof, svg};

/// A file format that a profile can be written in.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Format {
    /// `.pb.gz`: pprof's protocol buffer, the only format that can be read back.
    Pprof,
    /// `.folded`: a line of text for each stack.
    Folded,
    /// `.html`: an interactive flame graph that needs no other file.
    Html,
    /// `.svg`: a flame graph as an image.
    Svg,
}

const EXTENSIONS: [(&str, Format); 4] =
    [(".pb.gz", Format::Pprof), (".folded", Format::Folded), (".html", Format::Html), (".svg", Format::Svg)];

const FIREFOX_EXTENSIONS: [&str; 2] = [".json", ".json.gz"];

impl Format {
    /// The format that a file's extension asks for.
    pub fn from_path(path: &Path) -> Result<Self, Error> {
        let ends_in = |extension: &str| path.as_os_str().as_encoded_bytes().ends_with(extension.as_bytes());
        match EXTENSIONS.into_iter().find(|(extension, _)| ends_in(extension)) {
            Some((_, format)) => Ok(format),
            None if FIREFOX_EXTENSIONS.into_iter().any(ends_in) => Err(Error::FirefoxFormat(path.to_owned())),
            None => Err(Error::UnknownExtension(path.to_owned())),
        }
    }

    /// Writes a whole file, buffered, and flushes it. Equal profiles give equal bytes.
    pub fn write(self, profile: &Profile, out: &mut dyn Write) -> io::Result<()> {
        let mut out = BufWriter::new(out);
        match self {
            Self::Pprof => pprof::write(profile, &mut out)?,
            Self::Folded => folded::write(profile, &mut out)?,
            Self::Html => html::write(profile, &mut out)?,
            Self::Svg => svg::write(profile, &mut out)?,
        }
        out.flush()
    }
}

/// The extensions as a phrase, for error messages.
pub(crate) fn known_extensions() -> String {
    let [others @ .., last] = EXTENSIONS.map(|(extension, _)| extension);
    format!("{} or {last}", others.join(", "))
}
