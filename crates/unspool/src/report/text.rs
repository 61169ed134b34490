//! A profile as text.

use std::cmp::Reverse;
use std::collections::{BTreeMap, BTreeSet};
use std::path::Path;

use unspool_profile::{Hot, Profile, Sample, printable, shortened};

use crate::sources;
use crate::table::{self, lay_out, lay_out_functions, share};
use crate::terminal::counted;

/// The most that a place, or a thread's name, takes of a row.
const LONGEST_PLACE: usize = 60;
/// The most that a function's name takes beside a line, which needs room for its text.
const LONGEST_NAME_BY_LINE: usize = 40;

#[derive(clap::Args)]
#[group(skip)]
pub(crate) struct Options {
    /// How many functions to show, and half as many lines and threads; 0 shows all
    #[arg(short = 'n', long, value_name = "COUNT", default_value_t = 20)]
    pub(crate) limit: usize,
    /// What to rank functions and lines by
    #[arg(long, value_enum, default_value_t = Order::Own)]
    pub(crate) sort: Order,
}

#[derive(Clone, Copy, clap::ValueEnum)]
pub(crate) enum Order {
    /// Their own cost
    #[value(name = "self")]
    Own,
    /// Their cost with all that they call
    Total,
}

impl Order {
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
    let limit = if options.limit == 0 {
        usize::MAX
    } else {
        options.limit
    };
    let (functions, mut lines) = profile.hottest_functions_and_lines();
    let functions = options.sort.first(functions, limit);
    lines.retain(|hot| hot.self_count > 0 || matches!(options.sort, Order::Total));
    // Where no file is known, as in folded text, a table of unknown lines would say nothing.
    if lines.iter().all(|hot| hot.file.is_none()) {
        lines.clear();
    }
    let lines = options.sort.first(lines, limit.div_ceil(2));
    sources::fill(profile, &lines);
    let sections = [
        heading(profile),
        function_table(profile, &functions, table::width_of(std::io::stdout())),
        line_table(profile, &lines),
        thread_table(profile, limit.div_ceil(2)),
        cut_table(profile),
    ];
    sections
        .into_iter()
        .filter(|section| !section.is_empty())
        .collect::<Vec<_>>()
        .join(&String::new())
}

