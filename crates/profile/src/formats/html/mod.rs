//! The viewer as one HTML file: the sources in `viewer/`, around the profile as JSON.

mod data;
mod labels;
mod numbers;
mod page;
mod sites;
mod timeline;

pub(super) use page::write;
