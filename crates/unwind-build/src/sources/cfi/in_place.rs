//! Finds one instruction's rule in an `.eh_frame` that is mapped, with no table. Nothing here
//! allocates or takes a lock, so a signal handler may call it.

use gimli::{
    BaseAddresses, CallFrameInstruction as Op, EhFrame, EhFrameHdr, FrameDescriptionEntry,
    LittleEndian, UnwindSection,
};
use unspool_unwind::{Abi, Rule};

use super::Bytes;
use super::sections::eh_frame;
use super::state::State;
use crate::sources::corrections::describes_jump_buffer;

/// How deep `DW_CFA_remember_state` may nest. Compilers use one level, and each takes stack.
const MAX_REMEMBERED: usize = 4;

/// The call frame information of a file, at the addresses that its process has it at.
#[derive(Clone, Copy)]
pub struct MappedCfi<'a> {
    /// From the start of `.eh_frame` on.
    pub records: &'a [u8],
    /// `.eh_frame_hdr`. Without that, all records are searched.
    pub index: Option<&'a [u8]>,
}

fn address_of(bytes: &[u8]) -> u64 {
    bytes.as_ptr().addr() as u64
}

impl<'a> MappedCfi<'a> {
    /// Where `index` says that the records are.
    pub fn address_of_records(index: &[u8]) -> Option<u64> {
        let bases = BaseAddresses::default().set_eh_frame_hdr(address_of(index));
        let header = EhFrameHdr::new(index, LittleEndian).parse(&bases, 8).ok()?;
        header.eh_frame_ptr().direct().ok()
    }

    /// The rule for the instruction at `address`, as the file states it. The rules of
    /// `longjmp` and of the exceptions' unwinder are untrue in places, and end a walk.
    pub fn rule_at(&self, address: u64, abi: &Abi) -> Rule {
        let section = eh_frame(self.records);
        let bases = BaseAddresses::default()
            .set_eh_frame(address_of(self.records))
            .set_eh_frame_hdr(self.index.map_or(0, address_of));
        match self.record_at(address, &section, &bases) {
            Some(record) => {
                run_until(address, &record, &section, &bases, abi).unwrap_or(Rule::Invalid)
            }
            None => Rule::Missing,
        }
    }

    fn record_at(
        &self,
        address: u64,
        section: &EhFrame<Bytes<'a>>,
        bases: &BaseAddresses,
    ) -> Option<FrameDescriptionEntry<Bytes<'a>>> {
        let parse = |index| EhFrameHdr::new(index, LittleEndian).parse(bases, 8).ok();
        let header = self.index.and_then(parse);
        let found = match header.as_ref().and_then(|header| header.table()) {
            Some(table) => table.fde_for_address(section, bases, address, EhFrame::cie_from_offset),
            None => section.fde_for_address(bases, address, EhFrame::cie_from_offset),
        };
        found.ok()
    }
}

/// `None` if the record is damaged.
fn run_until<'a>(
    address: u64,
    record: &FrameDescriptionEntry<Bytes<'a>>,
    section: &EhFrame<Bytes<'a>>,
    bases: &BaseAddresses,
    abi: &Abi,
) -> Option<Rule> {
    let cie = record.cie();
    let initial = State::initial(cie, section, bases, abi)?;
    let mut state = initial;
    let mut remembered = arrayvec::ArrayVec::<State, MAX_REMEMBERED>::new();
    let mut has_saved_arguments = false;
    let mut location = record.initial_address();
    let mut instructions = record.instructions(section, bases);
    while location <= address
        && let Some(instruction) = instructions.next().ok()?
    {
        match instruction {
            Op::AdvanceLoc { delta } => {
                let bytes = cie.code_alignment_factor().checked_mul(delta.into())?;
                location = location.checked_add(bytes)?;
            }
            Op::SetLoc { address } => location = address,
            Op::RememberState => remembered.try_push(state).ok()?,
            Op::RestoreState => state = remembered.pop()?,
            _ => state.apply(instruction, cie, &initial, section, abi)?,
        }
        has_saved_arguments |= state.saves_handler_arguments();
    }
    // A table has corrections for these two, which take decoding the whole function.
    Some(match state.rule(abi) {
        Rule::Step(step) if describes_jump_buffer(&step, abi) => Rule::NonLocalJump,
        _ if has_saved_arguments => Rule::NonLocalJump,
        rule => rule,
    })
}
