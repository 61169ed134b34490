//! Disassembles functions of a profile's files.

use std::ops::Range;
use std::path::Path;

use anyhow::{Context, Result, bail, ensure};
use iced_x86::{DecoderOptions, Formatter, GasFormatter, Mnemonic};
use unspool_elf::{Arch, BuildId, Elf, VirtualAddress};
use unspool_profile::Mapping;
use unspool_unwind_build::function_ranges;
use yaxpeax_arch::{Decoder, U8Reader};
use yaxpeax_arm::armv8::a64::{self, InstDecoder, Opcode, Operand};

use super::targets::{self, Target};
use crate::launch::invoker;

const LONGEST_FUNCTION: u64 = 1 << 20;

pub(super) struct Instruction {
    pub(super) addresses: Range<u64>,
    pub(super) text: String,
    /// Where it calls or jumps to, unless that depends on a register.
    target: Option<Target>,
    /// What is there, unless that is in the same function.
    pub(super) target_name: Option<String>,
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
    let functions = function_ranges(&file, None);
    for function in &functions {
        let start = function.start.wrapping_sub(shift);
        let length = (function.end - function.start).min(LONGEST_FUNCTION);
        let next = addresses.get(addresses.partition_point(|&address| address < start));
        if next.is_some_and(|address| address - start < length) {
            let code = file.read_up_to(VirtualAddress(function.start), length)?;
            let first = instructions.len();
            match file.arch() {
                Arch::X86_64 => decode_x86_64(&code, start, &mut instructions),
                Arch::Aarch64 => decode_arm64(&code, start, &mut instructions),
                _ => bail!("{path} is for neither x86-64 nor arm64"),
            }
            // A jump within the function can be looked up in the listing.
            for instruction in &mut instructions[first..] {
                if let Some(Target::Address(address)) = instruction.target
                    && (1..length).contains(&address.wrapping_sub(start))
                {
                    instruction.target = None;
                }
            }
        }
    }
    instructions.retain(|instruction| !instruction.addresses.is_empty());

    let in_file = |instruction: &Instruction| Some(instruction.target?.moved_by(shift));
    let wanted = instructions.iter().filter_map(in_file);
    let names = targets::names(wanted, mapping, &file, &functions);
    for instruction in &mut instructions {
        instruction.target_name = in_file(instruction)
            .and_then(|target| names.get(&target))
            .cloned();
    }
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
            target: x86_64_target(&decoded),
            target_name: None,
        });
    }
}

fn x86_64_target(decoded: &iced_x86::Instruction) -> Option<Target> {
    let is_branch = matches!(decoded.mnemonic(), Mnemonic::Call | Mnemonic::Jmp);
    if is_branch && decoded.is_ip_rel_memory_operand() {
        return Some(Target::Slot(decoded.ip_rel_memory_address()));
    }
    match decoded.near_branch_target() {
        0 => None,
        address => Some(Target::Address(address)),
    }
}

fn decode_arm64(code: &[u8], start: u64, instructions: &mut Vec<Instruction>) {
    for (index, bytes) in code.as_chunks::<4>().0.iter().enumerate() {
        let address = start.wrapping_add(4 * index as u64);
        let (text, target) = match InstDecoder::default().decode(&mut U8Reader::new(bytes)) {
            Ok(decoded) => with_target(&decoded, address),
            Err(_) => (format!(".inst {:#010x}", u32::from_le_bytes(*bytes)), None),
        };
        instructions.push(Instruction {
            addresses: address..address.wrapping_add(4),
            text,
            target,
            target_name: None,
        });
    }
}

/// The decoder gives the target of a branch as a distance, which cannot be looked up in a listing.
fn with_target(decoded: &a64::Instruction, address: u64) -> (String, Option<Target>) {
    let mut text = decoded.to_string();
    let mut callee = None;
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
            callee =
                matches!(decoded.opcode, Opcode::B | Opcode::BL).then_some(Target::Address(target));
        }
    }
    (text, callee)
}
