//! Split DWARF: a skeleton unit's functions are in a `.dwo` file of its own, or in a `.dwp` package
//! of many.

use std::collections::BTreeSet;
use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use addr2line::SplitDwarfLoad;
use gimli::{Dwarf, DwarfPackage, Reader as _, SectionId};
use unspool_elf::Elf;

use super::reader::Reader;
use super::sections::{Result, Sections};
use crate::locate::{Files, Locator};
use crate::notes::first_few;

/// Lines and addresses stay with the skeleton.
const NEEDED: [SectionId; 4] = [
    SectionId::DebugAbbrev,
    SectionId::DebugRngLists,
    SectionId::DebugStr,
    SectionId::DebugStrOffsets,
];

type Request<'a> = SplitDwarfLoad<Reader<'a>>;

pub(super) struct SplitUnits<'a> {
    files: &'a Files,
    sections: Sections<'a>,
    locator: &'a Locator<'a>,
    /// The packages that have been read.
    packages: Vec<DwarfPackage<Reader<'a>>>,
    /// The paths of the others. They are searched for when a unit is first wanted.
    unread_packages: Option<Vec<PathBuf>>,
    missing: BTreeSet<String>,
    mismatched: BTreeSet<String>,
}

impl<'a> SplitUnits<'a> {
    pub(super) fn new(files: &'a Files, sections: Sections<'a>, locator: &'a Locator<'a>) -> Self {
        Self {
            files,
            sections,
            locator,
            packages: Vec::new(),
            unread_packages: None,
            missing: BTreeSet::new(),
            mismatched: BTreeSet::new(),
        }
    }

    /// The unit with the skeleton's id.
    pub(super) fn load(&mut self, request: &Request<'a>) -> Option<Arc<Dwarf<Reader<'a>>>> {
        let unit = self
            .in_packages(request)
            .or_else(|| self.in_objects(request));
        unit.map(Arc::new)
    }

    /// Tries each `.dwo` file that may have the unit, and keeps what was wrong for the notes.
    fn in_objects(&mut self, request: &Request<'a>) -> Option<Dwarf<Reader<'a>>> {
        let stated = as_path(request.comp_dir).join(as_path(request.path));
        let mut mismatched = Vec::new();
        for candidate in self.locator.companion_paths(self.files, &stated) {
            let Ok(file) = Elf::open(&candidate) else {
                continue;
            };
            match self.in_object(&file, request) {
                Ok(Some(unit)) => return Some(unit),
                Ok(None) | Err(_) => mismatched.push(candidate.display().to_string()),
            }
        }
        if mismatched.is_empty() {
            self.missing.insert(stated.display().to_string());
        }
        self.mismatched.extend(mismatched);
        None
    }

    pub(super) fn note_missing(&self) {
        for (names, state) in [
            (&self.missing, "is missing"),
            (&self.mismatched, "does not match"),
        ] {
            if !names.is_empty() {
                let problem = format!(
                    "split DWARF {state}, so inlined functions are not shown: {}",
                    first_few(names)
                );
                self.locator.notes.add(self.files.path.display(), problem);
            }
        }
    }

    fn in_packages(&mut self, request: &Request<'a>) -> Option<Dwarf<Reader<'a>>> {
        let unit = |package: &DwarfPackage<Reader<'a>>| {
            package.find_cu(request.dwo_id, &request.parent).ok()?
        };
        if let Some(unit) = self.packages.iter().find_map(unit) {
            return Some(unit);
        }
        let unread = self
            .unread_packages
            .get_or_insert_with(|| self.locator.package_paths(self.files));
        // A folder may hold the packages of many programs, so only the index of each is read at
        // first.
        let position = unread.iter().position(|path| lists(path, request.dwo_id))?;
        let path = unread.remove(position);
        match read_package(&path, self.sections) {
            Ok(package) => self.packages.push(package),
            Err(error) => {
                self.locator
                    .notes
                    .add(path.display(), format_args!("cannot read it: {error}"));
                return None;
            }
        }
        unit(self.packages.last()?)
    }

    fn in_object(&self, file: &Elf, request: &Request<'a>) -> Result<Option<Dwarf<Reader<'a>>>> {
        let mut dwarf = Dwarf::load(|id| {
            if NEEDED.contains(&id) {
                self.sections.load_split(file, id)
            } else {
                Ok(self.sections.empty(id))
            }
        })?;
        dwarf.make_dwo(&request.parent);
        // Type units may come first, in the same section or in others of the same name. `addr2line`
        // takes the first unit that it is given, so the section is made to start at the wanted one.
        for info in file.sections() {
            if !info.name.ends_with("debug_info.dwo") {
                continue;
            }
            let mut info = self
                .sections
                .keep(SectionId::DebugInfo, file.read_section(info)?);
            dwarf.debug_info = info.into();
            let mut headers = dwarf.units();
            while let Some(header) = headers.next()? {
                let offset = header.offset().0;
                if dwarf
                    .unit(header)
                    .is_ok_and(|unit| unit.dwo_id == Some(request.dwo_id))
                {
                    info.skip(offset)?;
                    dwarf.debug_info = info.into();
                    return Ok(Some(dwarf));
                }
            }
        }
        Ok(None)
    }
}

pub(super) fn as_path(text: Option<Reader<'_>>) -> &Path {
    Path::new(OsStr::from_bytes(text.map_or(&[], |text| text.bytes())))
}

/// Whether the index of the package at this path has the unit `id`.
fn lists(package: &Path, id: gimli::DwoId) -> bool {
    let Ok(Some(index)) = Elf::open(package).and_then(|file| file.section_data(".debug_cu_index"))
    else {
        return false;
    };
    gimli::DebugCuIndex::new(&index, gimli::LittleEndian)
        .index()
        .is_ok_and(|index| index.find(id.0).is_some())
}

fn read_package<'a>(path: &Path, sections: Sections<'a>) -> Result<DwarfPackage<Reader<'a>>> {
    let file = Elf::open(path)?;
    let load = |id: SectionId| match id {
        SectionId::DebugTuIndex | SectionId::DebugTypes => Ok(sections.empty(id)),
        // The index divides every other section among the units, and `gimli` checks it against
        // their lengths.
        _ => sections.load_split(&file, id),
    };
    DwarfPackage::load(load, sections.empty(SectionId::DebugInfo))
}
