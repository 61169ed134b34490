//! The table in a `.unspool` section: how it is written, searched in place, and read whole.

use bytemuck::{cast_slice, try_cast_slice};
use unspool_elf::embedded::{Embedded, Part, Problem};
use unspool_elf::{Elf, FileOffset, Segment, SegmentKind, VirtualAddress};
use unspool_unwind::table::{INDEX_BITS, INDEX_MASK, PAGE_BITS, RuleId};
use unspool_unwind::{Abi, Rule, StoredRule, TableView};

use super::owned::Table;

/// A table that is searched where it lies. Nothing here allocates.
#[derive(Clone, Copy)]
pub struct EmbeddedTable<'a> {
    abi: &'static Abi,
    /// The address, the offset and the size of each. `strip` may give a segment another offset.
    segments: &'a [[[u8; 8]; 3]],
    view: TableView<'a, StoredRule>,
}

impl<'a> EmbeddedTable<'a> {
    /// The table of a section that lies at a multiple of 4.
    pub fn of(section: &Embedded<'a>) -> Option<Self> {
        let words = |part| try_cast_slice::<u8, u32>(section.part(part)).ok();
        let (&first_page, pages) = words(Part::Pages)?.split_first()?;
        Some(Self {
            abi: Abi::of(section.arch)?,
            segments: try_cast_slice(section.part(Part::Segments)).ok()?,
            view: TableView {
                first_page,
                pages,
                rows: words(Part::Rows)?,
                steps: words(Part::Steps)?,
                rules: try_cast_slice(section.part(Part::Rules)).ok()?,
            },
        })
    }

    /// The rule for the instruction that the linker placed at `address`.
    pub fn rule_at(&self, address: VirtualAddress) -> Rule {
        for segment in self.segments {
            let [start, offset, size] = segment.map(u64::from_le_bytes);
            let within = address.0.wrapping_sub(start);
            if within < size
                && let Some(rule) = self.view.entry_at(FileOffset(offset.wrapping_add(within)))
            {
                return Rule::load(rule, self.abi).unwrap_or(Rule::Invalid);
            }
        }
        Rule::Missing
    }

    /// A copy that is known to be well formed.
    fn to_table(self) -> Option<Table> {
        let view = self.view;
        let load = |rule| Rule::load(rule, self.abi);
        let rules: Vec<Rule> = view.rules.iter().map(load).collect::<Option<_>>()?;
        let last_page = u64::from(view.first_page) + view.pages.len() as u64;
        let has_rule = |&step: &u32| usize::from(step as RuleId) < rules.len();
        let has_entry = |&row: &u32| ((row & INDEX_MASK) as usize) < rules.len() + view.steps.len();
        let is_sound_page = |page| {
            view.rows_of_page(page).is_some_and(|rows| {
                let changes = rows.iter().flat_map(|&row| view.unfold(row));
                let starts = changes.map(|change| change.start).chain([1 << PAGE_BITS]);
                rows.first().is_some_and(|row| row >> INDEX_BITS == 0)
                    && starts.is_sorted_by(|start, next| start < next)
            })
        };
        let is_sound = rules.first() == Some(&Rule::Missing)
            && rules.len() <= RuleId::MAX.into()
            && last_page <= 1 << (32 - PAGE_BITS)
            && view.steps.iter().all(has_rule)
            && view.rows.iter().all(has_entry)
            && (0..view.pages.len()).all(is_sound_page);
        is_sound.then(|| Table {
            abi: self.abi,
            first_page: view.first_page,
            pages: view.pages.into(),
            rows: view.rows.into(),
            steps: view.steps.into(),
            rules,
        })
    }
}

fn stored_segments(file: &Elf) -> Vec<u8> {
    let mut bytes = Vec::new();
    for &Segment {
        address,
        offset,
        size,
        ..
    } in file.segments(SegmentKind::Code)
    {
        for number in [address.0, offset.0, size] {
            bytes.extend(number.to_le_bytes());
        }
    }
    bytes
}

impl Table {
    /// The parts of a section for `file`, from [`Part::Segments`] to [`Part::Rules`].
    pub fn to_parts(&self, file: &Elf) -> [Vec<u8>; 5] {
        let rules: Vec<StoredRule> = self.rules.iter().map(Rule::store).collect();
        [
            stored_segments(file),
            [&self.first_page.to_le_bytes(), cast_slice(&self.pages)].concat(),
            cast_slice(&self.rows).into(),
            cast_slice(&self.steps).into(),
            cast_slice(&rules).into(),
        ]
    }

    /// The table in the section with these `bytes`. `None` if the code of `file` has been moved since.
    pub(crate) fn from_section(bytes: &[u8], file: &Elf) -> Result<Option<Self>, Problem> {
        let aligned: Vec<u32> = bytemuck::pod_collect_to_vec(bytes);
        let section = Embedded::parse(cast_slice(&aligned))?;
        let table = EmbeddedTable::of(&section).filter(|_| section.arch == file.arch());
        let table = table.ok_or(Problem::Damaged)?;
        let mut segments = table.segments.iter();
        let is_in_place = file.segments(SegmentKind::Code).all(|segment| {
            segments.next().is_some_and(|stored| {
                let [address, offset, _] = stored.map(u64::from_le_bytes);
                (address, offset) == (segment.address.0, segment.offset.0)
            })
        });
        if !is_in_place {
            return Ok(None);
        }
        table.to_table().map(Some).ok_or(Problem::Damaged)
    }
}
