//! Python, JavaScript, Java, Ruby, PHP, Perl and other generated code, in one stack with native frames.

mod callers;
mod generated;
mod java;
mod node;
pub(crate) mod perl;
pub(crate) mod php;
mod publishers;
mod python;
mod python_frames;
mod python_switches;
mod releases;
pub(crate) mod ruby;
mod scripts;
