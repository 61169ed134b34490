//! The labels of a process, all from local files.

use std::sync::Arc;

use anyhow::{Result, ensure};
use unspool_sampler::{Description, Filter};
use unspool_store::{Labels, Matcher};

use super::pods::{self, Pods};

/// Those that come from a process.
const FOUND: [&str; 9] = [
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

/// A `--label`.
pub(super) fn parse(text: &str) -> Result<(String, String), String> {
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
    if FOUND.contains(&name) || ["thread", "tid", "state"].contains(&name) {
        return Err(format!("unspool sets {name} itself"));
    }
    Ok((name.into(), value.into()))
}

pub(super) struct Labeller {
    fixed: Labels,
    pods: Pods,
}

impl Labeller {
    pub(super) fn new(given: &[(String, String)]) -> Self {
        let host = nix::sys::utsname::uname()
            .map(|names| ("host".into(), names.nodename().to_string_lossy().into()));
        Self {
            fixed: host.into_iter().chain(given.iter().cloned()).collect(),
            pods: Pods::default(),
        }
    }

    /// All but the pid and the thread's name.
    pub(super) fn of(
        &self,
        Description {
            executable, cgroup, ..
        }: &Description,
    ) -> Labels {
        let found = [
            (
                "executable",
                Some(executable.to_string_lossy().into_owned()),
            ),
            ("cgroup", Some(cgroup.clone())),
            ("unit", unit(cgroup).map(Into::into)),
            ("container_id", container_id(cgroup).map(Into::into)),
            ("pod_uid", pod_uid(cgroup)),
        ];
        let found = found.into_iter().filter_map(|(name, value)| {
            Some((name.into(), value.filter(|value| !value.is_empty())?))
        });
        let in_pod = container_id(cgroup)
            .and_then(|id| self.pods.names(id))
            .into_iter()
            .flatten();
        self.fixed
            .clone()
            .into_iter()
            .chain(found)
            .chain(pods::LABELS.map(String::from).into_iter().zip(in_pod))
            .collect()
    }

    pub(super) fn filter(self: &Arc<Self>, matchers: &[Matcher]) -> Result<Option<Filter>> {
        for label in matchers.iter().map(Matcher::label) {
            let is_known = FOUND.contains(&label) || self.fixed.contains_key(label);
            ensure!(
                is_known,
                "cannot choose processes by {label}; use {}",
                FOUND.join(", ")
            );
        }
        let (labeller, all) = (self.clone(), matchers.to_vec());
        let accepts = move |pid: u32, description: &Description| {
            let mut labels = labeller.of(description);
            labels.insert("pid".into(), pid.to_string());
            Matcher::accept(&all, |name| {
                Some(labels.get(name).map_or("", String::as_str))
            })
        };
        Ok((!matchers.is_empty()).then(|| Filter(Arc::new(accepts))))
    }
}

/// The innermost, so a user's service and not `user@1000.service`.
fn unit(cgroup: &str) -> Option<&str> {
    cgroup.rsplit('/').find(|part| {
        [".service", ".scope", ".socket", ".mount"]
            .iter()
            .any(|kind| part.ends_with(kind))
    })
}

/// Runtimes put it in a cgroup's name, alone or as in `cri-containerd-ID.scope`. Their monitors are
/// outside the container.
fn container_id(cgroup: &str) -> Option<&str> {
    let mut words = cgroup
        .rsplit('/')
        .filter(|part| !part.contains("conmon-"))
        .flat_map(|part| part.split(['-', '.', ':']));
    words.find(|word| word.len() == 64 && word.bytes().all(|digit| digit.is_ascii_hexdigit()))
}

/// The kubelet names a cgroup `podUID`, or under systemd `kubepods-…-podUID.slice` with `_` for
/// each `-`.
fn pod_uid(cgroup: &str) -> Option<String> {
    cgroup.rsplit('/').find_map(|part| {
        let uid = part
            .strip_prefix("pod")
            .or(part.rsplit_once("-pod").map(|(_, uid)| uid))?
            .split('.')
            .next()?
            .replace('_', "-");
        // That of a static pod is a hash, with no dashes.
        (uid.bytes().filter(u8::is_ascii_hexdigit).count() == 32 && matches!(uid.len(), 32 | 36))
            .then_some(uid)
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_runtimes_way_of_naming_cgroups_gives_its_container_and_pod() {
        let (id, uid) = (
            "0123456789abcdef".repeat(4),
            "11111111-2222-3333-4444-555555555555",
        );
        let slice = format!(
            "/kubepods.slice/kubepods-burstable.slice/kubepods-burstable-pod{}.slice",
            uid.replace('-', "_")
        );
        for (cgroup, is_container, is_pod) in [
            (format!("/docker/{id}"), true, false),
            (format!("/system.slice/docker-{id}.scope"), true, false),
            (
                format!("/machine.slice/libpod-{id}.scope/container"),
                true,
                false,
            ),
            (
                format!("/machine.slice/libpod-conmon-{id}.scope"),
                false,
                false,
            ),
            (format!("/kubepods/besteffort/pod{uid}/{id}"), true, true),
            (format!("{slice}/cri-containerd-{id}.scope"), true, true),
            (format!("{slice}/crio-{id}.scope"), true, true),
            ("/system.slice/podman.service".into(), false, false),
        ] {
            assert_eq!(
                container_id(&cgroup),
                is_container.then_some(&id[..]),
                "{cgroup}"
            );
            assert_eq!(
                pod_uid(&cgroup).as_deref(),
                is_pod.then_some(uid),
                "{cgroup}"
            );
        }
        assert_eq!(
            unit("/user.slice/user@1000.service/app.slice/mail.service/workers"),
            Some("mail.service")
        );
    }
}
