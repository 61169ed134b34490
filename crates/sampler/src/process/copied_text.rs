//! Some programs move their code onto anonymous huge pages. It is attributed to its file once the
//! bytes match.

use std::fs::File;
use std::os::unix::fs::FileExt;
use std::rc::Rc;

use unspool_elf::{Elf, SegmentKind};
use unspool_unwind::RuntimeAddress;

use super::space::Mapping;
use crate::files::MappedFile;
use unspool_linux::perf::Mapped;
use unspool_linux::procfs;

/// How many places are compared, and how many bytes at each.
const PROBES: u64 = 16;
const PROBE_BYTES: u64 = 256;

/// Whether thread `tid` has the bytes of `file` in `mapping`.
pub(super) fn matches(tid: u32, mapping: &Mapping, file: &MappedFile) -> bool {
    let (Ok(memory), Ok(source)) = (File::open(procfs::folder(tid).join("mem")), file.open())
    else {
        return false;
    };
    let start = mapping.offset_of(RuntimeAddress(mapping.addresses.start));
    let length = (mapping.addresses.end - mapping.addresses.start)
        .min(source.size().saturating_sub(start.0));
    let Some(last) = length.checked_sub(PROBE_BYTES) else {
        return false;
    };
    let mut has_code = false;
    let all_equal = (0..PROBES).all(|probe| {
        let address = RuntimeAddress(mapping.addresses.start + last * probe / (PROBES - 1));
        let mut found = [0; PROBE_BYTES as usize];
        let is_equal = memory.read_exact_at(&mut found, address.0).is_ok()
            && source
                .read(mapping.offset_of(address), PROBE_BYTES)
                .is_ok_and(|stored| stored == found);
        has_code |= found.iter().any(|&byte| byte != 0);
        is_equal
    });
    all_equal && has_code
}

/// On attaching there is no record of what an anonymous mapping replaced. If it lies where the ELF
/// file that starts in `head` has code, this gives the bias that a mapping of that code would have.
pub(super) fn bias_within(anonymous: &Mapped, head: &Mapped, file: &Rc<MappedFile>) -> Option<u64> {
    let elf = Elf::parse(file.open().ok()?).ok()?;
    let first = elf.loads().min_by_key(|segment| segment.offset)?;
    let load_bias = head
        .addresses
        .start
        .wrapping_sub(head.offset)
        .wrapping_sub(first.address.0.wrapping_sub(first.offset.0));
    let (start, end) = (
        anonymous.addresses.start.wrapping_sub(load_bias),
        anonymous.addresses.end.wrapping_sub(load_bias),
    );
    let code = elf
        .segments(SegmentKind::Code)
        .find(|code| code.address.0 < end && start < code.addresses().end)?;
    Some(
        load_bias
            .wrapping_add(code.address.0)
            .wrapping_sub(code.offset.0),
    )
}
