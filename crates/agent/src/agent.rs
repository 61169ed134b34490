//! The thread that samples. It hands each interval to the keeper, and never waits for it.

use std::os::fd::AsFd;
use std::time::{Duration, Instant};

use anyhow::Result;
use unspool_sampler::Recorder;
use unspool_session::Session;

use crate::clock::Clock;
use crate::keeper::FinishingKeeper;
use crate::push::Push;
use crate::workers::Workers;

/// How often the [`Stopper`] is asked when its descriptor has not woken us.
const TICK: Duration = Duration::from_secs(2);

/// Decides when the agent stops. Its descriptor becomes readable to have it asked at once.
pub trait Stopper: AsFd {
    /// Why it stops.
    type Reason;

    /// `Some` if it is to stop now.
    fn reason_to_stop(&mut self) -> Option<Self::Reason>;
}

/// An agent that is sampling.
pub struct Agent {
    session: Session,
    workers: Workers,
    clock: Clock,
}

/// An agent that has stopped sampling, and whose last profiles are on their way.
pub struct Stopping {
    keeper: FinishingKeeper,
    push: Option<Push>,
}

impl Agent {
    /// Opens the first interval. The session must have the sampler describe its processes.
    pub fn new(session: Session, workers: Workers) -> Self {
        Self {
            session,
            clock: Clock::new(workers.interval),
            workers,
        }
    }

    /// The sampler, which knows the processes.
    pub fn recorder(&self) -> &Recorder {
        self.session.recorder()
    }

    /// Samples and closes intervals, until `stopper` gives a reason to stop.
    pub fn run<S: Stopper>(&mut self, stopper: &mut S) -> Result<S::Reason> {
        let mut asked_at = Instant::now();
        loop {
            let timeout = self.clock.remaining().min(TICK);
            let woken = self.session.poll(timeout, stopper.as_fd())?;
            if woken.by_interrupt || asked_at.elapsed() >= TICK {
                asked_at = Instant::now();
                if let Some(reason) = stopper.reason_to_stop() {
                    return Ok(reason);
                }
            }
            if self.clock.remaining().is_zero() {
                let span = self.clock.advance();
                self.workers.keeper.give(span, self.session.take()?);
            }
        }
    }

    /// Stops sampling, and returns once the last interval is queued for the store and the backend.
    pub fn stop(mut self) -> Result<Stopping> {
        let span = self.clock.advance();
        let last = self.session.finish()?;
        Ok(Stopping {
            keeper: self.workers.keeper.give_last(span, last),
            push: self.workers.push,
        })
    }
}

impl Stopping {
    /// Gives the backend and the store a few seconds to take what is left. The error says why some
    /// profiles are not in the store.
    pub fn finish(self) -> Result<()> {
        if let Some(push) = self.push {
            push.finish();
        }
        self.keeper.finish()
    }
}
