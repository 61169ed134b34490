//! What the observers need to know of an instruction, on either architecture.

#[derive(Clone, Copy)]
pub(crate) struct Instruction {
    /// The address of the next one.
    pub(super) end: u64,
    pub(super) kind: Kind,
}

#[derive(Clone, Copy)]
pub(super) enum Kind {
    Call(Option<u64>),
    Jump(u64),
    JumpIndirect {
        by_table: bool,
    },
    Return,
    SystemCall,
    #[cfg_attr(target_arch = "aarch64", allow(dead_code))]
    PushFromMemory,
    Other,
}
