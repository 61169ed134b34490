//! Runs the [`Policy`] on a thread, and keeps what it has decided.

use std::collections::BTreeSet;
use std::io;
use std::sync::mpsc::{Receiver, Sender, channel};
use std::thread;
use std::time::{Duration, Instant};

use rustc_hash::FxHashMap;
use unspool_linux::bpf::HeapProbe;

use super::policy::{Ignored, News, Outcome, Policy};
use crate::files::Waker;

/// A build may run any number of programs that each have something to be said of them.
const MAX_NOTES: usize = 20;

pub(super) struct Prober {
    news: Sender<News>,
    outcomes: Receiver<Outcome>,
    /// The news whose outcome is yet to come.
    unanswered: usize,
    ignored: FxHashMap<u32, Ignored>,
    said: BTreeSet<String>,
    /// Those that the user has yet to be told, caveats included.
    pub(super) notes: Vec<String>,
    pub(super) caveats: Vec<String>,
    pub(super) has_probed: bool,
}

impl Prober {
    pub(super) fn start(mut policy: Policy, waker: Waker) -> io::Result<Self> {
        let (news, inbox) = channel();
        let (answer, outcomes) = channel();
        let (discard, spent) = channel::<Vec<HeapProbe>>();
        let take_off = move || {
            for probes in spent {
                drop(probes);
            }
        };
        thread::Builder::new()
            .name("unspool-unprobe".into())
            .spawn(take_off)?;
        let probe = move || {
            for news in inbox {
                policy.take(news);
                let mut outcome = std::mem::take(&mut policy.outcome);
                // Nobody listens if the recording is over.
                if !outcome.spent.is_empty() {
                    let _ = discard.send(std::mem::take(&mut outcome.spent));
                }
                if answer.send(outcome).is_err() {
                    return;
                }
                waker.wake();
            }
        };
        thread::Builder::new()
            .name("unspool-probe".into())
            .spawn(probe)?;
        Ok(Self {
            news,
            outcomes,
            unanswered: 0,
            ignored: FxHashMap::default(),
            said: BTreeSet::new(),
            notes: Vec::new(),
            caveats: Vec::new(),
            has_probed: false,
        })
    }

    pub(super) fn tell(&mut self, news: News) {
        // A child allocates before there can be an answer.
        if let News::Forked { parent, child } = news
            && let Some(&ignored) = self.ignored.get(&parent)
        {
            self.ignored.insert(child, ignored);
        }
        self.unanswered += usize::from(self.news.send(news).is_ok());
    }

    pub(super) fn is_busy(&self) -> bool {
        self.unanswered > 0
    }

    pub(super) fn ignored(&self, pid: u32) -> Ignored {
        self.ignored.get(&pid).copied().unwrap_or_default()
    }

    /// Takes in the outcomes that have come, and any more that come within `patience`.
    pub(super) fn collect(&mut self, patience: Duration) {
        let deadline = Instant::now() + patience;
        while self.is_busy()
            && let Ok(outcome) = self
                .outcomes
                .recv_timeout(deadline.saturating_duration_since(Instant::now()))
        {
            self.unanswered -= 1;
            self.has_probed |= outcome.has_probed;
            for (pid, ignored) in outcome.ignored {
                if ignored == Ignored::default() {
                    self.ignored.remove(&pid);
                } else {
                    self.ignored.insert(pid, ignored);
                }
            }
            for note in outcome.notes {
                self.note(note);
            }
            for caveat in outcome.caveats {
                self.caveat(caveat);
            }
        }
    }

    /// False if it has been said before, or too much has.
    fn note(&mut self, text: String) -> bool {
        let is_new = self.said.len() < MAX_NOTES && self.said.insert(text.clone());
        if is_new {
            self.notes.push(text);
        }
        is_new
    }

    /// Tells the user what the profile lacks, now and whenever it is shown.
    pub(super) fn caveat(&mut self, text: String) {
        if self.note(text.clone()) {
            self.caveats.push(text);
        }
    }
}
