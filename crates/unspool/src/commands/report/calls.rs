//! The call tree, and one function's callers and callees.

use std::cmp::Reverse;

use anyhow::{Result, bail};
use unspool_profile::{Branch, Function, Hot, Profile};

use crate::output::report::{Costs, function_table, joined};
use crate::output::table::{self, Table};

/// Beyond so many forks a line is indented no further.
const MOST_FORKS_SHOWN: usize = 40;
const MOST_NAMES_LISTED: usize = 8;

/// Without a `limit`, it has every branch.
pub(super) fn tree(profile: &Profile, limit: usize) -> Vec<Branch> {
    let least = if limit == usize::MAX {
        1
    } else {
        profile.total().div_ceil(100)
    };
    profile.call_tree(least)
}

/// Only a fork indents, so that a long chain of calls stays narrow: a function that is its caller's only
/// callee stands right below that.
pub(super) fn tree_lines(profile: &Profile, tree: &[Branch]) -> Vec<String> {
    // From the end, a branch has a later sibling if one of its depth came since a shallower one.
    let mut has_later_sibling = vec![false; tree.len()];
    let mut seen: Vec<bool> = Vec::new();
    for (index, branch) in tree.iter().enumerate().rev() {
        seen.resize(branch.depth + 1, false);
        has_later_sibling[index] = std::mem::replace(&mut seen[branch.depth], true);
    }

    let costs = Costs::of(profile);
    let mut table = Table::new(["total", "", "self", "function"], 3);
    // The depth of each fork above, and whether it has more branches to come.
    let mut forks: Vec<(usize, bool)> = Vec::new();
    for (index, branch) in tree.iter().enumerate() {
        forks.truncate(forks.partition_point(|&(depth, _)| depth < branch.depth));
        let mut text = String::new();
        for &(_, goes_on) in forks.iter().take(MOST_FORKS_SHOWN) {
            text += if goes_on { "│ " } else { "  " };
        }
        let is_first = index == 0 || tree[index - 1].depth < branch.depth;
        let goes_on = has_later_sibling[index];
        if goes_on || !is_first {
            text += if goes_on { "├ " } else { "└ " };
            forks.push((branch.depth, goes_on));
        }
        let own = if branch.self_count > 0 {
            costs.share(branch.self_count)
        } else {
            String::new()
        };
        let total = branch.total_count;
        table.push([
            costs.share(total),
            costs.amount(total),
            own,
            format!("{text}{}", branch.function),
        ]);
    }
    table.lines()
}

/// The one function that is called `name`, with or without its file or its parameters, or else has
/// that in its name.
pub(super) fn find_function(profile: &Profile, name: &str) -> Result<Hot> {
    let mut all = profile.hottest(usize::MAX);
    all.sort_by_key(|hot| Reverse(hot.total_count));
    let tests: [&dyn Fn(&Hot) -> bool; 4] = [
        &|hot| Function::from(hot).to_string() == name,
        &|hot| {
            hot.name
                .strip_prefix(name)
                .is_some_and(|rest| rest.is_empty() || rest.trim_start().starts_with('('))
        },
        &|hot| hot.name.contains(name),
        &|hot| hot.name.to_lowercase().contains(&name.to_lowercase()),
    ];
    for is_meant in tests {
        match Vec::from_iter(all.iter().filter(|hot| is_meant(hot)))[..] {
            [] => {}
            [only] => return Ok(only.clone()),
            ref several => {
                let names = several.iter().take(MOST_NAMES_LISTED);
                let names = Vec::from_iter(names.map(|&hot| Function::from(hot).to_string()));
                bail!(
                    "{} functions have '{name}' in their names; the costliest are: {}",
                    several.len(),
                    names.join(", ")
                );
            }
        }
    }
    bail!("no sampled function has '{name}' in its name; `-n 0` lists them all")
}

/// A function, and its costliest callers and callees with the value of those calls.
pub(super) struct Neighbours {
    pub(super) own: Hot,
    pub(super) callers: Vec<(Function, u64)>,
    pub(super) callees: Vec<(Function, u64)>,
}

impl Neighbours {
    pub(super) fn of(profile: &Profile, name: &str, limit: usize) -> Result<Self> {
        let own = find_function(profile, name)?;
        let function = Function::from(&own);
        let (mut callers, mut callees) = (Vec::new(), Vec::new());
        for call in profile.calls().into_iter().filter(|call| call.count > 0) {
            if call.callee == function {
                callers.push((call.caller, call.count));
            } else if call.caller == function {
                callees.push((call.callee, call.count));
            }
        }
        for list in [&mut callers, &mut callees] {
            list.sort_by(|a, b| b.1.cmp(&a.1).then_with(|| a.0.cmp(&b.0)));
            list.truncate(limit);
        }
        Ok(Self {
            own,
            callers,
            callees,
        })
    }

    pub(super) fn lines(&self, profile: &Profile) -> Vec<String> {
        let width = table::width_of(std::io::stdout());
        let costs = Costs::of(profile);
        let mut sections = vec![function_table(
            profile,
            std::slice::from_ref(&self.own),
            width,
        )];
        for (title, list) in [("called by", &self.callers), ("calls", &self.callees)] {
            let mut table = Table::new(["total", "", title], 2);
            for &(_, count) in list {
                table.push([costs.share(count), costs.amount(count), String::new()]);
            }
            table.fill_with_names(
                2,
                &Vec::from_iter(list.iter().map(|(function, _)| function)),
                width,
            );
            sections.push(table.lines());
        }
        joined(sections)
    }
}
