//! A debuginfod client that shares its cache with elfutils' and cannot be kept waiting.

mod cache;
mod download;
mod server;

use std::io;
use std::path::PathBuf;
use std::sync::atomic::Ordering;
use std::sync::{Arc, OnceLock};
use std::time::{Duration, Instant};

use hyper::{HeaderMap, Uri};
use unspool_elf::{BuildId, Elf, Source};

use self::cache::{Cache, Found};
use self::download::Download;
use self::server::{Place, Server};
use crate::Options;
use crate::notes::Notes;

/// Stands for "no limit" where a duration is added to the clock.
const FOREVER: Duration = Duration::from_secs(365 * 24 * 3600);

#[derive(Clone, Copy)]
pub(super) enum Artifact {
    DebugInfo,
    Executable,
}

impl Artifact {
    /// The last part of both its URL and its path in the cache.
    fn name(self) -> &'static str {
        match self {
            Self::DebugInfo => "debuginfo",
            Self::Executable => "executable",
        }
    }
}

enum Failure {
    /// The server does not have the file.
    Absent,
    TooLarge,
    TooSlow,
    /// We could not store what it sent.
    Storage(io::Error),
    Server(String),
}

/// What a server has to say about a file.
enum Answer {
    Has(PathBuf, Elf),
    Lacks,
    /// It has failed, now or before.
    Unknown,
}

pub(super) struct Client<'a> {
    options: &'a Options,
    notes: &'a Notes,
    servers: Vec<Server>,
    /// These are made when they are first needed, which for most profiles is never.
    cache: OnceLock<Cache>,
    http: OnceLock<Result<unspool_http::Client, String>>,
    headers: OnceLock<HeaderMap>,
    deadline: OnceLock<Instant>,
}

impl<'a> Client<'a> {
    pub(super) fn new(options: &'a Options, notes: &'a Notes) -> Self {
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
    pub(super) fn fetch(&self, id: &BuildId, artifact: Artifact) -> Option<(PathBuf, Elf)> {
        if self.servers.is_empty() || id.0.is_empty() {
            return None;
        }
        let key = format!("{id}/{}", artifact.name());
        match self.cache().find(&key) {
            Found::File(path, file) if is_whole(&file, id) => return Some((path, file)),
            Found::RecentMiss => return None,
            Found::File(..) | Found::Nothing => {}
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
        let failure = match self.get(server, key, id) {
            Ok((path, file)) => return Answer::Has(path, file),
            Err(failure) => failure,
        };
        let Options {
            debuginfod_timeout: timeout,
            debuginfod_deadline: total,
            ..
        } = self.options;
        match failure {
            Failure::Absent => return Answer::Lacks,
            Failure::TooLarge => {
                let limit = self.options.debuginfod_max_size;
                self.notes.add(
                    &server.label,
                    format_args!("{key} exceeds {limit} bytes; raise DEBUGINFOD_MAXSIZE"),
                );
            }
            Failure::Storage(error) => self
                .notes
                .add("debuginfod", format_args!("cannot store a file: {error}")),
            Failure::TooSlow if Instant::now() >= self.deadline() => {
                self.notes.add(
                    "debuginfod",
                    format_args!("timed out after {total:?} in all; raise DEBUGINFOD_MAXTIME"),
                );
            }
            Failure::TooSlow => self.give_up(
                server,
                &format!("timed out after {timeout:?} (DEBUGINFOD_TIMEOUT)"),
            ),
            Failure::Server(problem) => self.give_up(server, &problem),
        }
        Answer::Unknown
    }

    fn give_up(&self, server: &Server, problem: &str) {
        if !server.has_failed.swap(true, Ordering::Relaxed) {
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
            Place::Folder(folder) => {
                let path = folder.join("buildid").join(key);
                let source = match Source::open_regular(&path) {
                    Err(error) if error.kind() == io::ErrorKind::NotFound && folder.is_dir() => {
                        return Err(Failure::Absent);
                    }
                    opened => opened.and_then(|file| Source::from_file(Arc::new(file))),
                };
                let source = source.map_err(|error| Failure::Server(error.to_string()))?;
                Ok((path, checked(source, key, id)?))
            }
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

fn checked(source: Source, key: &str, id: &BuildId) -> Result<Elf, Failure> {
    let file = Elf::parse(source).ok().filter(|file| is_whole(file, id));
    file.ok_or_else(|| Failure::Server(format!("what it sent for {key} does not match")))
}

/// Section headers come last, so a file that was cut short still shows its build id but has lost
/// them.
fn is_whole(file: &Elf, id: &BuildId) -> bool {
    file.build_id() == Some(id) && !file.sections().is_empty()
}
