//! What a file has that bears on a profile of the heap.

use std::collections::BTreeMap;
use std::path::Path;

use object::LittleEndian;
use object::elf::{DT_NEEDED, DT_SONAME, STT_FUNC, Sym64};
use object::read::elf::Sym;
use unspool_elf::{Dynamic, Elf, UsdtProbe, VirtualAddress, go};
use unspool_linux::bpf::layout::{
    HEAP_ALLOCATED, HEAP_FREED, HEAP_UNFOLLOWED, HEAP_UNMAPPED, ORIGIN_FUNCTION, ORIGIN_PRELOAD,
    ORIGIN_PROGRAM, Operand, SITE_ALLOCATE, SITE_FREE, SITE_MAP, SITE_PROBE, SITE_RETURN,
    SITE_THROWING, Site,
};
use unspool_linux::perf::Instruction;

/// What allocators put before the names of C's functions: jemalloc, its Rust crate, tcmalloc and
/// mimalloc.
const PREFIXES: [&str; 5] = ["", "je_", "_rjem_", "tc_", "mi_"];
/// A file with one of these is an allocator.
const PRINCIPAL: [&str; 3] = ["malloc", "mallocx", "malloc_aligned"];

const NONE: Operand = Operand::constant(0);
const ONE: Operand = Operand::constant(1);
const FIRST: Operand = Operand::argument(0);
const SECOND: Operand = Operand::argument(1);
const THIRD: Operand = Operand::argument(2);
const FOURTH: Operand = Operand::argument(3);

const fn function(action: u32, operands: [Operand; 4]) -> Site {
    Site {
        action,
        origin: ORIGIN_FUNCTION,
        operands,
    }
}

const ALLOCATING: Site = function(SITE_ALLOCATE, [FIRST, ONE, NONE, NONE]);
const FREEING: Site = function(SITE_FREE, [FIRST, NONE, NONE, NONE]);
const RETURN: Site = function(SITE_RETURN, [Operand::result(), NONE, NONE, NONE]);

/// By their names after a prefix.
const FUNCTIONS: [(&[&str], Site); 6] = [
    (&["free", "dallocx", "sdallocx"], FREEING),
    (
        &[
            "malloc",
            "mallocx",
            "malloc_aligned",
            "zalloc_aligned",
            "valloc",
            "pvalloc",
        ],
        ALLOCATING,
    ),
    (
        &["calloc"],
        function(SITE_ALLOCATE, [SECOND, FIRST, NONE, NONE]),
    ),
    (
        &["realloc", "rallocx", "realloc_aligned"],
        function(SITE_ALLOCATE, [SECOND, ONE, FIRST, NONE]),
    ),
    (
        &["memalign", "aligned_alloc"],
        function(SITE_ALLOCATE, [SECOND, ONE, NONE, NONE]),
    ),
    (
        &["posix_memalign"],
        function(SITE_ALLOCATE, [THIRD, ONE, NONE, FIRST]),
    ),
];

/// The C library's.
const MAPPING: [(&[&str], Site); 2] = [
    (
        // Nothing here tells whether the mapping that `mremap` moves is anonymous.
        &["munmap", "mremap"],
        function(
            SITE_PROBE,
            [Operand::constant(HEAP_UNMAPPED as u64), FIRST, SECOND, NONE],
        ),
    ),
    (
        &["mmap"],
        function(SITE_MAP, [SECOND, THIRD, FOURTH, FIRST]),
    ),
];

/// C++'s, where they are an allocator's own and do not call `malloc`.
const OPERATORS: [(&[&str], Site); 3] = [
    (
        &[
            "_ZdlPv",
            "_ZdaPv",
            "_ZdlPvm",
            "_ZdaPvm",
            "_ZdlPvSt11align_val_t",
            "_ZdlPvmSt11align_val_t",
        ],
        FREEING,
    ),
    (&["_ZnwmRKSt9nothrow_t", "_ZnamRKSt9nothrow_t"], ALLOCATING),
    (
        &[
            "_Znwm",
            "_Znam",
            "_ZnwmSt11align_val_t",
            "_ZnamSt11align_val_t",
        ],
        function(SITE_THROWING, [FIRST, NONE, NONE, NONE]),
    ),
];

