//! SFrame, versions 1 to 3, after "The SFrame Format" in each release of GNU binutils.

use gimli::{EndianSlice, LittleEndian, Reader};
use unspool_elf::{Elf, Error, Result, SegmentKind};
use unspool_unwind::{Abi, Base, Cfa, Rule, Saved, Step};

use super::Read;
use crate::builder::Builder;

type Bytes<'a> = EndianSlice<'a, LittleEndian>;

const MAGIC: u16 = 0xdee2;
const START_IS_PC_RELATIVE: u8 = 4;

const REPEATS: u8 = 0x10;
const IS_SIGNAL_FRAME: u8 = 0x80;
const TYPE_DEFAULT: u8 = 0;
const TYPE_FLEXIBLE: u8 = 1;

pub(crate) fn read(file: &Elf, builder: &mut Builder) -> Result<Option<Read>> {
    let (address, data) = match (
        file.section(".sframe"),
        file.segments(SegmentKind::SFrame).next(),
    ) {
        (Some(section), _) => (section.address.0, section.data(file)?),
        (None, Some(segment)) if segment.size > 0 => (
            segment.address.0,
            file.source().read(segment.offset, segment.size)?,
        ),
        _ => return Ok(None),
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
    let damaged = (0..count)
        .filter(|&index| reader.add_function(index, builder).is_none())
        .count();
    Ok(Some(Read {
        bytes: data.len() as u64,
        damaged,
    }))
}

struct Header {
    version: u8,
    flags: u8,
    /// 0 where the rows say where the return address is.
    return_offset: i8,
    count: usize,
    /// Where the function descriptors and the rows start in the section.
    functions: usize,
    rows: usize,
}

impl Header {
    fn parse(mut input: Bytes<'_>, abi: &Abi) -> Option<Self> {
        input.read_u16().ok().filter(|&magic| magic == MAGIC)?;
        let [version @ 1..=3, flags, number, _, return_offset, extra] =
            input.read_u8_array::<[u8; 6]>().ok()?
        else {
            return None;
        };
        let [count, _, _, functions, rows] =
            [(); 5].map(|()| input.read_u32().ok().map(|word| word as usize));
        let end = 28 + usize::from(extra);
        let (count, functions, rows) = (count?, end + functions?, end + rows?);
        (number == abi.sframe_number).then_some(Self {
            version,
            flags,
            return_offset: return_offset as i8,
            count,
            functions,
            rows,
        })
    }
}

struct Function<'a> {
    start: u64,
    size: u32,
    info: u8,
    kind: u8,
    /// The length of the block that the rows describe, if they repeat.
    period: u8,
    row_count: u32,
    rows: Bytes<'a>,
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
    fn add_function(&mut self, index: usize, builder: &mut Builder) -> Option<()> {
        let mut function = self.function(index)?;
        self.budget = self.budget.checked_sub(function.row_count as usize)?;
        let rows: Vec<_> = (0..function.row_count)
            .map(|_| self.row(&mut function))
            .collect::<Option<_>>()?;
        if !builder.function(function.start..function.start.checked_add(function.size.into())?) {
            return Some(());
        }
        if rows.is_empty() && self.header.version >= 3 {
            builder.row(
                function.start,
                if function.info & IS_SIGNAL_FRAME == 0 {
                    Rule::Root
                } else {
                    Rule::Signal
                },
            );
        }
        let period = if function.info & REPEATS == 0 {
            function.size
        } else {
            function.period.into()
        };
        for block in (0..function.size).step_by(Some(period).filter(|&period| period > 0)? as usize)
        {
            self.budget = self.budget.checked_sub(rows.len().max(1))?;
            rows.iter().for_each(|&(at, rule)| {
                builder.row((function.start + u64::from(block)).wrapping_add(at), rule)
            });
        }
        Some(())
    }

    fn function(&self, index: usize) -> Option<Function<'a>> {
        let Header {
            version,
            flags,
            functions,
            rows,
            ..
        } = self.header;
        let at = functions + index * [17, 20, 16][usize::from(version) - 1];
        let mut entry = self.from(at)?;
        let start = if version < 3 {
            entry.read_i32().ok()?.into()
        } else {
            entry.read_i64().ok()?
        };
        let origin = self
            .address
            .wrapping_add(if flags & START_IS_PC_RELATIVE == 0 {
                0
            } else {
                at as u64
            });
        let size = entry.read_u32().ok()?;
        let mut rows = self.from(rows + entry.read_u32().ok()? as usize)?;
        let (row_count, info, kind, period) = if version < 3 {
            let (row_count, info) = (entry.read_u32().ok()?, entry.read_u8().ok()?);
            // Version 1 has no field for the period; only PLTs repeat, every 16 bytes.
            (
                row_count,
                info & !IS_SIGNAL_FRAME,
                TYPE_DEFAULT,
                if version == 1 {
                    16
                } else {
                    entry.read_u8().ok()?
                },
            )
        } else {
            let row_count = rows.read_u16().ok()?;
            let [info, kind, period] = rows.read_u8_array().ok()?;
            (row_count.into(), info, kind & 0x1f, period)
        };
        Some(Function {
            start: origin.wrapping_add_signed(start),
            size,
            info,
            kind,
            period,
            row_count,
            rows,
        })
    }

    fn row(&self, function: &mut Function<'_>) -> Option<(u64, Rule)> {
        let width = |code: u8| (code < 3).then(|| 1usize << code);
        let at = function.rows.read_uint(width(function.info & 0xf)?).ok()?;
        let info = function.rows.read_u8().ok()?;
        let width = width(info >> 5 & 3)?;
        let mut words = Words {
            bytes: function
                .rows
                .split(width * usize::from(info >> 1 & 0xf))
                .ok()?,
            width,
        };
        if words.bytes.is_empty() {
            return Some((
                at,
                if self.header.version == 1 {
                    Rule::Invalid
                } else {
                    Rule::Root
                },
            ));
        }
        let (abi, fixed) = (self.abi, self.header.return_offset);
        // SFrame says nothing of the other registers.
        let usual = Step {
            pc: if fixed == 0 {
                abi.entry.pc
            } else {
                Saved::At(Base::Cfa, fixed.into())
            },
            extra: Saved::Lost,
            keeps_others: false,
            interrupts_caller: function.info & IS_SIGNAL_FRAME != 0,
            ..abi.entry
        };
        let step = match function.kind {
            TYPE_DEFAULT => words.offset().map(|offset| {
                let cfa = Cfa::Offset {
                    base: if info & 1 == 0 { abi.fp } else { abi.sp },
                    offset,
                };
                let mut saved = |usually| {
                    words
                        .offset()
                        .map_or(usually, |at| Saved::at(Base::Cfa, at.into()))
                };
                Step {
                    cfa,
                    pc: if fixed == 0 {
                        saved(usual.pc)
                    } else {
                        usual.pc
                    },
                    fp: saved(usual.fp),
                    ..usual
                }
            }),
            TYPE_FLEXIBLE => words.flexible_step(usual, abi),
            _ => None,
        };
        Some((at, step.map_or(Rule::Unsupported, abi.classify)))
    }

    fn from(&self, offset: usize) -> Option<Bytes<'a>> {
        Some(Bytes::new(self.bytes.slice().get(offset..)?, LittleEndian))
    }
}

