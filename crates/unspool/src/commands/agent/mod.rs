//! `unspool agent`: reads its flags, starts the agent, and serves its metrics.

mod arguments;
mod push;

pub(super) use arguments::Arguments;

use std::process::ExitCode;
use std::sync::Arc;

use anyhow::{Context, Result};
use hyper::StatusCode;
use unspool_agent::{Agent, Config, Labeller, Metrics, Reporter, Stopper, Workers};
use unspool_linux::target::CgroupEnd;
use unspool_session::Session;

use crate::launch::ending::{Ending, Reason};
use crate::launch::signals::Signals;
use crate::output::http::{self, Request, Response, Server};
use crate::output::terminal;

pub(super) fn run(arguments: &Arguments) -> Result<ExitCode> {
    arguments.naming.check()?;
    let labeller = Arc::new(Labeller::new(&arguments.labels));
    let mut options = arguments
        .sampling
        .options(arguments.frequency, &arguments.naming.debug_folders);
    options.describes = true;
    options.filter = labeller.filter(&arguments.matchers)?;
    let push = arguments.pushing.config(arguments.data.as_deref())?;

    let signals = Signals::take_over().context("cannot handle signals")?;
    options.heap = arguments.heap.options(&arguments.sampling.command())?;
    let launch = arguments.sampling.prepare(&signals, &options)?;
    let store = arguments.open_store()?;
    let server = arguments.listen.map(Server::bind).transpose()?;

    let mut destinations = Vec::new();
    if let Some(folder) = &arguments.data {
        destinations.push(folder.display().to_string());
    }
    if let Some(push) = &push {
        destinations.push(push.settings.to_string());
    }

    // These threads start before sampling does, so that they do not inherit its raised priority.
    let config = Config {
        interval: arguments.interval,
        labeller,
        naming: arguments.naming.options(),
        store,
        push,
    };
    let workers = Workers::start(config, &Reporter::new(terminal::note))?;
    let metrics = workers.metrics();
    if let Some(server) = server {
        serve_metrics(server, metrics.clone())?;
    }

    let target = arguments.sampling.target(launch.as_ref())?;
    let title = target.to_string();
    let end_watch = target.watch_end(CgroupEnd::Removed);
    let mut agent = Agent::new(Session::start(&options, &target)?, workers);
    terminal::notes(agent.recorder().notes());
    let command = match arguments.sampling.release(launch) {
        Ok(command) => command,
        Err(status) => return Ok(status),
    };
    terminal::note(format_args!(
        "recording {title} at {} Hz{} into {}",
        options.frequency,
        if arguments.heap.heap {
            ", with its heap,"
        } else {
            ""
        },
        destinations.join(" and ")
    ));

    let mut ending = Ending::new(signals, command, end_watch, None);
    let reason = agent.run(&mut ending)?;
    ending.note_processes(agent.recorder());
    let stopping = agent.stop()?;
    ending.stop_command(reason);
    let stored = stopping.finish();
    terminal::note(format_args!("stopped after {}", metrics.summary()));
    let status = ending.exit_status(reason);
    stored?;
    Ok(status)
}

impl Stopper for Ending {
    type Reason = Reason;

    fn reason_to_stop(&mut self) -> Option<Reason> {
        self.reason()
    }
}

fn serve_metrics(server: Server, metrics: Arc<Metrics>) -> Result<()> {
    terminal::note(format_args!(
        "metrics are at http://{}/metrics",
        server.address
    ));
    std::thread::Builder::new()
        .name("unspool-http".into())
        .spawn(move || server.run(move |request, _| answer(request, &metrics)))?;
    Ok(())
}

fn answer(request: &Request, metrics: &Metrics) -> Response {
    match request.uri.path() {
        "/metrics" => http::reply(
            "text/plain; version=0.0.4; charset=utf-8",
            metrics.prometheus_text().into(),
        ),
        "/healthz" | "/health" => match metrics.health() {
            Ok(()) => http::text(StatusCode::OK, "ok"),
            Err(problem) => http::text(StatusCode::SERVICE_UNAVAILABLE, problem),
        },
        _ => http::text(StatusCode::NOT_FOUND, "there are /metrics and /healthz"),
    }
}
