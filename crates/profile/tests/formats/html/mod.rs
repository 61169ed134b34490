//! The HTML viewer, used in a real browser by mouse and keyboard.

mod comparison;
mod filters;
mod folding;
mod graph;
mod labels;
mod large;
mod page;
mod profiles;
mod tables;
mod user;
