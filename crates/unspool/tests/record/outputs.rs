//! The files that `record` and `report` write.

use nix::sys::signal::Signal;

use crate::harness::programs::{CHAIN, CHAIN_PATTERN, CHAIN_STACKS};
use crate::harness::{BURN_SECONDS, Scratch, spends};

#[test]
fn default_outputs_are_pprof_and_html() {
    let scratch = Scratch::new("unspool record -- true");
    assert_eq!(scratch.files(), ["profile.html", "profile.pb.gz"]);
}

#[test]
fn extension_picks_the_format() {
    let scratch = Scratch::new(CHAIN);
    scratch
        .record("-o out.html -o out.svg", "./app")
        .assert_stacks(CHAIN_STACKS);
    for (file, start) in [("out.html", "<!doctype html>"), ("out.svg", "<?xml")] {
        let text = scratch.read(file);
        assert!(
            text.to_lowercase().starts_with(start) && text.contains("middle"),
            "{file}"
        );
    }
}

#[test]
fn go_tool_pprof_reads_names_lines_and_build_ids() {
    let scratch = Scratch::new(&format!("{CHAIN} -g -Wl,--build-id=0xfeedc0de12345678"));
    let samples = scratch.record("", "./app").samples();
    let top = scratch.output("go tool pprof -symbolize=none -sample_index=samples -top out.pb.gz");
    let hottest = top
        .lines()
        .skip_while(|line| !line.contains("flat%"))
        .nth(1)
        .unwrap();
    assert!(
        top.contains(&format!("of {samples} total")) && hottest.ends_with(" inner"),
        "{top}"
    );
    let raw = scratch.output("go tool pprof -symbolize=none -raw out.pb.gz");
    let line = scratch.output("grep -n 'void middle' $SRC/chain.c | cut -d: -f1");
    assert!(
        raw.contains("feedc0de12345678") && raw.contains(&format!("chain.c:{}", line.trim())),
        "{raw}"
    );
}

#[test]
fn frequency_sets_the_number_of_samples() {
    let scratch = Scratch::new(CHAIN);
    for hertz in [250, 2500] {
        let recording = scratch.record(&format!("-F {hertz}"), "./app");
        assert_eq!(recording.profile.period.as_micros(), 1_000_000 / hertz);
        recording.assert_stacks(CHAIN_STACKS);
        assert!(
            recording.count(CHAIN_PATTERN) as f64 <= 1.5 * BURN_SECONDS * hertz as f64,
            "{recording}"
        );
    }
}

#[test]
fn hostile_thread_names_stay_text() {
    let scratch = Scratch::new("$CC $SRC/rename.c -o app");
    let names = r#""$(printf 'a;b 1\n\033[2J\377')" '</script><i>&"'"#;
    let outcome = scratch.run(&format!("$RECORD -o out.html -o out.svg -- ./app {names}"));
    assert!(!outcome.stderr.contains('\x1b'), "{outcome:?}");
    let recording = scratch.recording(&outcome);
    recording
        .thread("a:b 1\\n\\u{1b}[2J*")
        .assert_stacks(&[spends(50, "START;main;early")]);
    recording
        .thread("</script><i>&\"")
        .assert_stacks(&[spends(50, "START;main;late")]);
    for file in ["out.html", "out.svg"] {
        let text = scratch.read(file);
        assert!(
            !text.contains("</script><i>") && !text.contains('\x1b'),
            "{file}"
        );
    }
    scratch.run("python3 -c 'import xml.dom.minidom as xml; xml.parse(\"out.svg\")'");
}

#[test]
fn output_is_whole_or_absent_on_a_full_disk() {
    let scratch = Scratch::new(&format!("{CHAIN}; mkdir disk"));
    // One page holds the old file and one is free: enough for the folded text, not for a page with
    // its viewer.
    let script = "mount -t tmpfs -o size=8k none disk; echo old >disk/old.html
        unspool record -F 9 -o disk/old.html -o disk/new.svg -o disk/new.folded -- ./app ||
            echo failed
        ls -A disk; cat disk/old.html";
    let outcome = scratch.run(&format!("TMPDIR=$PWD unshare -m sh -ec '{script}'"));
    assert_eq!(
        outcome.stdout, "failed\nnew.folded\nold.html\nold\n",
        "{outcome:?}"
    );
    outcome.assert_said(&["disk/old.html", "No space left"]);
}

#[test]
fn pipe_with_no_reader_holds_up_no_file_and_yields_to_a_signal() {
    let scratch = Scratch::new("mkfifo pipe.folded");
    let mut profiler =
        scratch.start("exec unspool record -o pipe.folded -o file.svg --stats file.json -- true");
    profiler.await_text("waiting for a reader of pipe.folded");
    profiler.signal(Signal::SIGTERM);
    profiler.finish().expect_status(143);
    assert_eq!(scratch.files(), ["file.json", "file.svg", "pipe.folded"]);
}

#[test]
fn stats_cannot_share_a_file_with_the_profile() {
    let scratch = Scratch::new("");
    let outcome = scratch.expect(
        1,
        "unspool record --stats ./a.folded -o a.folded -- touch ran",
    );
    outcome.assert_said(&["a.folded", "--stats"]);
    assert!(scratch.files().is_empty());
}

#[test]
fn man_pages_and_completions_know_the_flags() {
    let scratch = Scratch::new("unspool manuals .");
    scratch.assert_file_has("man/man1/unspool-record.1", r"\-\-memory\-limit");
    scratch.assert_file_has("man/man1/unspool-diff.1", ".SH \"EXIT STATUS\"");
    assert!(scratch.output("unspool diff --help").contains("Examples:"));
    assert!(!scratch.output("unspool diff -h").contains("Examples:"));
    let script =
        ". bash-completion/completions/unspool; COMP_WORDS=(unspool record --walk) COMP_CWORD=2
        _unspool unspool --walk record; echo $COMPREPLY";
    assert_eq!(scratch.output(&format!("bash -c '{script}'")), "--walker\n");
}

#[test]
fn a_dash_prints_folded_text_and_its_reader_may_stop_early() {
    let scratch = Scratch::new("seq 100000 | sed 's/.*/t;f& 1/' >big.folded");
    for name in ["-", "/dev/stdout"] {
        let outcome = scratch.run(&format!(
            "{{ unspool report big.folded -o {name}; echo $? >status; }} | head -n 1"
        ));
        assert_eq!(outcome.stdout, "t;f1 1\n");
        assert_eq!(scratch.read("status"), "0\n", "{outcome:?}");
    }
    assert_eq!(scratch.files(), ["big.folded", "status"]);
}

#[test]
fn a_dash_prints_where_standard_output_has_no_path() {
    let scratch = Scratch::new("echo 't;f 1' >in.folded");
    let outcome = scratch.run(
        "unshare -m sh -ec 'mount -t tmpfs none /dev; unspool report in.folded -o -; ls /dev'",
    );
    assert_eq!(outcome.stdout, "t;f 1\n");
}

#[test]
fn standard_output_is_written_to_even_when_it_is_a_file() {
    let scratch = Scratch::new(
        "{ echo before; unspool record -o a.svg --stats /dev/stdout -- true; echo after; } >log",
    );
    let log = scratch.read("log");
    assert!(
        log.starts_with("before\n{") && log.ends_with("}\nafter\n"),
        "{log}"
    );
}
