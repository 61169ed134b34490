//! One function's source lines and instructions, with their samples.

use std::collections::{BTreeMap, BTreeSet};

use anyhow::Result;
use unspool_profile::{Frame, Function, Hot, Profile};

use super::calls::find_function;
use super::instructions::{self, Instruction};
use crate::output::report::{Costs, function_table, joined};
use crate::output::table::{self, Table};
use crate::output::{sources, terminal};

/// So many lines or instructions are shown on each side of one that has samples.
const CONTEXT: usize = 3;

/// The columns that a row needs apart from the name of what its instruction calls, and the least that the name gets.
const BESIDE_TARGET: usize = 70;
const SHORTEST_TARGET: usize = 30;

/// The value of the samples that were taken at a place, and of those that have it anywhere in their
/// stacks.
#[derive(Clone, Copy, Default)]
pub(super) struct Counts {
    pub(super) own: u64,
    pub(super) total: u64,
}

pub(super) struct SourceLine {
    pub(super) file: String,
    pub(super) number: u32,
    pub(super) text: Option<String>,
    pub(super) counts: Counts,
}

pub(super) struct AnnotatedInstruction {
    pub(super) file: String,
    pub(super) instruction: Instruction,
    /// It is known only of one that has samples.
    pub(super) line: Option<(String, u32)>,
    pub(super) counts: Counts,
}

pub(super) struct Annotation {
    pub(super) own: Hot,
    pub(super) source: Vec<SourceLine>,
    pub(super) instructions: Vec<AnnotatedInstruction>,
}

/// Where in the function a frame is.
#[derive(Clone)]
struct Place<'a> {
    frame: &'a Frame,
    line: Option<(&'a str, u32)>,
    /// Otherwise it is in a callee that was inlined there.
    is_innermost: bool,
}

impl Annotation {
    /// Without a `limit`, it has every instruction of the functions that hold its code.
    pub(super) fn of(profile: &Profile, name: &str, limit: usize) -> Result<Self> {
        let own = find_function(profile, name)?;
        let function = Function::from(&own);
        let places = Vec::from_iter(
            profile
                .frames
                .iter()
                .map(|frame| place_in(profile, frame, &function)),
        );
        let context = if limit == usize::MAX {
            usize::MAX
        } else {
            CONTEXT
        };
        Ok(Self {
            own,
            source: source_lines(profile, &sums(profile, &places, |place| place.line)),
            instructions: annotated_instructions(profile, &places, context),
        })
    }

    pub(super) fn lines(&self, profile: &Profile) -> Vec<String> {
        let costs = Costs::of(profile);
        let share = |count| {
            if count > 0 {
                costs.share(count)
            } else {
                String::new()
            }
        };
        let gap = |text: &str| {
            [
                String::new(),
                String::new(),
                text.into(),
                String::new(),
                String::new(),
            ]
        };
        let width = table::width_of(std::io::stdout());
        let mut sections = vec![function_table(
            profile,
            std::slice::from_ref(&self.own),
            width,
        )];
        for lines in self.source.chunk_by(|a, b| a.file == b.file) {
            let mut table = Table::new(["self", "total", "line", &lines[0].file, ""], 3);
            for (index, line) in lines.iter().enumerate() {
                if index > 0 && lines[index - 1].number + 1 < line.number {
                    table.push(gap("…"));
                }
                let text = line.text.clone().unwrap_or("(no text)".into());
                table.push([
                    share(line.counts.own),
                    share(line.counts.total),
                    line.number.to_string(),
                    text,
                    String::new(),
                ]);
            }
            sections.push(table.lines());
        }
        for rows in self.instructions.chunk_by(|a, b| a.file == b.file) {
            let mut table = Table::new(["self", "total", "address", &rows[0].file, "line"], 3);
            let targets = rows
                .iter()
                .map(|row| row.instruction.target_name.as_deref().unwrap_or_default());
            let targets = table::short_names(
                targets,
                width.saturating_sub(BESIDE_TARGET).max(SHORTEST_TARGET),
            );
            for (index, row) in rows.iter().enumerate() {
                let Instruction {
                    addresses, text, ..
                } = &row.instruction;
                if index > 0 && rows[index - 1].instruction.addresses.end != addresses.start {
                    table.push(gap("…"));
                }
                let (address, line) = (
                    format!("{:x}", addresses.start),
                    table::place(row.line.as_ref()),
                );
                table.push([
                    share(row.counts.own),
                    share(row.counts.total),
                    address,
                    match targets[index].as_str() {
                        "" => text.clone(),
                        target => format!("{text} <{target}>"),
                    },
                    line,
                ]);
            }
            sections.push(table.lines());
        }
        joined(sections)
    }
}

