//! Gets a file by its build id: from the cache, or from each server in turn.

use std::io;
use std::path::{Path, PathBuf};
use std::sync::atomic::Ordering;
use std::sync::{Arc, OnceLock};
use std::time::{Duration, Instant};

use hyper::{HeaderMap, Uri};
use unspool_elf::{BuildId, Elf, Source};

use super::cache::{Cache, Cached};
use super::download::{Download, Failure};
use super::server::{self, Place, Server};
use crate::locate::remote::{Artifact, Remote};
use crate::notes::Notes;
use crate::options::Options;

/// Stands for "no limit" where a duration is added to the clock.
const FOREVER: Duration = Duration::from_secs(365 * 24 * 3600);

impl Artifact {
    /// The last part of both its URL and its path in the cache.
    fn name(self) -> &'static str {
        match self {
            Self::DebugInfo => "debuginfo",
            Self::Executable => "executable",
        }
    }
}

/// What a server has to say about a file.
enum Answer {
    Has(PathBuf, Elf),
    Lacks,
    /// It has failed, now or before.
    Unknown,
}

pub(crate) struct Client<'a> {
    options: &'a Options,
    notes: &'a Notes,
    servers: Vec<Server>,
    /// These are made when they are first needed, which for most profiles is never.
    cache: OnceLock<Cache>,
    http: OnceLock<Result<unspool_http::Client, String>>,
    headers: OnceLock<HeaderMap>,
    deadline: OnceLock<Instant>,
}

impl Remote for Client<'_> {
    fn fetch(&self, id: &BuildId, artifact: Artifact) -> Option<(PathBuf, Elf)> {
        self.find(id, artifact)
    }
}

impl<'a> Client<'a> {
    pub(crate) fn new(options: &'a Options, notes: &'a Notes) -> Self {
        Self {
            options,
            notes,
            servers: options
                .debuginfod_urls
                .iter()
                .map(|url| Server::new(url))
                .collect(),
            cache: OnceLock::new(),
            http: OnceLock::new(),
            headers: OnceLock::new(),
            deadline: OnceLock::new(),
        }
    }

    /// The file from the cache, or from the first server that has it.
    fn find(&self, id: &BuildId, artifact: Artifact) -> Option<(PathBuf, Elf)> {
        if self.servers.is_empty() || id.0.is_empty() {
            return None;
        }
        let key = format!("{id}/{}", artifact.name());
        match self.cache().find(&key) {
            Cached::File(path, file) if is_whole(&file, id) => return Some((path, file)),
            Cached::RecentMiss => return None,
            Cached::File(..) | Cached::Nothing => {}
        }
        let mut all_lack_it = true;
        for server in &self.servers {
            match self.ask(server, &key, id) {
                Answer::Has(path, file) => return Some((path, file)),
                Answer::Lacks => {}
                Answer::Unknown => all_lack_it = false,
            }
        }
        if all_lack_it {
            self.cache().add_miss(&key);
        }
        None
    }

    fn cache(&self) -> &Cache {
        self.cache.get_or_init(|| Cache::new(self.options))
    }

    fn ask(&self, server: &Server, key: &str, id: &BuildId) -> Answer {
        if server.has_failed.load(Ordering::Relaxed) {
            return Answer::Unknown;
        }
        match self.get(server, key, id) {
            Ok((path, file)) => return Answer::Has(path, file),
            Err(Failure::Absent) => return Answer::Lacks,
            Err(Failure::TooLarge) => {
                let limit = self.options.debuginfod_max_size;
                let problem = format!("{key} exceeds {limit} bytes; raise DEBUGINFOD_MAXSIZE");
                self.notes.add(&server.label, problem);
            }
            Err(Failure::Storage(error)) => {
                self.notes
                    .add("debuginfod", format_args!("cannot store a file: {error}"));
            }
            Err(Failure::TooSlow) if Instant::now() >= self.deadline() => {
                let total = self.options.debuginfod_deadline;
                let problem = format!("timed out after {total:?} in all; raise DEBUGINFOD_MAXTIME");
                self.notes.add("debuginfod", problem);
            }
            Err(Failure::TooSlow) => {
                let timeout = self.options.debuginfod_timeout;
                self.give_up(
                    server,
                    &format!("timed out after {timeout:?} (DEBUGINFOD_TIMEOUT)"),
                );
            }
            Err(Failure::Server(problem)) => self.give_up(server, &problem),
        }
        Answer::Unknown
    }

