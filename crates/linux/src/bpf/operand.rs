//! Where a probed instruction has its arguments, in the form that `bpf/heap.h` evaluates.

use super::layout::{NO_REGISTER, Operand};

impl Operand {
    /// One that is always `value`.
    pub const fn constant(value: u64) -> Self {
        Self {
            constant: value as i64,
            base: NO_REGISTER,
            index: NO_REGISTER,
            scale: 0,
            bytes: 8,
            is_in_memory: 0,
        }
    }

    /// The argument with this index, at the entry of a C function.
    pub const fn argument(index: usize) -> Self {
        Self::register(host::ARGUMENTS[index])
    }

    /// What such a function has returned.
    pub const fn result() -> Self {
        Self::register(host::RESULT)
    }

    const fn register(place: u16) -> Self {
        Self {
            base: 8 * place,
            ..Self::constant(0)
        }
    }

    /// Reads the arguments of a USDT probe of this machine's architecture. `None` if one has a form
    /// that needs a symbol.
    pub fn parse_all(arguments: &str) -> Option<Vec<Self>> {
        // On arm64 a space also follows each comma within an operand.
        let arguments = arguments.replace(", ", ",");
        arguments.split_whitespace().map(Self::parse).collect()
    }

    fn parse(text: &str) -> Option<Self> {
        let (size, text) = text.split_once('@').unwrap_or(("8", text));
        let bytes = size.parse::<i8>().ok()?.unsigned_abs();
        let mut operand = Self {
            bytes: [1, 2, 4, 8].contains(&bytes).then_some(bytes)?,
            ..Self::constant(0)
        };
        // x86-64 writes `-8(%rbp,%rax,4)`, and arm64 `[sp,16]` or `[x1,x2]`.
        let mut terms = text;
        if let Some((displacement, rest)) = text.split_once(['(', '[']) {
            operand.is_in_memory = 1;
            if !displacement.is_empty() {
                operand.constant = number(displacement)?;
            }
            terms = rest.strip_suffix([')', ']'])?;
        }
        for (position, term) in terms.split(',').enumerate() {
            let register = host::place_of(term.trim_start_matches('%')).map(|place| 8 * place);
            match (position, register) {
                (0, None) if term.is_empty() && operand.is_in_memory != 0 => {}
                (0, Some(offset)) => operand.base = offset,
                (1, Some(offset)) => (operand.index, operand.scale) = (offset, 1),
                (0 | 1, None) => operand.constant = number(term)?,
                (2, None) => operand.scale = term.parse().ok()?,
                _ => return None,
            }
        }
        Some(operand)
    }
}

fn number(text: &str) -> Option<i64> {
    let text = text.trim_start_matches(['$', '#']);
    match text.strip_prefix("0x") {
        Some(digits) => u64::from_str_radix(digits, 16).ok().map(u64::cast_signed),
        None => text.parse().ok(),
    }
}

/// A register's place is its index in the kernel's `pt_regs`.
#[cfg(target_arch = "x86_64")]
mod host {
    pub(super) const ARGUMENTS: [u16; 4] = [14, 13, 12, 11];
    pub(super) const RESULT: u16 = 10;

    const NAMES: [&str; 20] = [
        "r15 r15d r15w r15b",
        "r14 r14d r14w r14b",
        "r13 r13d r13w r13b",
        "r12 r12d r12w r12b",
        "rbp ebp bp bpl",
        "rbx ebx bx bl",
        "r11 r11d r11w r11b",
        "r10 r10d r10w r10b",
        "r9 r9d r9w r9b",
        "r8 r8d r8w r8b",
        "rax eax ax al",
        "rcx ecx cx cl",
        "rdx edx dx dl",
        "rsi esi si sil",
        "rdi edi di dil",
        "",
        "",
        "",
        "",
        "rsp esp sp spl",
    ];

    pub(super) fn place_of(name: &str) -> Option<u16> {
        let has_name = |names: &&str| names.split_whitespace().any(|each| each == name);
        NAMES.iter().position(has_name).map(|place| place as u16)
    }
}

#[cfg(target_arch = "aarch64")]
mod host {
    pub(super) const ARGUMENTS: [u16; 4] = [0, 1, 2, 3];
    pub(super) const RESULT: u16 = 0;

    pub(super) fn place_of(name: &str) -> Option<u16> {
        match name {
            "sp" => Some(31),
            // What is past `pt_regs` reads as 0.
            "xzr" | "wzr" => Some(u16::MAX / 8),
            _ => name
                .strip_prefix(['x', 'w'])?
                .parse()
                .ok()
                .filter(|&number| number < 31),
        }
    }
}

#[cfg(all(test, target_arch = "x86_64"))]
mod tests {
    use std::mem::offset_of;

    use nix::libc::user_regs_struct as Saved;

    use super::*;

    #[test]
    fn each_form_that_an_assembler_writes_is_read_and_a_symbol_is_refused() {
        let text = "8@%rdi -4@%r9d 8@$512 8@-24(%rbp) 4@16(%rsp,%rax,8) 8@rcx";
        let fields = |operand: &Operand| {
            let Operand {
                constant,
                base,
                index,
                scale,
                bytes,
                is_in_memory,
            } = *operand;
            (
                constant,
                usize::from(base),
                usize::from(index),
                scale,
                bytes,
                is_in_memory,
            )
        };
        let none = usize::from(NO_REGISTER);
        assert_eq!(
            Vec::from_iter(Operand::parse_all(text).unwrap().iter().map(fields)),
            [
                (0, offset_of!(Saved, rdi), none, 0, 8, 0),
                (0, offset_of!(Saved, r9), none, 0, 4, 0),
                (512, none, none, 0, 8, 0),
                (-24, offset_of!(Saved, rbp), none, 0, 8, 1),
                (16, offset_of!(Saved, rsp), offset_of!(Saved, rax), 8, 4, 1),
                (0, offset_of!(Saved, rcx), none, 0, 8, 0),
            ]
        );
        for text in ["8@interval(%rip)", "8@8(%rip)", "16@%rax", "8@(%rax", "8@"] {
            assert_eq!(Operand::parse_all(text), None, "{text}");
        }
    }
}
