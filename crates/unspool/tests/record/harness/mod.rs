//! Builds programs, records them, and compares the stacks with the truth.

mod agent;
mod backend;
mod cgroup;
pub(crate) mod folded;
mod job;
mod labels;
mod patience;
mod pattern;
pub(crate) mod programs;
mod recording;
mod scratch;
pub(crate) mod scripts;
mod text;
mod truth;
mod waits;
mod walkers;

pub(crate) use agent::{Agent, Totals};
pub(crate) use backend::{Backend, Pushed};
pub(crate) use cgroup::Cgroup;
pub(crate) use job::{Job, Outcome};
pub(crate) use patience::await_that;
pub(crate) use recording::Recording;
pub(crate) use scratch::Scratch;
pub(crate) use text::assert_in_order;
pub(crate) use truth::{BURN_SECONDS, TrueStack, Truth, allowed, spends};
pub(crate) use waits::{Bounds, Timings};
pub(crate) use walkers::{assert_known_stacks, assert_known_stacks_on_attaching, cross_check};
