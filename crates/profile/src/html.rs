//! A flame graph as one HTML file: the viewer's sources around the profile as JSON.

use std::io::{self, Write};

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use serde::Serialize;
use sha2::{Digest, Sha256};

use crate::display::{Path, Paths};
use crate::{FrameKind, Profile, printable};

const PAGE: &str = include_str!("../viewer/page.html");
const STYLE: &str = include_str!("../viewer/style.css");
/// The files share one scope, so the viewer needs no bundler.
const SCRIPT: &str = concat!(
    include_str!("../viewer/tree.js"),
    include_str!("../viewer/search.js"),
    include_str!("../viewer/layout.js"),
    include_str!("../viewer/palette.js"),
    include_str!("../viewer/graph.js"),
    include_str!("../viewer/panels.js"),
    include_str!("../viewer/main.js"),
);

/// `ProfileData` in `viewer/tree.js`, which documents the fields.
#[derive(Serialize)]
struct Data<'a> {
    title: &'a str,
    seconds: f64,
    lost: u64,
    names: Vec<&'a str>,
    kinds: Vec<&'static str>,
    stacks: Vec<u64>,
}

pub(crate) fn write(profile: &Profile, out: &mut dyn Write) -> io::Result<()> {
    let Paths { labels, paths } = Paths::new(profile);
    let data = Data {
        title: &printable(&profile.title),
        seconds: profile.duration.as_secs_f64(),
        lost: profile.lost,
        names: labels.iter().map(|label| label.name.as_str()).collect(),
        kinds: labels.iter().map(|label| kind_name(label.kind)).collect(),
        stacks: front_code(&paths),
    };
    // Only `<` can end a script element or open a comment in one, and in JSON it occurs only inside strings.
    let json = serde_json::to_string(&data)?.replace('<', "\\u003c");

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

fn kind_name(kind: Option<FrameKind>) -> &'static str {
    match kind {
        Some(FrameKind::Native) => "native",
        Some(FrameKind::Inlined) => "inlined",
        Some(FrameKind::Jit) => "jit",
        Some(FrameKind::Interpreted) => "interpreted",
        Some(FrameKind::Kernel) => "kernel",
        Some(FrameKind::Truncated) => "truncated",
        None => "thread",
    }
}

/// For each path: its count, how many steps it shares with the one before, how many follow, and those steps. Unlike
/// a nested tree, this takes no recursion to write or to parse.
fn front_code(paths: &[Path]) -> Vec<u64> {
    let mut numbers = Vec::new();
    let mut previous: &[u32] = &[];
    for Path { steps, count } in paths {
        let shared = steps.iter().zip(previous).take_while(|(a, b)| a == b).count();
        numbers.extend([*count, shared as u64, (steps.len() - shared) as u64]);
        numbers.extend(steps[shared..].iter().copied().map(u64::from));
        previous = steps;
    }
    numbers
}

/// The Content Security Policy source that allows exactly this inline text.
fn hash_source(text: &str) -> String {
    format!("'sha256-{}'", BASE64_STANDARD.encode(Sha256::digest(text)))
}
