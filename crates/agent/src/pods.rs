//! The names of Kubernetes's containers. The kubelet links to each one's log as
//! `POD_NAMESPACE_CONTAINER-ID.log`, so they can be had without asking any server.

use std::sync::{Mutex, PoisonError};
use std::time::{Duration, Instant};

use rustc_hash::FxHashMap;

const FOLDER: &str = "/var/log/containers";
/// The folder is listed for an id that is not known, but no more often than this.
const BETWEEN_LISTINGS: Duration = Duration::from_secs(1);

#[derive(Clone)]
pub(crate) struct ContainerNames {
    pub(crate) pod: String,
    pub(crate) namespace: String,
    pub(crate) container: String,
}

#[derive(Default)]
pub(crate) struct Pods(Mutex<Listings>);

/// By container id.
type Listing = FxHashMap<String, ContainerNames>;

#[derive(Default)]
struct Listings {
    latest: Listing,
    /// It may have a container that was sampled and has gone since.
    previous: Listing,
    listed_at: Option<Instant>,
}

impl Pods {
    pub(crate) fn names(&self, container_id: &str) -> Option<ContainerNames> {
        let mut listings = self.0.lock().unwrap_or_else(PoisonError::into_inner);
        let may_list = listings
            .listed_at
            .is_none_or(|time| time.elapsed() >= BETWEEN_LISTINGS);
        if may_list && listings.get(container_id).is_none() {
            listings.previous = std::mem::replace(&mut listings.latest, list());
            listings.listed_at = Some(Instant::now());
        }
        listings.get(container_id).cloned()
    }
}

impl Listings {
    fn get(&self, container_id: &str) -> Option<&ContainerNames> {
        self.latest
            .get(container_id)
            .or_else(|| self.previous.get(container_id))
    }
}

/// The ids of the containers that have `name`, or whose pod has. Some may have ended.
pub fn containers_named(name: &str) -> Vec<String> {
    let mut listing = list();
    listing.retain(|_, names| names.container == name || names.pod == name);
    listing.into_keys().collect()
}

fn list() -> Listing {
    let Ok(links) = std::fs::read_dir(FOLDER) else {
        return Listing::default();
    };
    links
        .flatten()
        .filter_map(|link| parse(link.file_name().to_str()?))
        .collect()
}

/// The id and the names in a link's name. Kubernetes allows no `_` in any of them.
fn parse(link: &str) -> Option<(String, ContainerNames)> {
    let (names, id) = link.strip_suffix(".log")?.rsplit_once('-')?;
    let names: Vec<&str> = names.split('_').collect();
    let [pod, namespace, container] = names[..] else {
        return None;
    };
    let names = ContainerNames {
        pod: pod.into(),
        namespace: namespace.into(),
        container: container.into(),
    };
    Some((id.into(), names))
}
