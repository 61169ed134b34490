//! What `dump --json` prints.

use serde_json::Value;

use crate::harness::Scratch;

/// The groups of the one process in a dump.
pub(super) struct Dump {
    pub(super) groups: Vec<Value>,
}

impl Dump {
    /// Runs a script that prints a dump.
    #[track_caller]
    pub(super) fn by(scratch: &Scratch, script: &str) -> Self {
        let whole: Value = serde_json::from_str(&scratch.output(script)).unwrap();
        let [process] = &list(&whole["processes"])[..] else {
            panic!("not one process: {whole:#}");
        };
        Self {
            groups: list(&process["groups"]),
        }
    }

    /// The first group with a thread called `name`.
    #[track_caller]
    pub(super) fn of_thread(&self, name: &str) -> &Value {
        let has_name = |thread: &Value| thread["name"] == name;
        let mut groups = self.groups.iter();
        let found = groups.find(|group| list(&group["threads"]).iter().any(has_name));
        found.unwrap_or_else(|| panic!("no thread {name}: {:#?}", self.groups))
    }

    #[track_caller]
    pub(super) fn assert_whole(&self) {
        for group in &self.groups {
            assert!(group["truncated"].is_null(), "{group:#}");
        }
    }
}

pub(super) fn list(value: &Value) -> Vec<Value> {
    value.as_array().unwrap().clone()
}

/// `FUNCTION:LINE` for each of a group's frames that is `wanted`, innermost first.
pub(super) fn places(group: &Value, wanted: impl Fn(&Value) -> bool) -> Vec<String> {
    let mut places = Vec::new();
    for frame in list(&group["frames"]).into_iter().filter(wanted) {
        let (function, line) = (frame["function"].as_str(), frame["line"].as_u64());
        places.push(format!("{}:{}", function.unwrap(), line.unwrap_or(0)));
    }
    places
}

/// Whether a frame's source file has this name.
pub(super) fn is_in(name: &str) -> impl Fn(&Value) -> bool {
    move |frame| {
        frame["file"]
            .as_str()
            .is_some_and(|file| file.ends_with(name))
    }
}
