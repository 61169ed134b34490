//! The cache that gdb and elfutils' other clients also use. A download is `ID/debuginfo` or
//! `ID/executable`, and an empty one means that no server had it. The files beside those folders
//! are in debuginfod-client-config(7).

use std::collections::BTreeMap;
use std::fs::{self, DirBuilder, File, FileTimes};
use std::io::{self, Read, Write};
use std::os::unix::fs::DirBuilderExt;
use std::path::{Path, PathBuf};
use std::sync::{Mutex, MutexGuard, PoisonError};
use std::time::{Duration, SystemTime};

use tempfile::NamedTempFile;
use unspool_elf::{Elf, Source};

use crate::options::Options;

/// A file in the cache that configures it with a number of seconds.
struct ConfigFile {
    name: &'static str,
    default: u64,
}

const CACHE_MISS: ConfigFile = ConfigFile {
    name: "cache_miss_s",
    default: 600,
};
/// Clients also set this file's modification time whenever they clean the cache.
const CLEAN_INTERVAL: ConfigFile = ConfigFile {
    name: "cache_clean_interval_s",
    default: 24 * 3600,
};
const MAX_UNUSED_AGE: ConfigFile = ConfigFile {
    name: "max_unused_age_s",
    default: 7 * 24 * 3600,
};

/// When each miss happened that could not be written to a cache folder. An agent names profiles for
/// months, often with no home to write in, and must not ask for the same file each time.
static UNWRITTEN_MISSES: Mutex<BTreeMap<Miss, SystemTime>> = Mutex::new(BTreeMap::new());

/// A file that none of these servers had.
#[derive(PartialEq, Eq, PartialOrd, Ord)]
struct Miss {
    servers: Vec<String>,
    key: String,
}

/// What the cache knows of a file.
pub(super) enum Cached {
    File(PathBuf, Elf),
    RecentMiss,
    Nothing,
}

/// Its keys are paths within it, such as `ID/debuginfo`.
pub(super) struct Cache {
    folder: Option<PathBuf>,
    servers: Vec<String>,
    miss_lasts: Duration,
}

impl Cache {
    pub(super) fn new(options: &Options) -> Self {
        let folder = options.debuginfod_cache.clone();
        let miss_lasts = match &folder {
            Some(folder) => CACHE_MISS.read(folder),
            None => Duration::from_secs(CACHE_MISS.default),
        };
        Self {
            folder,
            servers: options.debuginfod_urls.clone(),
            miss_lasts,
        }
    }

    fn path(&self, key: &str) -> Option<PathBuf> {
        Some(self.folder.as_ref()?.join(key))
    }

    pub(super) fn find(&self, key: &str) -> Cached {
        if let Some(path) = self.path(key)
            && let Ok(state) = fs::metadata(&path)
        {
            if state.len() == 0 {
                if is_younger(state.modified(), self.miss_lasts) {
                    return Cached::RecentMiss;
                }
                _ = fs::remove_file(&path);
            } else if let Ok(file) = Elf::open(&path) {
                // Cleaning goes by this time, which a mount with `noatime` would not keep.
                set_times(&path, FileTimes::new().set_accessed(SystemTime::now()));
                return Cached::File(path, file);
            }
        }
        if self.unwritten_misses().contains_key(&self.miss(key)) {
            Cached::RecentMiss
        } else {
            Cached::Nothing
        }
    }

    pub(super) fn add_miss(&self, key: &str) {
        // Another client may have got the file meanwhile, which must not be emptied.
        let is_written = self.make_folder(key).is_some()
            && self
                .path(key)
                .is_some_and(|path| File::create_new(path).is_ok());
        if !is_written {
            self.unwritten_misses()
                .insert(self.miss(key), SystemTime::now());
        }
    }

    fn miss(&self, key: &str) -> Miss {
        Miss {
            servers: self.servers.clone(),
            key: key.into(),
        }
    }

