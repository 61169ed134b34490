//! `unspool top`, in tmux.

use crate::harness::{CHAIN, Scratch};

/// Defines `keys`, and `await`, which waits until the screen has a line that matches.
const TERMINAL: &str = r#"tmux() { command tmux -u -S socket -f /dev/null "$@"; }
    trap 'tmux kill-server' EXIT
    keys() { tmux send-keys "$@"; }
    await() {
        for _ in $(seq 1200); do tmux capture-pane -p >screen; grep -Eq "$1" screen && return; sleep 0.05; done
        echo "never saw $1"; cat screen; exit 1
    }
    BURN_SECONDS=100 tmux new-session -d -x 100 -y 30 sh"#;

#[test]
fn it_shows_the_hottest_function_and_its_callers_and_gives_the_terminal_back() {
    let scratch = Scratch::new(CHAIN);
    scratch.run(&format!(
        r#"{TERMINAL}
        keys 'unspool top -- sh -c "echo noise; exec ./app"; echo status $?' Enter
        await '^ +(9[0-9]|100)\.[0-9]% +[0-9.]+% inner'; await 'Callers of inner'; await '^ +100.0% middle'
        cp screen first
        keys Enter; await 'Callers of middle'; await '^ +100.0% outer'
        keys / o u t e Enter; await 'Callers of outer'; await 'filter: oute'
        keys Space; await paused
        tmux resize-window -x 12 -y 3; sleep 0.3; tmux resize-window -x 100 -y 30; await 'Callers of outer'
        keys q; await 'status 0$'
        keys 'echo $((6 * 7))' Enter; await '42$'
        keys 'unspool top -- false' Enter; await 'the command has failed'"#
    ));
    assert!(
        !scratch
            .read("first")
            .lines()
            .any(|line| line.starts_with("noise"))
    );
}

#[test]
fn it_shows_the_children_of_a_pid_and_leaves_no_command_after_a_signal() {
    let scratch = Scratch::new(CHAIN);
    scratch.run(&format!(
        r#"{TERMINAL}
        keys 'sh -c "./app; true" & sleep 0.2; unspool top -p $!; kill %1; echo left $?' Enter
        await 'Callers of inner'; keys q; await 'left 0$'
        keys 'clear; unspool top -- sh -c "echo \$PPID \$\$ >pids; exec ./app"; echo status $?' Enter
        until [ -s pids ]; do sleep 0.05; done; read profiler command <pids
        kill -USR2 $profiler; await 'status 140'; test ! -e /proc/$command"#
    ));
}

#[test]
fn without_a_terminal_it_names_the_commands_that_give_text() {
    Scratch::new("")
        .start("unspool top -- true")
        .finish()
        .expect_status(1)
        .assert_said(&["terminal", "report"]);
}
