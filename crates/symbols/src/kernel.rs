//! Kernel names, from `/proc/kallsyms`. It lists modules and BPF programs too, but gives no sizes.

use std::fs::File;
use std::io::{self, BufRead, BufReader};
use std::ops::{Range, RangeInclusive};

use unspool_profile::{Frame, Line, Profile};

use crate::alias::{self, Binding};
use crate::demangle::demangle;

const KALLSYMS: &str = "/proc/kallsyms";
/// How far a symbol reaches where no `_etext` bounds it.
const MAX_REACH: u64 = 64 << 10;

/// Names the unnamed frames of the kernel from the running kernel. Returns a
/// note if it cannot.
pub fn name_kernel_frames(profile: &mut Profile) -> Option<String> {
    let wanted = |frame: &&mut Frame| frame.lines.is_empty() && frame.code.is_kernel();
    let frames: Vec<_> = profile.frames.iter_mut().filter(wanted).collect();
    let addresses = || frames.iter().map(|frame| frame.address);
    let needed = addresses().min()?..=addresses().max()?;
    match File::open(KALLSYMS).and_then(|file| read_covering(needed, BufReader::new(file))) {
        Ok(text) => name_from(&text, frames.into_iter()),
        Err(error) => Some(unreadable(error)),
    }
}

fn unreadable(error: io::Error) -> String {
    format!("kernel frames have no names: cannot read {KALLSYMS}: {error}")
}

/// The running kernel's functions, kept small, for a recording that is named part by part.
pub struct KernelNames {
    /// Where each starts, and where its name ends in `names`. One with no name ends the one before.
    starts: Vec<(u64, u32)>,
    names: String,
    core: Range<u64>,
}

impl KernelNames {
    /// The error is a note for the user.
    pub fn read() -> Result<Self, String> {
        let text = File::open(KALLSYMS)
            .and_then(|file| read_covering(0..=u64::MAX, BufReader::new(file)))
            .map_err(unreadable)?;
        let (symbols, text_end) = parse(&text)?;
        let (mut starts, mut names) = (Vec::<(u64, u32)>::new(), String::new());
        for aliases in symbols.chunk_by(|a, b| a.address == b.address) {
            let name = find(aliases, text_end, aliases[0].address).unwrap_or_default();
            let before = starts
                .len()
                .checked_sub(2)
                .map_or(0, |index| starts[index].1 as usize);
            if names[before..] != *name || aliases[0].address >= text_end.unwrap_or(0) {
                names += name;
                starts.push((aliases[0].address, names.len() as u32));
            }
        }
        starts.shrink_to_fit();
        names.shrink_to_fit();
        let first = symbols
            .iter()
            .find(|symbol| symbol.name == "_stext")
            .map(|symbol| symbol.address);
        Ok(Self {
            starts,
            names,
            core: first.zip(text_end).map_or(0..0, |(first, end)| first..end),
        })
    }

    /// Whether `address` is in the kernel's own code, which does not change.
    pub fn is_core(&self, address: u64) -> bool {
        self.core.contains(&address)
    }

    /// The function that holds `address`.
    pub fn name(&self, address: u64) -> Option<String> {
        let (&(start, end), earlier) =
            self.starts[..self.starts.partition_point(|each| each.0 <= address)].split_last()?;
        let name = &self.names[earlier.last().map_or(0, |before| before.1 as usize)..end as usize];
        (!name.is_empty() && (self.is_core(address) || address - start < MAX_REACH))
            .then(|| demangle(name.as_bytes()))
    }
}

/// The kernel is slow to write the list. Its own code comes first and in order, which is often all
/// that is needed.
fn read_covering(needed: RangeInclusive<u64>, mut list: impl BufRead) -> io::Result<String> {
    let (mut text, mut start, mut covers_lowest) = (Vec::new(), 0, false);
    while list.read_until(b'\n', &mut text)? > 0 {
        let line = &text[std::mem::replace(&mut start, text.len())..];
        let address_of = |name| {
            Some(
                Symbol::parse(str::from_utf8(line.ends_with(name).then_some(line)?).ok()?)?.address,
            )
        };
        covers_lowest |= address_of(b" _stext\n").is_some_and(|first| first <= *needed.start());
        if covers_lowest && address_of(b" _etext\n").is_some_and(|end| end > *needed.end()) {
            break;
        }
    }
    Ok(String::from_utf8(text)
        .unwrap_or_else(|error| String::from_utf8_lossy(error.as_bytes()).into_owned()))
}

/// The symbols in order, and where the kernel's own code ends.
fn parse(kallsyms: &str) -> Result<(Vec<Symbol<'_>>, Option<u64>), String> {
    let mut symbols: Vec<Symbol> = kallsyms.lines().filter_map(Symbol::parse).collect();
    if symbols.is_empty() {
        let remedy = "run with sudo or CAP_SYSLOG, with kernel.kptr_restrict below 2";
        return Err(format!(
            "kernel frames have no names: {KALLSYMS} hides its addresses; {remedy}"
        ));
    }
    symbols.sort_by_key(|symbol| symbol.address);
    let text_end = symbols
        .iter()
        .find(|symbol| symbol.name == "_etext" && symbol.is_core)
        .map(|end| end.address);
    Ok((symbols, text_end))
}

fn name_from<'a>(kallsyms: &str, frames: impl Iterator<Item = &'a mut Frame>) -> Option<String> {
    let (symbols, text_end) = match parse(kallsyms) {
        Ok(parsed) => parsed,
        Err(note) => return Some(note),
    };
    for frame in frames {
        let function =
            find(&symbols, text_end, frame.address).map(|name| demangle(name.as_bytes()));
        frame.lines.extend(function.map(|function| Line {
            function,
            ..Line::default()
        }));
    }
    None
}

fn find<'a>(symbols: &[Symbol<'a>], text_end: Option<u64>, address: u64) -> Option<&'a str> {
    let before = &symbols[..symbols.partition_point(|symbol| symbol.address <= address)];
    let start = before.last()?.address;
    let aliases = before
        .iter()
        .rev()
        .take_while(|symbol| symbol.address == start);
    let (symbol, _) = aliases
        .filter(|symbol| !is_section_mark(symbol.name))
        .filter_map(|symbol| Some((symbol, symbol.binding?)))
        .min_by_key(|(symbol, binding)| {
            (
                padded(symbol.name).is_some(),
                alias::rank(symbol.name.as_bytes(), *binding),
            )
        })?;
    let end = text_end
        .filter(|_| symbol.is_core)
        .unwrap_or(start.saturating_add(MAX_REACH));
    (address < end).then(|| padded(symbol.name).unwrap_or(symbol.name))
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
    use unspool_profile::MappingId;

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

    fn name(list: &str, address: u64) -> (Option<String>, Option<String>) {
        let mut frame = Frame::new(MappingId(0), address, Vec::new());
        let note = name_from(
            &read_covering(address..=address, list.as_bytes()).unwrap(),
            [&mut frame].into_iter(),
        );
        (frame.lines.pop().map(|line| line.function), note)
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
            assert_eq!(name(LIST, address), (Some(function.into()), None));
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
            assert_eq!(name(LIST, address), (None, None), "{address:#x}");
        }
    }

    #[test]
    fn hidden_addresses_give_a_note() {
        let (function, note) = name(
            "0000000000000000 T _stext\n0000000000000000 T schedule\n",
            0xffffffff81000110,
        );
        assert!(function.is_none() && note.unwrap().contains("kptr_restrict"));
    }
}
