//! The user registers in a sample. perf numbers them as `asm/perf_regs.h` does, and a sample holds
//! those that were asked for in that order. The walkers number them as DWARF does.

use unspool_unwind::{Registers, RuntimeAddress};

pub(super) use host::*;

/// The pc and the other registers of a sample that `perf record` has taken. `value_of` takes perf's
/// number of a register.
pub fn user_registers(
    value_of: impl Fn(u64) -> Option<u64>,
) -> Option<(RuntimeAddress, Registers)> {
    let at = |place: usize| {
        value_of(
            (0..64)
                .filter(|number| MASK >> number & 1 != 0)
                .nth(place)?,
        )
    };
    let mut values = [0; Registers::COUNT];
    let mut known = 0;
    for (index, &place) in PLACES.iter().enumerate() {
        if let Some(value) = at(place) {
            values[index] = value;
            known |= 1 << index;
        }
    }
    Some((
        RuntimeAddress(at(PC_PLACE)?),
        Registers::some(values, known),
    ))
}

#[cfg(target_arch = "x86_64")]
mod host {
    /// ax, bx, cx, dx, si, di, bp, sp and ip; then r8 to r15.
    pub(in crate::perf) const MASK: u64 = 0xff_01ff;
    /// Where a sample has the pc.
    pub(in crate::perf) const PC_PLACE: usize = 8;
    /// Where it has each of DWARF's ax, dx, cx, bx, si, di, bp, sp and r8 to r15.
    pub(in crate::perf) const PLACES: [usize; 16] =
        [0, 3, 2, 1, 4, 5, 6, 7, 9, 10, 11, 12, 13, 14, 15, 16];
}

#[cfg(target_arch = "aarch64")]
mod host {
    /// x0 to x30, sp and pc.
    pub(in crate::perf) const MASK: u64 = 0x1_ffff_ffff;
    /// Where a sample has the pc.
    pub(in crate::perf) const PC_PLACE: usize = 32;
    /// Where it has each of DWARF's registers. The two numberings agree.
    pub(in crate::perf) const PLACES: [usize; 32] = [
        0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12, 13, 14, 15, 16, 17, 18, 19, 20, 21, 22, 23, 24,
        25, 26, 27, 28, 29, 30, 31,
    ];
}
