//! Reads one process's perf map and jitdump into its log, a piece at a time.

use std::sync::atomic::Ordering::SeqCst;
use std::sync::{Arc, Weak};

use unspool_linux::perf;

use super::entries;
use super::log::{CodeLog, Shared};
use super::tail::{Growth, Tail};
use super::{jitdump, perf_map};

/// Ends the sampler's sleep.
pub(super) type Wake = Arc<dyn Fn() + Send + Sync>;

pub(super) struct Reader {
    /// Once no one else has the log, there is no reason to read on.
    log: Weak<Shared>,
    wake: Wake,
    map: PerfMap,
    /// The path of the perf map, for messages.
    map_name: String,
    jitdump: Option<(Tail, jitdump::Parser)>,
    /// The last look found something, so there may be more.
    pub(super) is_busy: bool,
}

enum PerfMap {
    /// We have yet to find out where this process would have one.
    OfProcess(u32),
    /// There is none so far.
    Expected(perf_map::Place),
    Open(Tail, perf_map::Parser),
    GivenUp,
}

impl Reader {
    pub(super) fn new(log: &CodeLog, pid: u32, wake: Wake) -> Self {
        Self {
            log: Arc::downgrade(&log.0),
            wake,
            map: PerfMap::OfProcess(pid),
            map_name: String::new(),
            jitdump: None,
            is_busy: true,
        }
    }

    /// Leaves the perf map alone, and tells the user why.
    pub(super) fn skip_perf_map(&mut self, log: &CodeLog, cause: &str) {
        self.map = PerfMap::GivenUp;
        let problem = format!("cannot look for a perf map: {cause}");
        log.lock().problems.push(problem);
    }

    /// Whether the process has a perf map or a jitdump that is being read.
    pub(super) fn has_file(&self) -> bool {
        self.jitdump.is_some() || matches!(self.map, PerfMap::Open(..))
    }

    /// `None` once there is nothing left to do.
    pub(super) fn log(&self) -> Option<CodeLog> {
        let log = CodeLog(self.log.upgrade()?);
        (!log.0.is_closed.load(SeqCst)).then_some(log)
    }

    /// Reads a piece of each file. If the process has ended and there is no more, closes the log.
    pub(super) fn read_some(&mut self, log: &CodeLog) {
        // Whatever was written before this moment, and before the process ended, is found below.
        let started = perf::now();
        let has_ended = log.0.has_ended.load(SeqCst);
        self.take_new_jitdump(log);
        self.open_perf_map(log);
        let jitdump_has_grown = self.read_jitdump(log);
        let map_has_grown = self.read_perf_map(log);
        self.is_busy = jitdump_has_grown || map_has_grown;

        if has_ended && !self.is_busy {
            self.take_last_line(log);
            log.0.is_closed.store(true, SeqCst);
        }
        let mut read_until = started;
        if let Some((tail, _)) = &self.jitdump {
            read_until = read_until.min(tail.read_until);
        }
        if let PerfMap::Open(tail, _) = &self.map {
            read_until = read_until.min(tail.read_until);
        }
        self.report_progress(log, read_until);
    }

    fn report_progress(&self, log: &CodeLog, read_until: u64) {
        let mut contents = log.lock();
        let has_advanced = read_until > contents.read_until || log.0.is_closed.load(SeqCst);
        if !has_advanced {
            return;
        }
        contents.read_until = read_until;
        let has_waiting_sample = std::mem::take(&mut contents.has_waiting_sample);
        drop(contents);
        log.0.progress.notify_all();
        if has_waiting_sample {
            (self.wake)();
        }
    }

    fn take_new_jitdump(&mut self, log: &CodeLog) {
        let mut contents = log.lock();
        let Some(file) = contents.new_jitdump.take() else {
            return;
        };
        contents.entries.dumped.get_or_insert_default();
        contents.read_until = 0;
        drop(contents);
        let tail = Tail::new(file, 0, jitdump::MAX_BYTES);
        self.jitdump = Some((tail, jitdump::Parser::default()));
    }

