//! The flags that narrow a profile before it is shown, converted or compared.

use std::collections::BTreeSet;
use std::slice;

use anyhow::{Result, ensure};
use regex::Regex;
use unspool_profile::{BUILT_IN_LABELS, Profile, STATE_LABEL, Sample};
use unspool_store::Matcher;

use crate::output::table::share;
use crate::output::terminal;

#[derive(clap::Args)]
#[group(skip)]
#[command(next_help_heading = "Filters")]
pub(crate) struct Arguments {
    /// Only samples with this label, such as thread='worker*', pid=4211 or state!=waiting [repeatable]
    #[arg(long = "where", value_name = "LABEL=VALUE")]
    matchers: Vec<Matcher>,
    /// Only stacks that have a function whose name matches
    #[arg(long, value_name = "REGEX")]
    focus: Option<Regex>,
    /// Only stacks that have no function whose name matches
    #[arg(long, value_name = "REGEX")]
    ignore: Option<Regex>,
    /// Leave out an interpreter's or a virtual machine's own frames; other native code stays
    #[arg(long)]
    fold_runtime: bool,
}

impl Arguments {
    /// Messages call the profile by `name`.
    pub(crate) fn apply(&self, mut profile: Profile, name: &str) -> Profile {
        if self.narrows() {
            let focused = self
                .focus
                .as_ref()
                .map(|regex| stacks_with(&profile, regex));
            let ignored = self
                .ignore
                .as_ref()
                .map(|regex| stacks_with(&profile, regex));
            self.note_unknown_values(&profile, name);
            let whole = profile.total();
            profile = profile.filtered(|profile, sample| {
                let stack = sample.stack.0 as usize;
                focused.as_ref().is_none_or(|has| has[stack])
                    && ignored.as_ref().is_none_or(|has| !has[stack])
                    && self.accepts(profile, sample)
            });
            let part = share(profile.total(), whole);
            terminal::note(format_args!("the filters keep {part} of {name}"));
            // A file that is saved would otherwise pass for the whole. But a title that may be a command
            // line is cut down to the program's name then.
            if profile.title_is_safe {
                profile.title += &format!(", with {}", self.as_typed());
            }
        }
        if self.fold_runtime {
            profile.fold_runtimes();
        }
        profile
    }

    /// Whether any samples may be left out.
    pub(crate) fn narrows(&self) -> bool {
        !self.matchers.is_empty() || self.focus.is_some() || self.ignore.is_some()
    }

    fn as_typed(&self) -> String {
        let mut words = Vec::from_iter(
            self.matchers
                .iter()
                .map(|matcher| format!("--where {matcher}")),
        );
        words.extend(self.focus.iter().map(|regex| format!("--focus {regex}")));
        words.extend(self.ignore.iter().map(|regex| format!("--ignore {regex}")));
        words.join(" ")
    }

    /// Refuses a label that none of `profiles` has. A mistyped one would quietly keep nothing, or everything.
    pub(crate) fn check(&self, profiles: &[&Profile]) -> Result<()> {
        let mut known = BTreeSet::from(BUILT_IN_LABELS);
        for profile in profiles {
            for labels in profile.label_sets.iter().chain(&profile.thread_labels) {
                known.extend(labels.keys().map(String::as_str));
            }
        }
        for label in self.matchers.iter().map(Matcher::label) {
            ensure!(
                known.contains(label),
                "there is no label called {label}, only {}",
                Vec::from_iter(known.into_iter().take(40)).join(", ")
            );
        }
        Ok(())
    }

    /// Lists the values of a label if no sample has the one that is asked for.
    fn note_unknown_values(&self, profile: &Profile, name: &str) {
        for matcher in &self.matchers {
            let sets = profile.label_sets.iter().chain(&profile.thread_labels);
            let values = BTreeSet::from_iter(sets.filter_map(|labels| labels.get(matcher.label())));
            let fits = |value: &str| Matcher::accept(slice::from_ref(matcher), |_| Some(value));
            let is_met = fits("") || values.iter().any(|value| fits(value));
            if !is_met && !BUILT_IN_LABELS.contains(&matcher.label()) {
                let some =
                    Vec::from_iter(values.iter().take(10).map(|value| format!("{value:.40}")));
                terminal::note(format_args!(
                    "no sample of {name} has {matcher}; among its values are {}",
                    some.join(", ")
                ));
            }
        }
    }

    fn accepts(&self, profile: &Profile, sample: &Sample) -> bool {
        let thread = profile.thread(sample.thread);
        let (pid, tid) = (thread.pid.to_string(), thread.tid.to_string());
        Matcher::accept(&self.matchers, |name| {
            let own = profile.label_sets[sample.labels].get(name);
            let label = own.or(profile.labels_of_thread(sample.thread).get(name));
            Some(match (label, name) {
                (Some(value), _) => value,
                (None, "thread") => &thread.name,
                (None, "pid") => &pid,
                (None, "tid") => &tid,
                (None, STATE_LABEL) => "running",
                (None, _) => "",
            })
        })
    }
}

/// For each stack, whether `regex` matches one of its functions as tables show them.
fn stacks_with(profile: &Profile, regex: &Regex) -> Vec<bool> {
    let mut by_frame = Vec::with_capacity(profile.frames.len());
    for frame in &profile.frames {
        let functions = profile.functions_of(frame);
        by_frame.push(
            functions
                .iter()
                .any(|function| regex.is_match(&function.name)),
        );
    }
    let stacks = profile.stacks.iter();
    stacks
        .map(|stack| stack.frames.iter().any(|id| by_frame[id.0 as usize]))
        .collect()
}
