//! A Java method's name, source file and lines (`oops/constMethod.hpp`).

use std::ops::Range;

use unspool_profile::Line;

use super::vm::Vm;

/// In the flags of a `ConstMethod`.
const HAS_LINES: u16 = 1;
/// Enough for the table of most methods, and for that of the longest.
const TABLE_BYTES: [usize; 2] = [256, 64 << 10];

#[derive(PartialEq, Eq)]
pub(super) struct Method {
    name: String,
    file: Option<String>,
    /// The addresses of its bytecode. A native method has none.
    pub(super) bytecode: Range<u64>,
    /// Where each line starts in that.
    lines: Vec<(u32, u32)>,
}

impl Method {
    /// `None` if there is no `Method` at `address`.
    pub(super) fn read(vm: &Vm, address: u64) -> Option<Self> {
        let (fixed, size) = (
            vm.pointer(address, "Method._constMethod")?,
            vm.structs.get("ConstMethod")?.min(256),
        );
        let head = vm.memory.up_to(fixed, size as usize)?;
        let pool: u64 = vm.field(&head, "ConstMethod._constants")?;
        let constant = |index: u16| {
            let slot = pool
                .wrapping_add(vm.structs.get("ConstantPool")?)
                .wrapping_add(8 * u64::from(index));
            symbol(vm, vm.memory.pointer(slot).filter(|_| index != 0)?)
        };
        let class = symbol(
            vm,
            vm.pointer(
                vm.pointer(pool, "ConstantPool._pool_holder")?,
                "Klass._name",
            )?,
        )?;
        // A hidden class has its address in its name, which would keep runs from being compared.
        let class = class.split("+0x").next()?.replace('/', ".");
        let name = format!(
            "{class}.{}",
            constant(vm.field(&head, "ConstMethod._name_index")?)?
        );

        let start = fixed.checked_add(size)?;
        let bytecode =
            start..start.checked_add(vm.field::<u16>(&head, "ConstMethod._code_size")?.into())?;
        let flags: u16 = vm
            .field(&head, "ConstMethod._flags")
            .or(vm.field(&head, "ConstMethod._flags._flags"))?;
        let table = |length| lines(vm, &vm.memory.up_to(bytecode.end, length)?);
        let lines = TABLE_BYTES
            .into_iter()
            .filter(|_| flags & HAS_LINES != 0)
            .find_map(table)
            .unwrap_or_default();
        let file = vm
            .get(pool, "ConstantPool._source_file_name_index")
            .and_then(constant);
        Some(Self {
            name,
            file,
            bytecode,
            lines,
        })
    }

    /// The method at the bytecode with this index, if that is known.
    pub(super) fn at(&self, index: Option<u32>) -> Line {
        let before = index.and_then(|index| {
            self.lines
                .iter()
                .rev()
                .filter(|line| line.0 <= index)
                .max_by_key(|line| line.0)
        });
        Line {
            function: self.name.clone(),
            file: self.file.clone(),
            line: before.map(|line| line.1),
        }
    }
}

fn symbol(vm: &Vm, address: u64) -> Option<String> {
    let length = vm
        .get::<u16>(address, "Symbol._length")
        .filter(|&length| length > 0)?;
    let bytes = vm.memory.up_to(
        address.wrapping_add(vm.structs.get("Symbol._body")?),
        length.into(),
    )?;
    // Modified UTF-8 has no zero byte, and writes a character beyond U+FFFF as two surrogates.
    (!bytes.contains(&0)).then(|| simd_cesu8::mutf8::decode_lossy(&bytes).into_owned())
}

/// `CompressedLineNumberReadStream`: changes of index and line, in one byte where they fit, up to a
/// zero.
fn lines(vm: &Vm, mut bytes: &[u8]) -> Option<Vec<(u32, u32)>> {
    let (mut lines, mut index, mut line) = (Vec::new(), 0u32, 0u32);
    loop {
        let changes = match *bytes.split_off_first()? {
            0 => return Some(lines),
            0xff => [vm.take_number(&mut bytes)?, vm.take_number(&mut bytes)?]
                .map(|n| n >> 1 ^ (n & 1).wrapping_neg()),
            both => [both >> 3, both & 7].map(u32::from),
        };
        (index, line) = (
            index.wrapping_add(changes[0]),
            line.wrapping_add(changes[1]),
        );
        lines.push((index, line));
    }
}
