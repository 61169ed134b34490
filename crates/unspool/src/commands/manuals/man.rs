//! Writes one man page. clap gives the synopsis and the options, and a [`Page`] the rest.

use std::io::{self, Write};

use clap_mangen::Man;
use clap_mangen::roff::{Inline, Roff, bold, roman};

use super::page::Page;

pub(super) fn write(command: &clap::Command, page: &Page, out: &mut dyn Write) -> io::Result<()> {
    let name = command.get_display_name().unwrap_or(command.get_name());
    // Left to itself, the synopsis lists every option, but none with its value.
    let usage = command.clone().render_usage().to_string();
    let usage = usage.trim_start_matches("Usage: ").to_owned();
    // The heading's fields are positional, so an empty date must still take its place.
    let man = Man::new(command.clone().override_usage(usage))
        .title(name.to_uppercase())
        .date("\"\"")
        .source(concat!("unspool ", env!("CARGO_PKG_VERSION")))
        .manual("User Commands");
    man.render_title(out)?;
    // A flag that is split over two lines cannot be searched for or copied.
    Roff::new()
        .control("nh", [])
        .control("ad", ["l"])
        .to_writer(out)?;
    man.render_name_section(out)?;
    man.render_synopsis_section(out)?;

    let mut roff = Roff::new();
    roff.control("SH", ["DESCRIPTION"]);
    for paragraph in page.description {
        roff.control("PP", []).text(with_bold(paragraph));
    }
    roff.to_writer(out)?;
    if command.has_subcommands() {
        man.render_subcommands_section(out)?;
    }
    man.render_options_section(out)?;

    let mut roff = Roff::new();
    add_list(&mut roff, "EXIT STATUS", page.statuses);
    add_list(&mut roff, "ENVIRONMENT", page.environment);
    add_examples(&mut roff, page);
    add_references(&mut roff, page);
    roff.to_writer(out)
}

/// Makes what is between backticks bold.
fn with_bold(text: &str) -> Vec<Inline> {
    let mut parts = Vec::new();
    for (index, part) in text.split('`').enumerate() {
        parts.push(if index % 2 == 1 {
            bold(part)
        } else {
            roman(part)
        });
    }
    parts
}

fn add_list(roff: &mut Roff, heading: &str, entries: &[(&str, &str)]) {
    if !entries.is_empty() {
        roff.control("SH", [heading]);
    }
    for &(term, meaning) in entries {
        roff.control("TP", [])
            .text([bold(term)])
            .text(with_bold(meaning));
    }
}

fn add_examples(roff: &mut Roff, page: &Page) {
    roff.control("SH", ["EXAMPLES"]);
    for (purpose, lines) in page.examples {
        roff.control("PP", [])
            .text(with_bold(&format!("{purpose}:")));
        roff.control("RS", ["4"]).control("nf", []);
        for line in lines.lines() {
            roff.text([bold(line)]);
        }
        roff.control("fi", []).control("RE", []);
    }
}

fn add_references(roff: &mut Roff, page: &Page) {
    roff.control("SH", ["SEE ALSO"]);
    roff.text([roman(page.see_also.join(", "))]);
    roff.control("PP", []).text([roman(format!(
        "In /usr/share/doc/unspool/docs, or docs/ of the source: {}",
        page.docs.join(", ")
    ))]);
}
