//! The HTML viewer, used in a real browser by mouse and keyboard.

mod comparison;
mod filters;
mod graph;
mod large;
mod page;
mod profiles;
mod tables;
mod user;
