//! Fills the slots of `viewer/page.html` with the viewer's style, its script and a profile.

use std::io::{self, Write};

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use sha2::{Digest, Sha256};

use super::data::Data;
use crate::Profile;

macro_rules! join_files {
    ($($name:literal)*) => { concat!($(include_str!(concat!("../../../viewer/", $name))),*) };
}

const PAGE: &str = join_files!("page.html");
const STYLE: &str = join_files!("theme.css" "page.css" "views.css");
/// The files share one scope, so the viewer needs no bundler.
const SCRIPT: &str = join_files!(
    "decode.js" "labels.js" "model.js" "units.js" "noise.js" "where.js" "state.js" "weights.js"
    "costs.js" "search.js" "groups.js" "tree.js" "layout.js" "dom.js" "palette.js" "painter.js"
    "tooltip.js" "graph.js" "table.js" "reasons.js" "entry.js" "panel.js" "timeline.js" "header.js"
    "controls.js" "picker.js" "keys.js" "main.js"
);

pub(crate) fn write(profile: &Profile, out: &mut dyn Write) -> io::Result<()> {
    // Only `<` can end a script element or open a comment in one. In JSON it occurs only inside
    // strings, where it can be escaped.
    let json = serde_json::to_string(&Data::new(profile))?.replace('<', "\\u003c");

    let policy = format!(
        "default-src 'none'; base-uri 'none'; form-action 'none'; style-src {}; script-src {}",
        hash_source(STYLE),
        hash_source(SCRIPT)
    );
    // The profile goes in last, so that nothing in it is taken for a slot.
    let page = PAGE
        .replacen("{{policy}}", &policy, 1)
        .replacen("{{style}}", STYLE, 1)
        .replacen("{{script}}", SCRIPT, 1)
        .replacen("{{profile}}", &json, 1);
    out.write_all(page.as_bytes())
}

/// The Content Security Policy source that allows exactly this inline text.
fn hash_source(text: &str) -> String {
    format!("'sha256-{}'", BASE64_STANDARD.encode(Sha256::digest(text)))
}
