//! The registers whose rules are compared.

/// DWARF numbers on x86-64.
const RBX: u16 = 3;
const RBP: u16 = 6;
pub(crate) const RSP: u16 = 7;
pub(crate) const RIP: u16 = 16;

pub(crate) const X86_64_NUMBERS: Columns<u16> = Columns {
    pc: RIP,
    fp: RBP,
    extra: RBX,
    sp: RSP,
};

/// Something for each register that a rule gives back to a caller.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub(crate) struct Columns<T> {
    pub(crate) pc: T,
    pub(crate) fp: T,
    pub(crate) extra: T,
    pub(crate) sp: T,
}

impl<T> Columns<T> {
    pub(crate) fn map<U>(self, convert: impl Fn(T) -> U) -> Columns<U> {
        Columns {
            pc: convert(self.pc),
            fp: convert(self.fp),
            extra: convert(self.extra),
            sp: convert(self.sp),
        }
    }
}
