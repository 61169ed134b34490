//! `unspool inspect`, on files whose unwind rules are known.

use serde_json::Value;

use crate::harness::Scratch;

const LIBRARY: &str = "gcc -shared -nostdlib -Wl,--build-id=0x00c0ffee00c0ffee \
    -Wl,-Bsymbolic $SRC/rules.s -o rules.so";

fn inspect(scratch: &Scratch, options: &str) -> Value {
    serde_json::from_str(&scratch.output(&format!("unspool inspect --json {options}"))).unwrap()
}

#[test]
fn text_gives_the_sources_rows_rules_and_size() {
    let scratch = Scratch::new(LIBRARY);
    let functions = scratch.output("grep -c ^function $SRC/rules.s");
    let json = inspect(&scratch, "rules.so");
    let text = scratch.output("unspool inspect rules.so");
    let field = |name| {
        text.lines()
            .find_map(|line| line.strip_prefix(name))
            .unwrap()
            .trim()
    };
    assert_eq!(field("build id"), "00c0ffee00c0ffee");
    assert!(
        field("source").starts_with(".eh_frame")
            && field("source").contains(&format!(" {} functions", functions.trim())),
        "{text}"
    );
    for (name, key) in [
        ("rows", "rows"),
        ("rules", "rules"),
        ("table", "table_bytes"),
    ] {
        assert_eq!(
            field(name).split(' ').next().unwrap().replace(',', ""),
            json[key].to_string(),
            "{text}"
        );
    }
}

#[test]
fn rows_give_the_rule_at_each_address_as_text_and_as_json() {
    let scratch = Scratch::new(LIBRARY);

    // The function's first instruction takes three bytes, and puts the CFA in r11.
    let address = scratch.address_of("rules.so", "cfa_in_r11_across_call") + 3;
    let json = inspect(&scratch, "--rows rules.so");
    let row = json["table"]
        .as_array()
        .unwrap()
        .iter()
        .find(|row| row["address"] == address)
        .unwrap();
    let rule = row["rule"].as_str().unwrap();
    assert!(rule.contains("r11+8"), "{rule}");
    let text = scratch.output("unspool inspect --rows rules.so");
    assert!(
        text.lines()
            .any(|line| line.starts_with(&format!("{address:016x}")) && line.ends_with(rule)),
        "{text}"
    );
}

#[test]
fn libc_has_no_unsupported_row_and_a_table_smaller_than_its_eh_frame() {
    let scratch = Scratch::new(
        "cp $(gcc -print-file-name=libc.so.6) .; objcopy -O binary -j .eh_frame libc.so.6 frames",
    );
    let json = inspect(&scratch, "libc.so.6");
    assert_eq!(json["unsupported_rows"], 0);
    assert!(
        json["table_bytes"].as_u64().unwrap() < scratch.path("frames").metadata().unwrap().len(),
        "{json}"
    );
}

#[test]
fn reader_that_stops_early_is_no_error() {
    let scratch = Scratch::new("cp $(gcc -print-file-name=libc.so.6) .");
    let outcome = scratch.run("{ unspool inspect --rows libc.so.6; echo $? >status; } | head -n 1");
    assert_eq!(outcome.stderr, "");
    assert_eq!(scratch.read("status"), "0\n");
}

#[test]
fn file_that_is_cut_short_is_refused() {
    let scratch = Scratch::new(&format!("{LIBRARY}; head -c 5000 rules.so >short"));
    scratch
        .expect(1, "unspool inspect short")
        .assert_said(&["short", "cut short"]);
}

/// The rule of the last row that starts at `address` or before it.
fn rule_at(json: &Value, address: u64) -> &str {
    let mut rows = json["table"].as_array().unwrap().iter();
    let row = rows.rfind(|row| row["address"].as_u64().unwrap() <= address);
    row.unwrap()["rule"].as_str().unwrap()
}

#[test]
fn arm64_file_has_its_own_register_names_and_rules_for_its_plt() {
    let scratch = Scratch::new(
        "aarch64-linux-gnu-gcc $CFLAGS -fno-omit-frame-pointer -mbranch-protection=pac-ret+b-key \
            $SRC/chain.c -o app",
    );
    let json = inspect(&scratch, "--rows app");
    assert_eq!(json["architecture"], "aarch64");
    assert_eq!(json["sources"][0]["damaged_records"], 0);

    let middle = scratch.address_of("app", "middle");
    assert_eq!(rule_at(&json, middle), "cfa=sp+0 ra=x30+0 keeps-others");
    // This is after `pacibsp` and `stp x29, x30, [sp, #-16]!`.
    assert_eq!(
        rule_at(&json, middle + 8),
        "cfa=sp+16 ra=[cfa-8] x29=[cfa-16] keeps-others"
    );

    let plt = scratch.output(r#"objdump -h app | awk '$2 == ".plt" { print $4 }'"#);
    let plt = u64::from_str_radix(plt.trim(), 16).unwrap();
    // This is after `stp x16, x30, [sp, #-16]!`.
    assert_eq!(rule_at(&json, plt + 4), "cfa=sp+16 ra=[cfa-8] inferred");
    assert_eq!(
        rule_at(&json, plt + 32),
        "cfa=sp+0 ra=x30+0 keeps-others inferred"
    );
}
