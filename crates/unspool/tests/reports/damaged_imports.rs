//! Other profilers' files that are cut short or damaged.

use std::fs;
use std::ops::Range;

use unspool_profile::Profile;

use crate::shell::Shell;

fn word(bytes: &[u8], offset: usize) -> usize {
    u64::from_le_bytes(*bytes[offset..].first_chunk().unwrap()) as usize
}

/// The parts of a `perf.data` that say how much to read: the header, the records, the table of features
/// and the list of events, which is feature 12.
fn parts_with_sizes(bytes: &[u8]) -> [Range<usize>; 4] {
    let (data, features) = (word(bytes, 40), word(bytes, 72));
    let table = data + word(bytes, 48);
    let entry = table + 16 * (features & 0xfff).count_ones() as usize;
    let events = word(bytes, entry);
    [
        0..104,
        table - 256..table,
        entry - 16..entry + 16,
        events..events + word(bytes, entry + 8),
    ]
}

#[test]
fn no_size_in_perf_data_is_believed() {
    let shell = Shell::new();
    // Without the program, no time goes on naming its frames.
    shell.run(
        "cc -O2 -static -DALONE $SRC/work.c -o work
        perf record -q -N -g -e cpu-clock:u -F 199 -o perf.data -- ./work 30
        perf record -q -N -g -e cpu-clock:u -F 199 -o - -- ./work 30 >pipe.data
        rm work; mkdir damaged",
    );
    let bytes = fs::read(shell.path("perf.data")).unwrap();
    for offset in parts_with_sizes(&bytes)
        .map(|part| part.step_by(4))
        .into_iter()
        .flatten()
    {
        let mut damaged = bytes.clone();
        damaged[offset..offset + 4].copy_from_slice(&0x7fff_fff8_u32.to_le_bytes());
        fs::write(shell.path(&format!("damaged/{offset}")), damaged).unwrap();
    }
    shell.run(
        "ulimit -v 2000000
        for file in damaged/*; do unspool report $file >/dev/null || [ $? = 1 ] || exit 9; done",
    );
    for (script, cause) in [
        ("head -c 60 perf.data", "cut short"),
        ("head -c -200 perf.data", "cut short"),
        ("head -c -3 pipe.data", "cut short"),
        // The size of the records is written last.
        (
            "(head -c 48 perf.data; head -c 8 /dev/zero; tail -c +57 perf.data)",
            "was killed",
        ),
    ] {
        let outcome = shell.expect(1, &format!("{script} | unspool report -"));
        outcome.assert_said(cause);
    }
}

#[test]
fn no_change_of_one_byte_in_a_text_makes_its_reader_panic() {
    let perf =
        "é 1/2 [001] K 5.000001:         10 cycles:u: \n\t            12f2 é+0x4 (/é)\n  é.c:4\n\n";
    let without_times = "é  1234         10 cycles:u:              12f2 é (/é)\n  é.c:4\n";
    let v8 = r#"{"nodes":[{"id":1,"callFrame":{"functionName":"r"},"children":[2]},
        {"id":2,"callFrame":{"functionName":"","url":"file:///a%20b.js"}}],
        "samples":[2,2],"timeDeltas":[1,19],"startTime":0,"endTime":199}"#;
    let speedscope = r#"{"shared":{"frames":[{"name":"a"}]},"profiles":[{"unit":"seconds","endValue":199,
        "samples":[[0]],"weights":[1999],"events":[{"type":"O","frame":0,"at":1}]}]}"#;
    let mut firefox = Vec::new();
    let profile = Profile::read(perf.as_bytes(), None).unwrap();
    unspool_profile::Format::Firefox
        .write(&profile, &mut firefox)
        .unwrap();

    let texts = [perf, without_times, v8, speedscope].map(str::as_bytes);
    for text in texts.into_iter().chain([&firefox[..]]) {
        assert!(Profile::read(text, None).unwrap().total() > 0);
        for index in 0..text.len() {
            let _ = Profile::read(&text[..index], None);
            for &byte in b"019e- :(\n\xc3" {
                let mut damaged = text.to_vec();
                damaged[index] = byte;
                let _ = Profile::read(&damaged[..], None);
            }
        }
    }
}
