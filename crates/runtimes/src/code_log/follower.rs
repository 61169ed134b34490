//! The thread that reads perf maps and jitdumps as they grow. It starts with the first process that
//! generates code.

use std::io;
use std::sync::Arc;
use std::sync::atomic::Ordering::SeqCst;
use std::sync::mpsc::{Receiver, Sender, TryRecvError, channel};
use std::thread::{self, Thread};
use std::time::{Duration, Instant};

use nix::sys::resource::{Resource, getrlimit};

use super::log::{CodeLog, Inherited};
use super::reader::{Reader, Wake};

/// How often the files are looked at: once in this many samples, within the bounds below. An entry
/// of a perf map has no time but that of the look which finds it.
const SAMPLES_PER_LOOK: u32 = 10;
const SHORTEST_PAUSE: Duration = Duration::from_millis(10);
const LONGEST_PAUSE: Duration = Duration::from_secs(1);

/// Most processes that generate code never write either file. While none has, the pause grows to
/// this share of the time for which that has been so, up to a limit.
const IDLE_TIME_PER_PAUSE: u32 = 8;
const LONGEST_IDLE_PAUSE: Duration = Duration::from_millis(250);

/// A process that is followed takes up to five descriptors, and most must be left for other uses.
const DESCRIPTORS_PER_PROCESS: u64 = 16;

/// Follows the perf maps and jitdumps of all processes.
pub struct Follower {
    pause: Duration,
    wake: Wake,
    thread: Option<ReadingThread>,
    /// Each process that is followed holds a clone.
    count: Arc<()>,
    max_processes: usize,
}

struct ReadingThread {
    handle: Thread,
    new_readers: Sender<Reader>,
}

/// A log that is followed until this is dropped.
pub(crate) struct Following {
    log: CodeLog,
    _counted: Arc<()>,
}

impl Follower {
    /// `period` is the time between samples. `wake` ends the sampler's sleep, so that it tries again
    /// the samples that were told [`crate::NotReady`].
    pub fn new(period: Duration, wake: Arc<dyn Fn() + Send + Sync>) -> Self {
        let descriptors = getrlimit(Resource::RLIMIT_NOFILE).map_or(1024, |(soft, _)| soft);
        Self {
            pause: (period * SAMPLES_PER_LOOK).clamp(SHORTEST_PAUSE, LONGEST_PAUSE),
            wake,
            thread: None,
            count: Arc::new(()),
            max_processes: (descriptors / DESCRIPTORS_PER_PROCESS) as usize,
        }
    }

    pub(crate) fn follow(&mut self, pid: u32, inherited: Option<Inherited>) -> Following {
        let started = self.start_thread();
        let handle = self.thread.as_ref().map(|thread| thread.handle.clone());
        let log = CodeLog::new(inherited, handle);
        let mut reader = Reader::new(&log, pid, self.wake.clone());
        if let Err(error) = started {
            reader.skip_perf_map(&log, &format!("cannot start a thread: {error}"));
        } else if Arc::strong_count(&self.count) > self.max_processes {
            reader.skip_perf_map(&log, "too many processes generate code; raise `ulimit -n`");
        }
        // A reader that does not reach the thread is dropped, which closes its log.
        if let Some(thread) = &self.thread
            && thread.new_readers.send(reader).is_ok()
        {
            thread.handle.unpark();
        }
        Following {
            log,
            _counted: self.count.clone(),
        }
    }

    fn start_thread(&mut self) -> io::Result<()> {
        if self.thread.is_none() {
            let (new_readers, receiver) = channel();
            let pause = self.pause;
            let builder = thread::Builder::new().name("unspool-jit".into());
            let spawned = builder.spawn(move || read_all(&receiver, pause))?;
            self.thread = Some(ReadingThread {
                handle: spawned.thread().clone(),
                new_readers,
            });
        }
        Ok(())
    }
}

impl Drop for Follower {
    fn drop(&mut self) {
        if let Some(thread) = self.thread.take() {
            drop(thread.new_readers);
            thread.handle.unpark();
        }
    }
}

