//! `report`'s filters, call tree, callers and annotations.

use serde_json::{Value, json};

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
        &shell.run("unspool report profile.pb.gz --annotate largest"),
        &["the guilty line"],
    );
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
