//! The files that `record` and `symbolize` write.

use std::collections::HashMap;

use unspool_profile::Frame;

use crate::harness::{BURN_SECONDS, CHAIN, CHAIN_STACKS, Scratch};
use crate::stacks::{THROW, THROW_STACKS};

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
    let top = scratch
        .run("go tool pprof -symbolize=none -sample_index=samples -top out.pb.gz")
        .stdout;
    let hottest = top
        .lines()
        .skip_while(|line| !line.contains("flat%"))
        .nth(1)
        .unwrap();
    assert!(
        top.contains(&format!("of {samples} total")) && hottest.ends_with(" inner"),
        "{top}"
    );
    let raw = scratch
        .run("go tool pprof -symbolize=none -raw out.pb.gz")
        .stdout;
    let line = scratch
        .run("grep -n 'void middle' $SRC/chain.c | cut -d: -f1")
        .stdout;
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
            recording.count(CHAIN_STACKS[0].1) as f64 <= 1.5 * BURN_SECONDS * hertz as f64,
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
    let recording = scratch.recording(outcome);
    recording
        .thread("a:b 1\\n\\u{1b}[2J*")
        .assert_stacks(&[(50, "START;main;early")]);
    recording
        .thread("</script><i>&\"")
        .assert_stacks(&[(50, "START;main;late")]);
    for file in ["out.html", "out.svg"] {
        let text = scratch.read(file);
        assert!(
            !text.contains("</script><i>") && !text.contains('\x1b'),
            "{file}"
        );
    }
    scratch.run("python3 -c 'import xml.dom.minidom as xml; xml.parse(\"out.svg\")'");
}

/// Records C++ with inlined frames unnamed, runs `between`, and compares `symbolize` with naming on
/// the spot.
#[track_caller]
fn assert_named_later(between: &str, options: &str) {
    let scratch = Scratch::new(THROW);
    let on_the_spot = scratch.record("-F 4999", "./app");
    let unnamed = scratch.record("-F 4999 --no-symbols", "./app");
    assert_eq!(
        unnamed.through("*retry*").samples() + unnamed.through("main").samples(),
        0,
        "{unnamed}"
    );
    let script = format!(
        "mv out.pb.gz bare.pb.gz; {between}; unspool symbolize bare.pb.gz {options} -o out.pb.gz -o out.folded"
    );
    let later = scratch.recording(scratch.run(&script));
    later.assert_stacks(THROW_STACKS);

    // Two recordings differ in their samples, but an address that both have must have the same
    // names and lines.
    let [first, second] = [&on_the_spot.profile, &later.profile].map(|profile| {
        let place = |frame: &Frame| {
            (
                profile.mappings[frame.mapping.0 as usize].path.clone(),
                frame.address,
            )
        };
        profile
            .frames
            .iter()
            .map(|frame| (place(frame), frame.lines.clone()))
            .collect::<HashMap<_, _>>()
    });
    let shared: Vec<_> = first
        .keys()
        .filter(|place| second.contains_key(place))
        .collect();
    assert!(shared.len() >= 50, "{}", shared.len());
    let has_binary = scratch.path("app").exists();
    for place in shared {
        // A stub is named from its code, which a debug file lacks.
        let is_stub = place.0.ends_with("/app")
            && first[place]
                .iter()
                .any(|line| line.function.ends_with("@plt"));
        assert_eq!(
            second[place],
            if is_stub && !has_binary {
                &[]
            } else {
                &first[place][..]
            },
            "{place:?}"
        );
    }
}

#[test]
fn naming_later_equals_naming_on_the_spot() {
    assert_named_later("true", "");
}

#[test]
fn naming_later_needs_only_a_debug_folder() {
    assert_named_later(
        "mkdir debug; objcopy --only-keep-debug app debug/app.debug; rm app",
        "--debug-dir debug",
    );
}

#[test]
fn naming_later_refuses_another_file_at_the_same_path() {
    let scratch = Scratch::new("colours app blue -Wl,--build-id=none");
    scratch.record("--no-symbols", "./app");
    let outcome = scratch.run("mv blue app; unspool symbolize out.pb.gz -o out.folded");
    outcome.assert_said(&["app"]);
    assert!(!scratch.read("out.folded").contains("blue"));
}

#[test]
fn output_is_whole_or_absent_on_a_full_disk() {
    let scratch = Scratch::new(&format!("{CHAIN}; mkdir disk"));
    // One page holds the old file and one is free: enough for the folded text, not for a page with
    // its viewer.
    let script = "mount -t tmpfs -o size=8k none disk; echo old >disk/old.html
        unspool record -F 9 -o disk/old.html -o disk/new.svg -o disk/new.folded -- ./app || echo failed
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
    profiler.signal(nix::sys::signal::Signal::SIGTERM);
    profiler.finish().expect_status(143);
    assert_eq!(scratch.files(), ["file.json", "file.svg", "pipe.folded"]);
}

#[test]
fn stats_cannot_share_a_file_with_the_profile() {
    let scratch = Scratch::new("");
    let outcome = scratch
        .start("unspool record --stats ./a.folded -o a.folded -- touch ran")
        .finish();
    outcome
        .expect_status(1)
        .assert_said(&["a.folded", "--stats"]);
    assert!(scratch.files().is_empty());
}

#[test]
fn man_pages_and_completions_know_the_flags() {
    let scratch = Scratch::new("unspool manuals .");
    assert!(
        scratch
            .read("man/man1/unspool-record.1")
            .contains(r"\-\-memory\-limit")
    );
    let script =
        ". bash-completion/completions/unspool; COMP_WORDS=(unspool record --walk) COMP_CWORD=2
        _unspool unspool --walk record; echo $COMPREPLY";
    assert_eq!(
        scratch.run(&format!("bash -c '{script}'")).stdout,
        "--walker\n"
    );
}

#[test]
fn a_dash_prints_folded_text_and_its_reader_may_stop_early() {
    let scratch = Scratch::new("seq 100000 | sed 's/.*/t;f& 1/' >big.folded");
    for name in ["-", "/dev/stdout"] {
        let outcome = scratch.run(&format!(
            "{{ unspool report big.folded -o {name}; echo $? >status; }} | head -n 1"
        ));
        assert_eq!(
            (&*outcome.stdout, &*scratch.read("status")),
            ("t;f1 1\n", "0\n"),
            "{outcome:?}"
        );
    }
    assert_eq!(scratch.files(), ["big.folded", "status"]);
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