/// `1.25 s of CPU time (1,250 samples) in 2.50 s`
pub(crate) fn totals(profile: &Profile) -> String {
    let mut text = profile.total_in_words();
    if !profile.duration.is_zero() {
        text += &format!(" in {:.2} s", profile.duration.as_secs_f64());
    }
    let waiting: u64 = profile
        .samples
        .iter()
        .filter(|sample| profile.is_waiting(sample))
        .map(|sample| profile.value(sample))
        .sum();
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

fn heading(profile: &Profile) -> Vec<String> {
    [profile.title.clone(), totals(profile)]
        .into_iter()
        .filter(|line| !line.is_empty())
        .collect()
}

/// A heading and a row for each function, with names shortened to keep the rows within `width`.
pub(crate) fn function_table(profile: &Profile, functions: &[Hot], width: usize) -> Vec<String> {
    let costs = costs(profile);
    let row = |hot: &Hot| {
        let ([own, own_amount], [total, total_amount]) =
            (costs(hot.self_count), costs(hot.total_count));
        let place = match (&hot.line, &hot.file) {
            (None, Some(_)) => "unknown".into(),
            (line, _) => table::place(line.as_ref()),
        };
        [own, own_amount, total, total_amount, String::new(), place]
    };
    let heading = ["self", "", "total", "", "function", "hottest line"];
    lay_out_functions(
        heading,
        4,
        functions.iter().map(row).collect(),
        4,
        &names_of(functions),
        width,
    )
}

fn names_of(rows: &[Hot]) -> Vec<(&str, bool)> {
    rows.iter()
        .map(|hot| (hot.name.as_str(), hot.kernel))
        .collect()
}

fn line_table(profile: &Profile, lines: &[Hot]) -> Vec<String> {
    let (costs, here) = (costs(profile), std::env::current_dir().unwrap_or_default());
    let places: Vec<_> = lines.iter().map(|hot| place(hot, &here)).collect();
    let places = shortened(
        &Vec::from_iter(places.iter().map(String::as_str)),
        LONGEST_PLACE,
    );
    let names = table::function_names(&names_of(lines), LONGEST_NAME_BY_LINE);
    let mut rows = Vec::new();
    for ((hot, place), name) in lines.iter().zip(places).zip(names) {
        let ([own, own_amount], [total, total_amount]) =
            (costs(hot.self_count), costs(hot.total_count));
        let text = hot
            .line
            .as_ref()
            .and_then(|key| profile.sources.get(key))
            .cloned()
            .unwrap_or_default();
        rows.push([own, own_amount, total, total_amount, place, name, text]);
    }
    lay_out(
        ["self", "", "total", "", "line", "function", "source"],
        4,
        rows,
    )
}

/// `src/parse.c:12`, with a path from the folder `here` if the file is in it.
fn place(hot: &Hot, here: &Path) -> String {
    let Some(file) = hot.file.as_deref().map(Path::new) else {
        return "line unknown".into();
    };
    let file = file
        .strip_prefix(here)
        .ok()
        .filter(|_| here.parent().is_some())
        .unwrap_or(file)
        .to_string_lossy();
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
    let threads = sums(profile, |sample| {
        Some(&profile.threads[sample.thread.0 as usize].name)
    });
    let costs = costs(profile);
    let shown = &threads[..limit.min(threads.len())];
    // The root of a folded stack can be a function.
    let names = shortened(
        &Vec::from_iter(shown.iter().map(|&(name, _)| name)),
        LONGEST_PLACE,
    );
    let row = |(&(name, count), short): (&(&str, u64), String)| {
        let [part, amount] = costs(count);
        let many = Some(ids[name].len() as u64)
            .filter(|&count| count > 1)
            .map(|count| counted(count, "thread"));
        [
            part,
            amount,
            if name.is_empty() {
                "[unnamed]".into()
            } else {
                short
            },
            many.unwrap_or_default(),
        ]
    };
    // Folded text does not say which of the two its first field is.
    let is_folded = profile.start.is_none() && profile.threads.iter().all(|thread| thread.tid == 0);
    let what = if is_folded {
        "thread or root"
    } else {
        "thread"
    };
    let mut lines = lay_out(["total", "", what, ""], 2, shown.iter().zip(names).map(row));
    if threads.len() > limit {
        lines.push(format!("  and {} more; see -n", threads.len() - limit));
    }
    lines
}

fn cut_table(profile: &Profile) -> Vec<String> {
    let costs = costs(profile);
    let row = |(reason, count): (&str, u64)| {
        let [part, amount] = costs(count);
        [part, amount, reason.into()]
    };
    let cuts = sums(profile, |sample| {
        profile.stacks[sample.stack.0 as usize].truncated.as_ref()
    });
    lay_out(
        ["total", "", "stacks cut short by"],
        2,
        cuts.into_iter().map(row),
    )
}

/// The counts of the samples that have each key, largest first.
fn sums<'a>(profile: &Profile, key: impl Fn(&Sample) -> Option<&'a String>) -> Vec<(&'a str, u64)> {
    let mut sums = BTreeMap::new();
    for sample in profile
        .samples
        .iter()
        .filter(|sample| profile.value(sample) > 0)
    {
        if let Some(key) = key(sample) {
            *sums.entry(key.as_str()).or_default() += profile.value(sample);
        }
    }
    let mut sums = Vec::from_iter(sums);
    sums.sort_by_key(|&(_, count)| Reverse(count));
    sums
}

/// Makes a count into its share of the profile, and its amount.
fn costs(profile: &Profile) -> impl Fn(u64) -> [String; 2] {
    let total = profile.total();
    move |count| [share(count, total), profile.amount(count as f64)]
}
