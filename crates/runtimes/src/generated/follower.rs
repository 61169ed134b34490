//! The thread that reads perf maps and jitdumps as they grow. It starts with the first process that
//! generates code.

use std::sync::atomic::Ordering::Relaxed;
use std::sync::mpsc::{Receiver, RecvTimeoutError, Sender, channel};
use std::sync::{Arc, Weak};
use std::time::Duration;

use nix::sys::resource::{Resource, getrlimit};

use super::log::{Log, Shared};
use super::perf_map::Place;

/// How often the files are looked at: once in this many samples, within these bounds. An entry of a
/// perf map has no time but that.
const SAMPLES_PER_LOOK: u32 = 10;
const PAUSES: [Duration; 2] = [Duration::from_millis(10), Duration::from_secs(1)];

/// Follows the perf maps and jitdumps of all processes.
pub struct Follower {
    pause: Duration,
    arrivals: Option<Sender<Weak<Shared>>>,
    /// Each process that is followed holds a clone, and up to five descriptors.
    count: Arc<()>,
    most: usize,
}

/// A log that is followed until this is dropped.
pub(crate) struct Following {
    log: Log,
    _counted: Arc<()>,
}

impl Follower {
    /// `period` is the time between samples. `wake` ends the sampler's sleep, so that it tries again
    /// the samples to which a runtime has said [`crate::NotReady`].
    pub fn new(period: Duration, _wake: Arc<dyn Fn() + Send + Sync>) -> Self {
        let most = getrlimit(Resource::RLIMIT_NOFILE).map_or(1024, |(soft, _)| soft as usize) / 16;
        Self {
            pause: (period * SAMPLES_PER_LOOK).clamp(PAUSES[0], PAUSES[1]),
            arrivals: None,
            count: Arc::new(()),
            most,
        }
    }

    pub(crate) fn follow(&mut self, pid: u32, inherited: Option<(Log, u64)>) -> Following {
        let place = match Arc::strong_count(&self.count) > self.most {
            true => Err("too many processes generate code; raise `ulimit -n`".into()),
            false => Place::of(pid).map_err(|error| error.to_string()),
        };
        let (log, pause) = (Log::new(place, inherited), self.pause);
        let arrivals = self.arrivals.get_or_insert_with(|| {
            let (sender, receiver) = channel();
            // Without the thread, the files are read when the names are needed.
            let _ = std::thread::Builder::new()
                .name("unspool-jit".into())
                .spawn(move || follow(&receiver, pause));
            sender
        });
        let _ = arrivals.send(Arc::downgrade(&log.0));
        Following {
            log,
            _counted: self.count.clone(),
        }
    }
}

fn follow(arrivals: &Receiver<Weak<Shared>>, pause: Duration) {
    let (mut logs, mut is_busy) = (Vec::new(), false);
    loop {
        match arrivals.recv_timeout(if is_busy {
            Duration::ZERO
        } else if logs.is_empty() {
            Duration::MAX
        } else {
            pause
        }) {
            Ok(log) => logs.push(log),
            Err(RecvTimeoutError::Timeout) => {}
            Err(RecvTimeoutError::Disconnected) => return,
        }
        logs.extend(arrivals.try_iter());
        is_busy = false;
        logs.retain(|log| {
            log.upgrade().map(Log).is_some_and(|log| {
                is_busy |= log.read_some();
                !log.0.is_closed.load(Relaxed)
            })
        });
    }
}

impl Following {
    pub(crate) fn log(&self) -> &Log {
        &self.log
    }
}

impl Drop for Following {
    fn drop(&mut self) {
        self.log.0.has_ended.store(true, Relaxed);
    }
}
