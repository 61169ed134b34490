//! Hands a profile to `inferno`, with the options that it is drawn by.

use std::io::{self, Write};

use inferno::flamegraph::color::{BackgroundColor, StrokeColor};
use inferno::flamegraph::{self, Options, TextTruncateDirection};

use super::colors::{BACKGROUND, OUTLINE, palette};
use super::lines::folded_lines;
use crate::compare::total_cost;
use crate::display::Caption;
use crate::formats::folded::field;
use crate::formats::paths::Paths;
use crate::{Profile, printable};

/// `inferno` treats a profile without samples as an error.
const EMPTY: &str = r#"<?xml version="1.0" encoding="UTF-8"?>
<svg xmlns="http://www.w3.org/2000/svg" width="1200" height="60" style="background:white">
<text x="50%" y="35" text-anchor="middle" font-family="monospace">No samples were recorded.</text>
</svg>
"#;

/// `inferno` multiplies a difference by 150 in 64 bits, which would overflow above this.
const LARGEST_COMPARED: f64 = 5e16;

/// In bytes. A box's tooltip has its whole name, and a long name may be in thousands of boxes.
const LONGEST_NAME: usize = 2_000;

pub(crate) fn write(profile: &Profile, out: &mut dyn Write) -> io::Result<()> {
    let mut paths = Paths::new(profile);
    if paths.paths.iter().all(|path| path.count == 0) {
        return out.write_all(EMPTY.as_bytes());
    }
    let whole = total_cost(profile);
    if whole.is_some_and(|whole| whole.before.max(whole.after) > LARGEST_COMPARED) {
        return Err(io::Error::other("its counts are too large to draw"));
    }
    cut_long_names(&mut paths.captions);
    let fields: Vec<_> = paths.captions.iter().map(field).collect();
    let lines = folded_lines(&paths, &fields, whole);
    let mut palette = palette(&paths.captions, &fields);

    let mut options = Options::default();
    if !profile.title.is_empty() {
        options.title = printable(&profile.title).into_owned();
    }
    options.subtitle = Some(subtitle(profile));
    options.count_name = count_name(profile);
    options.palette_map = Some(&mut palette);
    options.deterministic = true;
    options.bgcolors = Some(BackgroundColor::Flat(BACKGROUND));
    options.stroke_color = StrokeColor::Color(OUTLINE);
    options.text_truncate_direction = TextTruncateDirection::Right;
    // `inferno` would sort the lines as text, put `f.cold` between `f` and `f;g`, and so draw `f`
    // as two boxes. For a flame chart it takes the lines as they come, last first.
    options.flame_chart = true;
    flamegraph::from_lines(&mut options, lines.iter().rev().map(String::as_str), out)
}

fn cut_long_names(captions: &mut [Caption]) {
    for (index, Caption { name, .. }) in captions.iter_mut().enumerate() {
        if name.len() > LONGEST_NAME {
            name.truncate(name.floor_char_boundary(LONGEST_NAME));
            // The number keeps it apart from a neighbour that starts alike.
            *name += &format!("…#{index}");
        }
    }
}

/// The word after the number in a tooltip: `samples`, `page-faults`, `bytes`.
fn count_name(profile: &Profile) -> String {
    let measure = profile.measure();
    let word = match measure.unit.as_str() {
        "count" => &measure.name,
        unit => unit,
    };
    printable(word).into_owned()
}

fn subtitle(profile: &Profile) -> String {
    let mut text = profile.total_in_words();
    if !profile.duration.is_zero() {
        text += &format!(" in {:.2?}", profile.duration);
    }
    if profile.lost > 0 {
        text += &format!(", {} samples lost", profile.lost);
    }
    if let Some(total) = total_cost(profile) {
        text += &format!("; total {:+.1}%", 100.0 * total.growth() / total.before);
        if !total.is_beyond_noise(&total) {
            text += ", within noise";
        }
        text += "; own cost grew where red, fell where blue, and is within noise where white";
    }
    text
}
