//! `unspool agent` and `unspool query`, over processes that the tests start.

mod labels;
mod names;
mod push;
mod query;
mod start_up;
mod store;
