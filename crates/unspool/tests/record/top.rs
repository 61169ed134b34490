//! `unspool top`, in tmux. `programs/terminal.sh` defines the commands that these scripts use.

use crate::harness::Scratch;
use crate::harness::programs::CHAIN;

const TERMINAL: &str = "export BURN_SECONDS=999; . $SRC/terminal.sh";

#[test]
fn it_shows_the_hottest_function_and_its_callers_and_gives_the_terminal_back() {
    let scratch = Scratch::new(CHAIN);
    scratch.run(&format!(
        r#"{TERMINAL}
        keys 'unspool top -- sh -c "echo noise; exec ./app"; echo status $?' Enter
        await '^ +(9[0-9]|100)\.[0-9]% +[0-9.]+% inner'
        await 'Callers of inner'; await '^ +100.0% middle'
        cp screen first
        keys Enter; await 'Callers of middle'; await '^ +100.0% outer'
        keys / o u t e Enter; await 'Callers of outer'; await 'filter: oute'
        keys Space; await paused

        # It must survive drawing in a tiny window, which going on makes it do.
        tmux resize-window -x 12 -y 3; tmux pipe-pane "cat >$PWD/drawn"
        keys Space; await_success test -s drawn
        tmux resize-window -x 100 -y 30; await 'Callers of outer'

        keys q; await 'status 0$'
        keys 'echo $((6 * 7))' Enter; await '42$'
        keys 'unspool top -- false' Enter; await 'the command has failed'"#
    ));
    let first = scratch.read("first");
    assert!(!first.lines().any(|line| line.starts_with("noise")));
}

#[test]
fn it_shows_the_children_of_a_pid() {
    let scratch = Scratch::new(CHAIN);
    let mut parent = scratch.start_until("ready", "GATE=1 BURN_SECONDS=999 ./app; true");
    parent.release();
    scratch.run(&format!(
        "{TERMINAL}
        keys 'unspool top -p {}; echo status $?' Enter
        await 'Callers of inner'; keys q; await 'status 0$'",
        parent.pid()
    ));
    assert!(parent.is_running());
}

#[test]
fn a_signal_leaves_no_command() {
    Scratch::new(CHAIN).run(&format!(
        r#"{TERMINAL}
        keys 'unspool top -- sh -c "echo \$PPID \$\$ >pids; exec ./app"; echo status $?' Enter
        await_success test -s pids; read profiler command <pids
        kill -USR2 $profiler; await 'status 140'; test ! -e /proc/$command"#
    ));
}

#[test]
fn without_a_terminal_it_names_the_commands_that_give_text() {
    let outcome = Scratch::new("").expect(1, "unspool top -- true");
    outcome.assert_said(&["terminal", "report"]);
}
