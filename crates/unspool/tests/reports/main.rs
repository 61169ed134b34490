//! `report` and `diff`, as a user runs them. These tests need `go` and `cc`, and root for those that record.

mod diff;
mod report;
mod shell;
mod sources;
