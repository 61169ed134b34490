//! `report` and `diff`, as a user runs them. These tests need `go`, `cc`, `python3` and the
//! toolchains of Node and Java, and root for those that record.

mod damaged_imports;
mod diff;
mod gate;
mod imports;
mod merging;
mod narrowing;
mod own_code;
mod report;
mod shell;
mod sources;