/// Runtimes whose objects are in a heap of their own, by something that they export.
const OWN_HEAPS: [(&str, &str); 2] = [
    ("gHotSpotVMStructs", "Java"),
    ("v8dbg_SmiTag", "JavaScript"),
];

/// An instruction to probe, and how to read it.
#[derive(Clone, Copy)]
pub(super) struct Probe {
    pub(super) instruction: Instruction,
    pub(super) site: Site,
}

/// In each list frees come first, so that no allocation is seen whose free would not be.
#[derive(Default)]
pub(super) struct Findings {
    /// OpenTelemetry's.
    pub(super) probes: Vec<Probe>,
    /// It has some of those that cannot be read, and so none is listed.
    pub(super) has_unreadable_probes: bool,
    /// Its allocator's.
    pub(super) functions: Vec<Probe>,
    /// Whatever is loaded after it calls its `malloc`.
    pub(super) exports_malloc: bool,
    /// It is an executable that loads no library.
    pub(super) is_static: bool,
    pub(super) is_python: bool,
    /// It is musl, which is its own loader, and so is mapped before whatever is preloaded.
    pub(super) is_musl: bool,
    /// The language whose objects it keeps in a heap that we cannot see.
    pub(super) own_heap: Option<&'static str>,
}

/// Which names of a file are searched for an allocator.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub(super) enum Names {
    None,
    Exported,
    /// An executable's own calls need no export.
    All,
}

impl Findings {
    pub(super) fn of(file: &Elf, names: Names) -> Self {
        let mut found = Self::default();
        let is_ours = file.arch().name() == std::env::consts::ARCH;
        let Some(dynamic) = Dynamic::read(file).ok().filter(|_| is_ours) else {
            return found;
        };
        let exported = |name: &str| dynamic.export(name).map(|addresses| addresses.start);
        found.exports_malloc = exported("malloc").is_some();
        found.is_static = dynamic
            .value(DT_NEEDED)
            .or(dynamic.value(DT_SONAME))
            .is_none();
        found.is_python = exported("PyMem_SetAllocator").is_some();
        found.is_musl = exported("__dls3").is_some();
        found.own_heap = go::is_go(file).then_some("Go");
        for (name, language) in OWN_HEAPS {
            if exported(name).is_some() {
                found.own_heap = Some(language);
            }
        }
        match memory_probes(file) {
            Some(probes) => found.probes = probes,
            None => found.has_unreadable_probes = true,
        }

        // Python has a mimalloc that it seldom uses, and an old ld.so a `malloc` for its own start.
        if names == Names::None
            || found.is_python && !found.is_static
            || exported("_rtld_global").is_some()
        {
            return found;
        }
        let symbols = match names {
            Names::All => allocator_symbols(file).unwrap_or_default(),
            Names::None | Names::Exported => BTreeMap::new(),
        };
        found.functions = functions(file, |name| {
            symbols.get(name).copied().or_else(|| exported(name))
        });
        found
    }

    /// Whether it has an `operator new` whose blocks cannot be followed.
    pub(super) fn has_throwing_functions(&self) -> bool {
        self.functions
            .iter()
            .any(|probe| probe.site.action == SITE_THROWING)
    }
}

/// Whether `program` loads no library, and so none that is preloaded.
pub(crate) fn is_static(program: &Path) -> bool {
    Elf::open(program).is_ok_and(|file| Findings::of(&file, Names::None).is_static)
}

/// The one probe of the preloaded library.
pub(super) fn preload_probe(file: &Elf) -> Option<Probe> {
    let probe = file.usdt_probes().ok()?.pop()?;
    let operands = Operand::parse_all(&probe.arguments)?.try_into().ok()?;
    Some(usdt(&probe, ORIGIN_PRELOAD, operands))
}

fn usdt(probe: &UsdtProbe, origin: u32, operands: [Operand; 4]) -> Probe {
    Probe {
        instruction: Instruction {
            offset: probe.offset,
            semaphore: probe.semaphore,
        },
        site: Site {
            action: SITE_PROBE,
            origin,
            operands,
        },
    }
}

