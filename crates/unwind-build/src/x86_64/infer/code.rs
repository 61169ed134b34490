//! A stretch of code, and what its bytes suggest about where functions start.

use iced_x86::{Decoder, DecoderOptions, Instruction, Mnemonic};

use super::stubs;
use crate::instructions::Decoded;
use crate::x86_64::effect;
use crate::x86_64::instruction::padding_length;

const FUNCTION_ALIGNMENT: u64 = 16;

/// No more padding than this is looked for after a call.
const LONGEST_PADDING: usize = 64;

const INT3: u8 = 0xcc;

pub(super) struct Code<'a> {
    bytes: &'a [u8],
    start: u64,
    decoder: Decoder<'a>,
    /// How many more instructions may be decoded.
    pub(super) budget: usize,
}

impl<'a> Code<'a> {
    pub(super) fn new(bytes: &'a [u8], start: u64, budget: usize) -> Self {
        Self {
            bytes,
            start,
            decoder: Decoder::with_ip(64, bytes, start, DecoderOptions::NONE),
            budget,
        }
    }

    /// The index of the byte at `address`.
    pub(super) fn position(&self, address: u64) -> usize {
        address.wrapping_sub(self.start) as usize
    }

    pub(super) fn holds(&self, address: u64) -> bool {
        self.position(address) < self.bytes.len()
    }

    /// The bytes from `address` on; none if it is outside the stretch.
    pub(super) fn from(&self, address: u64) -> &'a [u8] {
        self.bytes.get(self.position(address)..).unwrap_or_default()
    }

    pub(super) fn instruction(&mut self, address: u64) -> Option<Instruction> {
        let mut instruction = Instruction::default();
        self.decode(address, &mut instruction)?;
        Some(instruction)
    }

    /// The instruction with all that it does, which takes as long as decoding several.
    pub(super) fn decoded(&mut self, address: u64) -> Option<Decoded> {
        self.budget = self.budget.checked_sub(8)?;
        effect::decode(self.from(address), address)
    }

    /// Fails on what no user program runs, and when the budget is spent.
    #[inline]
    pub(super) fn decode(&mut self, address: u64, instruction: &mut Instruction) -> Option<()> {
        self.budget = self.budget.checked_sub(1)?;
        self.decoder.set_position(self.position(address)).ok()?;
        self.decoder.set_ip(address);
        self.decoder.decode_out(instruction);
        let is_data = instruction.is_invalid()
            || (instruction.is_privileged() && instruction.mnemonic() != Mnemonic::Hlt);
        (!is_data).then_some(())
    }

    /// Linkers and code generators fill the space between functions with `int3`, and never that
    /// within one.
    pub(super) fn follows_filler(&self, address: u64) -> bool {
        let before = self.bytes.get(..self.position(address)).unwrap_or_default();
        address.is_multiple_of(FUNCTION_ALIGNMENT) && before.ends_with(&[INT3, INT3])
    }

    /// Whether another function plainly follows `call`, which then never returns.
    pub(super) fn ends_function(&self, call: &Instruction) -> bool {
        let next = self.past_padding(call.next_ip());
        let rest = self.from(next);
        if rest.is_empty() || stubs::signal_trampoline(rest).is_some() {
            return true;
        }
        // A lone jump through a register is a function too.
        let jumps_through_register = matches!(rest, [0xff, 0xe0..=0xe7, ..]);
        let is_padded = next != call.next_ip();
        is_padded && (self.starts_function(next, call) || jumps_through_register)
    }

    /// The same in a function that has no caller. That is expected to end with a call, so either
    /// padding or the start of a function is enough.
    pub(super) fn ends_root_function(&self, call: &Instruction) -> bool {
        let next = self.past_padding(call.next_ip());
        next != call.next_ip() || self.starts_function(next, call) || self.ends_function(call)
    }

    /// Whether the code at `address` has a prologue, or is what `call` leads to.
    fn starts_function(&self, address: u64, call: &Instruction) -> bool {
        call.near_branch_target() == address || stubs::starts_prologue(self.from(address))
    }

    fn past_padding(&self, address: u64) -> u64 {
        let rest = self.from(address);
        address + padding_length(&rest[..rest.len().min(LONGEST_PADDING)]) as u64
    }

    /// Assembly keeps its tables among its functions. Code after one is aligned, and starts as
    /// functions do.
    pub(super) fn past_data(&self, address: u64) -> u64 {
        let end = self.start + self.bytes.len() as u64;
        let next_aligned = (address | (FUNCTION_ALIGNMENT - 1)).saturating_add(1);
        (next_aligned..end)
            .step_by(FUNCTION_ALIGNMENT as usize)
            .find(|&address| stubs::could_start_function(self.from(address)))
            .unwrap_or(end)
    }
}
