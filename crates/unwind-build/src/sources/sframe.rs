//! SFrame, versions 1 to 3, after "The SFrame Format" in each release of GNU binutils.

use gimli::{EndianSlice, LittleEndian, Reader};
use unspool_elf::{Elf, Error, Result, SegmentKind};
use unspool_unwind::{Abi, Base, Cfa, Register, Rule, Saved, Step};

use super::Totals;
use crate::builder::Builder;

type Bytes<'a> = EndianSlice<'a, LittleEndian>;

const MAGIC: u16 = 0xdee2;
/// The header's length, without the auxiliary header that may follow.
const HEADER_BYTES: usize = 28;
/// `SFRAME_F_FDE_FUNC_START_PCREL`, among the header's flags.
const START_IS_PC_RELATIVE: u8 = 4;

/// Bits of a function's info byte.
const REPEATS: u8 = 0x10;
const IS_SIGNAL_FRAME: u8 = 0x80;

/// The types of function in version 3.
const TYPE_DEFAULT: u8 = 0;
const TYPE_FLEXIBLE: u8 = 1;

/// Version 1 has no field for the period of repeating rows. Only PLTs repeat, every 16 bytes.
const PERIOD_IN_VERSION_1: u8 = 16;

pub(super) fn read(file: &Elf, builder: &mut Builder) -> Result<Option<Totals>> {
    let (address, data) = if let Some(section) = file.section(".sframe") {
        (section.address.0, file.read_section(section)?)
    } else if let Some(segment) = file.segments(SegmentKind::SFrame).next()
        && segment.size > 0
    {
        (
            segment.address.0,
            file.source().read(segment.offset, segment.size)?,
        )
    } else {
        return Ok(None);
    };
    let bytes = Bytes::new(&data, LittleEndian);
    let header = Header::parse(bytes, builder.abi).ok_or_else(|| {
        Error::Unsupported("not SFrame version 1 to 3 for the file's architecture".into())
    })?;
    let mut reader = SectionReader {
        abi: builder.abi,
        header,
        address,
        bytes,
        budget: 64 * data.len(),
    };
    let count = reader.header.count.min(data.len());
    let mut damaged = 0;
    for index in 0..count {
        if reader.add_function(index, builder).is_none() {
            damaged += 1;
        }
    }
    Ok(Some(Totals {
        bytes: data.len() as u64,
        damaged,
    }))
}

struct Header {
    version: u8,
    flags: u8,
    /// The offset of the return address from the CFA, or 0 if each row states it.
    return_offset: i8,
    count: usize,
    /// Where the function descriptors and the rows start in the section.
    functions: usize,
    rows: usize,
}

impl Header {
    fn parse(mut input: Bytes<'_>, abi: &Abi) -> Option<Self> {
        if input.read_u16().ok()? != MAGIC {
            return None;
        }
        let [
            version,
            flags,
            architecture,
            _fp_offset,
            return_offset,
            auxiliary_bytes,
        ] = input.read_u8_array().ok()?;
        if !(1..=3).contains(&version) || architecture != abi.sframe_number {
            return None;
        }
        let count = input.read_u32().ok()? as usize;
        // The number of rows, and their length.
        input.skip(8).ok()?;
        let end = HEADER_BYTES + usize::from(auxiliary_bytes);
        let functions = end + input.read_u32().ok()? as usize;
        let rows = end + input.read_u32().ok()? as usize;
        Some(Self {
            version,
            flags,
            return_offset: return_offset as i8,
            count,
            functions,
            rows,
        })
    }

    fn descriptor_bytes(&self) -> usize {
        match self.version {
            1 => 17,
            2 => 20,
            _ => 16,
        }
    }
}

/// A function descriptor entry.
struct Function<'a> {
    start: u64,
    size: u32,
    attributes: Attributes,
    /// The section from its next row on.
    rows: Bytes<'a>,
}

/// The fields that version 3 has moved from a descriptor to just before its rows.
struct Attributes {
    row_count: u32,
    info: u8,
    kind: u8,
    /// The length of the block that the rows describe, if they repeat.
    period: u8,
}

