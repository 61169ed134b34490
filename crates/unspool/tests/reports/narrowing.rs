//! `report`'s filters, call tree, callers and annotations.

use serde_json::{Value, json};
use unspool_elf::{Elf, SegmentKind};
use unspool_profile::{
    Format, Frame, FrameId, Line, Mapping, MappingId, Profile, Sample, Stack, StackId, Thread,
    ThreadId,
};

use crate::shell::{Shell, assert_contains};

const FOLDED: &str = "cat >a.txt <<END
app;main;load;parse 50
app;main;load;read_[k] 25
app;main;print 10
worker 1;run;parse 15
END";

fn report(shell: &Shell, words: &str) -> Value {
    serde_json::from_str(&shell.run(&format!("unspool report --json {words}"))).unwrap()
}

#[test]
fn filters_keep_the_samples_that_pass_all_of_them() {
    let shell = Shell::new();
    shell.run(FOLDED);
    for (flags, total) in [
        ("--where 'thread=work*'", 15),
        ("--where thread!=app --where state=running", 15),
        ("--focus '^(?i)PARSE$'", 65),
        ("--focus load --ignore 'r\\w+d'", 50),
    ] {
        assert_eq!(
            report(&shell, &format!("a.txt {flags}"))["total"],
            total,
            "{flags}"
        );
    }
    assert_eq!(
        shell.run("unspool report a.txt --focus print -o -"),
        "app;main;print 10\n"
    );
    let mistyped = shell.expect(1, "unspool report a.txt --where tread=app");
    mistyped.assert_said("no label called tread, only pid, state, thread, tid");
}

#[test]
fn a_comparison_is_of_what_the_filters_keep_on_both_sides() {
    let shell = Shell::new();
    shell.run(FOLDED);
    shell.run("sed 's/print 10/print 9000/' a.txt >b.txt");
    shell.expect(1, "unspool diff a.txt b.txt --threshold 5");
    shell.run("unspool diff a.txt b.txt --threshold 5 --ignore print");
    shell.run("unspool diff a.txt b.txt --where thread=app --focus print -o both.folded");
    assert_eq!(
        shell.run("cut -d ';' -f 2- both.folded"),
        "main;print 10 9000\n"
    );
    let mistyped = shell.expect(2, "unspool diff a.txt b.txt --where tread=app");
    mistyped.assert_said("no label called tread");
    assert_contains(
        &shell.run("unspool diff a.txt b.txt --focus print"),
        &["with --focus print"],
    );
    shell.run("grep -v print a.txt >c.txt");
    let emptied = shell.expect(2, "unspool diff a.txt c.txt --focus print");
    emptied.assert_said("the filters keep nothing of c.txt");
}

#[test]
fn the_tree_indents_only_where_it_forks_and_callers_have_their_shares() {
    let shell = Shell::new();
    shell.run(FOLDED);
    let tree = "\
  total       self  function
  85.0%  85         ├ main
  75.0%  75         │ ├ load
  50.0%  50  50.0%  │ │ ├ parse
  25.0%  25  25.0%  │ │ └ read [kernel]
  10.0%  10  10.0%  │ └ print
  15.0%  15         └ run
  15.0%  15  15.0%    parse
";
    assert_contains(&shell.run("unspool report a.txt --tree"), &[tree]);
    let call = |name, total| json!({ "function": name, "kernel": false, "total": total });
    let found = report(&shell, "a.txt --callers pars");
    assert_eq!(found["callers"], json!([call("load", 50), call("run", 15)]));
    assert_eq!(found["callees"], json!([]));
    let vague = shell.expect(1, "unspool report a.txt --callers p");
    vague.assert_said("parse, print");
}

