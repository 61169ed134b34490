//! Disassembles functions of a profile's files.

use std::ops::Range;
use std::path::Path;

use anyhow::{Context, Result, bail, ensure};
use iced_x86::{DecoderOptions, Formatter, GasFormatter};
use unspool_elf::{Arch, BuildId, Elf, VirtualAddress};
use unspool_profile::Mapping;
use unspool_unwind_build::function_ranges;
use yaxpeax_arch::{Decoder, U8Reader};
use yaxpeax_arm::armv8::a64::{self, InstDecoder, Opcode, Operand};

use crate::launch::invoker;

const LONGEST_FUNCTION: u64 = 1 << 20;

pub(super) struct Instruction {
    pub(super) addresses: Range<u64>,
    pub(super) text: String,
}

/// The instructions of each function of `mapping` that holds one of `addresses`, which are in order.
pub(super) fn around(mapping: &Mapping, addresses: &[u64]) -> Result<Vec<Instruction>> {
    let path = &mapping.path;
    let mut file = None;
    invoker::with_their_rights(|| file = Some(Elf::open(Path::new(path))));
    let file = file.context("cannot take the rights of the user who ran sudo")?;
    let file = file.with_context(|| format!("cannot read {path}"))?;
    ensure!(
        mapping.build_id.is_some(),
        "{path} has no build id, to show that it is the file that ran"
    );
    ensure!(
        file.build_id().map(BuildId::to_string) == mapping.build_id,
        "{path} is not the build that ran"
    );

    // Other tools give the addresses that code ran at.
    let start = file.address_of(unspool_elf::FileOffset(mapping.file_offset));
    let shift = start
        .context("its mapping lies outside its file")?
        .0
        .wrapping_sub(mapping.start);
    let mut instructions = Vec::new();
    for function in function_ranges(&file, None) {
        let start = function.start.wrapping_sub(shift);
        let length = (function.end - function.start).min(LONGEST_FUNCTION);
        let next = addresses.get(addresses.partition_point(|&address| address < start));
        if next.is_some_and(|address| address - start < length) {
            let code = file.read_up_to(VirtualAddress(function.start), length)?;
            match file.arch() {
                Arch::X86_64 => decode_x86_64(&code, start, &mut instructions),
                Arch::Aarch64 => decode_arm64(&code, start, &mut instructions),
                _ => bail!("{path} is for neither x86-64 nor arm64"),
            }
        }
    }
    instructions.retain(|instruction| !instruction.addresses.is_empty());
    Ok(instructions)
}

fn decode_x86_64(code: &[u8], start: u64, instructions: &mut Vec<Instruction>) {
    let mut formatter = GasFormatter::new();
    formatter.options_mut().set_uppercase_hex(false);
    formatter.options_mut().set_branch_leading_zeros(false);
    for decoded in iced_x86::Decoder::with_ip(64, code, start, DecoderOptions::NONE) {
        let mut text = String::new();
        formatter.format(&decoded, &mut text);
        instructions.push(Instruction {
            addresses: decoded.ip()..decoded.next_ip(),
            text,
        });
    }
}

fn decode_arm64(code: &[u8], start: u64, instructions: &mut Vec<Instruction>) {
    for (index, bytes) in code.as_chunks::<4>().0.iter().enumerate() {
        let address = start.wrapping_add(4 * index as u64);
        let text = match InstDecoder::default().decode(&mut U8Reader::new(bytes)) {
            Ok(decoded) => with_target(&decoded, address),
            Err(_) => format!(".inst {:#010x}", u32::from_le_bytes(*bytes)),
        };
        instructions.push(Instruction {
            addresses: address..address.wrapping_add(4),
            text,
        });
    }
}

/// The decoder gives the target of a branch as a distance, which cannot be looked up in a listing.
fn with_target(decoded: &a64::Instruction, address: u64) -> String {
    let mut text = decoded.to_string();
    for operand in &decoded.operands {
        if let Operand::PCOffset(distance) = operand {
            // `adrp` counts from the start of its page.
            let base = if decoded.opcode == Opcode::ADRP {
                address & !0xfff
            } else {
                address
            };
            let target = base.wrapping_add_signed(*distance);
            text = text.replace(&operand.to_string(), &format!("{target:#x}"));
        }
    }
    text
}
