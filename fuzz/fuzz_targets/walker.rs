//! The walker and its checks, on any rules, registers and stack.
#![no_main]

use std::convert::Infallible;

use libfuzzer_sys::arbitrary::{Result, Unstructured};
use unspool_elf::{FileOffset, Source};
use unspool_unwind::{
    Base, Cfa, Cut, GoSwitch, HOST, MAX_FRAMES, Memory, Register, Registers, Rule, RuntimeAddress,
    Saved, Step,
};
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
    let base = if input.arbitrary()? {
        Base::Register(register(input)?)
    } else {
        Base::Cfa
    };
    Ok(match input.int_in_range(0..=3)? {
        0 => Saved::At(base, input.arbitrary()?),
        1 => Saved::Value(base, input.arbitrary()?),
        2 => Saved::Same,
        _ => Saved::Lost,
    })
}

fn cfa(input: &mut Unstructured) -> Result<Cfa> {
    let base = register(input)?;
    let offset = input.arbitrary()?;
    Ok(match input.int_in_range(0..=2)? {
        0 => Cfa::Offset { base, offset },
        1 => Cfa::Loaded {
            base,
            offset,
            index: Some((register(input)?, input.arbitrary()?)),
            addend: input.arbitrary()?,
        },
        _ => Cfa::Plt {
            offset,
            threshold: input.arbitrary()?,
        },
    })
}

fn go_switch(input: &mut Unstructured) -> Result<GoSwitch> {
    let offset = input.arbitrary()?;
    let size = input.arbitrary::<u8>()?.into();
    Ok(match input.int_in_range(0..=2)? {
        0 => GoSwitch::Grow {
            curg: offset,
            link: size,
        },
        1 => GoSwitch::System {
            curg: offset,
            frame: size,
        },
        _ => GoSwitch::Cgo {
            slot: offset,
            frame: size,
        },
    })
}

fn rule(input: &mut Unstructured) -> Result<Rule> {
    Ok(match input.int_in_range(0..=4)? {
        0 => Rule::Step(Step {
            cfa: cfa(input)?,
            pc: saved(input)?,
            sp: saved(input)?,
            fp: saved(input)?,
            extra: saved(input)?,
            keeps_others: input.arbitrary()?,
            interrupts_caller: input.arbitrary()?,
            ..HOST.entry
        }),
        1 => Rule::Go(go_switch(input)?),
        2 => Rule::Missing,
        3 => Rule::Signal,
        _ => Rule::Root,
    })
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

    let table = Table::default();
    let code = Source::from_bytes(rest);
    let verdict = vet(walk.frames.iter().copied(), end, |frame| {
        let offset = FileOffset(frame.lookup_address().0 % 4096);
        Ok(Site::of(frame, offset, &table, Some(&code)))
    });
    assert!(verdict.frames <= walk.frames.len());
    Ok(())
}

libfuzzer_sys::fuzz_target!(|data: &[u8]| {
    let _ = walk(Unstructured::new(data));
});