/// The thread's work, until the [`Follower`] is dropped.
fn read_all(new_readers: &Receiver<Reader>, pause: Duration) {
    let mut readers = Vec::new();
    let mut idle_since = Instant::now();
    let mut next_look = idle_since + pause;
    loop {
        match new_readers.try_recv() {
            Ok(reader) => {
                readers.push(reader);
                readers.extend(new_readers.try_iter());
                idle_since = Instant::now();
            }
            Err(TryRecvError::Empty) => {}
            Err(TryRecvError::Disconnected) => return,
        }
        let is_due = Instant::now() >= next_look;
        readers.retain_mut(|reader| {
            let Some(log) = reader.log() else {
                return false;
            };
            let is_urgent = log.0.is_urgent.swap(false, SeqCst);
            if is_urgent || is_due || reader.is_busy {
                reader.read_some(&log);
            }
            true
        });
        let now = Instant::now();
        if readers.iter().any(Reader::has_file) {
            idle_since = now;
        }
        let idle_pause = ((now - idle_since) / IDLE_TIME_PER_PAUSE).min(LONGEST_IDLE_PAUSE);
        let latest = now + pause.max(idle_pause);
        if is_due || latest < next_look {
            next_look = latest;
        }
        if readers.is_empty() {
            thread::park();
        } else if !readers.iter().any(|reader| reader.is_busy) {
            thread::park_timeout(next_look.saturating_duration_since(Instant::now()));
        }
    }
}

impl Following {
    pub(crate) fn log(&self) -> &CodeLog {
        &self.log
    }
}

impl Drop for Following {
    fn drop(&mut self) {
        self.log.0.has_ended.store(true, SeqCst);
    }
}

#[cfg(test)]
mod tests {
    use std::io::Write;

    use unspool_linux::perf;
    use unspool_unwind::Rule;

    use super::*;

    /// The magic number, the version and the header's size, and then zeros.
    const JITDUMP_HEADER: [u32; 10] = [0x4a69_5444, 1, 40, 0, 0, 0, 0, 0, 0, 0];
    const LONG_ENOUGH: Duration = Duration::from_secs(60);

    /// A follower that looks at files only when it is asked to, and the receiver of its wake-ups.
    fn unhurried_follower() -> (Follower, Receiver<()>) {
        let (sender, wakes) = channel();
        let wake = Arc::new(move || sender.send(()).unwrap_or_default());
        let mut follower = Follower::new(Duration::ZERO, wake);
        follower.pause = 100 * LONG_ENOUGH;
        (follower, wakes)
    }

    #[test]
    fn a_sample_waits_until_the_jitdump_is_read_as_far_as_its_time_and_is_then_woken() {
        let (mut follower, wakes) = unhurried_follower();
        let following = follower.follow(std::process::id(), None);
        let log = following.log();
        assert!(matches!(log.rule_at(0x1000, u64::MAX), Ok(Rule::Missing)));

        let mut file = tempfile::tempfile().unwrap();
        file.write_all(bytemuck::cast_slice(&JITDUMP_HEADER))
            .unwrap();
        log.add_jitdump(file.try_clone().unwrap());
        log.catch_up(Instant::now() + LONG_ENOUGH);
        assert!(log.lock().entries.dumped.as_ref().unwrap().is_empty());

        // A record that loads a function with no name: its kind and size, then seven more words.
        let load: [u64; 8] = [64 << 32, 0, 0, 0, 0x1000, 16, 0, 0];
        file.write_all(bytemuck::cast_slice(&load)).unwrap();
        let time = perf::now();
        assert!(log.rule_at(0x1000, u64::MAX).is_err());
        wakes.recv_timeout(LONG_ENOUGH).unwrap();
        while log.rule_at(0x1000, time).is_err() {
            wakes.recv_timeout(LONG_ENOUGH).unwrap();
        }
        assert_eq!(log.lock().entries.dumped.as_ref().unwrap().len(), 1);
    }

    #[test]
    fn no_sample_waits_for_a_jitdump_once_the_thread_has_ended() {
        let (mut follower, wakes) = unhurried_follower();
        let following = follower.follow(std::process::id(), None);
        following.log().add_jitdump(tempfile::tempfile().unwrap());
        assert!(following.log().rule_at(0x1000, u64::MAX).is_err());
        drop(follower);
        while following.log().rule_at(0x1000, u64::MAX).is_err() {
            wakes.recv_timeout(LONG_ENOUGH).unwrap();
        }
    }
}
