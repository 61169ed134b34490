//! Headless Chromium, driven through the DevTools protocol on a pipe.

use std::fs::{self, File};
use std::io::{BufRead, BufReader, Write};
use std::os::unix::fs::MetadataExt;
use std::process::{Child, Command, Stdio};
use std::sync::mpsc::{self, Receiver};
use std::thread;
use std::time::Duration;

use serde_json::{Value, json};
use tempfile::TempDir;

const FLAGS: [&str; 8] = [
    "--headless",
    "--remote-debugging-pipe",
    "--disable-gpu",
    "--disable-quic",
    "--no-first-run",
    "--disable-background-networking",
    "--disable-component-update",
    "--disable-sync",
];

/// Turns a hang into a failure; no test is meant to come near it.
const PATIENCE: Duration = Duration::from_secs(180);

/// A browser that shows one page at a time. An exception, a dialog, a logged error or a request for
/// another file fails the test.
pub(crate) struct Browser {
    process: Child,
    messages: Receiver<Value>,
    session: Option<Value>,
    last_id: u64,
    /// That of a page from a server, which may ask it for more.
    origin: Option<String>,
    directory: TempDir,
}

impl Browser {
    pub(crate) fn open(html: &[u8]) -> Self {
        let mut browser = Self::launch();
        let target = browser.call("Target.createTarget", json!({ "url": "about:blank" }));
        let attach = json!({ "targetId": target["targetId"], "flatten": true });
        browser.session = Some(browser.call("Target.attachToTarget", attach)["sessionId"].take());
        for domain in ["Page", "Runtime", "Log", "Network"] {
            browser.call(&format!("{domain}.enable"), json!({}));
        }
        browser.resize(1200, 700, 1);
        browser.load(html, "");
        browser
    }

    /// Shows another page, which is much quicker than starting another browser.
    pub(crate) fn load(&mut self, html: &[u8], fragment: &str) {
        let page = self.directory.path().join(format!("{}.html", self.last_id));
        fs::write(&page, html).unwrap();
        self.visit(&format!("file://{}{fragment}", page.display()));
    }

    pub(crate) fn visit(&mut self, url: &str) {
        self.origin = url
            .strip_prefix("http://")
            .and_then(|rest| rest.split('/').next())
            .map(|host| format!("http://{host}/"));
        self.call("Page.navigate", json!({ "url": url }));
        self.eval("new Promise(done => document.readyState === 'complete' ? done() : onload = () => done())");
        self.settle();
    }

    fn launch() -> Self {
        let directory = tempfile::tempdir().unwrap();
        let mut command = Command::new("sh");
        command
            // The protocol runs on descriptors 3 and 4.
            .args([
                "-c",
                r#"exec "${CHROMIUM:-chromium}" "$@" 3<&0 4>&1 </dev/null >&2"#,
                "sh",
            ])
            .args(FLAGS)
            .arg(format!(
                "--user-data-dir={}",
                directory.path().join("data").display()
            ))
            .stdin(Stdio::piped())
            .stdout(Stdio::piped())
            .stderr(File::create(directory.path().join("log")).unwrap());
        // Chromium will not start as root with its sandbox on.
        if directory.path().metadata().unwrap().uid() == 0 {
            command.arg("--no-sandbox");
        }
        let mut process = command.spawn().unwrap();
        let replies = BufReader::new(process.stdout.take().unwrap());
        let (sender, messages) = mpsc::channel();
        thread::spawn(move || {
            for reply in replies.split(0).map_while(Result::ok) {
                let Ok(message) = serde_json::from_slice(&reply) else {
                    break;
                };
                if sender.send(message).is_err() {
                    break;
                }
            }
        });
        Self {
            process,
            messages,
            session: None,
            last_id: 0,
            origin: None,
            directory,
        }
    }