#[test]
fn annotated_instructions_are_objdumps_and_add_up_to_the_function() {
    let shell = Shell::new();
    shell.run("cp $SRC/work.c .; cc -O2 -g $PWD/work.c -o work; unspool record -- ./work 100");
    let found = report(&shell, "profile.pb.gz --annotate largest -n 0");
    let listing = shell.run("objdump -d --no-show-raw-insn work");
    for part in ["instructions", "lines"] {
        let rows = found[part].as_array().unwrap().iter();
        let own: u64 = rows.map(|row| row["self"].as_u64().unwrap()).sum();
        assert!(own >= 100 && own == found["function"]["self"], "{found}");
    }
    for row in found["instructions"].as_array().unwrap() {
        let address = &row["address"].as_str().unwrap()[2..];
        assert_contains(&listing, &[&format!(" {address}:\t")]);
    }
    assert_contains(
        &shell.run("unspool report profile.pb.gz --annotate main"),
        &["call 0x", " <largest>"],
    );
    assert_contains(
        &shell.run("unspool report profile.pb.gz --annotate largest"),
        &["the guilty line"],
    );
    assert_contains(
        &shell.run("rm work.c; unspool report profile.pb.gz --annotate largest"),
        &["/work.c\n"],
    );
}

#[test]
fn the_targets_of_calls_are_objdumps_and_long_ones_are_shortened() {
    let shell = Shell::new();
    let listing = shell.run(
        "echo '#include <map>
        #include <string>
        #include <vector>
        std::map<std::string, std::vector<std::string>> all;
        extern \"C\" __attribute__((noinline)) void work() {
          for (int i = 0; i < 2000000; i++) all[std::to_string(i % 999)].resize(i % 3);
        }
        int main() { work(); }' >app.cc
        c++ -O2 -g app.cc -o app; unspool record -- ./app >/dev/null; objdump -d --no-show-raw-insn app",
    );
    let mut compared = 0;
    for function in ["work", "main"] {
        let found = report(&shell, &format!("profile.pb.gz --annotate {function} -n 0"));
        for row in found["instructions"].as_array().unwrap() {
            // objdump leaves C++'s names mangled.
            if let Some(target) = row["target"]
                .as_str()
                .filter(|target| !target.contains('('))
            {
                let start = format!(" {}:\t", &row["address"].as_str().unwrap()[2..]);
                let theirs = listing.lines().find(|line| line.contains(&start)).unwrap();
                assert!(
                    theirs.ends_with(&format!("<{target}>")),
                    "{target}: {theirs}"
                );
                compared += 1;
            }
        }
    }
    assert!(compared >= 2);
    let text = shell.run("unspool report profile.pb.gz --annotate work -n 0");
    assert_contains(&text, &["<std::"]);
    assert!(
        text.lines().all(|line| line.chars().count() < 200),
        "{text}"
    );
}

#[test]
fn a_call_through_the_got_is_named_and_one_through_a_variable_is_not() {
    let shell = Shell::new();
    shell.run(
        "echo 'int own(int x) { return x + 1; }' >own.c
        echo '#include <stdlib.h>
        int own(int);
        static int other(int x) { return x; }
        int (*hook)(int) = own;
        __attribute__((noinline)) int work(int x) { x = own(rand() + x); return hook(x) + 1; }
        int main(int count, char **words) {
          if (count == 1) hook = other;
          for (int i = 0; i < 20000000; i++) work(i);
        }' >app.c",
    );
    // The address of `own` is in a relocation, in a packed one's slot, or in a slot with none.
    for flags in ["-fuse-ld=lld", "-Wl,-z,pack-relative-relocs", "-no-pie"] {
        let listing = shell.run(&format!(
            "cc -O2 -fno-plt -Wa,-mrelax-relocations=no -Wl,--no-relax,--build-id {flags} app.c own.c -o app
            unspool record -- ./app >/dev/null; objdump -d --disassemble=work app"
        ));
        assert_eq!(listing.matches("call   *0x").count(), 3, "{listing}");
        let found = report(&shell, "profile.pb.gz --annotate work -n 0");
        let rows = found["instructions"].as_array().unwrap().iter();
        let targets = Vec::from_iter(rows.filter_map(|row| row["target"].as_str()));
        assert_eq!(targets, ["rand", "own"], "{flags}");
    }
}

#[test]
fn a_target_with_no_symbol_has_the_name_that_the_tables_give_it() {
    let shell = Shell::new();
    // Without PIE, a function's address is not its offset in the file.
    let folded = shell.run(
        "cc -O2 -no-pie -Wl,--export-dynamic-symbol=main $SRC/work.c -s -o work
        unspool record -- ./work 1; unspool report profile.pb.gz -o -",
    );
    let found = report(&shell, "profile.pb.gz --annotate main -n 0");
    let rows = found["instructions"].as_array().unwrap().iter();
    let busiest = rows.max_by_key(|row| row["total"].as_u64()).unwrap();
    let target = busiest["target"].as_str().unwrap();
    assert!(target.starts_with("work+0x"), "{target}");
    assert_contains(&folded, &[&format!(";main;{target}")]);
}

