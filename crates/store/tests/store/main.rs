//! What goes into a store comes out, by time, label and measure, and what is too old or too much
//! goes away.

mod example;
mod files;
mod frames;
mod measures;
mod queries;
mod retention;
mod sample_labels;
mod version_1;
