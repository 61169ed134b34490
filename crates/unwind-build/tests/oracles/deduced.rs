//! Rules that are worked out from instructions, and rules that depend on the vector length, against
//! other witnesses.

use std::path::Path;
use std::process::Command;

use unspool_elf::VirtualAddress;
use unspool_unwind::{Base, Cfa, Frame, Rule, RuntimeAddress, Saved, Step};
use unspool_unwind_build::Deduction;

use crate::readelf;
use crate::support::{Binary, LIBRARIES, Scratch, hex, output, symbols};

struct Instruction {
    address: u64,
    mnemonic: String,
    operands: String,
}

/// The instructions of `.text`, according to `objdump`.
fn instructions(objdump: &str, path: &Path) -> Vec<Instruction> {
    let listing = output(
        Command::new(objdump)
            .args(["-d", "-j", ".text", "--no-show-raw-insn"])
            .arg(path),
    );
    let mut found = Vec::new();
    for line in listing.lines() {
        let Some((address, text)) = line.trim_start().split_once(":\t") else {
            continue;
        };
        let (mnemonic, operands) = text.split_once([' ', '\t']).unwrap_or((text, ""));
        found.push(Instruction {
            address: hex(address),
            mnemonic: mnemonic.to_owned(),
            operands: operands.trim().to_owned(),
        });
    }
    found
}

/// Whether two rules differ in a way that would give different callers. Those that count from
/// different registers cannot be compared, but for one thing: a frame pointer that has been given
/// back is no use.
fn contradict(stated: &Step, witness: &Step, file: &Binary) -> bool {
    let (
        Cfa::Offset { base, offset },
        Cfa::Offset {
            base: other_base,
            offset: other,
        },
    ) = (stated.cfa, witness.cfa)
    else {
        return false;
    };
    let both_saved = |a, b| matches!((a, b), (Saved::At(Base::Cfa, _), Saved::At(Base::Cfa, _)));
    base == other_base && offset != other
        || both_saved(stated.pc, witness.pc) && stated.pc != witness.pc
        || both_saved(stated.fp, witness.fp) && stated.fp != witness.fp
        || base == file.compiled.abi.fp && witness.fp == Saved::Same
}

/// gcc's own rules are the witness for what is deduced of generated code, at the place after every
/// call in a library.
#[test]
fn code_that_is_followed_to_its_return_gives_the_rule_that_its_compiler_states() {
    let file = Binary::open(&Path::new(LIBRARIES).join("libgcrypt.so.20"));
    let read = |address, length| {
        file.elf
            .read_up_to(VirtualAddress(address), length as u64)
            .ok()
    };
    let all = instructions("objdump", &file.path);
    let mut same = 0;
    let mut not_deduced = 0;
    let mut different = Vec::new();
    for pair in all.windows(2).filter(|pair| pair[0].mnemonic == "call") {
        let frame = Frame::returning_to(RuntimeAddress(pair[1].address));
        match (file.rule_at(pair[0].address), Deduction::of(frame, read)) {
            (Rule::Step(stated), Deduction::Rule(deduced))
                if contradict(&stated, &deduced, &file) =>
            {
                different.push(pair[0].address);
            }
            (Rule::Step(_), Deduction::Rule(_)) => same += 1,
            _ => not_deduced += 1,
        }
    }
    println!(
        "{same} the same, {not_deduced} not deduced, {} different: {different:x?}",
        different.len()
    );
    assert!(same > 5000 && not_deduced * 4 < same && different.is_empty());
}

#[test]
fn swapcontext_is_cut_from_where_it_takes_the_other_stack_to_its_return() {
    let scratch = Scratch::new(
        "echo '#include <ucontext.h>
         int main(void) { ucontext_t context; return swapcontext(&context, &context); }' | gcc -static -xc - -o app",
    );
    let file = Binary::open(&scratch.path("app"));
    let start = symbols(&file.path)["swapcontext"];
    let mut has_switched = false;
    for Instruction {
        address,
        mnemonic,
        operands,
    } in instructions("objdump", &file.path)
        .into_iter()
        .filter(|instruction| instruction.address >= start)
    {
        assert_eq!(
            file.rule_at(address) == Rule::NonLocalJump,
            has_switched,
            "{mnemonic} {operands}"
        );
        has_switched |= operands.ends_with("),%rsp");
        if mnemonic == "ret" {
            break;
        }
    }
    assert!(has_switched);
}