    fn give_up(&self, server: &Server, problem: &str) {
        let had_failed = server.has_failed.swap(true, Ordering::Relaxed);
        if !had_failed {
            self.notes.add(
                &server.label,
                format_args!("{problem}; it was not asked again"),
            );
        }
    }

    /// When all downloads must be over. The time runs from the first.
    fn deadline(&self) -> Instant {
        *self
            .deadline
            .get_or_init(|| Instant::now() + self.options.debuginfod_deadline.min(FOREVER))
    }

    fn get(&self, server: &Server, key: &str, id: &BuildId) -> Result<(PathBuf, Elf), Failure> {
        match &server.place {
            Place::Malformed => Err(Failure::Server(
                "its URL must start with http://, https:// or file:///".into(),
            )),
            Place::Folder(folder) => open_in_folder(folder, key, id),
            Place::Web {
                base,
                authorization,
            } => {
                let uri = format!("{base}/buildid/{key}").parse::<Uri>();
                let uri = uri.map_err(|error| Failure::Server(error.to_string()))?;
                let mut headers = self.headers().clone();
                if let Some(authorization) = authorization {
                    headers
                        .entry(hyper::header::AUTHORIZATION)
                        .or_insert_with(|| authorization.clone());
                }
                self.download(uri, headers, key, id)
            }
        }
    }

    fn download(
        &self,
        uri: Uri,
        headers: HeaderMap,
        key: &str,
        id: &BuildId,
    ) -> Result<(PathBuf, Elf), Failure> {
        let config = || unspool_http::Config {
            proxies: *self.options.proxies.clone(),
            ..Default::default()
        };
        let http = self
            .http
            .get_or_init(|| unspool_http::Client::new(config()));
        let download = Download {
            http: http
                .as_ref()
                .map_err(|problem| Failure::Server(problem.clone()))?,
            timeout: self.options.debuginfod_timeout.min(FOREVER),
            deadline: self.deadline(),
            max_size: self.options.debuginfod_max_size,
        };
        let body = download.start(uri, &headers)?;
        let mut partial = self.cache().partial_file(key).map_err(Failure::Storage)?;
        download.copy(body, partial.as_file_mut())?;
        let source = partial
            .as_file()
            .try_clone()
            .and_then(|file| Source::from_file(Arc::new(file)));
        let file = checked(source.map_err(Failure::Storage)?, key, id)?;
        Ok((self.cache().add_file(key, partial), file))
    }

    fn headers(&self) -> &HeaderMap {
        self.headers
            .get_or_init(|| match &self.options.debuginfod_headers_file {
                Some(path) => server::read_headers(path, self.notes),
                None => HeaderMap::new(),
            })
    }
}

/// The cache is cleaned last, so that what this profile needed counts as used.
impl Drop for Client<'_> {
    fn drop(&mut self) {
        if let Some(cache) = self.cache.get() {
            cache.clean_if_due();
        }
    }
}

/// The file from a `file://` server, which is read in place.
fn open_in_folder(folder: &Path, key: &str, id: &BuildId) -> Result<(PathBuf, Elf), Failure> {
    let path = folder.join("buildid").join(key);
    let source = match Source::open_regular(&path) {
        Ok(file) => Source::from_file(Arc::new(file)),
        Err(error) if error.kind() == io::ErrorKind::NotFound && folder.is_dir() => {
            return Err(Failure::Absent);
        }
        Err(error) => Err(error),
    };
    let source = source.map_err(|error| Failure::Server(error.to_string()))?;
    Ok((path, checked(source, key, id)?))
}

fn checked(source: Source, key: &str, id: &BuildId) -> Result<Elf, Failure> {
    let file = Elf::parse(source).ok().filter(|file| is_whole(file, id));
    file.ok_or_else(|| Failure::Server(format!("what it sent for {key} does not match")))
}

/// Section headers come last, so a file that was cut short still shows its build id but has lost
/// them.
fn is_whole(file: &Elf, id: &BuildId) -> bool {
    file.build_id() == Some(id) && !file.sections().is_empty()
}
