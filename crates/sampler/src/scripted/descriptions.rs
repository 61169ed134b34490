//! Which executable a sample is labelled with.

use super::script::{PARENT, Script, task};
use crate::options::Options;

fn describing() -> Script {
    Script::with_options(Options {
        describes: true,
        ..Options::default()
    })
}

/// The file name of the executable of each sample up to `horizon`, in time order.
fn executables(script: &mut Script, horizon: u64) -> Vec<String> {
    script.run(horizon);
    let samples = script.take_samples();
    let part = script.pipeline.take_part(script.clock(horizon));
    let mut names = Vec::new();
    for sample in samples {
        let path = &part.threads[sample.thread.index()].description.executable;
        names.push(path.file_name().unwrap().display().to_string());
    }
    names
}

#[test]
fn a_sample_inside_an_exec_does_not_lend_the_old_executable_to_later_ones() {
    let mut script = describing();
    let old = script.library("old");
    let new = script.library("new");
    script.map(0, 10, PARENT, &old);
    script.exec(0, 20, PARENT, "next");
    script.sample(0, 30, PARENT, &old);
    script.map(0, 40, PARENT, &new);
    script.sample(0, 50, PARENT, &new);
    assert_eq!(executables(&mut script, 60), ["old", "new"]);
}

#[test]
fn an_exec_whose_records_were_lost_is_made_good() {
    // This test's own process is the one, as if it had come from the library by an exec.
    let own = task(std::process::id());
    let mut script = describing();
    let old = script.library("old");
    script.map(0, 10, PARENT, &old);
    script.fork(0, 20, PARENT, own);
    script.sample(0, 30, own, &old);
    script.lose_changes(0, 40);
    script.sample(0, 50, own, &old);
    let path = std::env::current_exe().unwrap();
    let name = path.file_name().unwrap().to_str().unwrap();
    assert_eq!(executables(&mut script, 60), ["old", name]);
}