/// The witness is inference from each function's entry, which is checked against gcc's rules.
#[test]
fn arm64_prologues_and_epilogues_that_clang_leaves_out_get_their_rules() {
    for options in ["-fno-omit-frame-pointer", "-fomit-frame-pointer"] {
        let scratch = Scratch::new(&format!(
            "clang-19 --target=aarch64-linux-gnu $CFLAGS -O2 {options} -fno-asynchronous-unwind-tables -funwind-tables \
                 $SRC/frames.c -o stated
             aarch64-linux-gnu-objcopy -R .eh_frame -R .eh_frame_hdr stated bare"
        ));
        let [stated, bare] = ["stated", "bare"].map(|name| Binary::open(&scratch.path(name)));
        let mut corrected = 0;
        let mut different = Vec::new();
        for address in readelf::fdes(&stated)
            .into_iter()
            .flat_map(|fde| fde.addresses.step_by(4))
        {
            if let (Rule::Step(ours), Rule::Step(witness)) =
                (stated.rule_at(address), bare.rule_at(address))
            {
                corrected += usize::from(ours.inferred);
                if contradict(&ours, &witness, &stated) {
                    different.push(address);
                }
            }
        }
        assert!(
            corrected >= 20 && different.is_empty(),
            "{options}: {corrected} corrected; wrong at {different:x?}"
        );
    }
}

/// The size of a frame.
#[derive(Clone, Copy, Default)]
struct Size {
    bytes: i32,
    vectors: i32,
}

/// The witness is the sum of what the instructions before each call do to the stack pointer.
#[test]
fn arm64_frames_that_hold_scalable_vectors_have_their_size_and_their_return_address() {
    for compiler in [
        "aarch64-linux-gnu-gcc",
        "clang-19 --target=aarch64-linux-gnu -fomit-frame-pointer",
    ] {
        let scratch = Scratch::new(&format!(
            "{compiler} $CFLAGS -O2 -march=armv8.2-a+sve -shared $SRC/scalable.c -o library"
        ));
        let file = Binary::open(&scratch.path("library"));
        let mut size = Size::default();
        let mut size_at_save = Size::default();
        let mut calls = 0;
        for Instruction {
            address,
            mnemonic,
            operands,
        } in instructions("aarch64-linux-gnu-objdump", &file.path)
        {
            let number = operands
                .rsplit('#')
                .next()
                .unwrap()
                .trim_end_matches(['!', ']']);
            match mnemonic.as_str() {
                "addvl" if operands.starts_with("sp, sp") => {
                    size.vectors -= number.parse::<i32>().unwrap();
                }
                "sub" if operands.starts_with("sp, sp") => size.bytes += hex(number) as i32,
                "stp" if operands.starts_with("x29, x30") => {
                    if operands.ends_with('!') {
                        size.bytes -= number.parse::<i32>().unwrap();
                    }
                    size_at_save = size;
                }
                "ret" => size = Size::default(),
                "bl" if operands.contains("<use") => {
                    let Rule::Step(Step {
                        cfa:
                            Cfa::Scalable {
                                offset,
                                below,
                                above,
                                ..
                            },
                        pc,
                        ..
                    }) = file.rule_at(address)
                    else {
                        panic!("{compiler}: {:?} at {address:#x}", file.rule_at(address));
                    };
                    // A vector has 8 bytes for each granule.
                    assert_eq!(
                        (offset, i32::from(below + above)),
                        (size.bytes, 8 * size.vectors),
                        "{compiler}"
                    );
                    assert_eq!(
                        (pc, i32::from(above)),
                        (
                            Saved::At(Base::Cfa, 8 - size_at_save.bytes),
                            8 * size_at_save.vectors
                        )
                    );
                    calls += 1;
                }
                _ => {}
            }
        }
        assert_eq!(calls, 2, "{compiler}");
    }
}
