//! A dump as JSON.

use serde_json::{Value, json};
use unspool_profile::{Code, Execution, FrameId, Language, Profile};

use super::groups::Process;

pub(super) fn of(profile: &Profile, processes: &[Process]) -> Value {
    let mut all = Vec::new();
    for process in processes {
        let mut groups = Vec::new();
        for (doing, members) in &process.groups {
            let threads = members
                .threads
                .iter()
                .map(|thread| json!({"tid": thread.tid, "name": thread.name}));
            groups.push(json!({
                "threads": threads.collect::<Vec<_>>(),
                "goroutines": members.goroutines,
                "status": doing.status,
                "syscall": doing.system_call,
                "signal": doing.signal,
                "frames": frames(profile, &doing.frames),
                "truncated": doing.truncated,
            }));
        }
        all.push(json!({"pid": process.pid, "name": process.name, "groups": groups}));
    }
    json!({"processes": all})
}

/// One object for each function, inlined ones too.
fn frames(profile: &Profile, ids: &[FrameId]) -> Vec<Value> {
    let mut all = Vec::new();
    for &id in ids {
        let frame = profile.frame(id);
        let mapping = profile.mapping(frame.mapping);
        for depth in 0..frame.lines.len().max(1) {
            let line = frame.lines.get(depth);
            all.push(json!({
                "function": line.map_or_else(|| frame.placeholder(mapping), |line| line.function.clone()),
                "file": line.and_then(|line| line.file.as_ref()),
                "line": line.and_then(|line| line.line),
                "inlined": depth + 1 < frame.lines.len(),
                "language": language_of(frame.code),
                "module": mapping.path,
                "build_id": mapping.build_id,
                "address": (frame.code.execution == Execution::Native).then(|| format!("{:#x}", frame.address)),
            }));
        }
    }
    all
}

/// Compiled code does not say which language it was written in.
fn language_of(code: Code) -> String {
    match code.language {
        Language::Unknown => code.execution.name().into(),
        language => language.name().to_lowercase(),
    }
}
