//! .NET, Erlang and LuaJIT, which name their code in perf maps.

use crate::harness::scripts::toolchain;
use crate::harness::{Recording, Scratch};

const COPY: &str = "cp $SRC/runtimes/published/* .";

#[track_caller]
fn assert_most_match(recording: &Recording, leaf: &str, pattern: &str) {
    let own = recording.through(leaf);
    assert!(own.samples() >= 200, "{recording}");
    assert!(100 * own.count(pattern) >= 98 * own.samples(), "{own}");
}

/// Records `command`, and checks whether the summary advises `setting`.
#[track_caller]
fn record(scratch: &Scratch, command: &str, setting: &str, times: usize) -> Recording {
    let outcome = scratch.run(&format!("$RECORD -- {command}"));
    assert_eq!(
        outcome.stderr.matches(setting).count(),
        times,
        "{}",
        outcome.stderr
    );
    scratch.recording(&outcome)
}

#[test]
fn a_trace_of_luajit_has_its_callers_and_the_summary_says_how_to_name_it() {
    let recording = record(
        &Scratch::new(COPY),
        "luajit chain.lua",
        "LUAJIT_USE_PERFTOOLS",
        1,
    );
    assert_most_match(
        &recording,
        "*anon]*",
        "START;...;lua_cpcall;...;lua_pcall;*anon]*;...",
    );
}

#[test]
fn an_erlang_process_is_whole_from_its_first_function() {
    let scratch = Scratch::new(&format!("{COPY}; erlc chain.erl"));
    record(&scratch, "erl -noshell -s chain main", "+JPperf", 1);
    let recording = record(
        &scratch,
        "erl +JPperf true -noshell -s chain main",
        "+JPperf",
        0,
    );
    let chain =
        "init:*;...;chain:main/0*;chain:repeat/2*;chain:outer/1*;chain:middle/1*;chain:leaf/2*;...";
    assert_most_match(&recording, "chain:leaf/2*", chain);
}

#[test]
#[ignore = "runs under make test-runtimes"]
fn every_runtime_of_dotnet_names_a_method_alike_in_each_tier() {
    let root = format!("{}/lib/dotnet", toolchain("dotnet"));
    let dotnet = format!("env DOTNET_SYSTEM_GLOBALIZATION_INVARIANT=1 {root}/dotnet");
    let scratch = Scratch::new(&format!(
        r#"{COPY}
        library=$(ls {root}/shared/Microsoft.NETCore.App/*/System.Private.CoreLib.dll)
        {dotnet} {root}/sdk/*/Roslyn/bincore/csc.dll -optimize -r:$library Chain.cs
        cp {root}/sdk/*/Roslyn/bincore/csc.runtimeconfig.json Chain.runtimeconfig.json"#
    ));
    let setting = "DOTNET_PerfMapEnabled=1";
    record(&scratch, &format!("{dotnet} Chain.exe"), setting, 1);
    let recording = record(
        &scratch,
        &format!("env {setting} {dotnet} Chain.exe"),
        setting,
        0,
    );
    let chain = "...;coreclr_execute_assembly;...;*Main()_[j];*Outer(int64)_[j];*Middle(int64)_[j];*Leaf(int64)_[j];...";
    assert_most_match(&recording, "*Chain::Leaf*", chain);
}
