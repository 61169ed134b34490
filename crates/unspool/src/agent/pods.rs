//! The names of Kubernetes's containers. The kubelet links to each one's log as
//! `POD_NAMESPACE_CONTAINER-ID.log`.

use std::sync::{Mutex, PoisonError};
use std::time::{Duration, Instant};

use rustc_hash::FxHashMap;

const FOLDER: &str = "/var/log/containers";
/// The folder is listed for an id that is not known, but no more often than this.
const BETWEEN_LISTINGS: Duration = Duration::from_secs(1);

pub(super) const LABELS: [&str; 3] = ["pod", "namespace", "container"];

#[derive(Default)]
pub(super) struct Pods(Mutex<Listings>);

#[derive(Default)]
struct Listings {
    /// The last, and the one before, which may have a container that was sampled and has gone
    /// since.
    by_id: [FxHashMap<String, [String; 3]>; 2],
    listed_at: Option<Instant>,
}

impl Pods {
    /// The values of [`LABELS`].
    pub(super) fn names(&self, container_id: &str) -> Option<[String; 3]> {
        let Listings { by_id, listed_at } =
            &mut *self.0.lock().unwrap_or_else(PoisonError::into_inner);
        if !by_id.iter().any(|all| all.contains_key(container_id))
            && listed_at.is_none_or(|time| time.elapsed() >= BETWEEN_LISTINGS)
        {
            let links = std::fs::read_dir(FOLDER).into_iter().flatten().flatten();
            by_id.swap(0, 1);
            by_id[0] = links
                .filter_map(|link| parse(link.file_name().to_str()?))
                .collect();
            *listed_at = Some(Instant::now());
        }
        by_id.iter().find_map(|all| all.get(container_id).cloned())
    }
}

/// None of the names can have a `_`.
fn parse(name: &str) -> Option<(String, [String; 3])> {
    let (names, id) = name.strip_suffix(".log")?.rsplit_once('-')?;
    Some((
        id.into(),
        Vec::from_iter(names.split('_').map(String::from))
            .try_into()
            .ok()?,
    ))
}
