//! Python, JavaScript, Java and other generated code, in one stack with native frames.

mod generated;
mod java;
mod node;
mod python;
mod python_frames;
mod python_switches;
mod releases;