/// The data words that follow a row's header.
struct Words<'a> {
    bytes: Bytes<'a>,
    width: usize,
}

impl Words<'_> {
    fn offset(&mut self) -> Option<i32> {
        let spare = 32 - 8 * self.width;
        Some((self.bytes.read_uint(self.width).ok()? as i32) << spare >> spare)
    }

    fn flexible_step(&mut self, usual: Step, abi: &Abi) -> Option<Step> {
        let cfa = match self.flexible(abi)?? {
            (Base::Register(base), offset, false) => Cfa::Offset { base, offset },
            (Base::Register(base), offset, true) => Cfa::Loaded {
                base,
                offset,
                index: None,
                addend: 0,
            },
            (Base::Cfa, ..) => return None,
        };
        let mut saved = |usually| {
            Some(
                self.flexible(abi)?
                    .map_or(usually, |(base, offset, in_memory)| {
                        if in_memory {
                            Saved::at(base, offset.into())
                        } else {
                            Saved::value(base, offset.into())
                        }
                    }),
            )
        };
        Some(Step {
            cfa,
            pc: saved(usual.pc)?,
            fp: saved(usual.fp)?,
            ..usual
        })
    }

    /// A control word and its offset: the base, the offset, and whether to dereference. The inner
    /// `None` is padding.
    fn flexible(&mut self, abi: &Abi) -> Option<Option<(Base, i32, bool)>> {
        let Ok(control @ 1..) = self.bytes.read_uint(self.width) else {
            return Some(None);
        };
        let base = match control & 1 {
            0 => Base::Cfa,
            _ => Base::Register(abi.general((control >> 3).try_into().ok()?)?),
        };
        Some(Some((base, self.offset()?, control & 2 != 0)))
    }
}
