//! Names the frames that the in-process library has printed by file, offset and build id. They may be
//! anywhere in a log, behind whatever that puts at the start of a line.

use std::io::{self, Write};

use rustc_hash::FxHashMap;
use unspool_elf::{FileOffset, VirtualAddress};
use unspool_profile::printable;
use unspool_symbols::{
    CodeSegment, Line, Location, Note, Options, Origin, Request, name_addresses,
};

/// `PREFIX#3  [NAME in ]PATH+0xADDRESS[ (build id ID)]SUFFIX`
struct Frame<'a> {
    prefix: &'a str,
    /// With the spaces after it.
    number: &'a str,
    path: &'a str,
    address: u64,
    build_id: Option<String>,
    /// From the path to the end of the build id.
    place: &'a str,
    suffix: &'a str,
}

fn split_digits(text: &str, radix: u32) -> (&str, &str) {
    text.split_at(
        text.find(|next: char| !next.is_digit(radix))
            .unwrap_or(text.len()),
    )
}

impl<'a> Frame<'a> {
    fn parse(line: &'a str) -> Option<Self> {
        let plus = line.rfind("+0x").or_else(|| line.rfind("+0X"))?;
        let (address, after) = split_digits(&line[plus + 3..], 16);
        let (mut build_id, mut suffix) = (None, after);
        if let Some((before, rest)) = after.split_once('(')
            && let Some((inside, rest)) = rest.split_once(')')
            && let [build, id, digits] = inside.split_whitespace().collect::<Vec<_>>()[..]
            && before.trim().is_empty()
            && build.eq_ignore_ascii_case("build")
            && id.eq_ignore_ascii_case("id")
        {
            (build_id, suffix) = (Some(digits.to_ascii_lowercase()), rest);
        }

        let (start, body) = line[..plus].match_indices('#').find_map(|(start, _)| {
            let (digits, rest) = split_digits(&line[start + 1..plus], 10);
            let body = rest.trim_start();
            (!digits.is_empty() && body.len() < rest.len()).then_some((start, body))
        })?;
        let path = match body.split_once(" in ") {
            Some((_, path)) if !body.starts_with(['/', '.', '[']) => path,
            _ => body,
        };
        Some(Self {
            prefix: &line[..start],
            number: &line[start..plus - body.len()],
            path,
            address: u64::from_str_radix(address, 16).ok()?,
            build_id,
            place: &line[plus - path.len()..line.len() - suffix.len()],
            suffix,
        })
    }

    /// In the form in which the library prints a frame that it has named.
    fn write(&self, lines: &[Line], out: &mut dyn Write) -> io::Result<()> {
        for (depth, line) in lines.iter().enumerate() {
            let mut text = line.function.clone();
            if depth + 1 < lines.len() {
                text += " (inlined)";
            }
            match (&line.file, line.line) {
                (Some(file), Some(number)) => text += &format!(" at {file}:{number}"),
                (Some(file), None) => text += &format!(" at {file}"),
                (None, _) if lines.len() == 1 => text += &format!(" in {}", self.place),
                (None, _) => {}
            }
            let number = if depth == 0 { self.number } else { "    " };
            let whole = format!("{}{number}{text}{}", self.prefix, self.suffix);
            writeln!(out, "{}", shown(&whole))?;
        }
        Ok(())
    }
}

/// A log holds whatever its program has printed.
fn shown(line: &str) -> String {
    let columns: Vec<_> = line.split('\t').map(printable).collect();
    columns.join("\t")
}

/// A frame, and the indices of its request and of its location in that.
type Requested<'a> = (Frame<'a>, usize, usize);

/// A text with frames in it.
pub(super) struct Log<'a> {
    lines: Vec<(&'a str, Option<Requested<'a>>)>,
    requests: Vec<Request>,
}

impl<'a> Log<'a> {
    /// `None` if it has no frame to name.
    pub(super) fn parse(text: &'a str) -> Option<Self> {
        let mut log = Self {
            lines: Vec::new(),
            requests: Vec::new(),
        };
        let mut files = FxHashMap::default();
        for line in text.lines().flat_map(|line| line.split('\r')) {
            let frame = Frame::parse(line).map(|frame| {
                let index = *files
                    .entry((frame.path, frame.build_id.clone()))
                    .or_insert_with(|| {
                        log.requests.push(request_for(&frame));
                        log.requests.len() - 1
                    });
                let locations = &mut log.requests[index].locations;
                locations.push(Location::new(VirtualAddress(frame.address)));
                (frame, index, locations.len() - 1)
            });
            log.lines.push((line, frame));
        }
        (!log.requests.is_empty()).then_some(log)
    }

    pub(super) fn name(&mut self, options: &Options) -> Vec<Note> {
        name_addresses(&mut self.requests, options, |_| Origin::Search, |_, _| {})
    }

    /// How many of its frames have a name, and how many there are.
    pub(super) fn counts(&self) -> (u64, u64) {
        let all = self.requests.iter().flat_map(|request| &request.locations);
        let named = all.clone().filter(|location| location.is_named());
        (named.count() as u64, all.count() as u64)
    }

    pub(super) fn write(&self, out: &mut dyn Write) -> io::Result<()> {
        for (line, frame) in &self.lines {
            match frame {
                Some((frame, request, index))
                    if self.requests[*request].locations[*index].is_named() =>
                {
                    frame.write(&self.requests[*request].locations[*index].lines, out)?;
                }
                _ => writeln!(out, "{}", shown(line))?,
            }
        }
        out.flush()
    }
}

fn request_for(frame: &Frame<'_>) -> Request {
    Request {
        segment: CodeSegment {
            path: frame.path.into(),
            build_id: frame.build_id.clone(),
            code_hash: None,
            addresses: 0..0,
            file_offset: FileOffset(0),
        },
        locations: Vec::new(),
    }
}
