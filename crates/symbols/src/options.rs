//! Where to look for debug information, and for how long.

use std::ffi::OsString;
use std::path::PathBuf;
use std::time::Duration;

#[cfg(feature = "debuginfod")]
use unspool_http::Proxies;

/// Settings for [`name_addresses`](crate::name_addresses). The default uses no server.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Options {
    /// Folders of binaries and debug files, laid out like `/usr/lib/debug` or in any other way.
    pub debug_folders: Vec<PathBuf>,
    /// debuginfod servers, asked in this order.
    pub debuginfod_urls: Vec<String>,
    /// Where downloads are kept. With none, each is discarded after use.
    pub debuginfod_cache: Option<PathBuf>,
    /// How long a server may take to connect, to answer, and to send each 100 KiB.
    pub debuginfod_timeout: Duration,
    /// How long all downloads together may take, from the first request.
    pub debuginfod_deadline: Duration,
    /// The largest download, in bytes.
    pub debuginfod_max_size: u64,
    /// A file of headers for each request, one to a line.
    pub debuginfod_headers_file: Option<PathBuf>,
    /// The proxies on the way to the servers.
    #[cfg(feature = "debuginfod")]
    pub proxies: Box<Proxies>,
    /// Give only the names in symbol tables, which is far cheaper than lines and inlined functions.
    pub skips_dwarf: bool,
}

impl Default for Options {
    fn default() -> Self {
        Self {
            debug_folders: Vec::new(),
            debuginfod_urls: Vec::new(),
            debuginfod_cache: None,
            debuginfod_timeout: Duration::from_secs(5),
            debuginfod_deadline: Duration::from_secs(30),
            debuginfod_max_size: 4 << 30,
            debuginfod_headers_file: None,
            #[cfg(feature = "debuginfod")]
            proxies: Box::default(),
            skips_dwarf: false,
        }
    }
}

impl Options {
    /// Reads `DEBUGINFOD_URLS`, `_CACHE_PATH`, `_TIMEOUT`, `_MAXTIME`, `_MAXSIZE` and
    /// `_HEADERS_FILE`, the variables of debuginfod-client-config(7), and those for proxies.
    pub fn from_env() -> Self {
        Self::from_variables(|name| std::env::var_os(name))
    }

    fn from_variables(variable: impl Fn(&str) -> Option<OsString>) -> Self {
        let path = |name| {
            variable(name)
                .filter(|value| !value.is_empty())
                .map(PathBuf::from)
        };
        let text = |name| variable(name)?.into_string().ok();
        // Zero or less lifts a limit.
        let limit = |name| {
            let number: i64 = text(name)?.trim().parse().ok()?;
            Some(if number > 0 { number as u64 } else { u64::MAX })
        };
        let default = Self::default();
        Self {
            debug_folders: Vec::new(),
            debuginfod_urls: text("DEBUGINFOD_URLS")
                .unwrap_or_default()
                .split_whitespace()
                // elfutils keeps its signature policies in the same list.
                .filter(|word| !word.starts_with("ima:"))
                .map(str::to_owned)
                .collect(),
            debuginfod_cache: path("DEBUGINFOD_CACHE_PATH")
                .or_else(|| usual_cache(path("HOME"), path("XDG_CACHE_HOME"))),
            debuginfod_timeout: limit("DEBUGINFOD_TIMEOUT")
                .map_or(default.debuginfod_timeout, Duration::from_secs),
            debuginfod_deadline: limit("DEBUGINFOD_MAXTIME")
                .map_or(default.debuginfod_deadline, Duration::from_secs),
            debuginfod_max_size: limit("DEBUGINFOD_MAXSIZE").unwrap_or(default.debuginfod_max_size),
            debuginfod_headers_file: path("DEBUGINFOD_HEADERS_FILE"),
            #[cfg(feature = "debuginfod")]
            proxies: Box::new(Proxies::from_variables(|name| {
                variable(name)?.into_string().ok()
            })),
            skips_dwarf: false,
        }
    }
}

/// Where elfutils keeps its downloads: in its older place if that exists, else among the user's
/// caches.
fn usual_cache(home: Option<PathBuf>, xdg_cache_home: Option<PathBuf>) -> Option<PathBuf> {
    if let Some(home) = &home {
        let older = home.join(".debuginfod_client_cache");
        if older.is_dir() {
            return Some(older);
        }
    }
    let caches = match xdg_cache_home {
        Some(caches) => caches,
        None => home?.join(".cache"),
    };
    Some(caches.join("debuginfod_client"))
}

#[cfg(test)]
mod tests {
    use super::*;

    fn options(variables: &[(&str, &str)]) -> Options {
        Options::from_variables(|name| {
            variables
                .iter()
                .find(|(key, _)| *key == name)
                .map(|(_, value)| value.into())
        })
    }

    #[test]
    fn an_empty_environment_uses_no_server() {
        assert_eq!(options(&[]), Options::default());
    }

    #[test]
    fn the_client_variables_are_read() {
        let options = options(&[
            (
                "DEBUGINFOD_URLS",
                " http://a.invalid  ima:ignore https://b.invalid/ ",
            ),
            ("DEBUGINFOD_TIMEOUT", "7"),
            ("DEBUGINFOD_MAXTIME", "soon"),
            ("DEBUGINFOD_MAXSIZE", "0"),
            ("DEBUGINFOD_HEADERS_FILE", "/headers"),
            ("https_proxy", "proxy.invalid:3128"),
        ]);
        assert_eq!(options.debuginfod_headers_file, Some("/headers".into()));
        #[cfg(feature = "debuginfod")]
        assert_ne!(*options.proxies, Proxies::default());
        assert_eq!(
            options.debuginfod_urls,
            ["http://a.invalid", "https://b.invalid/"]
        );
        assert_eq!(options.debuginfod_timeout, Duration::from_secs(7));
        assert_eq!(
            options.debuginfod_deadline,
            Options::default().debuginfod_deadline
        );
        assert_eq!(options.debuginfod_max_size, u64::MAX);
    }

    #[test]
    fn the_cache_is_where_other_clients_keep_it() {
        let variables = [
            ("DEBUGINFOD_CACHE_PATH", "/own"),
            ("XDG_CACHE_HOME", "/xdg"),
            ("HOME", "/nowhere"),
        ];
        let cache = |variables| options(variables).debuginfod_cache.unwrap();
        assert_eq!(cache(&variables), PathBuf::from("/own"));
        assert_eq!(
            cache(&variables[1..]),
            PathBuf::from("/xdg/debuginfod_client")
        );
        assert_eq!(
            cache(&variables[2..]),
            PathBuf::from("/nowhere/.cache/debuginfod_client")
        );
    }
}
