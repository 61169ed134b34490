//! When a recording ends, and what then becomes of a launched command.

use std::os::fd::{AsFd, BorrowedFd};
use std::os::unix::process::ExitStatusExt;
use std::process::{ExitCode, ExitStatus};
use std::time::{Duration, Instant};

use nix::libc;
use nix::sys::signal::Signal;
use unspool_linux::target::{EndWatch, Launched};
use unspool_sampler::Recorder;

use super::exit_status::{
    KILLED, describe_crash, describe_failure, exited_without_crash, shell_status, tells_of_crash,
};
use super::signals::{Request, Signals};
use crate::output::terminal;

/// How long a command that was told to stop is waited for.
const GRACE: Duration = Duration::from_secs(5);
/// No signal tells of the end of a process that is not our child, so we look this often.
const BETWEEN_LOOKS_MS: u16 = 20;

/// Why a recording ends.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Reason {
    TargetGone,
    TimeUp,
    Signalled(Request),
}

/// Watches for the end of a recording, and then stops its command and waits for that to exit. If
/// this is dropped before [`Ending::exit_status`], as after an error or a panic, it ends the
/// command.
pub(crate) struct Ending {
    signals: Signals,
    command: Option<Launched>,
    /// Tells when a target that is not our own command has ended.
    end_watch: EndWatch,
    /// The last SIGQUIT that we passed on to the command, and did not stop for.
    quit: Option<Request>,
    pub(crate) deadline: Option<Instant>,
}

impl Ending {
    pub(crate) fn new(
        signals: Signals,
        command: Option<Launched>,
        end_watch: EndWatch,
        deadline: Option<Instant>,
    ) -> Self {
        Self {
            signals,
            command,
            end_watch,
            quit: None,
            deadline,
        }
    }

    /// Whether the target is not our child, so that no signal will tell of its end.
    pub(crate) fn awaits_others(&self) -> bool {
        self.command.is_none()
    }

    /// Why the recording should end now, if it should.
    pub(crate) fn reason(&mut self) -> Option<Reason> {
        if let Some(request) = self.next_request() {
            return Some(Reason::Signalled(request));
        }
        let status = self.status();
        if status.is_some() || self.end_watch.has_ended() {
            // A Ctrl-C that came since the look above may be what ended the command. It has then
            // not ended by itself.
            let mut request = self.next_request();
            if status.is_some_and(|status| status.signal() == Some(libc::SIGQUIT)) {
                request = request.or(self.quit);
            }
            return Some(request.map_or(Reason::TargetGone, Reason::Signalled));
        }
        if let Some(deadline) = self.deadline
            && deadline <= Instant::now()
        {
            return Some(Reason::TimeUp);
        }
        None
    }

    /// Sleeps for a moment, or until a signal comes.
    pub(crate) fn pause(&self) {
        self.signals.wait(BETWEEN_LOOKS_MS);
    }

    fn next_request(&mut self) -> Option<Request> {
        loop {
            let request = self.signals.next_request()?;
            if request.number != libc::SIGQUIT || self.command.is_none() {
                return Some(request);
            }
            // SIGQUIT is passed on, and the recording continues: a JVM answers it with a dump of
            // its threads, and runs on.
            self.stop_command(Reason::Signalled(request));
            self.quit = Some(request);
        }
    }

    /// Whether the recording is of a command's whole work: nothing stopped it, and it did not
    /// crash.
    pub(crate) fn ran_to_end(&mut self, reason: Reason) -> bool {
        reason == Reason::TargetGone && self.status().is_some_and(exited_without_crash)
    }

    /// How the command crashed or failed, if it has ended by itself.
    pub(crate) fn failure(&mut self, reason: Reason) -> Option<String> {
        if reason != Reason::TargetGone {
            return None;
        }
        describe_failure(self.status()?)
    }

    /// Whether the command has ended with the status of a crash.
    pub(crate) fn has_crashed(&mut self) -> bool {
        self.status().is_some_and(tells_of_crash)
    }

    /// Learns which processes the command has. The recorder has seen every fork, so it knows the
    /// orphans too.
    pub(crate) fn note_processes(&mut self, recorder: &Recorder) {
        if let Some(command) = &mut self.command {
            command.remember(&recorder.live_pids());
        }
    }

    /// Sends the command the signal that `reason` calls for, and does not wait.
    pub(crate) fn stop_command(&mut self, reason: Reason) {
        let Some(command) = &mut self.command else {
            return;
        };
        match reason {
            Reason::TargetGone => {}
            Reason::TimeUp => command.signal(Signal::SIGTERM),
            Reason::Signalled(request) if request.by_terminal => {
                command.signal_other_groups(request.for_child());
            }
            Reason::Signalled(request) => command.signal(request.for_child()),
        }
    }

