//! Under real sudo, and with `--sudo`, a command runs as it would have without.

use crate::harness::programs::{CHAIN, CHAIN_STACKS};
use crate::harness::scripts::COPY_PROFILER;
use crate::harness::{Outcome, Scratch};

/// sudo stays to wait for its command, as it does wherever it has PAM.
const STAYS: &str = "!pam_session";
/// sudo becomes its command.
const EXECS: &str = "!pam_session, !pam_setcred, !use_pty";

/// Variables that only the running shell has, among them some that the loader and sudo remove.
const EXPORTS: &str =
    "export PATH=$PWD/bin:$PATH LD_LIBRARY_PATH=/opt/mine TMPDIR=/no/such EMPTY= SECRET='hunter
2=x'";

/// Runs a script as nobody, in group 100, where sudo asks for no password.
fn with_sudo(scratch: &Scratch, defaults: &str, script: &str) -> Outcome {
    let rules =
        format!("Defaults !fqdn, !syslog, {defaults}\nnobody ALL=(ALL) NOPASSWD:SETENV: ALL\n");
    scratch.write("rules", &rules);
    scratch.write("script", script);
    scratch.run(
        "unshare -m sh -ec 'mount -t tmpfs -o mode=755 none /etc/sudoers.d
        cp rules /etc/sudoers.d/test
        HOME=/home/of-nobody setpriv --reuid 65534 --regid 65534 --groups 100 sh -e script'",
    )
}

#[test]
fn the_command_and_the_outputs_are_the_invoking_users() {
    for profiler in ["sudo ./$RECORD", "./$RECORD --sudo"] {
        let scratch = Scratch::new(&format!("{CHAIN}; {COPY_PROFILER}"));
        let script = format!(
            "{profiler} -- sh -c 'id -u; id -G; echo $HOME; exec ./app'; stat -c %u:%g out.*"
        );
        let outcome = with_sudo(&scratch, STAYS, &script);
        assert_eq!(
            outcome.stdout,
            format!(
                "65534\n65534 100\n/home/of-nobody\n{}",
                "65534:65534\n".repeat(3)
            )
        );
        let recording = scratch.recording(&outcome);
        recording.thread("app").assert_stacks(CHAIN_STACKS);
        assert!(recording.stat("walked_in_kernel") > 0, "{recording}");
    }
}

/// The variables that `env -0` has printed.
fn sorted_variables(printed: &str) -> Vec<String> {
    let mut variables: Vec<_> = printed.split('\0').map(String::from).collect();
    variables.sort();
    variables
}

#[test]
fn the_command_is_found_on_the_users_path_and_has_exactly_their_environment() {
    let scratch = Scratch::new(&format!(
        "{COPY_PROFILER}; mkdir bin; cp /usr/bin/env bin/only-mine"
    ));
    for (defaults, profiler) in [
        (STAYS, "sudo ./$RECORD"),
        (STAYS, "exec sudo ./$RECORD"),
        (STAYS, "./$RECORD --sudo"),
        (EXECS, "./$RECORD --sudo"),
    ] {
        let script =
            format!("{EXPORTS}; only-mine -0 >plain; {profiler} -- only-mine -0 >profiled");
        let outcome = with_sudo(&scratch, defaults, &script);
        let plain = sorted_variables(&scratch.read("plain"));
        let profiled = sorted_variables(&scratch.read("profiled"));
        assert!(plain.contains(&"SECRET=hunter\n2=x".into()));
        assert!(
            profiled == plain,
            "`{profiler}` with {defaults} changes the environment"
        );
        assert!(!outcome.stderr.contains("exported"), "{outcome:?}");
    }
}

#[test]
fn a_virtual_environment_stays_active() {
    let scratch = Scratch::new(&format!(
        "{COPY_PROFILER}; /usr/bin/python3 -m venv --without-pip venv"
    ));
    let script =
        ". venv/bin/activate; sudo ./$RECORD -- python3 -c 'import sys; print(sys.prefix)'";
    assert_eq!(
        with_sudo(&scratch, STAYS, script).stdout.trim(),
        scratch.path("venv").to_str().unwrap()
    );
}

