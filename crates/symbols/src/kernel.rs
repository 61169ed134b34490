//! Kernel names, from `/proc/kallsyms`. It lists modules and BPF programs too, but gives no sizes.

use std::fs::File;
use std::io::{self, BufRead, BufReader, Write};
use std::ops::Range;

use crate::alias::{self, Binding};
use crate::demangle::demangle;

const KALLSYMS: &str = "/proc/kallsyms";
/// How far a symbol reaches where no `_etext` bounds it.
const MAX_REACH: u64 = 64 << 10;

/// Why the kernel's addresses cannot be named.
#[derive(Debug, thiserror::Error)]
pub enum KernelError {
    /// The list could not be read.
    #[error("kernel frames have no names: cannot read {KALLSYMS}: {0}")]
    Unreadable(#[from] io::Error),
    /// The list shows every address as zero.
    #[error(
        "kernel frames have no names: {KALLSYMS} hides its addresses; run with sudo or CAP_SYSLOG, \
         with kernel.kptr_restrict below 2"
    )]
    Hidden,
}

/// The running kernel's functions, packed small enough for an agent to keep.
pub struct KernelNames {
    /// In order of address. Each reaches to the next.
    entries: Vec<Entry>,
    /// The names of all entries, one after another.
    names: String,
    /// The kernel's own code, apart from modules and BPF programs.
    core: Range<u64>,
}

struct Entry {
    start: u64,
    /// Where its name ends in [`KernelNames::names`]. An entry with an empty name is not a
    /// function, and only ends the one before it.
    name_end: u32,
}

impl KernelNames {
    /// Reads every function.
    pub fn read() -> Result<Self, KernelError> {
        let list = std::fs::read(KALLSYMS)?;
        Self::from_list(&String::from_utf8_lossy(&list), |_| true)
    }

    /// Reads only the functions that hold `addresses`, which is quicker. The result is not to be
    /// asked about any other address.
    pub fn read_for(addresses: &[u64]) -> Result<Self, KernelError> {
        Self::from_list_for(BufReader::new(File::open(KALLSYMS)?), addresses)
    }

    fn from_list_for(list: impl BufRead, addresses: &[u64]) -> Result<Self, KernelError> {
        let mut addresses = addresses.to_vec();
        addresses.sort_unstable();
        let holds_one = |code: Range<u64>| holds_one_of(code, &addresses);
        let lines = lines_around(&addresses, list)?;
        Self::from_list(&String::from_utf8_lossy(&lines), holds_one)
    }

    /// `is_wanted` is asked about the addresses from each symbol to the next.
    fn from_list(list: &str, is_wanted: impl Fn(Range<u64>) -> bool) -> Result<Self, KernelError> {
        let mut symbols: Vec<Symbol> = list.lines().filter_map(Symbol::parse).collect();
        if symbols.is_empty() {
            return Err(KernelError::Hidden);
        }
        symbols.sort_by_key(|symbol| symbol.address);
        let address_of = |name| {
            let mark = symbols
                .iter()
                .find(|symbol| symbol.is_core && symbol.name == name);
            mark.map(|mark| mark.address)
        };
        let text_end = address_of("_etext");
        let mut kernel = Self {
            entries: Vec::new(),
            names: String::new(),
            core: match (address_of("_stext"), text_end) {
                (Some(start), Some(end)) => start..end,
                _ => 0..0,
            },
        };

        let mut groups = symbols.chunk_by(|a, b| a.address == b.address).peekable();
        while let Some(aliases) = groups.next() {
            let start = aliases[0].address;
            let end = groups.peek().map_or(u64::MAX, |next| next[0].address);
            let name = if is_wanted(start..end) {
                function_name(aliases, text_end)
            } else {
                None
            };
            kernel.push(start, name.unwrap_or_default());
        }
        kernel.entries.shrink_to_fit();
        kernel.names.shrink_to_fit();
        Ok(kernel)
    }

    fn push(&mut self, start: u64, name: &str) {
        // A function and the padding before it have one name, and can share an entry. That is not
        // done outside the core, where a function's reach is counted from its entry.
        let last = self.entries.len().checked_sub(1);
        if self.is_core(start) && last.is_some_and(|last| self.name_of(last) == name) {
            return;
        }
        self.names += name;
        self.entries.push(Entry {
            start,
            name_end: self.names.len() as u32,
        });
    }

    fn name_of(&self, index: usize) -> &str {
        let start = self.entries[..index]
            .last()
            .map_or(0, |before| before.name_end);
        &self.names[start as usize..self.entries[index].name_end as usize]
    }

    /// Whether `address` is in the kernel's own code, which does not change.
    pub fn is_core(&self, address: u64) -> bool {
        self.core.contains(&address)
    }

