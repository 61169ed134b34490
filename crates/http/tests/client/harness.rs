//! A request through the client, and a TLS server to send it to.

use std::io::{BufRead, BufReader};
use std::path::PathBuf;
use std::process::{Child, Command, Stdio};

use hyper::{Request, Version};
use tempfile::TempDir;
use unspool_http::{Client, Config, whole};

/// The answer's status, or why there is none.
pub(crate) fn get(config: Config, url: &str, version: Version) -> Result<u16, String> {
    let client = Client::new(config)?;
    let request = Request::get(url)
        .version(version)
        .body(whole(Vec::new()))
        .unwrap();
    client
        .block_on(client.send(request))
        .map(|answer| answer.status().as_u16())
        .map_err(|error| error.to_string())
}

/// OpenSSL's server, which answers any GET with 200.
pub(crate) struct TlsServer {
    folder: TempDir,
    process: Child,
    pub(crate) port: u16,
}

impl TlsServer {
    /// `script` makes `server.pem` and `server.key`. In it, `$new` asks for a certificate with a
    /// new key.
    pub(crate) fn start(script: &str) -> Self {
        let folder = TempDir::new().unwrap();
        let new = "openssl req -newkey ec -pkeyopt ec_paramgen_curve:prime256v1 -nodes";
        let made = Command::new("sh")
            .args(["-ec", script])
            .env("new", new)
            .current_dir(&folder)
            .output()
            .unwrap();
        assert!(
            made.status.success(),
            "{}",
            String::from_utf8_lossy(&made.stderr)
        );
        let mut command = Command::new("openssl");
        command.args([
            "s_server",
            "-www",
            "-accept",
            "127.0.0.1:0",
            "-cert",
            "server.pem",
            "-key",
            "server.key",
        ]);
        let mut process = command
            .current_dir(&folder)
            .stdout(Stdio::piped())
            .stderr(Stdio::null())
            .spawn()
            .unwrap();
        let mut lines = BufReader::new(process.stdout.as_mut().unwrap())
            .lines()
            .map(Result::unwrap);
        let port = lines
            .find_map(|line| line.strip_prefix("ACCEPT 127.0.0.1:")?.parse().ok())
            .unwrap();
        Self {
            folder,
            process,
            port,
        }
    }

    pub(crate) fn path(&self, name: &str) -> PathBuf {
        self.folder.path().join(name)
    }
}

impl Drop for TlsServer {
    fn drop(&mut self) {
        _ = self.process.kill();
        _ = self.process.wait();
    }
}