    /// Waits for the command to exit after [`Ending::stop_command`], and gives our own status.
    pub(crate) fn exit_status(mut self, reason: Reason) -> ExitCode {
        let Some(mut command) = self.command.take() else {
            return ExitCode::SUCCESS;
        };
        match reason {
            Reason::TargetGone => note_own_end(&mut command),
            Reason::TimeUp => self.await_command(&mut command),
            Reason::Signalled(_) => self.end_all(&mut command),
        }
        let Some(status) = command.status() else {
            let pid = command.pid();
            terminal::note(format_args!(
                "the command has not stopped, and is still running as pid {pid}"
            ));
            return ExitCode::SUCCESS;
        };
        // A command that we have told to stop is expected to fail, so only a crash is reported.
        let report = match reason {
            Reason::TargetGone => describe_failure(status),
            Reason::TimeUp | Reason::Signalled(_) => describe_crash(status),
        };
        if let Some(text) = report {
            terminal::note(text);
        }
        let code = shell_status(status);
        // If it died of the SIGTERM that we sent, our status tells why we sent that instead.
        match reason {
            Reason::TimeUp if i32::from(code) == KILLED + libc::SIGTERM => ExitCode::SUCCESS,
            Reason::Signalled(request) if status.signal() == Some(libc::SIGTERM) => {
                ExitCode::from((KILLED + request.number) as u8)
            }
            _ => ExitCode::from(code),
        }
    }

    /// After `-d`, a command that does not stop is left running, unless a signal comes meanwhile.
    fn await_command(&self, command: &mut Launched) {
        let deadline = Instant::now() + GRACE;
        while command.status().is_none() && Instant::now() < deadline {
            if self.signals.next_request().is_some() {
                return self.end_all(command);
            }
            self.signals.wait(BETWEEN_LOOKS_MS);
        }
    }

    /// Leaves no process of a command that has been told to stop.
    fn end_all(&self, command: &mut Launched) {
        // A shell's background jobs ignore SIGINT, and a child that was being forked has had no
        // signal at all.
        for signal in [Signal::SIGTERM, Signal::SIGKILL] {
            let Some(pid) = self.await_all(command) else {
                return;
            };
            terminal::note(format_args!(
                "pid {pid} of the command has not stopped; sending {signal}"
            ));
            command.signal(signal);
        }
        let deadline = Instant::now() + GRACE;
        while !command.members().is_empty() && Instant::now() < deadline {
            self.signals.wait(BETWEEN_LOOKS_MS);
            self.signals.next_request();
            command.signal(Signal::SIGKILL);
        }
    }

    /// Waits up to [`GRACE`] for all of the command's processes to exit, and returns the pid of one
    /// that has not. Ctrl-C cuts the wait short. Other signals do not, since `timeout` and service
    /// managers send theirs twice.
    fn await_all(&self, command: &mut Launched) -> Option<u32> {
        let deadline = Instant::now() + GRACE;
        loop {
            let request = self.signals.next_request();
            let is_interrupted = request.is_some_and(|request| request.by_terminal);
            let pid = *command.members().first()?;
            if is_interrupted || Instant::now() >= deadline {
                return Some(pid);
            }
            self.signals.wait(BETWEEN_LOOKS_MS);
        }
    }

    fn status(&mut self) -> Option<ExitStatus> {
        self.command.as_mut()?.status()
    }
}

impl Drop for Ending {
    fn drop(&mut self) {
        if let Some(mut command) = self.command.take() {
            command.signal(Signal::SIGTERM);
            self.end_all(&mut command);
        }
    }
}

impl AsFd for Ending {
    /// Readable when a signal has come.
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.signals.as_fd()
    }
}

/// Says so if the command has left children running, as a launcher does.
fn note_own_end(command: &mut Launched) {
    if let Some(pid) = command.members().first() {
        terminal::note(format_args!(
            "the command has ended, but its child {pid} runs on; `-p {pid}` records that"
        ));
    }
}

#[cfg(test)]
mod tests {
    use std::panic::{AssertUnwindSafe, catch_unwind};
    use std::path::Path;

    use unspool_linux::target::{CgroupEnd, Launch, Target};

    use super::*;

    #[test]
    fn a_panic_leaves_no_command_behind() {
        let signals = Signals::take_over().unwrap();
        let launch =
            Launch::prepare(&["sleep".into(), "600".into()], signals.original_mask, None).unwrap();
        let end_watch = Target::Launch(&launch).watch_end(CgroupEnd::Removed);
        let command = launch.release().unwrap();
        let folder = format!("/proc/{}", command.pid());
        let ending = Ending::new(signals, Some(command), end_watch, None);
        assert!(Path::new(&folder).exists());
        let outcome = catch_unwind(AssertUnwindSafe(move || {
            let _ending = ending;
            panic!("on purpose");
        }));
        assert!(outcome.is_err() && !Path::new(&folder).exists());
    }
}
