//! A debuginfod client that shares its cache with elfutils' and cannot be kept waiting.

use std::fs::{self, File};
use std::io::{self, Read, Write};
use std::net::IpAddr;
use std::path::{Path, PathBuf};
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, OnceLock};
use std::time::{Duration, Instant};

use tempfile::NamedTempFile;
use unspool_elf::{BuildId, Elf, Source};
use ureq::http::Uri;
use ureq::tls::TlsConfig;
use ureq::{Agent, Proxy};

use crate::Options;
use crate::notes::Notes;

/// A server must send this much within each timeout, or one byte at a time would hold us until the deadline.
const LEAST_PROGRESS: u64 = 100 << 10;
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

impl From<ureq::Error> for Failure {
    fn from(error: ureq::Error) -> Self {
        match error {
            ureq::Error::StatusCode(404) => Self::Absent,
            ureq::Error::Timeout(_) => Self::TooSlow,
            error => Self::Server(error.to_string()),
        }
    }
}

struct Server<'a> {
    url: &'a str,
    agent: OnceLock<Agent>,
    has_failed: AtomicBool,
}

impl Server<'_> {
    /// Its URL without any password.
    fn label(&self) -> String {
        match self.url.split_once("://").zip(self.url.rsplit_once('@')) {
            Some(((scheme, _), (_, host))) => format!("debuginfod server {scheme}://{host}"),
            None => format!("debuginfod server {}", self.url),
        }
    }
}

pub(super) struct Client<'a> {
    options: &'a Options,
    notes: &'a Notes,
    servers: Vec<Server<'a>>,
    first_request: OnceLock<Instant>,
}

impl<'a> Client<'a> {
    pub(super) fn new(options: &'a Options, notes: &'a Notes) -> Self {
        let urls = options.debuginfod_urls.iter().map(|url| url.trim_end_matches('/'));
        let servers = urls.map(|url| Server { url, agent: OnceLock::new(), has_failed: false.into() }).collect();
        Self { options, notes, servers, first_request: OnceLock::new() }
    }

    /// The file from the cache, or from the first server that has it.
    pub(super) fn fetch(&self, id: &BuildId, artifact: Artifact) -> Option<(PathBuf, Elf)> {
        if self.servers.is_empty() || id.0.is_empty() {
            return None;
        }
        let key = format!("{id}/{}", artifact.name());
        let cached = self.options.debuginfod_cache.as_ref().map(|cache| cache.join(&key));
        let hit = cached.as_deref().and_then(|path| Elf::open(path).ok()).filter(|file| is_whole(file, id));
        let file =
            hit.or_else(|| self.servers.iter().find_map(|server| self.ask(server, &key, id, cached.as_deref())))?;
        Some((cached.unwrap_or_else(|| key.into()), file))
    }

    fn ask(&self, server: &Server, key: &str, id: &BuildId, cached: Option<&Path>) -> Option<Elf> {
        if server.has_failed.load(Ordering::Relaxed) {
            return None;
        }
        let Options { debuginfod_timeout: timeout, debuginfod_deadline: deadline, .. } = self.options;
        let result = match self.time_left() {
            Duration::ZERO => Err(Failure::TooSlow),
            _ => self.download(server, key, id, cached),
        };
        match result {
            Ok(file) => return Some(file),
            Err(Failure::Absent) => {}
            Err(Failure::TooLarge) => {
                let limit = self.options.debuginfod_max_size;
                self.notes.add(server.label(), format_args!("{key} exceeds {limit} bytes; raise DEBUGINFOD_MAXSIZE"));
            }
            Err(Failure::Storage(error)) => self.notes.add("debuginfod", format_args!("cannot store a file: {error}")),
            Err(Failure::TooSlow) if self.time_left() < Duration::from_millis(10) => {
                self.notes
                    .add("debuginfod", format_args!("timed out after {deadline:?} in all; raise DEBUGINFOD_MAXTIME"));
            }
            Err(Failure::TooSlow) => self.give_up(server, &format!("timed out after {timeout:?} (DEBUGINFOD_TIMEOUT)")),
            Err(Failure::Server(problem)) => self.give_up(server, &problem),
        }
        None
    }

    fn give_up(&self, server: &Server, problem: &str) {
        if !server.has_failed.swap(true, Ordering::Relaxed) {
            self.notes.add(server.label(), format_args!("{problem}; it was not asked again"));
        }
    }

