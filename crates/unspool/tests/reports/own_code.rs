//! The line that `report` blames, in real programs whose time goes into code that their author did
//! not write.

use crate::shell::{Shell, assert_contains, rows};

/// The rows of the table of source lines, each with its words joined by single spaces.
#[track_caller]
fn hottest_lines(report: &str) -> Vec<String> {
    for table in report.split("\n\n") {
        let heading = table.split_whitespace().take(3);
        if heading.eq(["self", "total", "line"]) {
            let rows = rows(table, "line");
            return rows.iter().map(|words| words.join(" ")).collect();
        }
    }
    panic!("no lines in:\n{report}");
}

#[track_caller]
fn assert_first(report: &str, part: &str) {
    let first = &hottest_lines(report)[0];
    assert!(first.contains(part), "no `{part}` first in:\n{report}");
}

/// Builds `main.go` as `whole` and as `trimmed`. Its dependency comes from a module proxy in a
/// folder, so that it ends up in the module cache as a real one would.
const GO_WITH_DEPENDENCY: &str = r#"module=example.com/dependency
    mkdir -p app proxy/$module/@v $module@v1.0.0
    cp $SRC/own/main.go app; cp $SRC/own/dependency.go $module@v1.0.0
    echo module $module | tee $module@v1.0.0/go.mod >proxy/$module/@v/v1.0.0.mod
    python3 -c 'import glob, zipfile
with zipfile.ZipFile("proxy/example.com/dependency/@v/v1.0.0.zip", "w") as archive:
    for path in glob.glob("example.com/*/*"): archive.write(path)'
    export GOPROXY=file://$PWD/proxy GONOSUMDB=example.com
    export GOMODCACHE=$PWD/pkg/mod GOFLAGS='-mod=mod -modcacherw'
    cd app; printf 'module app\nrequire %s v1.0.0\n' $module >go.mod
    go build -o ../whole; go build -trimpath -o ../trimmed"#;

#[test]
fn go_is_blamed_in_its_own_module_with_and_without_trimpath() {
    let shell = Shell::new();
    shell.run(GO_WITH_DEPENDENCY);
    for program in ["whole", "trimmed"] {
        shell.run(&format!("unspool record -o a.pb.gz -- ./{program}"));
        let report = shell.run("unspool report a.pb.gz");
        let first_two = hottest_lines(&report)[..2].join("\n");
        assert_contains(
            &first_two,
            &["main.go:14 main.main", "main.go:16 main.main"],
        );

        shell.run(&format!(
            "unspool record --off-cpu -o a.pb.gz -- ./{program}"
        ));
        let report = shell.run("unspool report a.pb.gz");
        let lines = hottest_lines(&report).join("\n");
        assert_contains(&lines, &["main.go:17 main.main"]);
        let first_function = &rows(&report, "function")[0];
        assert!(!first_function.contains(&"[kernel]"), "{report}");
    }
}

#[test]
fn python_is_blamed_outside_site_packages() {
    let report = Shell::new().run(
        r#"python3 -m venv --without-pip venv
        packages=$(echo venv/lib/*/site-packages)
        printf 'def spin():\n    return sum(i * i for i in range(4_000_000))\n' >$packages/dep.py
        printf 'import dep\ndep.spin()\n' >app.py
        unspool record -o a.pb.gz -- venv/bin/python app.py; unspool report a.pb.gz"#,
    );
    assert_first(&report, "app.py:2 <module> (app.py) dep.spin()");
}

#[test]
fn node_is_blamed_outside_node_modules() {
    let report = Shell::new().run(
        r"mkdir -p node_modules/dep
        echo 'exports.spin = () => {
            let sum = 0;
            for (let i = 0; i < 6e7; i++) sum = (sum * 31 + i) % 1000003;
        }' >node_modules/dep/index.js
        printf 'function work() {\n  require(`dep`).spin();\n}\nwork();\n' >app.js
        unspool record -o a.pb.gz -- $TOOLCHAINS/node-24/bin/node --no-enable-lazy-source-positions app.js
        unspool report a.pb.gz",
    );
    assert_first(&report, "app.js:2 work (app.js) require(`dep`).spin();");
}

#[test]
fn rust_is_blamed_outside_the_registry() {
    let report = Shell::new().run(
        r"crate=$PWD/home/registry/src/index.crates.io-0123/dep-1.0.0; mkdir -p $crate
        echo 'pub fn spin() {
            for i in 0..300_000_000u64 { std::hint::black_box(i); }
        }' >$crate/dep.rs
        printf 'fn main() {\n    dep::spin();\n}\n' >app.rs
        rustc -g -O --crate-type rlib $crate/dep.rs
        rustc -g -O app.rs --edition 2021 --extern dep=libdep.rlib
        unspool record -o a.pb.gz -- ./app; unspool report a.pb.gz",
    );
    assert_first(&report, "app.rs:2 app::main dep::spin();");
}

#[test]
fn a_java_method_with_no_line_does_not_pass_its_cost_to_its_caller() {
    let report = Shell::new().run(
        "PATH=$TOOLCHAINS/java-21/bin:$PATH; javac -g:source -d . $SRC/own/Hot.java
        unspool record -o a.pb.gz -- java -XX:-Inline Hot >/dev/null
        unspool report a.pb.gz",
    );
    assert_first(&report, "Hot.java, line unknown Hot.hot");
}
