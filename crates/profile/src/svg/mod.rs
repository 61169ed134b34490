//! A flame graph as an SVG image, drawn by `inferno`.

mod lines;

use std::io::{self, Write};

use inferno::flamegraph::color::{BackgroundColor, Color, PaletteMap, StrokeColor};
use inferno::flamegraph::{self, Options, TextTruncateDirection};

use crate::display::{Label, Paths};
use crate::{FrameKind, Profile, folded, printable};

/// `inferno` treats a profile without samples as an error.
const EMPTY: &str = r#"<?xml version="1.0" encoding="UTF-8"?>
<svg xmlns="http://www.w3.org/2000/svg" width="1200" height="60" style="background:white">
<text x="50%" y="35" text-anchor="middle" font-family="monospace">No samples were recorded.</text>
</svg>
"#;

/// `inferno` multiplies a difference by 150, in 64 bits.
const LARGEST_COMPARED: f64 = 5e16;

/// In bytes. A box's tooltip has its whole name, and a long name may be in thousands of boxes.
const LONGEST_NAME: usize = 2_000;

const GREY: Color = Color {
    r: 205,
    g: 210,
    b: 218,
};

pub(crate) fn write(profile: &Profile, out: &mut dyn Write) -> io::Result<()> {
    let Paths { mut labels, paths } = Paths::new(profile);
    if paths.iter().all(|path| path.count == 0) {
        return out.write_all(EMPTY.as_bytes());
    }
    let whole = profile.total_cost();
    if whole.is_some_and(|whole| whole.before.max(whole.after) > LARGEST_COMPARED) {
        return Err(io::Error::other("its counts are too large to draw"));
    }

    for (index, label) in labels
        .iter_mut()
        .enumerate()
        .filter(|(_, label)| label.name.len() > LONGEST_NAME)
    {
        // The number keeps it apart from a neighbour that starts alike.
        label
            .name
            .truncate(label.name.floor_char_boundary(LONGEST_NAME));
        label.name += &format!("…#{index}");
    }
    let fields: Vec<_> = labels.iter().map(folded::field).collect();

    let mut palette = PaletteMap::default();
    // The empty name is the root's.
    palette.insert("", GREY);
    for (label, name) in labels.iter().zip(&fields) {
        // Colours go by name alone, so a thread called `main` must give way to the function.
        if label.kind.is_some() || palette.get(name).is_none() {
            palette.insert(name, color(label));
        }
    }

    let mut options = Options::default();
    if !profile.title.is_empty() {
        options.title = printable(&profile.title).into_owned();
    }
    options.subtitle = Some(subtitle(profile));
    let measure = profile.measure();
    options.count_name = printable(if measure.unit == "count" {
        &measure.name
    } else {
        &measure.unit
    })
    .into();
    options.palette_map = Some(&mut palette);
    options.deterministic = true;
    options.bgcolors = Some(BackgroundColor::Flat(Color {
        r: 255,
        g: 255,
        b: 255,
    }));
    // Neighbours of one kind need an outline. A white one would hide the frames narrower than
    // itself.
    options.stroke_color = StrokeColor::Color(Color {
        r: 165,
        g: 165,
        b: 165,
    });
    options.text_truncate_direction = TextTruncateDirection::Right;
    // Sorting lines as text would put `f.cold` between `f` and `f;g`, and draw `f` as two boxes. A
    // flame chart takes the lines as they come, last first.
    options.flame_chart = true;
    let lines = lines::of(&paths, &labels, &fields, whole);
    flamegraph::from_lines(&mut options, lines.iter().rev().map(String::as_str), out)
}

fn subtitle(profile: &Profile) -> String {
    let mut text = profile.total_in_words();
    if !profile.duration.is_zero() {
        text += &format!(" in {:.2?}", profile.duration);
    }
    if profile.lost > 0 {
        text += &format!(", {} samples lost", profile.lost);
    }
    if let Some(total) = profile.total_cost() {
        let noise = if total.is_beyond_noise(&total) {
            ""
        } else {
            ", within noise"
        };
        text += &format!(
            "; total {:+.1}%{noise}",
            100.0 * total.growth() / total.before
        );
        text += "; own cost grew where red, fell where blue, and is within noise where white";
    }
    text
}

/// The hue tells the kind; the shade varies with the name, to set neighbours apart.
fn color(label: &Label) -> Color {
    let shade = label
        .name
        .bytes()
        .fold(0u8, |hash, byte| hash.wrapping_mul(31).wrapping_add(byte))
        % 40;
    match label.kind {
        Some(FrameKind::Native) => Color {
            r: 250,
            g: 165 + shade,
            b: 95 + shade / 2,
        },
        Some(FrameKind::Inlined) => Color {
            r: 120 + shade,
            g: 210,
            b: 165 + shade / 2,
        },
        Some(FrameKind::Jit) => Color {
            r: 190 + shade / 2,
            g: 160 + shade,
            b: 240,
        },
        Some(FrameKind::Interpreted) => Color {
            r: 235,
            g: 210 + shade / 2,
            b: 90 + shade,
        },
        Some(FrameKind::Kernel) => Color {
            r: 125 + shade,
            g: 175 + shade / 2,
            b: 245,
        },
        Some(FrameKind::Truncated) => Color {
            r: 245,
            g: 115,
            b: 130,
        },
        None => GREY,
    }
}
