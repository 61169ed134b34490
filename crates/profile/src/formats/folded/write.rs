//! From the model to folded text. A comparison's lines have two counts, the earlier one first.
//!
//! Every line spells out its names, so the text can be far larger than the profile. It is never
//! held in memory.

use std::cmp::Ordering;
use std::io::{self, Write};

use rustc_hash::FxHashSet;

use super::field::{field, last_field};
use super::line::billionths_in;
use super::prose::could_be_misread;
use crate::display::Caption;
use crate::formats::paths::{Path, Paths};
use crate::numbering::Numbering;
use crate::text::decimal;
use crate::{Error, Profile};

const TEXT_LIMIT: usize = 2 << 30;

pub(crate) fn write(profile: &Profile, out: &mut dyn Write) -> io::Result<()> {
    let Paths {
        captions,
        mut paths,
    } = Paths::new(profile);
    let fields = number_by_text(&captions, &mut paths);
    let paths = merge_equal(paths);
    check_size(&paths, &fields)?;

    // Readers that check the order compare whole lines as bytes, so `f (x) 6` comes before `f 5`.
    let mut lines = lines(profile, &paths, &fields);
    lines.sort_unstable_by(|a, b| a.compare(b, &fields));
    for line in &lines {
        for piece in line.pieces(0, &fields) {
            out.write_all(piece.as_bytes())?;
        }
        writeln!(out)?;
    }
    Ok(())
}

/// Makes each step an index into the fields that it returns. Distinct captions can have equal text,
/// as `a;b` and `a:b` do.
fn number_by_text(captions: &[Caption], paths: &mut [Path]) -> Vec<String> {
    let mut fields = Numbering::default();
    let mut as_caller = Vec::with_capacity(captions.len());
    let mut as_leaf = Vec::with_capacity(captions.len());
    for caption in captions {
        let text = field(caption);
        as_leaf.push(fields.number(last_field(&text).into_owned()));
        as_caller.push(fields.number(text));
    }
    for path in paths {
        let Some((leaf, callers)) = path.steps.split_last_mut() else {
            continue;
        };
        *leaf = as_leaf[*leaf as usize];
        for step in callers {
            *step = as_caller[*step as usize];
        }
    }
    fields.into_vec()
}

fn merge_equal(mut paths: Vec<Path>) -> Vec<Path> {
    paths.sort_unstable_by(|a, b| a.steps.cmp(&b.steps));
    let mut merged: Vec<Path> = Vec::with_capacity(paths.len());
    for path in paths {
        match merged.last_mut() {
            Some(last) if last.steps == path.steps => {
                last.count += path.count;
                last.cost += path.cost;
            }
            _ => merged.push(path),
        }
    }
    merged
}

fn check_size(paths: &[Path], fields: &[String]) -> io::Result<()> {
    let steps = paths.iter().flat_map(|path| &path.steps);
    let size: usize = steps.map(|&step| fields[step as usize].len() + 1).sum();
    if size > TEXT_LIMIT {
        return Err(io::Error::other(Error::TooLarge {
            what: "its folded text",
            limit: TEXT_LIMIT,
        }));
    }
    Ok(())
}

struct Line<'a> {
    /// Indices into the fields.
    steps: &'a [u32],
    /// All that follows the last field.
    end: String,
}

fn lines<'a>(profile: &Profile, paths: &'a [Path], fields: &[String]) -> Vec<Line<'a>> {
    let parts = profile.measure().parts();
    let in_billionths = |count: u64| u128::from(count) * billionths_in(parts);
    let sum = in_billionths(profile.total());
    let with_frames = paths.iter().filter(|path| path.steps.len() > 1);
    let threads_with_frames: FxHashSet<_> = with_frames.map(|path| path.steps[0]).collect();

    let mut lines = Vec::with_capacity(paths.len());
    for path in paths {
        let mut end = String::new();
        // The reader could take `Web Content 12` for a title, but never `Web Content; 12`.
        if let [thread] = path.steps[..]
            && !threads_with_frames.contains(&thread)
            && could_be_misread(&fields[thread as usize], in_billionths(path.count), sum)
        {
            end.push(';');
        }
        if profile.baseline.is_some() {
            end += &format!(" {}", count_text(path.cost.before.round() as u64, parts));
        }
        end += &format!(" {}", count_text(path.count, parts));
        lines.push(Line {
            steps: &path.steps,
            end,
        });
    }
    lines
}

fn count_text(count: u64, parts: u64) -> String {
    let text = decimal(count, parts);
    match text.split_once('.') {
        // `1.234` could be read as 1234, but `1.2340` cannot.
        Some((_, fraction)) if fraction.len() == 3 => text + "0",
        _ => text,
    }
}

impl Line<'_> {
    /// Its text after the first `skipped` fields.
    fn pieces<'s>(&'s self, skipped: usize, fields: &'s [String]) -> impl Iterator<Item = &'s str> {
        let steps = self.steps.iter().enumerate().skip(skipped);
        let pieces = steps.flat_map(|(index, &step)| {
            let separator = if index == 0 { "" } else { ";" };
            [separator, &fields[step as usize]]
        });
        pieces.chain([self.end.as_str()])
    }

    /// Compares two lines by their bytes, without reading the fields that they both start with.
    fn compare(&self, other: &Self, fields: &[String]) -> Ordering {
        let pairs = self.steps.iter().zip(other.steps);
        let shared = pairs.take_while(|(a, b)| a == b).count();
        let own_bytes = self.pieces(shared, fields).flat_map(str::bytes);
        let other_bytes = other.pieces(shared, fields).flat_map(str::bytes);
        own_bytes.cmp(other_bytes)
    }
}
