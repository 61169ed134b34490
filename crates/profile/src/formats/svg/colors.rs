//! The colours of the image, which have the same hues as the viewer's.

use inferno::flamegraph::color::{Color, PaletteMap};

use crate::display::{Caption, Kind};

pub(super) const BACKGROUND: Color = rgb(255, 255, 255);
/// Neighbours of one kind need an outline. A white one would hide the boxes narrower than itself.
pub(super) const OUTLINE: Color = rgb(165, 165, 165);
const GREY: Color = rgb(205, 210, 218);

const fn rgb(r: u8, g: u8, b: u8) -> Color {
    Color { r, g, b }
}

/// `fields` has the text of each caption in a folded line, by which `inferno` looks its colour up.
pub(super) fn palette(captions: &[Caption], fields: &[String]) -> PaletteMap {
    let mut palette = PaletteMap::default();
    // The empty name is the root's.
    palette.insert("", GREY);
    for (caption, field) in captions.iter().zip(fields) {
        // A thread called `main` must not take the colour from the function of that name.
        if caption.kind != Kind::Thread || palette.get(field).is_none() {
            palette.insert(field, color(caption));
        }
    }
    palette
}

/// The hue tells the kind. The shade varies with the name, to set neighbours apart.
fn color(caption: &Caption) -> Color {
    let mut hash = 0u8;
    for byte in caption.name.bytes() {
        hash = hash.wrapping_mul(31).wrapping_add(byte);
    }
    let shade = hash % 40;
    match caption.kind {
        Kind::Native => rgb(250, 165 + shade, 95 + shade / 2),
        Kind::Inlined => rgb(120 + shade, 210, 165 + shade / 2),
        Kind::Jit => rgb(190 + shade / 2, 160 + shade, 240),
        Kind::Interpreted => rgb(235, 210 + shade / 2, 90 + shade),
        Kind::Kernel => rgb(125 + shade, 175 + shade / 2, 245),
        Kind::Truncated => rgb(245, 115, 130),
        Kind::Thread => GREY,
    }
}