    pub(crate) fn call(&mut self, method: &str, params: Value) -> Value {
        self.last_id += 1;
        let mut request = json!({ "id": self.last_id, "method": method, "params": params });
        if let Some(session) = &self.session {
            request["sessionId"] = session.clone();
        }
        // A browser that has gone is reported below, with its log.
        let _ = self
            .process
            .stdin
            .as_ref()
            .unwrap()
            .write_all(format!("{request}\0").as_bytes());
        loop {
            let mut message = self.messages.recv_timeout(PATIENCE).unwrap_or_else(|error| {
                let log = fs::read_to_string(self.directory.path().join("log")).unwrap_or_default();
                panic!("no reply to {method} ({error}); this test needs `chromium` on the PATH, or CHROMIUM set\n{log}")
            });
            let unwanted = match message["method"].as_str() {
                Some("Runtime.exceptionThrown" | "Page.javascriptDialogOpening") => true,
                Some("Log.entryAdded") => message["params"]["entry"]["level"] == "error",
                Some("Network.requestWillBeSent") => {
                    let url = message["params"]["request"]["url"]
                        .as_str()
                        .unwrap_or_default();
                    let is_own = self
                        .origin
                        .as_ref()
                        .is_some_and(|origin| url.starts_with(origin) || url == "data:,");
                    message["params"]["type"] != "Document" && !is_own
                }
                _ => message.get("error").is_some(),
            };
            assert!(!unwanted, "during {method}: {message}");
            if message["id"] == self.last_id {
                return message["result"].take();
            }
        }
    }

    pub(crate) fn eval(&mut self, script: &str) -> Value {
        let params = json!({ "expression": script, "awaitPromise": true, "returnByValue": true });
        let mut reply = self.call("Runtime.evaluate", params);
        assert!(reply.get("exceptionDetails").is_none(), "{script}: {reply}");
        reply["result"]["value"].take()
    }

    /// Waits until the page has painted: a resize is noticed in one frame and drawn in the next.
    pub(crate) fn settle(&mut self) {
        self.eval("(async () => { for (let i = 0; i < 3; i++) await new Promise(requestAnimationFrame); })()");
    }

    pub(crate) fn resize(&mut self, width: u32, height: u32, pixel_ratio: u32) {
        let metrics = json!({ "width": width, "height": height, "deviceScaleFactor": pixel_ratio, "mobile": false });
        self.call("Emulation.setDeviceMetricsOverride", metrics);
        self.settle();
    }

    pub(crate) fn move_to(&mut self, [x, y]: [f64; 2]) {
        self.call(
            "Input.dispatchMouseEvent",
            json!({ "type": "mouseMoved", "x": x, "y": y }),
        );
        self.settle();
    }

    pub(crate) fn click(&mut self, point: [f64; 2]) {
        self.drag(point, point);
    }

    pub(crate) fn drag(&mut self, from: [f64; 2], to: [f64; 2]) {
        for (step, [x, y]) in [
            ("mousePressed", from),
            ("mouseMoved", to),
            ("mouseReleased", to),
        ] {
            let event = json!({ "type": step, "x": x, "y": y, "button": "left", "clickCount": 1 });
            self.call("Input.dispatchMouseEvent", event);
        }
        self.settle();
    }

    /// Presses keys in turn, such as `/ ArrowDown Shift+ArrowLeft`.
    pub(crate) fn press(&mut self, keys: &str) {
        const SHIFT: u8 = 8;
        for key in keys.split(' ') {
            let (key, modifiers) = key
                .strip_prefix("Shift+")
                .map_or((key, 0), |key| (key, SHIFT));
            // The browser's own controls go by these codes.
            let code = match key {
                "Tab" => 9,
                "Enter" => 13,
                "Escape" => 27,
                "ArrowUp" => 38,
                "ArrowDown" => 40,
                _ => 0,
            };
            let text = if key == "Enter" { "\r" } else { "" };
            for step in ["keyDown", "keyUp"] {
                let event = json!({
                    "type": step, "key": key, "text": text, "modifiers": modifiers, "windowsVirtualKeyCode": code
                });
                self.call("Input.dispatchKeyEvent", event);
            }
        }
        self.settle();
    }

    pub(crate) fn type_text(&mut self, text: &str) {
        self.call("Input.insertText", json!({ "text": text }));
        self.settle();
    }

    /// What a user can read in an element, on one line. Empty if it is hidden.
    pub(crate) fn text(&mut self, id: &str) -> String {
        let text = self.eval(&format!(
            "(e => e.checkVisibility() ? e.innerText : '')(document.getElementById('{id}'))"
        ));
        text.as_str()
            .unwrap()
            .split_whitespace()
            .collect::<Vec<_>>()
            .join(" ")
    }
}

impl Drop for Browser {
    fn drop(&mut self) {
        // Closing the pipe makes Chromium end its own processes, after which the other pipe closes
        // too.
        drop(self.process.stdin.take());
        while self.messages.recv_timeout(Duration::from_secs(10)).is_ok() {}
        let _ = self.process.kill();
        let _ = self.process.wait();
    }
}
