//! The names of PLT stubs, against the labels that disassemblers give them.

use std::collections::BTreeSet;

use crate::support::{Scratch, addresses_in, on_the_spot, remove_section_headers};

const SECTIONS: [&str; 4] = [".plt", ".plt.got", ".plt.sec", ".iplt"];
const CALLED: [&str; 4] = ["chosen@plt", "getpid@plt", "labs@plt", "puts@plt"];

fn build(flags: &str) -> Scratch {
    Scratch::new(&format!(
        "gcc $CFLAGS -fno-builtin {flags} $SRC/calls.c -o app"
    ))
}

/// The stubs that a disassembler labels: each instruction up to the jump, and the label.
fn labelled(scratch: &Scratch, objdump: &str) -> (Vec<u64>, Vec<String>) {
    let mut label = None;
    let mut instructions = Vec::new();
    for line in scratch
        .run(&format!("{objdump} -d --no-show-raw-insn app"))
        .lines()
    {
        if let Some((_, name)) = line
            .strip_suffix(">:")
            .and_then(|line| line.split_once('<'))
        {
            let name = name.replace("$pltgot", "@plt").replace("$plt", "@plt");
            label = Some(name).filter(|name| name.ends_with("@plt") && !name.starts_with("*ABS*"));
        } else if let (Some(name), Some((address, text))) = (&label, line.trim().split_once(':')) {
            instructions.push((u64::from_str_radix(address, 16).unwrap(), name.clone()));
            let is_last = (text.contains("jmp") && !text.contains('*')) || text.contains("br\t");
            if is_last {
                label = None;
            }
        } else {
            label = None;
        }
    }
    assert!(instructions.len() >= 3);
    instructions.into_iter().unzip()
}

#[track_caller]
fn assert_stubs(scratch: &Scratch, objdump: &str, case: &str) {
    let app = scratch.path("app");
    let (addresses, labels) = labelled(scratch, objdump);
    assert_eq!(on_the_spot(&app, &addresses).functions(), labels, "{case}");
    let all = on_the_spot(&app, &addresses_in(&app, &SECTIONS));
    assert!(
        CALLED.iter().all(|name| all.has(&[name])),
        "{case}: {:?}",
        BTreeSet::from_iter(all.functions())
    );
}

#[test]
fn stubs_have_the_labels_that_objdump_gives_under_each_linker() {
    for flags in [
        "",
        "-no-pie",
        "-Wl,-z,now",
        "-fcf-protection -Wl,-z,ibtplt",
        "-fuse-ld=gold",
        "-fuse-ld=lld",
        "-fuse-ld=lld -fcf-protection -Wl,-z,force-ibt",
        "-fuse-ld=mold",
    ] {
        assert_stubs(&build(flags), "objdump", flags);
    }
}

#[test]
fn arm64_stubs_have_the_labels_that_objdump_gives() {
    for flags in ["", "-z force-bti -z pac-plt"] {
        let scratch = Scratch::new(&format!(
            "clang-19 --target=aarch64-linux-gnu $CFLAGS -O0 -fno-builtin -fPIC -c $SRC/calls.c
             ld.lld -shared {flags} calls.o -o app"
        ));
        assert_stubs(&scratch, "llvm-objdump-19", flags);
    }
}

#[test]
fn the_lazy_half_of_an_ibt_stub_is_named_after_its_slot() {
    // The halves are in the same order, but GNU ld numbers the indirect function's relocation last.
    let scratch = build("-fcf-protection -Wl,-z,ibtplt");
    let app = scratch.path("app");
    let lazy = on_the_spot(&app, &addresses_in(&app, &[".plt"]));
    let direct = on_the_spot(&app, &addresses_in(&app, &[".plt.sec"]));
    let lazy = lazy.functions();
    let (header, stubs) = lazy.split_at(16);
    assert_eq!(header, ["?"; 16]);
    assert_eq!(stubs, direct.functions());
    assert!(!stubs.contains(&"?"));
}

#[test]
fn static_executables_name_stubs_after_their_indirect_functions() {
    for flags in [
        "-static",
        "-static-pie",
        "-static -fuse-ld=lld",
        "-static -fuse-ld=mold",
    ] {
        let scratch = build(flags);
        let app = scratch.path("app");
        let named = on_the_spot(&app, &addresses_in(&app, &SECTIONS));
        assert!(
            named.has(&["chosen@plt"]) && named.has(&["strlen@plt"]),
            "{flags}"
        );
        // `main` calls its own stub, and no other in a static file.
        let call = scratch
            .run("objdump -d --disassemble=main app | sed -n 's/.*call *\\([0-9a-f]*\\) .*/\\1/p'");
        let targets: Vec<u64> = call
            .lines()
            .map(|hex| u64::from_str_radix(hex, 16).unwrap())
            .collect();
        assert_eq!(
            on_the_spot(&app, &targets).functions(),
            ["labs", "puts", "chosen@plt", "getpid"],
            "{flags}"
        );
    }
}

#[test]
fn lazy_stubs_need_no_section_headers() {
    for flags in ["", "-no-pie", "-fuse-ld=lld", "-fuse-ld=mold"] {
        let scratch = build(flags);
        let (addresses, labels) = labelled(&scratch, "objdump");
        let lazy = addresses
            .into_iter()
            .zip(labels)
            .filter(|(_, label)| label == "labs@plt" || label == "puts@plt");
        let (addresses, labels): (Vec<u64>, Vec<String>) = lazy.unzip();
        remove_section_headers(&scratch.path("app"));
        assert_eq!(
            on_the_spot(&scratch.path("app"), &addresses).functions(),
            labels,
            "{flags}"
        );
    }
}