/// `None` if one cannot be read. Leaving it out would lose allocations, or make up leaks.
fn memory_probes(file: &Elf) -> Option<Vec<Probe>> {
    let mut frees = Vec::new();
    let mut allocations = Vec::new();
    for probe in file.usdt_probes().unwrap_or_default() {
        let arguments = || Operand::parse_all(&probe.arguments);
        match (probe.provider.as_str(), probe.name.as_str()) {
            ("otel_memory", "alloc") => {
                let [address, size, weight] = *arguments()?.first_chunk()?;
                let what = Operand::constant(HEAP_ALLOCATED.into());
                allocations.push(usdt(&probe, ORIGIN_PROGRAM, [what, address, size, weight]));
            }
            ("otel_memory", "free") => {
                let what = Operand::constant(HEAP_FREED.into());
                frees.push(usdt(
                    &probe,
                    ORIGIN_PROGRAM,
                    [what, *arguments()?.first()?, NONE, NONE],
                ));
            }
            _ => {}
        }
    }
    // A sampler may be built to report allocations alone.
    if frees.is_empty() {
        for probe in &mut allocations {
            probe.site.operands[0] = Operand::constant(HEAP_UNFOLLOWED.into());
        }
    }
    Some([frees, allocations].concat())
}

/// The addresses of those functions in `.symtab` that may be an allocator's.
fn allocator_symbols(file: &Elf) -> Option<BTreeMap<String, u64>> {
    let section = file.section(".symtab")?;
    let symbols = file.read_section(section).ok()?;
    let texts = file
        .read_section(file.sections().get(section.link as usize)?)
        .ok()?;
    let mut found = BTreeMap::new();
    for symbol in object::pod::slice_from_all_bytes::<Sym64<LittleEndian>>(&symbols).ok()? {
        let text = texts.get(symbol.st_name(LittleEndian) as usize..)?;
        let name = std::ffi::CStr::from_bytes_until_nul(text)
            .ok()?
            .to_string_lossy();
        let may_be_wanted = ["alloc", "free", "memalign", "map", "_Zn", "_Zd"]
            .iter()
            .any(|part| name.contains(part));
        if may_be_wanted && symbol.st_type() == STT_FUNC && !symbol.is_undefined(LittleEndian) {
            found.insert(name.into_owned(), symbol.st_value(LittleEndian));
        }
    }
    Some(found)
}

fn functions(file: &Elf, address_of: impl Fn(&str) -> Option<u64>) -> Vec<Probe> {
    let has = |prefix: &str, name: &str| address_of(&format!("{prefix}{name}")).is_some();
    let mut wanted = Vec::new();
    let mut is_replacement = has("", "mallocx");
    for prefix in PREFIXES {
        if PRINCIPAL.iter().any(|name| has(prefix, name)) {
            wanted.extend(FUNCTIONS.map(|function| (prefix, function)));
            is_replacement |= !prefix.is_empty();
        }
    }
    if wanted.is_empty() {
        return Vec::new();
    }
    wanted.extend(MAPPING.map(|function| ("", function)));
    if is_replacement && has("", "malloc") {
        wanted.extend(OPERATORS.map(|function| ("", function)));
    }

    // One function often has several names.
    let mut sites = BTreeMap::new();
    for (prefix, (names, site)) in wanted {
        for name in names {
            let address = address_of(&format!("{prefix}{name}"));
            if let Some(offset) =
                address.and_then(|address| file.offset_of(VirtualAddress(address)))
            {
                sites.entry(offset).or_insert(site);
            }
        }
    }
    let mut first = Vec::new();
    let mut entries = Vec::new();
    for (offset, site) in sites {
        let instruction = Instruction {
            offset,
            semaphore: None,
        };
        if matches!(site.action, SITE_ALLOCATE | SITE_MAP) {
            // An entry whose return went unseen would hide all later calls, as if they were nested.
            first.push(Probe {
                instruction,
                site: RETURN,
            });
        }
        match site.action {
            SITE_FREE | SITE_PROBE => first.push(Probe { instruction, site }),
            _ => entries.push(Probe { instruction, site }),
        }
    }
    [first, entries].concat()
}
