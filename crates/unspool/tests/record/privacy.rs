//! A file that unspool writes is safe to send.

use crate::harness::Scratch;

const SECRET: &str = "hunter2";
/// A part of the hottest line of `chain.c`.
const SOURCE: &str = "BURN(1)";
const COMMAND: &str = "./app --password=hunter2 -phunter2 hunter2 input.txt";
const BUILD: &str = "$CC -g $SRC/chain.c -o app; touch input.txt; mkdir out elsewhere";
const EVERY_FORMAT: &str =
    "-o out/p.pb.gz -o out/p.folded -o out/p.html -o out/p.svg -o out/p.json -o out/p.json.gz";

/// The files in `out` that hold `text` once unpacked.
fn holding(scratch: &Scratch, text: &str) -> Vec<String> {
    let script = format!(
        "cd out; for file in *; do if zcat -f $file | grep -qF '{text}'; then echo $file; fi; done"
    );
    scratch.output(&script).lines().map(String::from).collect()
}

#[track_caller]
fn assert_safe(scratch: &Scratch) {
    assert!(!holding(scratch, "inner").is_empty());
    for private in [SECRET, SOURCE] {
        let files = holding(scratch, private);
        assert!(files.is_empty(), "{private} is in {files:?}");
    }
}

#[test]
fn a_recording_holds_no_source_and_only_the_arguments_that_name_files() {
    let scratch = Scratch::new(BUILD);
    scratch.run(&format!("unspool record {EVERY_FORMAT} -- {COMMAND}"));
    assert_safe(&scratch);
    assert_eq!(
        holding(&scratch, "./app input.txt"),
        ["p.html", "p.json", "p.json.gz", "p.pb.gz", "p.svg"]
    );
    assert!(
        scratch
            .output("unspool report out/p.pb.gz")
            .contains(SOURCE)
    );

    // The title stays whole where its files are not to be found.
    scratch.run(
        "mv out/p.pb.gz elsewhere; rm out/*; cd elsewhere; unspool report p.pb.gz -o ../out/p.html",
    );
    assert_safe(&scratch);
    assert_eq!(holding(&scratch, "./app input.txt"), ["p.html"]);
}

#[test]
fn with_source_adds_both_and_what_is_made_from_that_profile_is_safe_again() {
    let scratch = Scratch::new(BUILD);
    scratch.run(&format!(
        "unspool record --with-source -o out/p.pb.gz -o out/p.html -- {COMMAND}"
    ));
    assert_eq!(holding(&scratch, COMMAND), ["p.html", "p.pb.gz"]);
    assert_eq!(holding(&scratch, SOURCE), ["p.html"]);

    scratch.run(&format!(
        "mv out/p.pb.gz .; unspool report p.pb.gz {EVERY_FORMAT}
        unspool symbolize p.pb.gz -o out/named.html
        unspool diff p.pb.gz p.pb.gz -o out/diff.html -o out/diff.svg"
    ));
    assert_safe(&scratch);
    assert!(holding(&scratch, "./app input.txt").contains(&"diff.html".into()));

    scratch.run(
        "rm out/*; unspool report --with-source p.pb.gz -o out/report.html
        unspool symbolize --with-source p.pb.gz -o out/named.html
        unspool diff --with-source p.pb.gz p.pb.gz -o out/diff.html",
    );
    assert_eq!(
        holding(&scratch, COMMAND),
        ["diff.html", "named.html", "report.html"]
    );
    assert_eq!(holding(&scratch, SOURCE), ["named.html", "report.html"]);

    let server = scratch.start_until("until Ctrl-C", "exec unspool serve --listen 0 p.pb.gz");
    let address = server.announced_address();
    let get = format!("curl --noproxy '*' -sSf http://{address}");
    assert!(scratch.output(&format!("{get}/")).contains(SOURCE));
    scratch.run(&format!(
        "rm out/*; for name in pprof profile.html profile.svg; do {get}/$name >out/$name; done"
    ));
    assert_safe(&scratch);
}

#[test]
fn the_agent_keeps_and_logs_no_argument() {
    let scratch = Scratch::new(BUILD);
    scratch.run(&format!(
        "unspool agent -F 199 --data data -- {COMMAND} 2>out/log
        unspool query --data data {EVERY_FORMAT}
        find data -type f -exec cp {{}} out ';'"
    ));
    assert_safe(&scratch);
    scratch.run("unspool query --data data --with-source -o out/asked.html");
    assert_eq!(holding(&scratch, SOURCE), ["asked.html"]);
}
