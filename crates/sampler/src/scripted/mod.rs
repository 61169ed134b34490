//! Tests that drive the pipeline from scripted records, with no kernel and no privilege.
//!
//! The records are made up, so that they can come in orders that a real kernel gives only by
//! chance. The files that they name are real, and so are the workers that open them.

mod descriptions;
mod library;
mod many_cpus;
mod memory;
mod order;
mod processes;
mod script;
