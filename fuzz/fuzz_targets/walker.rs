//! The walker and its checks, on any rules, registers and stack.
#![no_main]

use std::convert::{Infallible};

use libfuzzer_sys::arbitrary::{Result, Unstructured};
use unspool_elf::{FileOffset, Source};
use unspool_unwind::{Base, Cfa, Cut, GoSwitch, HOST, MAX_FRAMES, Memory, Register, Registers, Rule, RuntimeAddress, Saved, Step};
use unspool_unwind_build::{Site, Table, Walk, vet};



/// The same bytes over and over, with a hole in every page.
struct Stack<'a>(&'a [u8]);

impl Memory for Stack<'_> {
    fn read(&self, address: RuntimeAddress) -> Result<u64, Cut> {
        let word = self
            .0
            .get(address.0 as usize % 4096..)
            .and_then(|rest| rest.first_chunk());
        word.map(|word| u64::from_le_bytes(*word))
            .ok_or(Cut::UnreadableStack)
    }
}

fn register(input: &mut Unstructured) -> Result<Register> {
    input.int_in_range(0..=15).map(Register)
}

fn saved(input: &mut Unstructured) -> Result<Saved> {
    let (base, offset) = (
        if input.arbitrary()? {
            Base::Register(register(input)?)
        } else {
            Base::Cfa
        },
        input.arbitrary()?,
    );
    input
        .choose(&[
            Saved::At(base, offset),
            Saved::Value(base, offset),
            Saved::Same,
            Saved::Lost,
        ])
        .copied()
}

fn rule(input: &mut Unstructured) -> Result<Rule> {
    let (base, index, (offset, addend, small, slot)) =
        (register(input)?, register(input)?, input.arbitrary()?);
    let cfa = *input.choose(&[
        Cfa::Offset { base, offset },
        Cfa::Loaded {
            base,
            offset,
            index: Some((index, small)),
            addend,
        },
        Cfa::Plt {
            offset,
            threshold: small,
        },
    ])?;
    let (pc, sp, fp, extra) = (saved(input)?, saved(input)?, saved(input)?, saved(input)?);
    let (keeps_others, interrupts_caller) = input.arbitrary()?;
    let rules = [
        Rule::Step(Step {
            cfa,
            pc,
            sp,
            fp,
            extra,
            keeps_others,
            interrupts_caller,
            ..HOST.entry
        }),
        Rule::Missing,
        Rule::Signal,
        Rule::Root,
        Rule::Go(GoSwitch::Grow {
            curg: slot,
            link: small.into(),
        }),
        Rule::Go(GoSwitch::System {
            curg: slot,
            frame: small.into(),
        }),
        Rule::Go(GoSwitch::Cgo {
            slot,
            frame: small.into(),
        }),
    ];
    input.choose(&rules).copied()
}

fn walk(mut input: Unstructured) -> Result<()> {
    let rules = [rule(&mut input)?, rule(&mut input)?, rule(&mut input)?];
    let mut walk = Walk::new(
        RuntimeAddress(input.arbitrary()?),
        Registers::all(input.arbitrary()?),
    );
    let rest = input.take_rest();
    let Ok(end) = walk.run::<Infallible>(&Stack(rest), |address| {
        Ok(Ok(rules[address.0 as usize % rules.len()]))
    });
    assert!(walk.frames.len() <= MAX_FRAMES);

    let (table, code) = (Table::default(), Source::from_bytes(rest));
    let verdict = vet(walk.frames.iter().copied(), end, |frame| {
        Ok(Site::examine(
            &table,
            Some(&code),
            FileOffset(frame.lookup_address().0 % 4096),
            frame.is_interrupted(),
        ))
    });
    assert!(verdict.frames <= walk.frames.len());
    Ok(())
}

libfuzzer_sys::fuzz_target!(|data: &[u8]| {
    let _ = walk(Unstructured::new(data));
});
