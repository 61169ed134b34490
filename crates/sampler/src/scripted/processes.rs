//! Forks, execs, exits and pids that are used again.

use unspool_linux::perf::Change;

use super::library::BASE;
use super::script::{CHILD, PARENT, STRANGER, Script, task};

#[test]
fn a_child_has_its_parents_mappings_and_changes_only_its_own() {
    let mut script = Script::new();
    let inherited = script.library("inherited");
    let own = script.library("own");
    script.map(0, 10, PARENT, &inherited);
    script.fork(0, 20, PARENT, CHILD);
    script.sample(1, 30, CHILD, &inherited);
    script.map(1, 40, CHILD, &own);
    script.sample(1, 50, CHILD, &own);
    script.sample(0, 60, PARENT, &inherited);
    assert_eq!(
        script.lines_until(70),
        [
            "30 parent inherited inherited whole",
            "50 parent own own whole",
            "60 parent inherited inherited whole"
        ]
    );
}

#[test]
fn an_exec_leaves_nothing_of_the_old_program_but_its_samples() {
    let mut script = Script::new();
    let old = script.library("old");
    let new = script.library("new");
    script.map(0, 10, PARENT, &old);
    // Its file is not even open yet when the program is replaced.
    script.sample(0, 20, PARENT, &old);
    script.exec(1, 30, PARENT, "next");
    script.sample(1, 40, PARENT, &old);
    script.map(1, 50, PARENT, &new);
    script.sample(0, 60, PARENT, &new);
    assert_eq!(
        script.lines_until(70),
        [
            "20 parent old old whole",
            "40 next UnknownMapping",
            "60 next new new whole"
        ]
    );
}

#[test]
fn a_pid_that_is_used_again_has_nothing_of_its_first_owner() {
    let mut script = Script::new();
    let parents = script.library("parents");
    let firsts = script.library("firsts");
    script.map(0, 10, PARENT, &parents);
    script.fork(0, 20, PARENT, CHILD);
    script.exec(1, 30, CHILD, "first");
    script.map(1, 40, CHILD, &firsts);
    script.sample(1, 50, CHILD, &firsts);
    script.change(1, 60, Change::Exited(CHILD));
    script.fork(0, 70, PARENT, CHILD);
    script.sample(1, 80, CHILD, &parents);
    assert_eq!(
        script.lines_until(90),
        [
            "50 first firsts firsts whole",
            "80 parent parents parents whole"
        ]
    );

    // Forgetting the first owner, a while after its exit, does not touch the second.
    script.run(5000);
    script.sample(1, 5010, CHILD, &parents);
    assert_eq!(
        script.lines_until(5020),
        ["5010 parent parents parents whole"]
    );
}

#[test]
fn a_pid_that_passes_to_a_stranger_is_no_longer_a_target() {
    let mut script = Script::new();
    script.fork(0, 10, PARENT, CHILD);
    script.run(15);
    assert!(script.pipeline.processes.is_live(CHILD));

    script.change(0, 20, Change::Exited(CHILD));
    script.fork(1, 30, STRANGER, CHILD);
    script.exec(1, 40, CHILD, "stranger");
    script.run(50);
    assert_eq!(Vec::from_iter(script.pipeline.processes.tasks()), [PARENT]);
}

#[test]
fn a_sample_that_waits_past_the_end_of_a_part_is_in_the_next_with_its_own_thread() {
    let mut script = Script::new();
    let ready = script.library("ready");
    let late = script.library("late");
    script.map(0, 10, PARENT, &ready);
    script.sample(0, 20, PARENT, &ready);
    script.run(25);
    script.fork(0, 30, PARENT, CHILD);
    script.exec(0, 40, CHILD, "child");
    script.map(0, 50, CHILD, &late);
    script.sample(0, 60, CHILD, &late);
    script.drain(65);
    assert_eq!(script.take_lines(), ["20 parent ready ready whole"]);

    script.sample(0, 70, PARENT, &ready);
    assert_eq!(
        script.lines_until(80),
        ["60 child late late whole", "70 parent ready ready whole"]
    );
}

#[test]
fn a_library_of_many_processes_takes_one_descriptor_and_leaves_room_for_other_files() {
    let mut script = Script::new();
    let common = script.library("common");
    let doomed = script.library("doomed");
    // There are more mappings in one round than files are usually kept open.
    for number in 1..=2000 {
        let child = task(STRANGER.pid + number);
        script.fork(0, 10, PARENT, child);
        script.map(0, 10, child, &common);
    }
    script.map(0, 20, PARENT, &doomed);
    script.run(30);

    doomed.delete();
    script.sample(0, 40, PARENT, &doomed);
    script.sample(0, 50, task(STRANGER.pid + 2000), &common);
    assert_eq!(
        script.lines_until(60),
        [
            "40 parent doomed doomed whole",
            "50 parent common common whole"
        ]
    );
}

/// The recorder must not rest while libraries come and go.
#[test]
fn a_library_that_was_just_written_is_taken_for_fleeting_and_an_old_one_is_not() {
    let mut script = Script::new();
    let old = script.library("old");
    let file = std::fs::File::open(old.mapped_at(BASE).path).unwrap();
    file.set_modified(std::time::UNIX_EPOCH).unwrap();
    script.map(0, 1, PARENT, &old);
    script.run(2);
    assert!(!script.pipeline.files.take_saw_fleeting_file());

    let new = script.library("new");
    script.map(0, 3, PARENT, &new);
    script.run(4);
    assert!(script.pipeline.files.take_saw_fleeting_file());
}