fn place_in<'a>(profile: &Profile, frame: &'a Frame, function: &Function) -> Option<Place<'a>> {
    // The functions are outermost first, and the lines innermost.
    let index = profile
        .functions_of(frame)
        .iter()
        .rev()
        .position(|each| each == function)?;
    let line = frame
        .lines
        .get(index)
        .and_then(|line| Some((line.file.as_deref()?, line.line?)));
    Some(Place {
        frame,
        line,
        is_innermost: index == 0,
    })
}

/// The counts of each key that the frames' `places` have.
fn sums<'a, K: Ord>(
    profile: &Profile,
    places: &[Option<Place<'a>>],
    key_of: impl Fn(&Place<'a>) -> Option<K>,
) -> BTreeMap<K, Counts> {
    let mut sums = BTreeMap::<K, Counts>::new();
    for sample in &profile.samples {
        let value = profile.value(sample);
        let key = |id: &unspool_profile::FrameId| {
            key_of(places[id.0 as usize].as_ref()?).filter(|_| value > 0)
        };
        let frames = &profile.stack(sample.stack).frames;
        if let Some(leaf) = frames.first()
            && places[leaf.index()]
                .as_ref()
                .is_some_and(|place| place.is_innermost)
            && let Some(key) = key(leaf)
        {
            sums.entry(key).or_default().own += value;
        }
        // A recursive function has one place several times.
        for key in BTreeSet::from_iter(frames.iter().filter_map(key)) {
            sums.entry(key).or_default().total += value;
        }
    }
    sums
}

fn source_lines(profile: &Profile, sums: &BTreeMap<(&str, u32), Counts>) -> Vec<SourceLine> {
    let mut all = Vec::new();
    for file in BTreeSet::from_iter(sums.keys().map(|&(file, _)| file)) {
        let text = sources::whole_file(profile, file);
        if text.is_empty() {
            terminal::note(format_args!(
                "the text of {file} is left out, since it is not here or may have changed"
            ));
        }
        let mut numbers = BTreeSet::new();
        for (&(_, number), _) in sums.range((file, 0)..=(file, u32::MAX)) {
            let around =
                number.saturating_sub(CONTEXT as u32)..=number.saturating_add(CONTEXT as u32);
            numbers.extend(around.filter(|near| (1..=text.len() as u32).contains(near)));
            numbers.insert(number);
        }
        all.extend(numbers.into_iter().map(|number| SourceLine {
            file: file.into(),
            number,
            text: text.get((number as usize).wrapping_sub(1)).cloned(),
            counts: sums.get(&(file, number)).copied().unwrap_or_default(),
        }));
    }
    all
}

fn annotated_instructions(
    profile: &Profile,
    places: &[Option<Place<'_>>],
    context: usize,
) -> Vec<AnnotatedInstruction> {
    let key_of = |place: &Place<'_>| {
        let frame = place.frame;
        // A profile from text has no addresses.
        let is_in_file =
            frame.code.mapping_name().is_none() && profile.mapping(frame.mapping).end != u64::MAX;
        is_in_file.then_some((frame.mapping.0, frame.address))
    };
    let sums = sums(profile, places, key_of);
    let lines = BTreeMap::from_iter(
        places
            .iter()
            .flatten()
            .filter_map(|place| Some((key_of(place)?, place.line?))),
    );

    let mut all = Vec::new();
    for id in BTreeSet::from_iter(sums.keys().map(|&(id, _)| id)) {
        let mapping = &profile.mappings[id as usize];
        let sampled = Vec::from_iter(
            sums.range((id, 0)..=(id, u64::MAX))
                .map(|(&(_, address), _)| address),
        );
        let mut rows = Vec::new();
        for instruction in instructions::around(mapping, &sampled).unwrap_or_else(|error| {
            terminal::note(format_args!("the instructions are left out: {error:#}"));
            Vec::new()
        }) {
            let keys = (id, instruction.addresses.start)..(id, instruction.addresses.end);
            let mut counts = Counts::default();
            for (_, each) in sums.range(keys.clone()) {
                counts.own += each.own;
                counts.total += each.total;
            }
            rows.push(AnnotatedInstruction {
                file: mapping.path.clone(),
                line: lines
                    .range(keys)
                    .next()
                    .map(|(_, &(file, line))| (file.into(), line)),
                instruction,
                counts,
            });
        }
        let with_samples =
            Vec::from_iter((0..rows.len()).filter(|&index| rows[index].counts.total > 0));
        for (index, row) in rows.into_iter().enumerate() {
            let next = with_samples.partition_point(|&other| other < index.saturating_sub(context));
            if with_samples
                .get(next)
                .is_some_and(|&other| other <= index.saturating_add(context))
            {
                all.push(row);
            }
        }
    }
    all
}
