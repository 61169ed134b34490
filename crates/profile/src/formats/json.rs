//! What the readers of formats in JSON have in common.

use serde::Deserialize;
use serde::de::{DeserializeOwned, IgnoredAny};

use crate::{Error, printable};

/// The formats, each told by a member that only it has.
pub(super) enum Dialect {
    CpuProfile,
    Speedscope,
    Firefox,
}

#[derive(Deserialize)]
struct Members {
    nodes: Option<IgnoredAny>,
    profiles: Option<IgnoredAny>,
    meta: Option<IgnoredAny>,
    head: Option<IgnoredAny>,
    snapshot: Option<IgnoredAny>,
    #[serde(rename = "traceEvents")]
    trace_events: Option<IgnoredAny>,
}

impl Dialect {
    pub(super) fn of(text: &str) -> Result<Self, Error> {
        match parse(text, "JSON")? {
            // A snapshot of V8's heap has `nodes` too.
            Members { snapshot: Some(_), .. } | Members { head: Some(_), .. } => Err(Error::Unreadable(
                "it is of V8's heap, not a CPU profile; record with `node --cpu-prof`".into(),
            )),
            Members { trace_events: Some(_), .. } => Err(Error::Unreadable(
                "it is a trace of Chrome's, not a .cpuprofile; speedscope can open it and export it".into(),
            )),
            Members { nodes: Some(_), .. } => Ok(Self::CpuProfile),
            Members {
                profiles: Some(_), ..
            } => Ok(Self::Speedscope),
            Members { meta: Some(_), .. } => Ok(Self::Firefox),
            _ => Err(Error::Unreadable(
                "it is JSON, but not of V8, of speedscope or for the Firefox Profiler".into(),
            )),
        }
    }
}

/// `format` is for a message.
pub(super) fn parse<T: DeserializeOwned>(text: &str, format: &str) -> Result<T, Error> {
    serde_json::from_str(text).map_err(|error| {
        let cause = error.to_string();
        Error::Damaged(format!(
            "it starts like {format}, but: {:.200}",
            printable(&cause)
        ))
    })
}

/// The entry of a table that an index in the file is of. `what` is for a message.
pub(super) fn entry<'a, T>(table: &'a [T], index: usize, what: &str) -> Result<&'a T, Error> {
    let found = table.get(index);
    found.ok_or_else(|| Error::Damaged(format!("it has no {what} {index}")))
}