    fn time_left(&self) -> Duration {
        let spent = self.first_request.get_or_init(Instant::now).elapsed();
        self.options.debuginfod_deadline.min(FOREVER).saturating_sub(spent)
    }

    fn download(&self, server: &Server, key: &str, id: &BuildId, cached: Option<&Path>) -> Result<Elf, Failure> {
        let agent = server.agent.get_or_init(|| agent(server.url, self.options.debuginfod_timeout.min(FOREVER)));
        let request = agent.get(format!("{}/buildid/{key}", server.url));
        let body = request.config().timeout_global(Some(self.time_left())).build().call()?.into_body();
        if body.content_length().is_some_and(|length| length > self.options.debuginfod_max_size) {
            return Err(Failure::TooLarge);
        }
        let mut partial = partial_file(cached).map_err(Failure::Storage)?;
        self.copy(body.into_reader(), partial.as_file_mut())?;
        let source = partial.as_file().try_clone().and_then(|file| Source::from_file(Arc::new(file)));
        let file = Elf::parse(source.map_err(Failure::Storage)?).ok().filter(|file| is_whole(file, id));
        let file = file.ok_or_else(|| Failure::Server(format!("what it sent for {key} does not match")))?;
        // The open file serves this profile even if the cache cannot take it.
        if let Some(cached) = cached {
            _ = partial.persist(cached);
        }
        Ok(file)
    }

    fn copy(&self, mut body: impl Read, file: &mut File) -> Result<(), Failure> {
        let mut buffer = vec![0; 64 << 10];
        let (mut size, mut last_progress) = (0, (0, Instant::now()));
        loop {
            let length = match body.read(&mut buffer) {
                Ok(0) => return Ok(()),
                Ok(length) => length,
                Err(error) if error.kind() == io::ErrorKind::Interrupted => 0,
                Err(error) => return Err(ureq::Error::from(error).into()),
            };
            size += length as u64;
            if size > self.options.debuginfod_max_size {
                return Err(Failure::TooLarge);
            }
            if size - last_progress.0 >= LEAST_PROGRESS {
                last_progress = (size, Instant::now());
            }
            if last_progress.1.elapsed() > self.options.debuginfod_timeout || self.time_left().is_zero() {
                return Err(Failure::TooSlow);
            }
            file.write_all(&buffer[..length]).map_err(Failure::Storage)?;
        }
    }
}

fn agent(url: &str, timeout: Duration) -> Agent {
    #[allow(deprecated, reason = "it lacks only post-quantum key exchange, and debug files are not secrets")]
    let provider = Arc::new(rustls::crypto::ring::default_provider());
    let timeout = Some(timeout);
    Agent::config_builder()
        .user_agent(concat!("unspool/", env!("CARGO_PKG_VERSION")))
        .tls_config(TlsConfig::builder().unversioned_rustls_crypto_provider(provider).build())
        .proxy(Proxy::try_from_env().filter(|_| !is_loopback(url)))
        .timeout_resolve(timeout)
        .timeout_connect(timeout)
        .timeout_send_request(timeout)
        .timeout_recv_response(timeout)
        .timeout_per_read(timeout)
        .build()
        .into()
}

/// A proxy would take such a URL to mean its own machine.
fn is_loopback(url: &str) -> bool {
    let is_ours = |host: &str| host == "localhost" || host.parse().is_ok_and(|address: IpAddr| address.is_loopback());
    url.parse().is_ok_and(|url: Uri| url.host().is_some_and(|host| is_ours(host.trim_matches(['[', ']']))))
}

/// Section headers come last, so a file that was cut short still shows its build id but has lost them.
fn is_whole(file: &Elf, id: &BuildId) -> bool {
    file.build_id() == Some(id) && !file.sections().is_empty()
}

/// A file beside `cached`, so that renaming it is atomic, or else among the system's temporary files.
fn partial_file(cached: Option<&Path>) -> io::Result<NamedTempFile> {
    let in_cache = |folder| fs::create_dir_all(folder).and_then(|()| NamedTempFile::new_in(folder)).ok();
    cached.and_then(Path::parent).and_then(in_cache).map_or_else(NamedTempFile::new, Ok)
}
