//! Long names of functions, made to fit a column and still told apart.

use rustc_hash::FxHashMap;
use unicode_width::{UnicodeWidthChar, UnicodeWidthStr};

/// How much of what comes before the first difference between two names is shown with it.
const CONTEXT: usize = 12;

/// Each of `names` in at most `width` columns of a terminal, which should be 16 or more. Distinct
/// names stay distinct.
///
/// A name first loses the contents of its brackets, from the most deeply nested outwards, and then
/// its middle. If that makes it look like another, it shows where the two differ.
pub fn shortened(names: &[&str], width: usize) -> Vec<String> {
    let mut distinct = names.to_vec();
    distinct.sort_unstable();
    distinct.dedup();
    let mut short: Vec<_> = distinct.iter().map(|name| fitted(name, width)).collect();

    for group in alike(&short) {
        for (place, &index) in group
            .iter()
            .enumerate()
            .filter(|&(_, &index)| distinct[index].width() > width)
        {
            // The names are sorted, so the one that starts most like this is beside it.
            let neighbours = [place.checked_sub(1), Some(place + 1)]
                .into_iter()
                .flatten();
            let neighbours = neighbours.filter_map(|place| group.get(place));
            let shared = neighbours
                .map(|&other| shared_start(distinct[index], distinct[other]))
                .max();
            short[index] = with_difference(distinct[index], shared.unwrap_or(0), width);
        }
    }
    // Names can differ in more places than there is room for.
    let mut still_alike = alike(&short).concat();
    still_alike.retain(|&index| distinct[index].width() > width);
    still_alike.sort_unstable();
    for (number, index) in (1..).zip(still_alike) {
        let suffix = format!(" #{number}");
        short[index] = without_middle(&short[index], width.saturating_sub(suffix.len())) + &suffix;
    }
    names
        .iter()
        .map(|name| short[distinct.partition_point(|other| other < name)].clone())
        .collect()
}

/// The indices of each text that occurs more than once, in order.
fn alike(texts: &[String]) -> Vec<Vec<usize>> {
    let mut groups = FxHashMap::<&str, Vec<usize>>::default();
    for (index, text) in texts.iter().enumerate() {
        groups.entry(text).or_default().push(index);
    }
    groups
        .into_values()
        .filter(|group| group.len() > 1)
        .collect()
}

fn fitted(name: &str, width: usize) -> String {
    if name.width() <= width {
        return name.into();
    }
    for depth in [3, 2, 1] {
        let short = folded_below(name, depth);
        if short.width() <= width {
            return short;
        }
    }
    without_middle(&folded_below(name, 0), width)
}

/// Puts `…` for the contents of brackets that are inside `depth` others.
fn folded_below(name: &str, depth: usize) -> String {
    let mut short = String::new();
    // For each open bracket, whether it counts.
    let mut open = Vec::new();
    let mut level = 0;
    for (at, character) in name.char_indices() {
        let before = &name[..at];
        // C++ has `operator<<`, `operator()` and `operator[]`.
        let is_operator = match character {
            '<' | '>' => ["operator", "operator<", "operator>"]
                .iter()
                .any(|start| before.ends_with(start)),
            ')' | ']' => before.ends_with("operator(") || before.ends_with("operator["),
            _ => before.ends_with("operator"),
        };
        match character {
            '<' | '(' | '[' if !is_operator => {
                // Template arguments and parameters follow a name. Other brackets hold a name
                // themselves: Rust's `<Type as Trait>::method`, Go's `pkg.(*Type).Method` and
                // Python's `function (file.py)`.
                let holds_name = before.is_empty()
                    || before.ends_with([' ', '.'])
                    || name[..=at].ends_with("<<");
                let counts = level > 0 || !holds_name;
                if level <= depth {
                    short.push(character);
                }
                level += usize::from(counts);
                open.push(counts);
            }
            '>' | ')' | ']' if !is_operator && !before.ends_with('-') && !open.is_empty() => {
                level -= usize::from(open.pop() == Some(true));
                if level <= depth {
                    short.push(character);
                }
            }
            _ if level <= depth => short.push(character),
            _ if short.ends_with('…') => {}
            _ => short.push('…'),
        }
    }
    short
}

/// The end of a name says more than its start, which is a namespace.
fn without_middle(name: &str, width: usize) -> String {
    if name.width() <= width {
        return name.into();
    }
    let start = start_of(name, width / 3);
    format!(
        "{start}…{}",
        end_of(name, width.saturating_sub(start.width() + 1))
    )
}

/// The name in brief, and then a part of it from just before byte `at`.
fn with_difference(name: &str, at: usize, width: usize) -> String {
    let brief = without_middle(&folded_below(name, 0), width * 3 / 5);
    let room = width.saturating_sub(brief.width() + " ……".width());
    let context = end_of(&name[..at], CONTEXT.min(room / 3));
    let rest = &name[at - context.len()..];
    let part = start_of(rest, room);
    format!(
        "{brief} …{part}{}",
        if part.len() < rest.len() { "…" } else { "" }
    )
}

/// The length in bytes of what two names start with alike.
fn shared_start(a: &str, b: &str) -> usize {
    a.chars()
        .zip(b.chars())
        .take_while(|(a, b)| a == b)
        .map(|(character, _)| character.len_utf8())
        .sum()
}

fn start_of(text: &str, width: usize) -> &str {
    &text[..bytes_within(text.chars(), width)]
}

fn end_of(text: &str, width: usize) -> &str {
    &text[text.len() - bytes_within(text.chars().rev(), width)..]
}

fn bytes_within(characters: impl Iterator<Item = char>, width: usize) -> usize {
    let (mut bytes, mut columns) = (0, 0);
    for character in characters {
        columns += character.width().unwrap_or(0);
        if columns > width {
            break;
        }
        bytes += character.len_utf8();
    }
    bytes
}
