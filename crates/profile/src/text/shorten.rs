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
        for (place, &index) in group.iter().enumerate() {
            let name = distinct[index];
            if name.width() > width {
                // The names are sorted, so the one that starts most like this is beside it.
                let before = group[..place].last();
                let after = group.get(place + 1);
                let shared_with = |other: &usize| shared_start(name, distinct[*other]);
                let shared = before
                    .map_or(0, shared_with)
                    .max(after.map_or(0, shared_with));
                short[index] = with_difference(name, shared, width);
            }
        }
    }
    // Names can differ in more places than there is room for. Those are numbered.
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

/// A name in at most `width` columns, whatever other names there are.
fn fitted(name: &str, width: usize) -> String {
    if name.width() <= width {
        return name.into();
    }
    for depth in [3, 2, 1] {
        let short = elided_below(name, depth);
        if short.width() <= width {
            return short;
        }
    }
    without_middle(&elided_below(name, 0), width)
}

/// An opening bracket in a name.
#[derive(PartialEq)]
enum Bracket {
    /// It holds template arguments or parameters, or lies within those.
    Arguments,
    /// It holds a part of the name itself: Rust's `<Type as Trait>::method`, Go's
    /// `pkg.(*Type).Method`, Python's `function (file.py)`.
    Name,
}

/// Puts `…` for the arguments that are nested in more than `depth` brackets.
fn elided_below(name: &str, depth: usize) -> String {
    let mut short = String::new();
    let mut open = Vec::new();
    // How many of `open` hold arguments.
    let mut level = 0;
    for (at, character) in name.char_indices() {
        let before = &name[..at];
        if opens_bracket(before, character) {
            if level <= depth {
                short.push(character);
            }
            if level == 0 && holds_name(before, character) {
                open.push(Bracket::Name);
            } else {
                open.push(Bracket::Arguments);
                level += 1;
            }
        } else if closes_bracket(before, character) && !open.is_empty() {
            if open.pop() == Some(Bracket::Arguments) {
                level -= 1;
            }
            if level <= depth {
                short.push(character);
            }
        } else if level <= depth {
            short.push(character);
        } else if !short.ends_with('…') {
            short.push('…');
        }
    }
    short
}

fn opens_bracket(before: &str, character: char) -> bool {
    matches!(character, '<' | '(' | '[') && !is_part_of_operator(before, character)
}

fn closes_bracket(before: &str, character: char) -> bool {
    let is_arrow = before.ends_with('-');
    matches!(character, '>' | ')' | ']') && !is_part_of_operator(before, character) && !is_arrow
}

/// C++ has `operator<<`, `operator()` and `operator[]`.
fn is_part_of_operator(before: &str, character: char) -> bool {
    let starts: &[&str] = match character {
        '<' | '>' => &["operator", "operator<", "operator>"],
        ')' | ']' => &["operator(", "operator["],
        _ => &["operator"],
    };
    starts.iter().any(|start| before.ends_with(start))
}

/// Arguments follow a name directly. Any other bracket holds a name.
fn holds_name(before: &str, bracket: char) -> bool {
    before.is_empty() || before.ends_with([' ', '.']) || (bracket == '<' && before.ends_with('<'))
}

/// Keeps more of the end than of the start, which is usually a namespace.
fn without_middle(name: &str, width: usize) -> String {
    if name.width() <= width {
        return name.into();
    }
    let start = start_of(name, width / 3);
    let end = end_of(name, width.saturating_sub(start.width() + 1));
    format!("{start}…{end}")
}

/// The name in brief, and then a part of it from just before byte `at`.
fn with_difference(name: &str, at: usize, width: usize) -> String {
    let brief = without_middle(&elided_below(name, 0), width * 3 / 5);
    let room = width.saturating_sub(brief.width() + " ……".width());
    let context = end_of(&name[..at], CONTEXT.min(room / 3));
    let rest = &name[at - context.len()..];
    let part = start_of(rest, room);
    let ellipsis = if part.len() < rest.len() { "…" } else { "" };
    format!("{brief} …{part}{ellipsis}")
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

/// The length in bytes of as many of `characters` as fit in `width` columns.
fn bytes_within(characters: impl Iterator<Item = char>, width: usize) -> usize {
    let mut bytes = 0;
    let mut columns = 0;
    for character in characters {
        columns += character.width().unwrap_or(0);
        if columns > width {
            break;
        }
        bytes += character.len_utf8();
    }
    bytes
}