    /// The function that holds `address`.
    pub fn name(&self, address: u64) -> Option<String> {
        let after = self.entries.partition_point(|entry| entry.start <= address);
        let index = after.checked_sub(1)?;
        let name = self.name_of(index);
        let is_in_reach = self.is_core(address) || address - self.entries[index].start < MAX_REACH;
        if name.is_empty() || !is_in_reach {
            return None;
        }
        Some(demangle(name.as_bytes()))
    }
}

fn holds_one_of(code: Range<u64>, sorted: &[u64]) -> bool {
    let first_in_reach = sorted.partition_point(|&address| address < code.start);
    sorted
        .get(first_in_reach)
        .is_some_and(|address| code.contains(address))
}

/// The lines of the list that are needed to name the `sorted` addresses. The kernel's own code comes
/// first and in order, so most of its lines can be dropped as they come, and often no more need be
/// read. The kernel is slow to write them.
fn lines_around(sorted: &[u64], mut list: impl BufRead) -> io::Result<Vec<u8>> {
    let mut kept = Vec::new();
    let mut line = Vec::new();
    let mut core_start = None;
    while core_start.is_none() && read_line(&mut list, &mut line)? {
        kept.extend(&line);
        if line.ends_with(b" _stext\n") {
            core_start = address_in(&line);
        }
    }
    let Some(core_start) = core_start else {
        return Ok(kept);
    };

    // The lines with the last address so far are in `kept` from `group_start` on. An address is past
    // them once `ahead` no longer has it.
    let mut group_address = core_start;
    let mut group_start = kept.len();
    let mut ahead = &sorted[sorted.partition_point(|&address| address < core_start)..];
    let none_is_below_core = ahead.len() == sorted.len();
    while read_line(&mut list, &mut line)? {
        let address = address_in(&line).unwrap_or(group_address);
        if line.ends_with(b" _etext\n") {
            kept.extend(&line);
            break;
        }
        if address != group_address && !alias::is_assembler_mark(name_in(&line)) {
            if ahead.first().is_some_and(|&next| next < address) {
                ahead = &ahead[ahead.partition_point(|&next| next < address)..];
            } else {
                kept.truncate(group_start);
            }
            if ahead.is_empty() && none_is_below_core {
                // Nothing more is wanted, so the code may as well end here.
                writeln!(kept, "{address:x} T _etext")?;
                return Ok(kept);
            }
            group_address = address;
            group_start = kept.len();
        }
        kept.extend(&line);
    }
    list.read_to_end(&mut kept)?;
    Ok(kept)
}

/// False at the end of the list.
fn read_line(list: &mut impl BufRead, line: &mut Vec<u8>) -> io::Result<bool> {
    line.clear();
    Ok(list.read_until(b'\n', line)? > 0)
}

/// A line starts with 16 digits, and then has a letter between spaces.
const ADDRESS_DIGITS: usize = 16;

/// `None` if it is hidden.
fn address_in(line: &[u8]) -> Option<u64> {
    let digits = str::from_utf8(line.get(..ADDRESS_DIGITS)?).ok()?;
    u64::from_str_radix(digits, 16)
        .ok()
        .filter(|&address| address != 0)
}

fn name_in(line: &[u8]) -> &[u8] {
    let name = line.get(ADDRESS_DIGITS + " T ".len()..);
    name.unwrap_or_default().trim_ascii_end()
}

/// The best name among the symbols at one address, if that is a function's.
fn function_name<'a>(aliases: &[Symbol<'a>], text_end: Option<u64>) -> Option<&'a str> {
    let (best, _) = aliases
        .iter()
        .filter(|symbol| !is_section_mark(symbol.name))
        .filter_map(|symbol| Some((symbol, symbol.binding?)))
        .min_by_key(|&(symbol, binding)| {
            let is_padding = padded(symbol.name).is_some();
            (is_padding, alias::rank(symbol.name.as_bytes(), binding))
        })?;
    // The kernel's code past `_etext` ran at boot, and has been freed since.
    if best.is_core && text_end.is_some_and(|end| best.address >= end) {
        return None;
    }
    Some(padded(best.name).unwrap_or(best.name))
}

struct Symbol<'a> {
    address: u64,
    name: &'a str,
    /// `None` for data, which only ends the function before it.
    binding: Option<Binding>,
    /// Whether it is in the kernel's own image, and not in a module or BPF program.
    is_core: bool,
}