#[test]
fn a_variable_that_is_set_on_the_way_through_sudo_wins() {
    let script = "export COLOUR=red
        sudo COLOUR=green ./$RECORD -- printenv COLOUR
        sudo env COLOUR=blue ./$RECORD -- printenv COLOUR
        echo 'export COLOUR=pink; \"$@\"; true' | sudo sh -s ./$RECORD -- printenv COLOUR HOME";
    assert_eq!(
        with_sudo(&Scratch::new(COPY_PROFILER), STAYS, script).stdout,
        "green\nblue\npink\n/home/of-nobody\n"
    );
}

#[test]
fn the_users_environment_reaches_no_process_of_roots_and_no_command_line() {
    let scratch = Scratch::new(&format!(
        "{COPY_PROFILER}; echo 'id -u; env; cat /proc/$PPID/environ' >show"
    ));
    let script = format!(
        "{EXPORTS}; sudo ./$RECORD --as-root -- sh show; ./$RECORD --sudo --as-root -- sh show
        ./$RECORD --sudo -- sh -c 'p=$$; for up in 1 2 3 4; do
            cat /proc/$p/cmdline; p=$(cut -d\" \" -f4 /proc/$p/stat); done'
        stat -c ' %u' out.folded"
    );
    let printed = with_sudo(&scratch, STAYS, &script).stdout;
    assert!(printed.starts_with("0\n") && printed.ends_with(" 65534\n"));
    assert!(printed.contains("SUDO_USER=nobody") && printed.contains("sudo\0--user"));
    assert!(!printed.contains("hunter") && !printed.contains("/opt/mine"));
}

#[test]
fn where_sudo_does_not_stay_the_lack_is_said() {
    let scratch = Scratch::new(COPY_PROFILER);
    let listed_home = scratch.output("getent passwd 65534 | cut -d: -f6");
    for (sudo, home) in [("sudo", "/home/of-nobody\n"), ("exec sudo", &listed_home)] {
        let outcome = with_sudo(
            &scratch,
            EXECS,
            &format!("{sudo} ./$RECORD -- printenv HOME"),
        );
        assert_eq!(outcome.stdout, home);
        outcome.assert_said(&["exported", "--sudo"]);
    }
}

#[test]
fn with_the_flag_a_signal_ends_the_recording_and_the_status_comes_back() {
    let script = "mkfifo started; ./$RECORD --sudo -- sh -c 'echo $$ >started; exec sleep 600' &
        read command <started; kill -USR1 $!; wait $! || echo $?
        test ! -e /proc/$command; test -e out.pb.gz
        ./$RECORD --sudo -- sh -c 'exit 7' || echo $?";
    assert_eq!(
        with_sudo(&Scratch::new(COPY_PROFILER), STAYS, script).stdout,
        "143\n7\n"
    );
}

#[test]
fn the_command_has_the_users_limits_and_umask_and_with_the_flag_their_descriptors() {
    // sudo lowers the hard limit on core files to 0, and root in a container may not raise it
    // again.
    let script = "ulimit -c 0; ulimit -S -s 20000; ulimit -S -n 300; umask 002
        show='cat /proc/self/limits; umask'
        sh -c \"$show\" >plain
        sudo ./$RECORD -- sh -c \"$show\" >under
        ./$RECORD --sudo -- sh -c \"$show\" >flag
        echo text >in; ./$RECORD --sudo -- sh -c 'cat <&3 >&8' 3<in 8>copy";
    let scratch = Scratch::new(COPY_PROFILER);
    with_sudo(&scratch, STAYS, script);
    scratch.assert_file_has("plain", " 20480000 ");
    assert_eq!(scratch.read("under"), scratch.read("plain"));
    assert_eq!(scratch.read("flag"), scratch.read("plain"));
    assert_eq!(scratch.read("copy"), "text\n");
}

#[test]
fn a_missing_command_is_said_to_be_missing_even_if_the_path_has_a_closed_folder() {
    let scratch = Scratch::new(&format!("{COPY_PROFILER}; mkdir -m 700 closed"));
    let outcome = with_sudo(
        &scratch,
        STAYS,
        "PATH=$PWD/closed:$PATH ./$RECORD --sudo -- no-such-command || echo $?",
    );
    assert_eq!(outcome.stdout, "127\n");
}
