//! A Java method's name, source file and lines (`oops/constMethod.hpp`).

use std::ops::Range;

use unspool_profile::Line;

use super::structs::Layout;
use super::vm::Vm;

/// In the flags of a `ConstMethod`.
const HAS_LINES: u16 = 1;
const MAX_HEAD_BYTES: u64 = 256;
/// Enough for the table of lines of most methods, and for that of the longest.
const USUAL_TABLE_BYTES: usize = 256;
const MAX_TABLE_BYTES: usize = 64 << 10;

#[derive(PartialEq, Eq)]
pub(super) struct Method {
    pub(super) name: String,
    file: Option<String>,
    /// The addresses of its bytecode. A native method has none.
    bytecode: Range<u64>,
    lines: Vec<LineStart>,
}

#[derive(Clone, Copy, PartialEq, Eq)]
struct LineStart {
    bytecode_index: u32,
    line: u32,
}

impl Method {
    /// `None` if there is no `Method` at `address`.
    pub(super) fn read(vm: &Vm, address: u64) -> Option<Self> {
        let layout = &vm.layout;
        // A `ConstMethod` is followed by the bytecode, and that by the table of lines.
        let const_method = layout.pointer(address, "Method._constMethod")?;
        let head_bytes = layout.structs.get("ConstMethod")?.min(MAX_HEAD_BYTES);
        let head = layout.memory.up_to(const_method, head_bytes as usize)?;
        let start = const_method.checked_add(head_bytes)?;
        let length: u16 = layout.field(&head, "ConstMethod._code_size")?;
        let bytecode = start..start.checked_add(length.into())?;

        let pool: u64 = layout.field(&head, "ConstMethod._constants")?;
        let holder = layout.pointer(pool, "ConstantPool._pool_holder")?;
        let class = stable_name(&symbol(layout, layout.pointer(holder, "Klass._name")?)?);
        let method = constant(
            layout,
            pool,
            layout.field(&head, "ConstMethod._name_index")?,
        )?;
        let file_index = layout.get(pool, "ConstantPool._source_file_name_index");
        let file_index = file_index.or(layout.get(holder, "InstanceKlass._source_file_name_index"));

        let flags: u16 = layout.field(&head, "ConstMethod._flags")?;
        let mut lines = None;
        if flags & HAS_LINES != 0 {
            let read = |length| decode_lines(vm, &layout.memory.up_to(bytecode.end, length)?);
            lines = read(USUAL_TABLE_BYTES).or_else(|| read(MAX_TABLE_BYTES));
        }
        Some(Self {
            name: format!("{class}.{method}"),
            file: file_index.and_then(|index| constant(layout, pool, index)),
            bytecode,
            lines: lines.unwrap_or_default(),
        })
    }

    /// The index of the bytecode whose address has the low half `address`.
    pub(super) fn index_of(&self, address: u32) -> Option<u32> {
        let index = address.wrapping_sub(self.bytecode.start as u32);
        (u64::from(index) < self.bytecode.end - self.bytecode.start).then_some(index)
    }

    /// The method, with the line of the bytecode at `index` if that is known.
    pub(super) fn line_at(&self, index: Option<u32>) -> Line {
        Line {
            function: self.name.clone(),
            file: self.file.clone(),
            line: index.and_then(|index| self.line_number(index)),
        }
    }

    /// The table is in no order. Of several lines that start at one bytecode, the first counts.
    fn line_number(&self, index: u32) -> Option<u32> {
        let mut nearest: Option<LineStart> = None;
        for &start in &self.lines {
            if start.bytecode_index <= index
                && nearest.is_none_or(|best| start.bytecode_index > best.bytecode_index)
            {
                nearest = Some(start);
            }
        }
        Some(nearest?.line)
    }
}

