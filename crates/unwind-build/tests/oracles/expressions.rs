//! readelf prints only `exp` for an expression. So gimli evaluates it on made-up registers and
//! memory, and the walker takes its step on the same.

use std::convert::Infallible;

use gimli::{
    BaseAddresses, CfaRule, EhFrame, EhFrameOffset, EvaluationResult, LittleEndian, Location,
    RegisterRule, UnwindContext, UnwindExpression, UnwindSection, Value,
};
use unspool_unwind::{Cut, Memory, Registers, Rule, RuntimeAddress};
use unspool_unwind_build::Walk;

use crate::columns::{Columns, RIP, RSP, X86_64_NUMBERS};

struct MadeUp;

/// A different word for each address, which could itself be an address.
fn word(address: u64) -> u64 {
    address.wrapping_mul(0x9e37_79b9_7f4a_7c15) >> 24 | 1 << 40
}

impl Memory for MadeUp {
    fn read(&self, address: RuntimeAddress) -> Result<u64, Cut> {
        Ok(word(address.0))
    }
}

/// The caller's registers by `rule`, where it recovers them.
pub(crate) fn by_walker(rule: Rule, pc: u64) -> Columns<Option<u64>> {
    let mut walk = Walk::new(
        RuntimeAddress(pc),
        Registers::all(std::array::from_fn(|number| word(number as u64))),
    );
    let mut rules = [rule, Rule::Root].into_iter();
    let Ok(_) = walk.run::<Infallible>(&MadeUp, |_| Ok(Ok(rules.next().unwrap())));
    X86_64_NUMBERS.map(|number| {
        if number == RIP {
            return walk.frames.get(1).map(|caller| caller.pc().0);
        }
        let is_known = walk.registers.known >> number & 1 != 0;
        is_known.then(|| walk.registers.values[usize::from(number)])
    })
}

/// The same by the FDE at `offset` in the `.eh_frame` at `address`; `None` if gimli rejects it.
pub(crate) fn by_gimli(
    data: &[u8],
    address: u64,
    offset: usize,
    pc: u64,
) -> Option<Columns<Option<u64>>> {
    let section = EhFrame::new(data, LittleEndian);
    let bases = BaseAddresses::default().set_eh_frame(address);
    let fde = section
        .fde_from_offset(&bases, EhFrameOffset(offset), EhFrame::cie_from_offset)
        .ok()?;
    let mut context = Box::new(UnwindContext::new());
    let row = fde
        .unwind_info_for_address(&section, &bases, &mut context, pc)
        .ok()?;
    let register = |number: u16| {
        if number == RIP {
            pc
        } else {
            word(number.into())
        }
    };
    let evaluate = |expression: &UnwindExpression<usize>, cfa: Option<u64>| {
        let mut evaluation = expression
            .get(&section)
            .ok()?
            .evaluation(fde.cie().encoding());
        if let Some(cfa) = cfa {
            evaluation.set_initial_value(cfa);
        }
        let mut state = evaluation.evaluate();
        loop {
            state = match state.ok()? {
                EvaluationResult::RequiresMemory { address, .. } => {
                    evaluation.resume_with_memory(Value::Generic(word(address)))
                }
                EvaluationResult::RequiresRegister {
                    register: number, ..
                } => evaluation.resume_with_register(Value::Generic(register(number.0))),
                EvaluationResult::Complete => break,
                _ => return None,
            };
        }
        let Location::Address { address } = evaluation.result().first()?.location else {
            return None;
        };
        Some(address)
    };
    let cfa = match row.cfa() {
        CfaRule::RegisterAndOffset {
            register: base,
            offset,
        } => register(base.0).wrapping_add_signed(*offset),
        CfaRule::Expression(expression) => evaluate(expression, None)?,
    };
    Some(
        X86_64_NUMBERS.map(|number| match row.register(gimli::Register(number)) {
            None if number == RSP => Some(cfa),
            None | Some(RegisterRule::SameValue) => Some(register(number)),
            Some(RegisterRule::Offset(offset)) => Some(word(cfa.wrapping_add_signed(offset))),
            Some(RegisterRule::ValOffset(offset)) => Some(cfa.wrapping_add_signed(offset)),
            Some(RegisterRule::Register(other)) => Some(register(other.0)),
            Some(RegisterRule::Expression(expression)) => {
                evaluate(&expression, Some(cfa)).map(word)
            }
            Some(RegisterRule::ValExpression(expression)) => evaluate(&expression, Some(cfa)),
            Some(_) => None,
        }),
    )
}
