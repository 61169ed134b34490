//! Starts every thread of the agent but the one that samples.

use std::sync::Arc;
use std::time::Duration;

use anyhow::Result;
use unspool_symbols::Options;

use crate::keeper::Keeper;
use crate::labels::Labeller;
use crate::metrics::Metrics;
use crate::push::{Push, PushConfig};
use crate::report::Reporter;
use crate::store::StoreConfig;

/// What an agent is to do with its samples.
pub struct Config {
    /// How often a profile is closed.
    pub interval: Duration,
    /// Gives each process its labels.
    pub labeller: Arc<Labeller>,
    /// Where debug information is looked for.
    pub naming: Options,
    /// The store to keep profiles in, if any.
    pub store: Option<StoreConfig>,
    /// The backend to push them to, if any.
    pub push: Option<PushConfig>,
}

/// The threads that make, store and push profiles. They are to be started before sampling is, or
/// they would inherit the sampling thread's raised priority.
pub struct Workers {
    pub(crate) interval: Duration,
    pub(crate) keeper: Keeper,
    pub(crate) push: Option<Push>,
    pub(crate) metrics: Arc<Metrics>,
}

impl Workers {
    /// Starts the threads.
    pub fn start(config: Config, reporter: &Reporter) -> Result<Self> {
        let push = match config.push {
            Some(push) => Some(Push::start(push, config.naming.clone(), reporter)?),
            None => None,
        };
        let pusher = push.as_ref().map(Push::pusher);
        let metrics = Arc::new(Metrics::new(config.interval, pusher));
        let keeper = Keeper::start(
            config.store,
            push.as_ref().map(Push::queue),
            config.labeller,
            config.naming,
            &metrics,
            reporter,
        )?;
        Ok(Self {
            interval: config.interval,
            keeper,
            push,
            metrics,
        })
    }

    /// What the agent knows of itself, now and for as long as it runs.
    pub fn metrics(&self) -> Arc<Metrics> {
        self.metrics.clone()
    }
}
