//! Labels as Pyroscope and Parca take them, and the name of a service.

use std::collections::BTreeMap;

use prost::Message;

pub(crate) type Labels = BTreeMap<String, String>;

/// The profile's name in both.
const NAME: &str = "process_cpu";

#[derive(Message)]
pub(crate) struct Pair {
    #[prost(string, tag = "1")]
    pub(crate) name: String,
    #[prost(string, tag = "2")]
    pub(crate) value: String,
}

/// The first of a given name, a pod's container, a systemd service and an executable.
pub(crate) fn service_name(labels: &Labels) -> String {
    let get = |name: &str| labels.get(name).map(String::as_str);
    let in_pod = get("namespace")
        .zip(get("container"))
        .map(|(namespace, container)| format!("{namespace}/{container}"));
    let on_host = || {
        get("unit")
            .and_then(|unit| unit.strip_suffix(".service"))
            .or(get("executable").and_then(|path| path.rsplit('/').next()))
    };
    // Only the kernel's threads have no executable.
    get("service_name")
        .map(Into::into)
        .or(in_pod)
        .unwrap_or_else(|| {
            on_host()
                .filter(|name| !name.is_empty())
                .unwrap_or("kernel")
                .into()
        })
}

/// A series' labels in order, with the two that both backends need.
pub(crate) fn of_series(mut labels: Labels) -> Vec<Pair> {
    labels.insert("service_name".into(), service_name(&labels));
    labels.insert("__name__".into(), NAME.into());
    labels
        .into_iter()
        .map(|(name, value)| Pair { name, value })
        .collect()
}