    /// True if there was anything to read.
    fn read_jitdump(&mut self, log: &CodeLog) -> bool {
        let Some((tail, parser)) = &mut self.jitdump else {
            return false;
        };
        let outcome = match read_within_limit(tail, log) {
            Ok(Growth::None) => return false,
            Ok(Growth::More) => {
                parser.take(&mut tail.pending, tail.written, &mut log.lock().entries)
            }
            Ok(Growth::Restarted) => Err("it has shrunk".into()),
            Err(cause) => Err(cause),
        };
        let Err(cause) = outcome else {
            return true;
        };
        let mut contents = log.lock();
        let last_entry = contents.entries.dumped.iter().flatten().next_back();
        let last_written = last_entry.map_or(0, |entry| entry.written.by);
        contents.entries.given_up_at = Some(last_written.max(tail.written.after));
        let problem = format!("cannot read all of a jitdump: {cause}");
        contents.problems.push(problem);
        drop(contents);
        self.jitdump = None;
        false
    }

    fn open_perf_map(&mut self, log: &CodeLog) {
        if let PerfMap::OfProcess(pid) = self.map {
            match perf_map::Place::of(pid) {
                Ok(place) => {
                    self.map_name = place.path.display().to_string();
                    self.map = PerfMap::Expected(place);
                }
                Err(error) => self.skip_perf_map(log, &error.to_string()),
            }
        }
        let PerfMap::Expected(place) = &mut self.map else {
            return;
        };
        match place.open() {
            Ok(None) => {}
            Ok(Some(file)) => {
                let tail = Tail::new(file, place.missing_at, perf_map::MAX_BYTES);
                self.map = PerfMap::Open(tail, perf_map::Parser::default());
                log.lock().entries.mapped = Some(Vec::new());
            }
            Err(cause) => {
                self.map = PerfMap::GivenUp;
                let problem = format!("cannot read {}: {cause}", self.map_name);
                log.lock().problems.push(problem);
            }
        }
    }

    /// True if there was anything to read.
    fn read_perf_map(&mut self, log: &CodeLog) -> bool {
        let PerfMap::Open(tail, parser) = &mut self.map else {
            return false;
        };
        match read_within_limit(tail, log) {
            Ok(Growth::None) => false,
            Ok(Growth::More) => {
                take_lines(tail, parser, &self.map_name, log);
                true
            }
            Ok(Growth::Restarted) => {
                *parser = perf_map::Parser::default();
                log.lock().bad_lines = None;
                true
            }
            Err(cause) => {
                let mut contents = log.lock();
                contents.entries.given_up_at = Some(tail.written.after);
                contents.bad_lines = None;
                let problem = format!("cannot read all of {}: {cause}", self.map_name);
                contents.problems.push(problem);
                drop(contents);
                self.map = PerfMap::GivenUp;
                false
            }
        }
    }

    /// The perf map of a process that has ended may lack its last newline.
    fn take_last_line(&mut self, log: &CodeLog) {
        if let PerfMap::Open(tail, parser) = &mut self.map {
            tail.pending.push(b'\n');
            take_lines(tail, parser, &self.map_name, log);
        }
    }
}

/// No one must be left waiting for a log that has lost its reader.
impl Drop for Reader {
    fn drop(&mut self) {
        if let Some(log) = self.log() {
            log.0.is_closed.store(true, SeqCst);
            self.report_progress(&log, u64::MAX);
        }
    }
}

fn take_lines(tail: &mut Tail, parser: &mut perf_map::Parser, map_name: &str, log: &CodeLog) {
    let mut contents = log.lock();
    parser.take(&mut tail.pending, tail.written, &mut contents.entries);
    contents.bad_lines = parser.bad_lines.map(|bad| bad.describe(map_name));
}

fn read_within_limit(tail: &mut Tail, log: &CodeLog) -> Result<Growth, String> {
    let bytes = log.lock().entries.bytes();
    if bytes > entries::MAX_BYTES {
        let limit = entries::MAX_BYTES >> 20;
        return Err(format!(
            "its entries take more than the limit of {limit} MiB"
        ));
    }
    tail.read()
}