/// The name of a class, without the address or the serial number that the JVM gives one that it has
/// made. Those would keep two runs from being compared.
fn stable_name(internal: &str) -> String {
    const NUMBERED: [&str; 6] = [
        "$$Lambda$",
        "$Proxy",
        "jdk/proxy",
        "reflect/GeneratedMethodAccessor",
        "reflect/GeneratedConstructorAccessor",
        "reflect/GeneratedSerializationConstructorAccessor",
    ];
    let mut name = internal.split("+0x").next().unwrap_or_default().to_owned();
    for stem in NUMBERED {
        if let Some((before, after)) = name.split_once(stem) {
            let rest = after.trim_start_matches(|next: char| next.is_ascii_digit());
            if rest.is_empty() || rest.starts_with('/') {
                name = format!("{before}{}{rest}", stem.trim_end_matches('$'));
            }
        }
    }
    name.replace('/', ".")
}

/// The text at `index` in a constant pool, whose slots follow its header.
pub(super) fn constant(layout: &Layout, pool: u64, index: u16) -> Option<String> {
    if index == 0 {
        return None;
    }
    let slots = pool.wrapping_add(layout.structs.get("ConstantPool")?);
    let slot = slots.wrapping_add(8 * u64::from(index));
    symbol(layout, layout.memory.pointer(slot)?)
}

pub(super) fn symbol(layout: &Layout, address: u64) -> Option<String> {
    let length: u16 = layout.get(address, "Symbol._length")?;
    let body = layout.address(address, "Symbol._body")?;
    let bytes = layout.memory.up_to(body, length.into())?;
    // Modified UTF-8 has no zero byte, and writes a character beyond U+FFFF as two surrogates.
    if bytes.is_empty() || bytes.contains(&0) {
        return None;
    }
    Some(simd_cesu8::mutf8::decode_lossy(&bytes).into_owned())
}

/// `CompressedLineNumberReadStream`: changes of index and line, in one byte where they fit, up to a
/// zero. `None` if `bytes` end before that.
fn decode_lines(vm: &Vm, mut bytes: &[u8]) -> Option<Vec<LineStart>> {
    let mut lines = Vec::new();
    let mut bytecode_index = 0u32;
    let mut line = 0u32;
    loop {
        let (index_change, line_change) = match *bytes.split_off_first()? {
            0 => return Some(lines),
            0xff => (take_signed(vm, &mut bytes)?, take_signed(vm, &mut bytes)?),
            both => (i32::from(both >> 3), i32::from(both & 7)),
        };
        bytecode_index = bytecode_index.wrapping_add_signed(index_change);
        line = line.wrapping_add_signed(line_change);
        lines.push(LineStart {
            bytecode_index,
            line,
        });
    }
}

/// A number whose lowest bit is its sign, in zigzag coding.
fn take_signed(vm: &Vm, bytes: &mut &[u8]) -> Option<i32> {
    let number = vm.take_number(bytes)?;
    let half = (number >> 1).cast_signed();
    Some(if number & 1 == 0 { half } else { !half })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_class_that_the_jvm_has_made_has_one_name_in_every_run_and_release() {
        for (internal, stable) in [
            ("app/MainKt$$Lambda$14", "app.MainKt$$Lambda"),
            (
                "app/MainKt$$Lambda$3+0x0000000800c01a08",
                "app.MainKt$$Lambda",
            ),
            (
                "app/MainKt$$Lambda+0x00007f3c14001a08",
                "app.MainKt$$Lambda",
            ),
            (
                "java/lang/invoke/LambdaForm$MH+0x00007f01",
                "java.lang.invoke.LambdaForm$MH",
            ),
            ("jdk/proxy2/$Proxy17", "jdk.proxy.$Proxy"),
            (
                "sun/reflect/GeneratedMethodAccessor9",
                "sun.reflect.GeneratedMethodAccessor",
            ),
            ("app/Outer$Proxy2Factory", "app.Outer$Proxy2Factory"),
            ("app/Main$1", "app.Main$1"),
        ] {
            assert_eq!(stable_name(internal), stable);
        }
    }
}
