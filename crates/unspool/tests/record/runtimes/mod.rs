//! Python, JavaScript, Java and other generated code, in one stack with native frames.

mod callers;
mod generated;
mod java;
mod node;
mod python;
mod python_frames;
mod python_switches;
mod releases;
