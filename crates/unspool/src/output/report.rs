//! A profile as text: its totals, and tables of its hottest functions, lines and threads.

use std::cmp::Reverse;
use std::collections::{BTreeMap, BTreeSet};
use std::path::Path;

use unspool_profile::{Function, Hot, Profile, Sample, counted, printable};

use super::table::{self, Table, share, short_names};
use super::{sources, waits};

/// The most that a place, or a thread's name, takes of a row.
const LONGEST_PLACE: usize = 60;
/// The most that a function's name takes beside a line, which needs room for its text.
const LONGEST_NAME_BY_LINE: usize = 40;

#[derive(clap::Args)]
#[group(skip)]
pub(crate) struct Options {
    /// How many functions to show, and half as many lines and threads; 0 shows all
    #[arg(short = 'n', long, value_name = "COUNT", default_value_t = 20)]
    limit: usize,
    /// What to rank functions and lines by
    #[arg(long, value_enum, default_value_t = Order::Own)]
    sort: Order,
}

impl Options {
    /// The functions and the lines to show.
    pub(crate) fn choose(&self, profile: &Profile) -> (Vec<Hot>, Vec<Hot>) {
        let limit = self.limit();
        let (functions, mut lines) = profile.hottest_functions_and_lines();
        let functions = self.sort.first(functions, limit);
        lines.retain(|hot| hot.self_count > 0 || matches!(self.sort, Order::Total));
        // Where no file is known, as in folded text, a table of unknown lines would say nothing.
        if lines.iter().all(|hot| hot.file.is_none()) {
            lines.clear();
        }
        (functions, self.sort.first(lines, limit.div_ceil(2)))
    }

    /// The most rows to show.
    pub(crate) fn limit(&self) -> usize {
        if self.limit == 0 {
            usize::MAX
        } else {
            self.limit
        }
    }
}

#[derive(Clone, Copy, clap::ValueEnum)]
enum Order {
    /// Their own cost
    #[value(name = "self")]
    Own,
    /// Their cost with all that they call
    Total,
}

impl Order {
    /// `rows` come in the order of their own cost.
    fn first(self, mut rows: Vec<Hot>, limit: usize) -> Vec<Hot> {
        if matches!(self, Self::Total) {
            rows.sort_by_key(|hot| Reverse(hot.total_count));
        }
        rows.truncate(limit);
        rows
    }
}

/// The lines of the whole report. It adds the sources that it shows to the profile.
pub(crate) fn report(profile: &mut Profile, options: &Options) -> Vec<String> {
    let mut sections = vec![[heading(profile), other_measures(profile), caveats(profile)].concat()];
    sections.extend(functions_and_lines(profile, options));
    sections.extend(waits::sections(profile, options.limit()));
    sections.extend(threads_and_cuts(profile, options));
    joined(sections)
}

/// With a blank line between each two.
pub(crate) fn joined(mut sections: Vec<Vec<String>>) -> Vec<String> {
    sections.retain(|section| !section.is_empty());
    sections.join(&String::new())
}

pub(super) fn threads_and_cuts(profile: &Profile, options: &Options) -> [Vec<String>; 2] {
    [
        thread_table(profile, options.limit().div_ceil(2)),
        cut_table(profile),
    ]
}

pub(super) fn functions_and_lines(profile: &mut Profile, options: &Options) -> [Vec<String>; 2] {
    let (functions, lines) = options.choose(profile);
    sources::fill(profile, &lines);
    [
        function_table(profile, &functions, table::width_of(std::io::stdout())),
        line_table(profile, &lines),
    ]
}

/// `1.25 s of CPU time (1,250 samples) in 2.50 s`
pub(crate) fn totals(profile: &Profile) -> String {
    profile.total_in_words() + &circumstances(profile)
}

/// ` in 2.50 s, 3 samples lost`
pub(super) fn circumstances(profile: &Profile) -> String {
    let mut text = String::new();
    if !profile.duration.is_zero() {
        text += &format!(" in {:.2} s", profile.duration.as_secs_f64());
    }
    let mut waiting = 0;
    for sample in &profile.samples {
        if profile.is_waiting(sample) {
            waiting += profile.value(sample);
        }
    }
    if waiting > 0 {
        text += &format!(", {} of it waiting", share(waiting, profile.total()));
    }
    if profile.lost > 0 {
        text += &format!(", {} lost", counted(profile.lost, "sample"));
    }
    if let Some(failure) = &profile.failure {
        text += &format!("; {failure}");
    }
    text
}

fn other_measures(profile: &Profile) -> Vec<String> {
    let others = profile
        .measures
        .iter()
        .filter(|&measure| measure != profile.measure());
    let names = Vec::from_iter(others.map(|measure| printable(&measure.name).to_string()));
    if names.is_empty() {
        return Vec::new();
    }
    vec![format!("--sample-type can also be {}", names.join(", "))]
}

pub(super) fn caveats(profile: &Profile) -> Vec<String> {
    profile
        .caveats
        .iter()
        .map(|caveat| format!("Note: {caveat}"))
        .collect()
}

pub(crate) fn heading(profile: &Profile) -> Vec<String> {
    [profile.title.clone(), totals(profile)]
        .into_iter()
        .filter(|line| !line.is_empty())
        .collect()
}

