//! Which function of a stack is the user's own, by the paths and names that each language's tools
//! give.

use unspool_profile::{Comparison, Frame, Line, Mapping, MappingId, Normalization, Profile};

use crate::fixture::{from_stacks, typical};

/// A mapping's path, a function and its file, which may be empty.
type Step<'a> = (&'a str, &'a str, &'a str);

/// One wait, whose stack is given from the root.
fn waiting_in(steps: &[Step<'_>]) -> Profile {
    let names: Vec<_> = ["t"]
        .into_iter()
        .chain(steps.iter().map(|step| step.1))
        .collect();
    let mut profile = from_stacks(&[(&names[..], 1)]);
    profile.samples[0].labels = profile.label_sets.intern_waiting();
    profile.mappings.clear();
    for (index, &(path, function, file)) in steps.iter().rev().enumerate() {
        let file = (!file.is_empty()).then(|| file.to_owned());
        let line = Line {
            function: function.into(),
            line: file.as_ref().map(|_| 1),
            file,
        };
        profile.mappings.push(Mapping {
            path: path.into(),
            ..Mapping::default()
        });
        profile.frames[index] = Frame::new(MappingId(index as u32), 0, vec![line]);
        profile.frames[index].infer_code(&profile.mappings[index]);
    }
    profile
}

/// The function that gets the wait in a report, whose line does, and that gets it in a comparison.
#[track_caller]
fn assert_charged(steps: &[Step<'_>], function: &str) {
    let profile = waiting_in(steps);
    let comparison = Comparison::new(&profile, &profile, Normalization::None).unwrap();
    let compared = comparison
        .changes
        .into_iter()
        .find(|change| change.after > 0.0)
        .unwrap();
    for name in [
        &profile.hottest(1)[0].name,
        &profile.hottest_lines(1)[0].name,
        &compared.name,
    ] {
        assert_eq!(name.split(" (").next(), Some(function), "{steps:?}");
    }
}

#[test]
fn go_code_is_own_outside_the_standard_library_and_modules() {
    let toolchain = "/go/pkg/mod/golang.org/toolchain@v0.0.1-go1.27.3.linux-amd64/src/";
    for root in ["/usr/local/go/src/", "/usr/lib/go-1.19/src/", toolchain, ""] {
        for (function, file) in [
            ("sort.Strings", "sort/sort.go"),
            ("cmpbody", "internal/bytealg/compare_amd64.s"),
            ("time.Sleep", "runtime/time.go"),
            ("net/http.(*conn).serve", "net/http/server.go"),
            (
                "vendor/golang.org/x/net/idna.F",
                "vendor/golang.org/x/net/idna/idna.go",
            ),
        ] {
            let library = ("/app", function, &*format!("{root}{file}"));
            assert_charged(
                &[("/app", "main.work", "/home/a/app/main.go"), library],
                "main.work",
            );
            assert_charged(
                &[
                    ("/app", "example.com/m.F", "example.com/m@v1.2.0/m.go"),
                    library,
                ],
                "example.com/m.F",
            );
        }
    }
    for file in [
        "/home/a/go/pkg/mod/example.com/m@v1.2.0/m.go",
        "example.com/m@v1.2.0/m.go",
        "/app/vendor/x/m.go",
    ] {
        assert_charged(
            &[
                ("/app", "main.work", "app/main.go"),
                ("/app", "example.com/m.F", file),
            ],
            "main.work",
        );
    }
    for (function, file) in [
        ("app/net.Dial", "/home/a/src/net/dial.go"),
        ("go.example.com/a.F", "go.example.com/a/f.go"),
    ] {
        assert_charged(
            &[
                ("/app", "main.work", "app/main.go"),
                ("/app", function, file),
            ],
            function,
        );
    }
}

#[test]
fn an_idle_thread_waits_where_it_enters_the_kernel() {
    let stack = [
        ("/app", "threadentry", "/_/runtime/cgo/gcc_linux_amd64.c"),
        ("/app", "runtime.schedule", "runtime/proc.go"),
        ("/app", "runtime.futex", "runtime/sys_linux_amd64.s"),
        ("[kernel.kallsyms]", "schedule", ""),
    ];
    assert_charged(&stack, "runtime.futex");
}

#[test]
fn gems_vendored_code_and_standard_libraries_are_not_own() {
    let ruby = [
        "/var/lib/gems/3.1.0/gems/a/b.rb",
        "vendor/bundle/a.rb",
        "/usr/lib/ruby/3.1.0/set.rb",
        "<internal:kernel>",
    ];
    let php = ["/app/vendor/a/b.php", "/usr/share/php/A/b.php"];
    let perl = [
        "/usr/share/perl5/A.pm",
        "/app/local/lib/perl5/A.pm",
        "/usr/share/perl/5.36/A.pm",
        "/usr/lib/x86_64-linux-gnu/perl-base/A.pm",
        "/usr/local/lib/perl5/site_perl/5.40.0/A.pm",
    ];
    for (mapping, files) in [("[ruby]", &ruby[..]), ("[php]", &php), ("[perl]", &perl)] {
        for file in files {
            assert_charged(
                &[(mapping, "own", "/app/lib/cart"), (mapping, "other", file)],
                "own",
            );
        }
        let deeper = [
            (mapping, "own", "/app/lib/cart"),
            (mapping, "other", "/app/lib/tax"),
        ];
        assert_charged(&deeper, "other");
    }
}

#[test]
fn installed_packages_are_not_own_unless_nothing_else_runs() {
    let python = |function, file| ("[python]", function, file);
    let standard = python("wait", "/usr/lib64/python3.12/threading.py");
    for file in [
        "/v/lib/python3.12/site-packages/a/b.py",
        "/usr/lib/python3/dist-packages/a/b.py",
    ] {
        assert_charged(
            &[python("serve", "/app/a.py"), python("get", file), standard],
            "serve",
        );
        assert_charged(
            &[
                python("<module>", "/v/bin/black"),
                python("get", file),
                standard,
            ],
            "get",
        );
    }
    let node = |function, file| ("[javascript]", function, file);
    let package = node("map", "file:///app/node_modules/lodash/a.js");
    assert_charged(
        &[node("serve", "/app/a.js"), package, node("read", "node:fs")],
        "serve",
    );
    assert_charged(&[package, node("read", "node:fs")], "map");
}

#[test]
fn crates_and_installed_libraries_are_not_own_unless_nothing_else_runs() {
    let own = ("/app", "app::run", "/home/a/app/src/main.rs");
    for dependency in [
        (
            "/app",
            "dep::f",
            "/home/a/.cargo/registry/src/index.crates.io-1949cf8c6b5b557f/dep-1.0.0/src/lib.rs",
        ),
        (
            "/app",
            "dep::f",
            "/opt/rust/git/checkouts/dep-0123/abcd/src/lib.rs",
        ),
        ("/app", "dep::f", "/usr/include/boost/dep.hpp"),
        ("/usr/lib/x86_64-linux-gnu/libz.so.1", "dep::f", ""),
    ] {
        let standard = ("/app", "std::thread::sleep", "");
        assert_charged(&[own, dependency, standard], "app::run");
        assert_charged(
            &[
                ("/app", "_start", ""),
                ("/app", "main", ""),
                dependency,
                standard,
            ],
            "dep::f",
        );
    }
}

#[test]
fn a_frame_with_no_line_keeps_its_cost() {
    let mut profile = waiting_in(&[("[jit]", "A.main", "A.java"), ("[jit]", "A.hot", "A.java")]);
    profile.frames[0].lines[0].line = None;
    let rows = profile
        .hottest_lines(9)
        .into_iter()
        .map(|hot| (hot.name, hot.file, hot.line, hot.self_count));
    let file = Some("A.java".to_owned());
    assert_eq!(
        Vec::from_iter(rows),
        [
            ("A.hot".into(), file.clone(), None, 1),
            ("A.main".into(), file, Some(("A.java".into(), 1)), 0)
        ]
    );
}

#[test]
fn a_librarys_hottest_line_is_where_its_self_cost_is() {
    let mut profile = typical();
    for line in profile.frames[1..3]
        .iter_mut()
        .flat_map(|frame| &mut frame.lines)
    {
        line.file = Some("/rustc/0123/library/core/src/lib.rs".into());
    }
    profile.samples.truncate(2);
    // Line 12 has more in all, but in a callee.
    assert_eq!(
        profile.hottest(2)[1].line.as_ref().map(|(_, line)| *line),
        Some(14)
    );
}