    /// It first forgets those of our servers that have expired.
    fn unwritten_misses(&self) -> MutexGuard<'static, BTreeMap<Miss, SystemTime>> {
        let mut misses = UNWRITTEN_MISSES
            .lock()
            .unwrap_or_else(PoisonError::into_inner);
        misses.retain(|miss, time| {
            miss.servers != self.servers || is_younger(Ok(*time), self.miss_lasts)
        });
        misses
    }

    fn make_folder(&self, key: &str) -> Option<PathBuf> {
        let folder = self.path(key)?.parent()?.to_owned();
        DirBuilder::new()
            .recursive(true)
            .mode(0o700)
            .create(&folder)
            .ok()?;
        Some(folder)
    }

    /// A file beside its place in the cache, so that renaming it is atomic, or else among the
    /// system's temporary files.
    pub(super) fn partial_file(&self, key: &str) -> io::Result<NamedTempFile> {
        // elfutils names its partial files like this, so any client's cleaning removes ours if we
        // are killed.
        let prefix = format!("{}.", key.rsplit('/').next().unwrap_or_default());
        let mut builder = tempfile::Builder::new();
        builder.prefix(&prefix).rand_bytes(6);
        if let Some(folder) = self.make_folder(key)
            && let Ok(file) = builder.tempfile_in(folder)
        {
            return Ok(file);
        }
        NamedTempFile::new()
    }

    /// Moves a finished download into the cache, and gives the path to know it by. The caller has
    /// it open, so a failure here costs only later runs.
    pub(super) fn add_file(&self, key: &str, partial: NamedTempFile) -> PathBuf {
        let Some(path) = self.path(key) else {
            return key.into();
        };
        _ = partial.persist(&path);
        path
    }

    /// Removes what no client has used for `max_unused_age_s`, once in `cache_clean_interval_s`.
    pub(super) fn clean_if_due(&self) {
        let Some(folder) = &self.folder else { return };
        for config in [CACHE_MISS, CLEAN_INTERVAL, MAX_UNUSED_AGE] {
            config.create_if_absent(folder);
        }
        let stamp = folder.join(CLEAN_INTERVAL.name);
        let Ok(state) = fs::metadata(&stamp) else {
            return;
        };
        if is_younger(state.modified(), CLEAN_INTERVAL.read(folder)) {
            return;
        }
        set_times(&stamp, FileTimes::new().set_modified(SystemTime::now()));
        let max_age = MAX_UNUSED_AGE.read(folder);
        // The cache may have been pointed at a folder with other things in it. So only the names
        // that clients give are touched, and no link is followed.
        for entry in fs::read_dir(folder).into_iter().flatten().flatten() {
            if entry.file_type().is_ok_and(|kind| kind.is_dir())
                && is_build_id(&entry.file_name().to_string_lossy())
            {
                clean_one_id(&entry.path(), max_age);
            }
        }
    }
}

fn clean_one_id(folder: &Path, max_age: Duration) {
    // A new folder that is empty is about to get another client's download.
    let is_new = fs::metadata(folder).is_ok_and(|state| is_younger(state.modified(), max_age));
    let mut has_removed = false;
    for entry in fs::read_dir(folder).into_iter().flatten().flatten() {
        let is_unused = entry
            .metadata()
            .is_ok_and(|state| state.is_file() && !is_younger(state.accessed(), max_age));
        if is_unused
            && is_artifact(&entry.file_name().to_string_lossy())
            && fs::remove_file(entry.path()).is_ok()
        {
            has_removed = true;
        }
    }
    if has_removed || !is_new {
        // This fails if anything is left.
        _ = fs::remove_dir(folder);
    }
}

fn is_build_id(name: &str) -> bool {
    let is_hex = name
        .bytes()
        .all(|digit| matches!(digit, b'0'..=b'9' | b'a'..=b'f'));
    is_hex && name.len() >= 8 && name.len().is_multiple_of(2)
}

/// elfutils also keeps sections, sources with `#` for each `/`, and the headers that came with each
/// file.
fn is_artifact(name: &str) -> bool {
    let name = name.strip_prefix("hdr-").unwrap_or(name);
    let whole = match name.split_once('.') {
        Some((whole, random)) if random.len() == 6 => whole,
        _ => name,
    };
    let is_source = name.starts_with("source") && name.contains('#');
    ["debuginfo", "executable"].contains(&whole) || name.starts_with("section-.") || is_source
}

/// A time that is unknown or yet to come counts as now.
fn is_younger(time: io::Result<SystemTime>, limit: Duration) -> bool {
    let age = time.ok().and_then(|time| time.elapsed().ok());
    age.unwrap_or_default() < limit
}

fn set_times(path: &Path, times: FileTimes) {
    _ = Source::open_regular(path).and_then(|file| file.set_times(times));
}

impl ConfigFile {
    fn read(&self, folder: &Path) -> Duration {
        let text = Source::open_regular(&folder.join(self.name))
            .and_then(|file| io::read_to_string(file.take(64)));
        let seconds = text.unwrap_or_default().trim().parse();
        Duration::from_secs(seconds.unwrap_or(self.default))
    }

    fn create_if_absent(&self, folder: &Path) {
        if let Ok(mut file) = File::create_new(folder.join(self.name)) {
            _ = write!(file, "{}", self.default);
        }
    }
}