/// A heading and a row for each function, with names shortened to keep the rows within `width`.
pub(crate) fn function_table(profile: &Profile, functions: &[Hot], width: usize) -> Vec<String> {
    const NAME_COLUMN: usize = 4;
    let costs = Costs::of(profile);
    let mut table = Table::new(["self", "", "total", "", "function", "hottest line"], 4);
    for hot in functions {
        let place = match (&hot.line, &hot.file) {
            (None, Some(_)) => "unknown".into(),
            (line, _) => table::place(line.as_ref()),
        };
        table.push([
            costs.share(hot.self_count),
            costs.amount(hot.self_count),
            costs.share(hot.total_count),
            costs.amount(hot.total_count),
            String::new(),
            place,
        ]);
    }
    let names: Vec<Function> = functions.iter().map(Function::from).collect();
    table.fill_with_names(NAME_COLUMN, &names, width);
    table.lines()
}

fn line_table(profile: &Profile, lines: &[Hot]) -> Vec<String> {
    let costs = Costs::of(profile);
    let here = std::env::current_dir().unwrap_or_default();
    let places = short_names(lines.iter().map(|hot| place(hot, &here)), LONGEST_PLACE);
    let names = short_names(lines.iter().map(Function::from), LONGEST_NAME_BY_LINE);
    let mut table = Table::new(["self", "", "total", "", "line", "function", "source"], 4);
    for ((hot, place), name) in lines.iter().zip(places).zip(names) {
        let source = hot.line.as_ref().and_then(|line| profile.sources.get(line));
        table.push([
            costs.share(hot.self_count),
            costs.amount(hot.self_count),
            costs.share(hot.total_count),
            costs.amount(hot.total_count),
            place,
            name,
            source.cloned().unwrap_or_default(),
        ]);
    }
    table.lines()
}

/// `src/parse.c:12`, with a path from the folder `here` if the file is in it.
fn place(hot: &Hot, here: &Path) -> String {
    let Some(mut file) = hot.file.as_deref().map(Path::new) else {
        return "line unknown".into();
    };
    // From the root folder, a relative path would only lack its first slash.
    if here.parent().is_some() {
        file = file.strip_prefix(here).unwrap_or(file);
    }
    let file = file.to_string_lossy();
    match &hot.line {
        Some((_, line)) => format!("{}:{line}", printable(&file)),
        None => format!("{}, line unknown", printable(&file)),
    }
}

/// Threads of one name are merged, as in the flame graphs.
fn thread_table(profile: &Profile, limit: usize) -> Vec<String> {
    let mut ids = BTreeMap::<_, BTreeSet<_>>::new();
    for thread in &profile.threads {
        ids.entry(thread.name.as_str())
            .or_default()
            .insert((thread.pid, thread.tid));
    }
    if ids.keys().all(|name| name.is_empty()) {
        return Vec::new();
    }
    // Folded text does not say whether the first field of a line is a thread or a function.
    let is_folded = profile.start.is_none() && profile.threads.iter().all(|thread| thread.tid == 0);
    let what = if is_folded {
        "thread or root"
    } else {
        "thread"
    };

    let threads = threads(profile);
    let shown = &threads[..limit.min(threads.len())];
    let names = short_names(shown.iter().map(|&(name, _)| name), LONGEST_PLACE);
    let costs = Costs::of(profile);
    let mut table = Table::new(["total", "", what, ""], 2);
    for (&(name, count), short_name) in shown.iter().zip(names) {
        let label = if name.is_empty() {
            "[unnamed]".into()
        } else {
            short_name
        };
        let how_many = match ids[name].len() {
            1 => String::new(),
            threads => counted(threads as u64, "thread"),
        };
        table.push([costs.share(count), costs.amount(count), label, how_many]);
    }
    table.lines_of_first(limit, threads.len())
}

fn cut_table(profile: &Profile) -> Vec<String> {
    let costs = Costs::of(profile);
    let mut table = Table::new(["total", "", "stacks cut short by"], 2);
    for (reason, count) in cuts(profile) {
        table.push([costs.share(count), costs.amount(count), reason.into()]);
    }
    table.lines()
}

/// How much of the profile the threads of each name have, largest first.
pub(crate) fn threads(profile: &Profile) -> Vec<(&str, u64)> {
    sums(profile, |sample| Some(&profile.thread(sample.thread).name))
}

/// How much of the profile has stacks that were cut short for each reason, largest first.
pub(crate) fn cuts(profile: &Profile) -> Vec<(&str, u64)> {
    sums(profile, |sample| {
        profile.stack(sample.stack).truncated.as_ref()
    })
}

/// The values of the samples that have each key, largest first.
fn sums<'a>(profile: &Profile, key: impl Fn(&Sample) -> Option<&'a String>) -> Vec<(&'a str, u64)> {
    let mut sums = BTreeMap::new();
    for sample in &profile.samples {
        let value = profile.value(sample);
        if let Some(key) = key(sample)
            && value > 0
        {
            *sums.entry(key.as_str()).or_default() += value;
        }
    }
    let mut sums = Vec::from_iter(sums);
    sums.sort_by_key(|&(_, count)| Reverse(count));
    sums
}

/// Makes the two cells that show a part of a profile.
pub(crate) struct Costs<'a> {
    profile: &'a Profile,
    total: u64,
}

impl<'a> Costs<'a> {
    pub(crate) fn of(profile: &'a Profile) -> Self {
        Self {
            profile,
            total: profile.total(),
        }
    }

    pub(crate) fn share(&self, count: u64) -> String {
        share(count, self.total)
    }

    pub(crate) fn amount(&self, count: u64) -> String {
        self.profile.amount(count as f64)
    }
}