impl Attributes {
    fn parse(input: &mut Bytes<'_>, version: u8) -> Option<Self> {
        if version >= 3 {
            let row_count = input.read_u16().ok()?.into();
            let [info, more_info, period] = input.read_u8_array().ok()?;
            return Some(Self {
                row_count,
                info,
                kind: more_info & 0x1f,
                period,
            });
        }
        let row_count = input.read_u32().ok()?;
        let info = input.read_u8().ok()? & !IS_SIGNAL_FRAME;
        let period = match version {
            1 => PERIOD_IN_VERSION_1,
            _ => input.read_u8().ok()?,
        };
        Some(Self {
            row_count,
            info,
            kind: TYPE_DEFAULT,
            period,
        })
    }

    fn is_signal_frame(&self) -> bool {
        self.info & IS_SIGNAL_FRAME != 0
    }
}

/// A frame row entry.
struct Row {
    /// From the start of its function, or of each block if the rows repeat.
    distance: u64,
    rule: Rule,
}

struct SectionReader<'a> {
    abi: &'static Abi,
    header: Header,
    address: u64,
    bytes: Bytes<'a>,
    /// Rows left to read: damaged descriptors can all point to the same ones.
    budget: usize,
}

impl<'a> SectionReader<'a> {
    /// `None` if the function is damaged.
    fn add_function(&mut self, index: usize, builder: &mut Builder) -> Option<()> {
        let mut function = self.function(index)?;
        let row_count = function.attributes.row_count;
        self.budget = self.budget.checked_sub(row_count as usize)?;
        let mut rows = Vec::new();
        for _ in 0..row_count {
            rows.push(self.row(&mut function)?);
        }
        let Function {
            start,
            size,
            attributes,
            ..
        } = function;
        if !builder.function(start..start.checked_add(size.into())?) {
            return Some(());
        }
        if rows.is_empty() && self.header.version >= 3 {
            let rule = if attributes.is_signal_frame() {
                Rule::Signal
            } else {
                Rule::Root
            };
            builder.row(start, rule);
        }
        let period = if attributes.info & REPEATS == 0 {
            size
        } else {
            attributes.period.into()
        };
        if period == 0 {
            return None;
        }
        for block in (start..start + u64::from(size)).step_by(period as usize) {
            self.budget = self.budget.checked_sub(rows.len().max(1))?;
            for row in &rows {
                builder.row(block.wrapping_add(row.distance), row.rule);
            }
        }
        Some(())
    }

