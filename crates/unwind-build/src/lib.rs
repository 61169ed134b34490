//! Compiles a file's unwind information into a compact [`Table`].

pub use unspool_unwind::{
    Compiled, Deduction, Row, Site, Slot, SourceSummary, Table, Unframed, Verdict, Walk, cold_part,
    compile, compile_generated, deduce_function_starts, follows_indirect_call, function_ranges,
    vet,
};
