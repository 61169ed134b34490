//! The page of each command.

mod continuous;
mod files;
mod overview;
mod reading;
mod sampling;

use super::page::Page;

pub(super) const ALL: [&Page; 14] = [
    &overview::UNSPOOL,
    &overview::DOCTOR,
    &overview::MANUALS,
    &sampling::RECORD,
    &sampling::TOP,
    &sampling::DUMP,
    &reading::REPORT,
    &reading::DIFF,
    &continuous::AGENT,
    &continuous::QUERY,
    &continuous::SERVE,
    &files::SYMBOLIZE,
    &files::EMBED,
    &files::INSPECT,
];
