//! Names the frames that the in-process library has printed by file, offset and build id. They may be
//! anywhere in a log, behind whatever that puts at the start of a line, or several in one line.

use std::io::{self, Write};
use std::ops::Range;

use regex::bytes::{Captures, Regex};
use rustc_hash::FxHashMap;
use unspool_elf::{FileOffset, VirtualAddress};
use unspool_profile::printable;
use unspool_symbols::{
    CodeSegment, Line, Location, Note, Options, Origin, Request, name_addresses,
};

/// `#3  [NAME in ]PATH+0xADDRESS[ (build id ID)]`. `TEXT` stands for anything short of the
/// line's end or its next frame.
const FRAME: &str = r"(?ix-u)
    \# [0-9]+ [\ \t]+
    (?P<all>
        (?: [^/.\[\#\r\n] TEXT*? \ in\ )?
        (?P<place>
            (?P<path> TEXT+ ) \+0x (?P<address> [0-9a-f]{1,16} ) \b
            (?: [\ \t]* \( build [\ \t]+ id [\ \t]+ (?P<id> [0-9a-f]+ ) \) )?
        )
    )";
const TEXT: &str = r"(?: [^\#\r\n] | \#[^0-9\#\r\n] | \#[0-9]+[^0-9\#\s] )";

/// The ranges are in the log.
struct Frame {
    /// Where its `#` is.
    start: usize,
    /// What names are to replace.
    replaced: Range<usize>,
    /// From the path to the end of the build id.
    place: Range<usize>,
    /// The indices of its request, and of its location in that.
    request: usize,
    location: usize,
}

/// A text that may have frames in it.
pub(super) struct Log<'a> {
    text: &'a [u8],
    frames: Vec<Frame>,
    requests: Vec<Request>,
}

impl<'a> Log<'a> {
    pub(super) fn parse(text: &'a [u8]) -> Self {
        let mut log = Self {
            text,
            frames: Vec::new(),
            requests: Vec::new(),
        };
        let mut files = FxHashMap::default();
        let pattern = Regex::new(&FRAME.replace("TEXT", TEXT)).expect("it is well formed");
        for found in pattern.captures_iter(text) {
            let address = text_of(&found, "address").unwrap_or_default();
            let address = u64::from_str_radix(&address, 16).expect("it has up to 16 digits");
            let path = text_of(&found, "path").unwrap_or_default();
            let build_id = text_of(&found, "id").map(|id| id.to_ascii_lowercase());
            let request = *files
                .entry((path, build_id))
                .or_insert_with_key(|(path, build_id)| {
                    log.requests.push(request_for(path, build_id.clone()));
                    log.requests.len() - 1
                });
            let locations = &mut log.requests[request].locations;
            locations.push(Location::new(VirtualAddress(address)));
            let range_of = |name| found.name(name).map_or(0..0, |part| part.range());
            log.frames.push(Frame {
                start: found.get_match().start(),
                replaced: range_of("all"),
                place: range_of("place"),
                request,
                location: locations.len() - 1,
            });
        }
        log
    }

    pub(super) fn name(&mut self, options: &Options) -> Vec<Note> {
        name_addresses(&mut self.requests, options, |_| Origin::Search, |_, _| {})
    }

    /// How many of its frames have a name, and how many there are.
    pub(super) fn counts(&self) -> (u64, u64) {
        let all = self.requests.iter().flat_map(|request| &request.locations);
        let named = all.filter(|location| location.is_named());
        (named.count() as u64, self.frames.len() as u64)
    }

    /// Writes it with the names in place of the frames that have any. All else stays as it is.
    pub(super) fn write(&self, out: &mut dyn Write) -> io::Result<()> {
        let mut written = 0;
        for (index, frame) in self.frames.iter().enumerate() {
            let lines = &self.requests[frame.request].locations[frame.location].lines;
            for (depth, line) in lines.iter().enumerate() {
                match depth {
                    0 => out.write_all(&self.text[written..frame.replaced.start])?,
                    _ => out.write_all(&self.between_functions(index))?,
                }
                write_function(
                    line,
                    if depth + 1 < lines.len() {
                        " (inlined)"
                    } else {
                        ""
                    },
                    out,
                )?;
                if line.file.is_none() && lines.len() == 1 {
                    out.write_all(&[b" in ", &self.text[frame.place.clone()]].concat())?;
                }
                written = frame.replaced.end;
            }
        }
        out.write_all(&self.text[written..])?;
        out.flush()
    }

    /// A frame that has its line to itself gets a line like that for each function.
    fn between_functions(&self, index: usize) -> Vec<u8> {
        let frame = &self.frames[index];
        let previous = index
            .checked_sub(1)
            .map(|index| self.frames[index].replaced.end);
        let next = self.frames.get(index + 1).map(|next| next.start);
        let before = &self.text[previous.unwrap_or(0)..frame.start];
        let after = &self.text[frame.replaced.end..next.unwrap_or(self.text.len())];
        let is_end = |byte: &u8| matches!(byte, b'\n' | b'\r');
        let prefix = match before.iter().rposition(is_end) {
            Some(end) => Some(&before[end + 1..]),
            None => previous.is_none().then_some(before),
        };
        let suffix = match after.iter().position(is_end) {
            Some(end) if after[end..].starts_with(b"\r\n") => Some(after[..end + 2].to_vec()),
            Some(end) => Some(after[..=end].to_vec()),
            None => next.is_none().then(|| [after, b"\n"].concat()),
        };
        match prefix.zip(suffix) {
            Some((prefix, suffix)) => [&suffix, prefix, b"    "].concat(),
            None => b"; ".to_vec(),
        }
    }
}

fn text_of(found: &Captures<'_>, name: &str) -> Option<String> {
    Some(String::from_utf8_lossy(found.name(name)?.as_bytes()).into())
}

/// In the form in which the library prints a frame that it has named.
fn write_function(line: &Line, remark: &str, out: &mut dyn Write) -> io::Result<()> {
    let mut text = line.function.clone() + remark;
    match (&line.file, line.line) {
        (Some(file), Some(number)) => text += &format!(" at {file}:{number}"),
        (Some(file), None) => text += &format!(" at {file}"),
        (None, _) => {}
    }
    write!(out, "{}", printable(&text))
}

fn request_for(path: &str, build_id: Option<String>) -> Request {
    Request {
        segment: CodeSegment {
            path: path.into(),
            build_id,
            code_hash: None,
            addresses: 0..0,
            file_offset: FileOffset(0),
        },
        locations: Vec::new(),
    }
}
