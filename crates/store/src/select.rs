//! Which samples a query wants.

use std::collections::BTreeMap;
use std::fmt;
use std::str::FromStr;
use std::time::SystemTime;

pub(crate) const THREAD: &str = "thread";
pub(crate) const PID: &str = "pid";

/// Values by name.
pub type Labels = BTreeMap<String, String>;

/// The intervals that overlap a range of time, and in them the samples that all matchers accept.
#[derive(Clone, Debug, Default)]
pub struct Query {
    /// The start, or that of the store.
    pub since: Option<SystemTime>,
    /// The end, or that of the store.
    pub until: Option<SystemTime>,
    /// Of several with `=` for one label, one is enough.
    pub matchers: Vec<Matcher>,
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

    /// Whether those of `matchers` that are about the labels which `value_of` knows accept them.
    pub fn accept<'a>(matchers: &[Self], value_of: impl Fn(&str) -> Option<&'a str>) -> bool {
        matchers.iter().all(|matcher| {
            let Some(value) = value_of(&matcher.label) else {
                return true;
            };
            let mut alternatives = matchers
                .iter()
                .filter(|other| other.label == matcher.label && !other.is_negated);
            if matcher.is_negated {
                !matcher.fits(value)
            } else {
                alternatives.any(|other| other.fits(value))
            }
        })
    }

    fn fits(&self, value: &str) -> bool {
        let last_part = value.rsplit_once('/').filter(|_| {
            value.starts_with('/') && !self.value.is_empty() && !self.value.contains('/')
        });
        self.fits_whole(value) || last_part.is_some_and(|(_, name)| self.fits_whole(name))
    }

    fn fits_whole(&self, value: &str) -> bool {
        let [first, middle @ .., last] = &self.parts[..] else {
            return self.parts[0] == value;
        };
        let rest = value
            .strip_prefix(first)
            .and_then(|rest| rest.strip_suffix(last));
        rest.and_then(|rest| {
            middle
                .iter()
                .try_fold(rest, |rest, part| Some(rest.split_once(part)?.1))
        })
        .is_some()
    }
}

impl FromStr for Matcher {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let (label, value) = text.split_once('=').unwrap_or_default();
        let (label, is_negated) = label
            .strip_suffix('!')
            .map_or((label, false), |label| (label, true));
        if label.is_empty() {
            return Err(
                "write it like unit=nginx.service, executable=python* or thread!=gc".into(),
            );
        }
        let parts = value
            .replace("\\*", "\0")
            .split('*')
            .map(|part| part.replace('\0', "*"))
            .collect();
        Ok(Self {
            label: label.into(),
            is_negated,
            value: value.into(),
            parts,
        })
    }
}

impl fmt::Display for Matcher {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(
            out,
            "{}{}={}",
            self.label,
            if self.is_negated { "!" } else { "" },
            self.value
        )
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn values_are_matched_whole_by_pattern_or_by_a_paths_last_part() {
        let accepts = |texts: &[&str], value| {
            Matcher::accept(
                &texts
                    .iter()
                    .map(|text| text.parse().unwrap())
                    .collect::<Vec<_>>(),
                |_| Some(value),
            )
        };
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
            assert_eq!(
                (accepts(texts, yes), accepts(texts, no)),
                (true, false),
                "{texts:?}"
            );
        }
    }
}
