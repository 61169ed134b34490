//! The Firefox Profiler's format, followed through its tables as the profiler does.

use std::io::Read;

use flate2::read::GzDecoder;
use serde_json::{Value, json};
use unspool_profile::{Format, Measure, Profile};

use crate::fixture::{bytes, typical, wall};

fn parsed(profile: &Profile) -> Value {
    serde_json::from_slice(&bytes(Format::Firefox, profile)).unwrap()
}

fn index(value: &Value) -> usize {
    value.as_u64().unwrap() as usize
}

/// From the root: each function, its category, and its place if it has one.
fn stack(file: &Value, row: usize) -> String {
    let shared = &file["shared"];
    let cell = |table: &str, column: &str, row: &Value| &shared[table][column][index(row)];
    let string = |row: &Value| shared["stringArray"][index(row)].as_str().unwrap();
    let frame = &shared["stackTable"]["frame"][row];
    let func = cell("frameTable", "func", frame);
    let category = file["meta"]["categories"][index(cell("frameTable", "category", frame))]["name"]
        .as_str()
        .unwrap();
    let mut text = format!("{} {category}", string(cell("funcTable", "name", func)));
    if let source @ Value::Number(_) = cell("funcTable", "source", func) {
        text += &format!(
            " {}:{}",
            string(cell("sources", "filename", source)),
            cell("frameTable", "line", frame)
        );
    }
    match index(&shared["stackTable"]["prefixOffset"][row]) {
        0 => text,
        offset => format!("{}; {text}", stack(file, row - offset)),
    }
}

#[test]
fn threads_have_their_stacks_times_and_weights() {
    let file = parsed(&wall());
    let [app, worker] = [0, 1].map(|thread| &file["threads"][thread]);
    let heading = |thread: &Value| {
        Value::from_iter(
            ["name", "processName", "pid", "tid", "isMainThread"].map(|key| thread[key].clone()),
        )
    };
    assert_eq!(
        [heading(app), heading(worker)],
        [
            json!(["app", "app", "41", 41, true]),
            json!(["worker", "app", "41", 42, false])
        ]
    );
    assert_eq!(app["samples"]["time"], json!([0.0, 1.0, 2.0, 2000.0]));
    assert_eq!(app["samples"]["weight"], json!([0.049, 0.025, 0.001, 0.01]));
    assert_eq!(app["samples"]["weightType"], "tracing-ms");
    assert_eq!(
        [(app, 0), (app, 1), (worker, 0)]
            .map(|(thread, row)| stack(&file, index(&thread["samples"]["stack"][row]))),
        [
            "main Native app.rs:3; parse Native app.rs:12; <u8 as Read>::next Inlined app.rs:30",
            "main Native app.rs:3; libfoo.so+0x1a2b Native; vfs_read Waiting",
            "[truncated: no rule] Truncated; parse Native app.rs:14",
        ]
    );
}

#[test]
fn without_a_timeline_samples_are_laid_end_to_end() {
    let samples = &parsed(&typical())["threads"][0]["samples"];
    assert_eq!(samples["time"], Value::from_iter((0..85).map(f64::from)));
    assert_eq!(
        (&samples["weight"], &samples["weightType"]),
        (&json!(vec![1.0; 85]), &json!("samples"))
    );
    let heap = Profile {
        measures: vec![Measure::new("space", "bytes")],
        ..typical()
    };
    let samples = &parsed(&heap)["threads"][0]["samples"];
    assert_eq!(
        (&samples["weight"], &samples["weightType"]),
        (&json!([50.0, 10.0, 25.0]), &json!("bytes"))
    );
}

#[test]
fn every_column_is_as_long_as_its_table() {
    for profile in [typical(), wall(), Profile::default()] {
        let file = parsed(&profile);
        let tables = file["shared"]
            .as_object()
            .unwrap()
            .values()
            .chain([&file["threads"][0]["samples"]]);
        for table in tables.filter_map(Value::as_object) {
            assert!(
                table
                    .values()
                    .filter_map(Value::as_array)
                    .all(|column| column.len() == table["length"])
            );
        }
    }
}

#[test]
fn the_gzipped_file_holds_the_same() {
    let mut json = Vec::new();
    GzDecoder::new(&bytes(Format::FirefoxGzip, &wall())[..])
        .read_to_end(&mut json)
        .unwrap();
    assert!(json == bytes(Format::Firefox, &wall()));
}