impl<'a> Symbol<'a> {
    /// Reads `ADDRESS TYPE NAME [MODULE]`. A hidden address reads as zero.
    fn parse(line: &'a str) -> Option<Self> {
        let mut fields = line.split_ascii_whitespace();
        let address = u64::from_str_radix(fields.next()?, 16)
            .ok()
            .filter(|&address| address != 0)?;
        let binding = match fields.next()? {
            "T" => Some(Binding::Global),
            "W" | "w" => Some(Binding::Weak),
            "t" => Some(Binding::Local),
            _ => None,
        };
        let name = fields
            .next()
            .filter(|name| !alias::is_assembler_mark(name.as_bytes()))?;
        Some(Self {
            address,
            name,
            binding,
            is_core: fields.next().is_none(),
        })
    }
}

/// The function that this padding or control-flow check stands before.
fn padded(name: &str) -> Option<&str> {
    name.strip_prefix("__pfx_")
        .or_else(|| name.strip_prefix("__cfi_"))
}

/// The bounds that the kernel's linker script defines.
fn is_section_mark(name: &str) -> bool {
    let is_bound = ["_text_start", "_text_end", "_thunk_start", "_thunk_end"]
        .iter()
        .any(|end| name.ends_with(end));
    let name = name.strip_prefix("__pi_").unwrap_or(name);
    (is_bound && name.starts_with("__"))
        || ["_text", "_stext", "_etext", "_sinittext", "_einittext"].contains(&name)
}

#[cfg(test)]
mod tests {
    use super::*;

    const LIST: &str = "\
0000000000000000 A fixed_percpu_data
ffffffff81000000 T _stext
ffffffff81000000 t startup
ffffffff81000000 T _text
ffffffff81000100 T __sched_text_start
ffffffff81000100 T __pfx_schedule
ffffffff81000110 T schedule
ffffffff81000200 t __do_sys_getpid
ffffffff81000200 T __pfx_getpid
ffffffff81000200 T __ia32_sys_getpid
ffffffff81000200 T __x64_sys_getpid
ffffffff81100000 T _etext
ffffffff82000000 T start_kernel
ffffffffc0200000 t bpf_prog_0123456789abcdef_walk\t[bpf]
ffffffffc0100000 t ext4_read\t[ext4]
ffffffffc0100010 t $x\t[ext4]
ffffffffc0100800 d ext4_table\t[ext4]
";

    /// The name of `address`, which must not depend on how much of the list was read.
    fn name(address: u64) -> Option<String> {
        let all = KernelNames::from_list(LIST, |_| true).unwrap();
        let one = KernelNames::from_list_for(LIST.as_bytes(), &[address]).unwrap();
        assert_eq!(all.name(address), one.name(address), "{address:#x}");
        one.name(address)
    }

    #[test]
    fn functions_win_over_marks_and_padding() {
        for (address, function) in [
            (0xffffffff81000008, "startup"),
            (0xffffffff81000104, "schedule"),
            (0xffffffff810001ff, "schedule"),
            (0xffffffff81000200, "__x64_sys_getpid"),
            (0xffffffffc0100020, "ext4_read"),
            (0xffffffffc0200400, "bpf_prog_0123456789abcdef_walk"),
        ] {
            assert_eq!(name(address).as_deref(), Some(function));
        }
    }

    #[test]
    fn addresses_outside_the_text_have_no_name() {
        for address in [
            0x10,
            0xffffffff81100000,
            0xffffffff82000004,
            0xffffffffc0100900,
            0xffffffffc0300000,
        ] {
            assert_eq!(name(address), None, "{address:#x}");
        }
    }

    #[test]
    fn any_few_addresses_of_this_kernel_are_named_as_the_whole_list_names_them() {
        let list = std::fs::read_to_string(KALLSYMS).unwrap();
        let all = KernelNames::from_list(&list, |_| true).expect("the test needs root");
        let starts: Vec<u64> = list
            .lines()
            .filter_map(|line| address_in(line.as_bytes()))
            .collect();
        for (count, stride) in [(starts.len(), 997), (starts.len() / 3, 61), (50, 1)] {
            let chosen = starts[..count].iter().step_by(stride);
            let addresses: Vec<u64> = chosen.flat_map(|&start| [start, start + 17]).collect();
            let few = KernelNames::from_list_for(list.as_bytes(), &addresses).unwrap();
            for address in addresses {
                assert_eq!(few.name(address), all.name(address), "{address:#x}");
            }
        }
    }

    #[test]
    fn hidden_addresses_give_a_note() {
        let list = "0000000000000000 T _stext\n0000000000000000 T schedule\n";
        let Err(error) = KernelNames::from_list_for(list.as_bytes(), &[0xffffffff81000110]) else {
            panic!("a list of zeros was accepted");
        };
        assert!(error.to_string().contains("kptr_restrict"));
    }
}
