//! The printed form of a trace. Nothing here allocates but the naming that it is given.
//!
//! ```text
//! #0  parse_number (inlined) at src/parse.c:12
//!     parse at src/parse.c:40
//! #1  qsort_r in /usr/lib/libc.so.6+0x3ffd2 (build id 6196744a…)
//! #2  /usr/bin/app+0x11c4 (build id 89c3a1f0…)
//! ```
//!
//! `unspool symbolize` reads the last two forms.

use std::fmt::{self, Write};

use unspool_unwind::Recursion;

use crate::modules::{Lifetime, Module, Origin};
use crate::names::Line;

/// Of a recursion that has no pattern, so many frames are shown from each end.
const INNERMOST: usize = 512;
const OUTERMOST: usize = 64;

/// A trace, and what is known of it besides its addresses.
pub(crate) struct Trace<'a> {
    pub(crate) addresses: &'a [usize],
    /// The first address is that of an interrupted instruction, and no return address.
    pub(crate) starts_interrupted: bool,
    /// A library that it has been through has been unloaded since, so only permanent code is named.
    pub(crate) is_outdated: bool,
    /// Functions whose names start with one of these are left out, until another comes.
    pub(crate) hidden: &'a [&'a str],
}

/// Gives the functions at an address in a module, as the linker gave it.
pub(crate) type Naming<'a> = dyn FnMut(&Module, u64) -> Vec<Line> + 'a;

impl Trace<'_> {
    pub(crate) fn write(&self, out: &mut dyn Write, naming: &mut Naming<'_>) -> fmt::Result {
        let mut printer = Printer {
            trace: self,
            out,
            naming,
            hidden: self.hidden,
            number: 0,
        };
        let mut index = 0;
        let mut shown = 0;
        while index < self.addresses.len() {
            let left = self.addresses.len() - index;
            if shown >= INNERMOST && left > OUTERMOST {
                writeln!(
                    printer.out,
                    "    ... {} frames are left out",
                    left - OUTERMOST
                )?;
                index += left - OUTERMOST;
                printer.number += left - OUTERMOST;
            }
            let recursion = Recursion::at_start_of(&self.addresses[index..]);
            for offset in 0..recursion.frames {
                printer.write_frame(index + offset)?;
            }
            if recursion.times > 1 {
                writeln!(printer.out, "    ... {recursion}")?;
                printer.number += recursion.frames * (recursion.times - 1);
            }
            index += recursion.frames * recursion.times;
            shown += recursion.frames;
        }
        Ok(())
    }
}

struct Printer<'a, 'b> {
    trace: &'a Trace<'a>,
    out: &'a mut dyn Write,
    naming: &'a mut Naming<'b>,
    /// Empty once a function has been shown.
    hidden: &'a [&'a str],
    /// That of the next frame.
    number: usize,
}

impl Printer<'_, '_> {
    fn write_frame(&mut self, index: usize) -> fmt::Result {
        let pc = self.trace.addresses[index] as u64;
        let is_interrupted = match index.checked_sub(1) {
            Some(callee) => Module::is_trampoline(self.trace.addresses[callee] as u64),
            None => self.trace.starts_interrupted,
        };
        // A return address lies after its call, perhaps in the next function.
        let address = if is_interrupted {
            pc
        } else {
            pc.saturating_sub(1)
        };
        let is_current =
            |module: &Module| !self.trace.is_outdated || module.lifetime == Lifetime::Permanent;
        let module = Module::with_code_at(address).filter(is_current);
        let number = self.number;
        if Module::is_trampoline(pc) {
            self.number += 1;
            return writeln!(self.out, "#{number:<2} <signal handler called>");
        }
        let Some(module) = module else {
            self.number += 1;
            return writeln!(self.out, "#{number:<2} {pc:#x}");
        };

        let in_file = address.wrapping_sub(module.bias);
        let lines = (self.naming)(&module, in_file);
        let is_hidden = |line: &&Line| {
            self.hidden
                .iter()
                .any(|start| line.function.starts_with(start))
        };
        let shown = &lines[lines.iter().take_while(is_hidden).count()..];
        if shown.is_empty() && !lines.is_empty() {
            return Ok(());
        }
        self.hidden = &[];
        self.number += 1;
        write!(self.out, "#{number:<2} ")?;
        for (depth, line) in shown.iter().enumerate() {
            write_text(self.out, line.function.as_bytes())?;
            let is_inlined = depth + 1 < shown.len();
            if is_inlined {
                write!(self.out, " (inlined)")?;
            }
            if let Some(file) = &line.file {
                write!(self.out, " at ")?;
                write_text(self.out, file.as_bytes())?;
                if let Some(number) = line.line {
                    write!(self.out, ":{number}")?;
                }
            }
            if is_inlined {
                write!(self.out, "\n    ")?;
            }
        }
        match shown {
            [] => write_place(self.out, &module, in_file)?,
            [only] if only.file.is_none() => {
                write!(self.out, " in ")?;
                write_place(self.out, &module, in_file)?;
            }
            _ => {}
        }
        writeln!(self.out)
    }
}

fn write_place(out: &mut dyn Write, module: &Module, address: u64) -> fmt::Result {
    match module.origin {
        Origin::Vdso => write!(out, "[vdso]")?,
        Origin::Library(name) => write_text(out, name.to_bytes())?,
        Origin::Program => write_own_path(out)?,
    }
    write!(out, "+{address:#x}")?;
    if let Some(id) = module.build_id() {
        write!(out, " (build id ")?;
        for byte in id {
            write!(out, "{byte:02x}")?;
        }
        write!(out, ")")?;
    }
    Ok(())
}

fn write_own_path(out: &mut dyn Write) -> fmt::Result {
    let mut buffer = [0u8; libc::PATH_MAX as usize];
    // SAFETY: the path ends with a null byte, and the buffer has that length.
    let length = unsafe {
        libc::readlink(
            c"/proc/self/exe".as_ptr(),
            buffer.as_mut_ptr().cast(),
            buffer.len(),
        )
    };
    let path = usize::try_from(length).map_or(&b"[program]"[..], |length| &buffer[..length]);
    write_text(out, path.strip_suffix(b" (deleted)").unwrap_or(path))
}

/// A name must not send a terminal commands, or pass for a line of its own in a log.
pub(crate) fn write_text(out: &mut dyn Write, text: &[u8]) -> fmt::Result {
    for chunk in text.utf8_chunks() {
        for character in chunk.valid().chars() {
            out.write_char(if character.is_control() {
                char::REPLACEMENT_CHARACTER
            } else {
                character
            })?;
        }
        if !chunk.invalid().is_empty() {
            out.write_char(char::REPLACEMENT_CHARACTER)?;
        }
    }
    Ok(())
}