#[test]
fn an_inlined_callee_is_in_the_total_of_an_annotated_line_but_not_in_its_self() {
    let shell = Shell::new();
    shell.run(
        "echo 'static void spin(void) { for (volatile int i = 0; i < 100000000; i++); }
        int main(void) { spin(); }' >app.c
        cc -O2 -g app.c -o app; unspool record -- ./app",
    );
    let found = report(&shell, "profile.pb.gz --annotate main");
    for part in ["instructions", "lines"] {
        let sum = |column: &str| -> u64 {
            let rows = found[part].as_array().unwrap().iter();
            rows.map(|row| row[column].as_u64().unwrap()).sum()
        };
        assert_eq!(sum("self"), found["function"]["self"], "{found}");
        assert!(sum("total") > sum("self"), "{found}");
    }
}

#[test]
fn an_arm64_files_instructions_and_their_targets_are_objdumps() {
    let shell = Shell::new();
    let listing = shell.run(
        "aarch64-linux-gnu-gcc -O2 -g $SRC/work.c -o work
        aarch64-linux-gnu-objdump --disassemble=largest --no-show-raw-insn work",
    );
    let mut expected = Vec::new();
    for (address, text) in listing.lines().filter_map(|line| line.split_once(":\t")) {
        expected.push((u64::from_str_radix(address.trim(), 16).unwrap(), text));
    }

    // One sample, in the third instruction.
    let elf = Elf::open(&shell.path("work")).unwrap();
    let code = elf.segments(SegmentKind::Code).next().unwrap();
    let line = Line {
        function: "largest".into(),
        ..Line::default()
    };
    let profile = Profile {
        mappings: vec![Mapping {
            path: shell.path("work").display().to_string(),
            build_id: elf.build_id().map(ToString::to_string),
            code_hash: None,
            start: code.addresses().start,
            end: code.addresses().end,
            file_offset: code.offset.0,
        }],
        frames: vec![Frame::new(MappingId(0), expected[2].0, vec![line])],
        stacks: vec![Stack {
            frames: vec![FrameId(0)],
            truncated: None,
        }],
        threads: vec![Thread {
            pid: 1,
            tid: 1,
            name: "work".into(),
        }],
        samples: vec![Sample::new(ThreadId(0), StackId(0), 1)],
        ..Profile::default()
    };
    let mut file = std::fs::File::create(shell.path("a.pb.gz")).unwrap();
    Format::Pprof.write(&profile, &mut file).unwrap();

    let found = report(&shell, "a.pb.gz --annotate largest -n 0");
    let rows = found["instructions"].as_array().unwrap();
    assert_eq!((rows.len(), &rows[2]["self"]), (expected.len(), &json!(1)));
    let mut targets = 0;
    for (row, (address, text)) in rows.iter().zip(expected) {
        assert_eq!(row["address"], format!("{address:#x}"));
        // objdump follows a target with its symbol: `b.ne 8a0 <largest+0x40>`.
        if let Some((instruction, symbol)) = text.split_once(" <") {
            let target = instruction.split_whitespace().last().unwrap();
            let own = row["text"].as_str().unwrap();
            assert!(
                own.ends_with(&format!(" 0x{target}")),
                "{own} is not {text}"
            );
            if text.starts_with("bl\t") {
                assert_eq!(row["target"], symbol.trim_end_matches('>'), "{text}");
            }
            targets += 1;
        }
    }
    assert!(targets >= 3, "{listing}");
}

#[test]
fn folding_leaves_a_script_and_the_other_native_code_that_it_calls() {
    let shell = Shell::new();
    let folded = shell.run(
        "echo 'import os, zlib
def squeeze(): zlib.compress(os.urandom(1 << 20))
for _ in range(12): squeeze()' >app.py
        unspool record -- /usr/bin/python3 app.py
        unspool report profile.pb.gz --fold-runtime --focus squeeze -o -",
    );
    assert_contains(
        &folded,
        &["python3;<module> (app.py);squeeze (app.py);deflate;"],
    );
    assert!(!folded.contains("Py"), "{folded}");
}