    fn function(&self, index: usize) -> Option<Function<'a>> {
        let header = &self.header;
        let position = header.functions + index * header.descriptor_bytes();
        let mut descriptor = self.bytes_from(position)?;
        let relative_start = match header.version {
            1 | 2 => descriptor.read_i32().ok()?.into(),
            _ => descriptor.read_i64().ok()?,
        };
        let origin = if header.flags & START_IS_PC_RELATIVE == 0 {
            self.address
        } else {
            self.address.wrapping_add(position as u64)
        };
        let size = descriptor.read_u32().ok()?;
        let mut rows = self.bytes_from(header.rows + descriptor.read_u32().ok()? as usize)?;
        let attributes = match header.version {
            1 | 2 => Attributes::parse(&mut descriptor, header.version)?,
            _ => Attributes::parse(&mut rows, header.version)?,
        };
        Some(Function {
            start: origin.wrapping_add_signed(relative_start),
            size,
            attributes,
            rows,
        })
    }

    /// Reads the next row of `function`.
    fn row(&self, function: &mut Function<'_>) -> Option<Row> {
        let Function {
            attributes, rows, ..
        } = function;
        let distance = rows.read_uint(width(attributes.info & 0xf)?).ok()?;
        // The row's info byte: the base of the CFA, then the number of words, then their width.
        let info = rows.read_u8().ok()?;
        let cfa_base = if info & 1 == 0 {
            self.abi.fp
        } else {
            self.abi.sp
        };
        let count = usize::from(info >> 1 & 0xf);
        let width = width(info >> 5 & 3)?;
        let words = Words {
            bytes: rows.split(width * count).ok()?,
            width,
        };
        let rule = match count {
            0 if self.header.version == 1 => Rule::Invalid,
            0 => Rule::Root,
            _ => self
                .step(attributes, cfa_base, words)
                .map_or(Rule::Unsupported, self.abi.classify),
        };
        Some(Row { distance, rule })
    }

    fn step(
        &self,
        attributes: &Attributes,
        cfa_base: Register,
        mut words: Words<'_>,
    ) -> Option<Step> {
        // SFrame says nothing of the other registers.
        let mut step = Step {
            extra: Saved::Lost,
            keeps_others: false,
            interrupts_caller: attributes.is_signal_frame(),
            ..self.abi.entry
        };
        let is_pc_fixed = self.header.return_offset != 0;
        if is_pc_fixed {
            step.pc = Saved::At(Base::Cfa, self.header.return_offset.into());
        }
        match attributes.kind {
            TYPE_DEFAULT => {
                step.cfa = Cfa::Offset {
                    base: cfa_base,
                    offset: words.offset()?,
                };
                if !is_pc_fixed && let Some(offset) = words.offset() {
                    step.pc = Saved::at(Base::Cfa, offset.into());
                }
                if let Some(offset) = words.offset() {
                    step.fp = Saved::at(Base::Cfa, offset.into());
                }
            }
            TYPE_FLEXIBLE => {
                step.cfa = words.flexible(self.abi)?.as_cfa()?;
                step.pc = words.flexible(self.abi)?.as_saved().unwrap_or(step.pc);
                step.fp = words.flexible(self.abi)?.as_saved().unwrap_or(step.fp);
            }
            _ => return None,
        }
        Some(step)
    }

    fn bytes_from(&self, offset: usize) -> Option<Bytes<'a>> {
        Some(Bytes::new(self.bytes.slice().get(offset..)?, LittleEndian))
    }
}

/// The number of bytes that a code for a field's width stands for: 1, 2 or 4.
fn width(code: u8) -> Option<usize> {
    (code < 3).then(|| 1 << code)
}

/// The data words that follow a row's header.
struct Words<'a> {
    bytes: Bytes<'a>,
    width: usize,
}

impl Words<'_> {
    /// The next word, which has a sign.
    fn offset(&mut self) -> Option<i32> {
        let spare_bits = 32 - 8 * self.width;
        let word = self.bytes.read_uint(self.width).ok()? as i32;
        Some(word << spare_bits >> spare_bits)
    }

    /// The next control word and its offset; `None` if they cannot be understood.
    fn flexible(&mut self, abi: &Abi) -> Option<Flexible> {
        let Ok(control @ 1..) = self.bytes.read_uint(self.width) else {
            return Some(Flexible::Absent);
        };
        let counts_from_register = control & 1 != 0;
        let is_dereferenced = control & 2 != 0;
        let base = if counts_from_register {
            Base::Register(abi.general((control >> 3).try_into().ok()?)?)
        } else {
            Base::Cfa
        };
        let offset = self.offset()?;
        if is_dereferenced {
            Some(Flexible::At(base, offset))
        } else {
            Some(Flexible::Value(base, offset))
        }
    }
}

/// What a row of a flexible function says of the CFA or of one register.
enum Flexible {
    /// There is a padding word, or the row has ended.
    Absent,
    /// `[base + offset]`
    At(Base, i32),
    /// `base + offset`
    Value(Base, i32),
}

impl Flexible {
    fn as_cfa(&self) -> Option<Cfa> {
        match *self {
            Self::Value(Base::Register(base), offset) => Some(Cfa::Offset { base, offset }),
            Self::At(Base::Register(base), offset) => Some(Cfa::Loaded {
                base,
                offset,
                index: None,
                addend: 0,
            }),
            _ => None,
        }
    }

    fn as_saved(&self) -> Option<Saved> {
        match *self {
            Self::Absent => None,
            Self::At(base, offset) => Some(Saved::at(base, offset.into())),
            Self::Value(base, offset) => Some(Saved::value(base, offset.into())),
        }
    }
}
