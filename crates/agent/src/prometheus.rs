//! Writes Prometheus's text format.

use std::fmt::{Display, Write};

#[derive(Default)]
pub(crate) struct Page(String);

impl Page {
    pub(crate) fn add(&mut self, name: &str, help: &str, value: impl Display) {
        self.describe(name, help);
        let _ = writeln!(self.0, "{name} {value}");
    }

    /// Adds a metric with one label. The label's values are words of our own, which need no
    /// escapes.
    pub(crate) fn add_each(
        &mut self,
        name: &str,
        help: &str,
        label: &str,
        values: impl IntoIterator<Item = (&'static str, u64)>,
    ) {
        self.describe(name, help);
        for (key, value) in values {
            let _ = writeln!(self.0, "{name}{{{label}=\"{key}\"}} {value}");
        }
    }

    fn describe(&mut self, name: &str, help: &str) {
        // By Prometheus's convention, only counters have this suffix.
        let kind = if name.ends_with("_total") {
            "counter"
        } else {
            "gauge"
        };
        let _ = writeln!(self.0, "# HELP {name} {help}\n# TYPE {name} {kind}");
    }

    pub(crate) fn into_text(self) -> String {
        self.0
    }
}
