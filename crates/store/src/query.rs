//! Which samples a query wants.

use std::fmt;
use std::str::FromStr;
use std::time::SystemTime;

use unspool_profile::Measure;

/// The labels by which a query names a sample's thread and process.
pub(crate) const THREAD: &str = "thread";
pub(crate) const PID: &str = "pid";

/// The intervals that overlap a range of time, and in them the samples that all matchers accept.
#[derive(Clone, Debug)]
pub struct Query {
    /// The start, or that of the store.
    pub since: Option<SystemTime>,
    /// The end, or that of the store.
    pub until: Option<SystemTime>,
    /// Of several with `=` for one label, one is enough.
    pub matchers: Vec<Matcher>,
    /// What to give of those samples. Intervals that lack it are passed over.
    pub measure: Measure,
}

impl Default for Query {
    /// All the CPU samples in the store.
    fn default() -> Self {
        Self {
            since: None,
            until: None,
            matchers: Vec::new(),
            measure: Measure::samples(),
        }
    }
}

/// `LABEL=VALUE` or `LABEL!=VALUE`. A `*` in the value stands for any text, and `\*` for itself. A
/// value with no `/` also fits the last part of a path, and a label that is missing is empty.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Matcher {
    label: String,
    is_negated: bool,
    value: String,
    /// The texts between its stars.
    parts: Vec<String>,
}

impl Matcher {
    /// The label that it tests.
    pub fn label(&self) -> &str {
        &self.label
    }

    /// Whether `matchers` accept the labels whose values `value_of` gives. A matcher is passed over
    /// if `value_of` gives `None` for its label.
    pub fn accept<'a>(matchers: &[Self], value_of: impl Fn(&str) -> Option<&'a str>) -> bool {
        for matcher in matchers {
            let Some(value) = value_of(&matcher.label) else {
                continue;
            };
            let is_accepted = if matcher.is_negated {
                !matcher.fits(value)
            } else {
                let is_alternative =
                    |other: &Self| other.label == matcher.label && !other.is_negated;
                matchers
                    .iter()
                    .any(|other| is_alternative(other) && other.fits(value))
            };
            if !is_accepted {
                return false;
            }
        }
        true
    }

    fn fits(&self, value: &str) -> bool {
        if self.fits_whole(value) {
            return true;
        }
        let is_file_name = !self.value.is_empty() && !self.value.contains('/');
        match value.rsplit_once('/') {
            Some((_, last_part)) if is_file_name && value.starts_with('/') => {
                self.fits_whole(last_part)
            }
            _ => false,
        }
    }

    fn fits_whole(&self, value: &str) -> bool {
        let [first, middle @ .., last] = &self.parts[..] else {
            return self.parts == [value];
        };
        let Some(rest) = value.strip_prefix(first) else {
            return false;
        };
        let Some(mut rest) = rest.strip_suffix(last) else {
            return false;
        };
        for part in middle {
            match rest.split_once(part) {
                Some((_, after)) => rest = after,
                None => return false,
            }
        }
        true
    }
}

impl FromStr for Matcher {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let (left, value) = text.split_once('=').unwrap_or_default();
        let label = left.strip_suffix('!').unwrap_or(left);
        if label.is_empty() {
            return Err(
                "write it like unit=nginx.service, executable=python* or thread!=gc".into(),
            );
        }
        // No label holds a NUL, so that can stand for an escaped star while the value is split.
        let protected = value.replace("\\*", "\0");
        let parts = protected.split('*').map(|part| part.replace('\0', "*"));
        Ok(Self {
            label: label.into(),
            is_negated: left.ends_with('!'),
            value: value.into(),
            parts: parts.collect(),
        })
    }
}

impl fmt::Display for Matcher {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        let operator = if self.is_negated { "!=" } else { "=" };
        write!(out, "{}{operator}{}", self.label, self.value)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn accepts(texts: &[&str], value: &str) -> bool {
        let matchers: Vec<Matcher> = texts.iter().map(|text| text.parse().unwrap()).collect();
        Matcher::accept(&matchers, |_| Some(value))
    }

    #[test]
    fn values_are_matched_whole_by_pattern_or_by_a_paths_last_part() {
        for (texts, yes, no) in [
            (&["a=app"][..], "/opt/app", "/opt/myapp"),
            (&["a=1"], "1", "kworker/1"),
            (&["a=ab*ba"], "abba", "aba"),
            (&["a=*b*c"], "abxc", "acb"),
            (&[r"a=x\*"], "x*", "xy"),
            (&["a="], "", "/"),
            (&["a=x", "a=y"], "y", "z"),
            (&["a=x*", "a!=xy"], "xz", "xy"),
        ] {
            assert!(accepts(texts, yes), "{texts:?}");
            assert!(!accepts(texts, no), "{texts:?}");
        }
    }
}
