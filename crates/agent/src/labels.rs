//! The labels of a process, all from local files.

use std::sync::Arc;

use anyhow::{Result, ensure};
use unspool_profile::{Labels, STATE_LABEL};
use unspool_sampler::{Description, Filter};
use unspool_store::Matcher;

use crate::pods::Pods;

/// The labels that come from a process.
const PROCESS_LABELS: [&str; 9] = [
    "executable",
    "pid",
    "cgroup",
    "unit",
    "container_id",
    "pod_uid",
    "pod",
    "namespace",
    "container",
];

/// The labels that come from a thread or a sample.
const SAMPLE_LABELS: [&str; 3] = ["thread", "tid", STATE_LABEL];

/// Reads a label of the user's own, written as `NAME=VALUE`.
pub fn parse_label(text: &str) -> Result<(String, String), String> {
    let (name, value) = text
        .split_once('=')
        .filter(|(_, value)| !value.is_empty())
        .ok_or("write it like region=eu")?;
    let is_word = name
        .chars()
        .all(|letter| letter.is_ascii_alphanumeric() || letter == '_');
    if !is_word || !name.starts_with(|first: char| first.is_ascii_alphabetic()) {
        return Err("a name has letters, digits and _, and starts with a letter".into());
    }
    if PROCESS_LABELS.contains(&name) || SAMPLE_LABELS.contains(&name) {
        return Err(format!("unspool sets {name} itself"));
    }
    Ok((name.into(), value.into()))
}

/// Gives processes their labels.
pub struct Labeller {
    /// Those that every process gets.
    fixed: Labels,
    pods: Pods,
}

impl Labeller {
    /// Every process gets the `given` labels, and this machine's name as `host` unless that is
    /// among them.
    pub fn new(given: &[(String, String)]) -> Self {
        let mut fixed = Labels::new();
        if let Ok(system) = nix::sys::utsname::uname() {
            fixed.insert("host".into(), system.nodename().to_string_lossy().into());
        }
        fixed.extend(given.iter().cloned());
        Self {
            fixed,
            pods: Pods::default(),
        }
    }

    /// All but the pid and the thread's name, which a profile has in its threads.
    pub(crate) fn labels_of(&self, process: &Description) -> Labels {
        let mut labels = self.fixed.clone();
        let mut add = |name: &str, value: &str| {
            if !value.is_empty() {
                labels.insert(name.into(), value.into());
            }
        };
        let cgroup = &process.cgroup;
        add("executable", &process.executable.to_string_lossy());
        add("cgroup", cgroup);
        add("unit", unit(cgroup).unwrap_or_default());
        add("pod_uid", &pod_uid(cgroup).unwrap_or_default());
        if let Some(id) = container_id(cgroup) {
            add("container_id", id);
            if let Some(names) = self.pods.names(id) {
                add("pod", &names.pod);
                add("namespace", &names.namespace);
                add("container", &names.container);
            }
        }
        labels
    }

    /// Has the sampler leave out the processes whose labels do not satisfy `matchers`. With none,
    /// there is no filter.
    pub fn filter(self: &Arc<Self>, matchers: &[Matcher]) -> Result<Option<Filter>> {
        if matchers.is_empty() {
            return Ok(None);
        }
        for label in matchers.iter().map(Matcher::label) {
            ensure!(
                PROCESS_LABELS.contains(&label) || self.fixed.contains_key(label),
                "cannot choose processes by {label}; use {}",
                PROCESS_LABELS.join(", ")
            );
        }
        let labeller = self.clone();
        let matchers = matchers.to_vec();
        let accepts = move |pid, process: &Description| labeller.accepts(&matchers, pid, process);
        Ok(Some(Filter(Arc::new(accepts))))
    }

    fn accepts(&self, matchers: &[Matcher], pid: u32, process: &Description) -> bool {
        let mut labels = self.labels_of(process);
        labels.insert("pid".into(), pid.to_string());
        Matcher::accept(matchers, |name| {
            Some(labels.get(name).map_or("", String::as_str))
        })
    }
}

/// The innermost systemd unit in a cgroup's path: a user's own service, and not the
/// `user@1000.service` around it.
fn unit(cgroup: &str) -> Option<&str> {
    cgroup.rsplit('/').find(|part| {
        [".service", ".scope", ".socket", ".mount"]
            .iter()
            .any(|kind| part.ends_with(kind))
    })
}

/// Container runtimes put the id in a cgroup's name, alone or as in `cri-containerd-ID.scope`. The
/// cgroup of `conmon`, which watches a container from outside, has it too and does not count.
pub fn container_id(cgroup: &str) -> Option<&str> {
    let mut words = cgroup
        .rsplit('/')
        .filter(|part| !part.contains("conmon-"))
        .flat_map(|part| part.split(['-', '.', ':']));
    words.find(|word| word.len() == 64 && word.bytes().all(|digit| digit.is_ascii_hexdigit()))
}

/// The kubelet names a cgroup `podUID`, or under systemd `kubepods-…-podUID.slice` with `_` for
/// each `-`.
fn pod_uid(cgroup: &str) -> Option<String> {
    cgroup.rsplit('/').find_map(pod_uid_in_name)
}

fn pod_uid_in_name(name: &str) -> Option<String> {
    let rest = match name.strip_prefix("pod") {
        Some(rest) => rest,
        None => name.rsplit_once("-pod")?.1,
    };
    let uid = rest.split('.').next()?.replace('_', "-");
    let digits = uid.bytes().filter(u8::is_ascii_hexdigit).count();
    // It is a UUID, or for a static pod a hash with no dashes.
    if digits == 32 && matches!(uid.len(), 32 | 36) {
        Some(uid)
    } else {
        None
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_runtimes_way_of_naming_cgroups_gives_its_container_and_pod() {
        let id = "0123456789abcdef".repeat(4);
        let uid = "11111111-2222-3333-4444-555555555555";
        let slice = format!(
            "/kubepods.slice/kubepods-burstable.slice/kubepods-burstable-pod{}.slice",
            uid.replace('-', "_")
        );
        let container = Some(id.as_str());
        let pod = Some(uid);
        for (cgroup, container, pod) in [
            (format!("/docker/{id}"), container, None),
            (format!("/system.slice/docker-{id}.scope"), container, None),
            (
                format!("/machine.slice/libpod-{id}.scope/container"),
                container,
                None,
            ),
            (
                format!("/machine.slice/libpod-conmon-{id}.scope"),
                None,
                None,
            ),
            (
                format!("/kubepods/besteffort/pod{uid}/{id}"),
                container,
                pod,
            ),
            (format!("{slice}/cri-containerd-{id}.scope"), container, pod),
            (format!("{slice}/crio-{id}.scope"), container, pod),
            ("/system.slice/podman.service".into(), None, None),
        ] {
            assert_eq!(container_id(&cgroup), container, "{cgroup}");
            assert_eq!(pod_uid(&cgroup).as_deref(), pod, "{cgroup}");
        }
        assert_eq!(
            unit("/user.slice/user@1000.service/app.slice/mail.service/workers"),
            Some("mail.service")
        );
    }
}
