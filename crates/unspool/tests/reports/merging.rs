//! Several profiles as one.

use crate::shell::Shell;

#[test]
fn whole_and_fractional_counts_add_up_and_unlike_ones_are_named() {
    let shell = Shell::new();
    shell.run(
        r#"echo 'app;main;parse 3' >whole; echo 'app;main;parse 0.25' >part
        echo '{"shared":{"frames":[{"name":"a"}]},"profiles":[{"unit":"bytes","samples":[[0]],"weights":[8]}]}' >bytes"#,
    );
    assert_eq!(
        shell.run("unspool report whole part whole -o -"),
        "app;main;parse 6.25\n"
    );
    let unlike = shell.expect(1, "unspool report whole part bytes");
    unlike.assert_said("whole has 3 samples, but bytes has 8 B of space");
}

#[test]
fn a_run_that_failed_still_stops_the_gate_once_it_is_added_up_or_converted() {
    let shell = Shell::new();
    shell.run(
        "cc -O2 -DALONE $SRC/work.c -o work
        unspool record -o good.pb.gz -- ./work 30
        unspool record -o bad.pb.gz -o bad.json -- sh -c './work 30; exit 3' || true
        unspool report good.pb.gz good.pb.gz -o before.pb.gz
        unspool report good.pb.gz bad.pb.gz -o after.pb.gz",
    );
    for pair in ["before.pb.gz after.pb.gz", "good.pb.gz bad.json"] {
        let outcome = shell.expect(2, &format!("unspool diff {pair} --threshold 10000"));
        outcome.assert_said("ended differently");
    }
}
