//! Choosing a file format and writing it.

use std::io::{self, BufWriter, Write};
use std::path::Path;

use flate2::Compression;
use flate2::write::GzEncoder;

use super::{firefox, folded, html, pprof, svg};
use crate::{Error, Profile};

/// A file format that a profile can be written in.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Format {
    /// `.pb.gz`: pprof's protocol buffer, which alone keeps every measure and every label.
    Pprof,
    /// `.folded`: a line of text for each stack.
    Folded,
    /// `.html`: an interactive flame graph that needs no other file.
    Html,
    /// `.svg`: a flame graph as an image.
    Svg,
    /// `.json`: the Firefox Profiler's format, with threads and times.
    Firefox,
    /// `.json.gz`: the same, gzipped.
    FirefoxGzip,
}

const EXTENSIONS: [(&str, Format); 6] = [
    (".pb.gz", Format::Pprof),
    (".folded", Format::Folded),
    (".html", Format::Html),
    (".svg", Format::Svg),
    (".json", Format::Firefox),
    (".json.gz", Format::FirefoxGzip),
];

impl Format {
    /// The format that a file's extension asks for.
    pub fn from_path(path: &Path) -> Result<Self, Error> {
        let name = path.as_os_str().as_encoded_bytes();
        for (extension, format) in EXTENSIONS {
            if name.ends_with(extension.as_bytes()) {
                return Ok(format);
            }
        }
        Err(Error::UnknownExtension {
            path: path.to_owned(),
            known: known_extensions(),
        })
    }

    /// Whether the format can hold a profile that has a [`baseline`](Profile::baseline).
    pub fn can_compare(self) -> bool {
        matches!(self, Self::Folded | Self::Html | Self::Svg)
    }

    /// Writes a whole file, buffered, and flushes it. Equal profiles give equal bytes.
    pub fn write(self, profile: &Profile, out: &mut dyn Write) -> io::Result<()> {
        if profile.baseline.is_some() && !self.can_compare() {
            return Err(io::Error::new(
                io::ErrorKind::Unsupported,
                "the format cannot hold a comparison",
            ));
        }
        let mut out = BufWriter::new(out);
        match self {
            Self::Pprof => pprof::write(profile, &mut out)?,
            Self::Folded => folded::write(profile, &mut out)?,
            Self::Html => html::write(profile, &mut out)?,
            Self::Svg => svg::write(profile, &mut out)?,
            Self::Firefox => firefox::write(profile, &mut out)?,
            Self::FirefoxGzip => {
                let mut gzip = GzEncoder::new(&mut out, Compression::new(2));
                let mut buffered = BufWriter::new(&mut gzip);
                firefox::write(profile, &mut buffered)?;
                buffered.into_inner()?.try_finish()?;
            }
        }
        out.flush()
    }
}

/// The extensions as a phrase, for error messages.
fn known_extensions() -> String {
    let [others @ .., last] = EXTENSIONS.map(|(extension, _)| extension);
    format!("{} or {last}", others.join(", "))
}
