//! The pipeline's part in recording waits.

use unspool_unwind::{Cut, End};
use unspool_unwind_build::Walk;

use super::{Arrival, Pipeline};
use crate::events::sources::Notice;
use crate::runtime::Language;
use crate::stacks::Found;
use crate::unfinished::Unfinished;
use crate::waits::stopped::{self, Stopped};
use unspool_linux::bpf::Program;
use unspool_linux::perf::{self, Change, Task};

impl Pipeline {
    pub(super) fn note_for_waits(&mut self, time: u64, notice: &Notice) {
        let Some(waits) = self.waits.as_mut().filter(|_| !self.waits_have_ended) else {
            return;
        };
        match *notice {
            Notice::Switched {
                task,
                cpu,
                is_out: true,
                is_preempted,
            } if waits.knows(task) || self.processes.is_live(task) => {
                waits.left(task, time, cpu, is_preempted);
            }
            Notice::Switched {
                task,
                is_out: false,
                ..
            } => waits.returned(task, time),
            Notice::SwitchesLost => {
                self.losses_of_switches += 1;
                waits
                    .interrupt(time)
                    .into_iter()
                    .for_each(|task| waits.assume(task, time));
            }
            Notice::Change(Change::Exited(task)) => waits.forget(task),
            _ => {}
        }
        self.place_waits_without_stack();
    }

    /// Gives a ticket to the sample of a context switch. `None` if its thread has no more waits to
    /// come.
    pub(super) fn admit(&mut self, arrival: Arrival) -> Option<Arrival> {
        let Some(waits) = self.waits.as_mut().filter(|_| arrival.weight == 1) else {
            return Some(arrival);
        };
        self.processes.sampled(arrival.task, &mut self.files)?;
        self.processes.is_live(arrival.task).then(|| Arrival {
            ticket: Some(waits.expect(arrival.task)),
            ..arrival
        })
    }

    /// Takes the stacks of some threads that are in a wait without one, and says of how many.
    pub(crate) fn read_stopped(&mut self, now: u64, program: Option<&Program>) -> usize {
        let due = self
            .waits
            .as_mut()
            .map(|waits| waits.due(now))
            .unwrap_or_default();
        for &task in &due {
            match stopped::read(task, program) {
                Ok(Some(stopped)) => _ = self.walk_stopped(task, stopped),
                Ok(None) => self
                    .waits
                    .iter_mut()
                    .for_each(|waits| waits.found_running(task)),
                Err(error) if error.kind() == std::io::ErrorKind::PermissionDenied => {
                    self.stacks
                        .names
                        .note("some waits have no stack; reading a waiting thread needs root or CAP_SYS_PTRACE");
                }
                Err(_) => {}
            }
        }
        due.len()
    }

    fn walk_stopped(
        &mut self,
        task: Task,
        Stopped {
            kernel_frames,
            user,
        }: Stopped,
    ) -> Option<()> {
        let (process, thread, serials) = self.processes.sampled(task, &mut self.files)?;
        let (memory, pc) = (&mut process.memory, user.as_ref().map(|user| user.pc));
        (user.is_none() || memory.prepare(task, perf::now(), pc, &mut self.files, serials))
            .then_some(())?;
        let clues = memory
            .hosted
            .as_ref()
            .zip(user.as_ref())
            .and_then(|(hosted, user)| {
                Some(hosted.borrow_mut().read_stopped(
                    &user.memory,
                    user.thread_pointer?,
                    user.registers.sp(),
                ))
            });
        let name = |function| {
            let line = unspool_profile::Line {
                function,
                ..Default::default()
            };
            self.stacks.names.intern(Language::Kernel, vec![line])
        };
        let (time, kernel_frames) = (perf::now(), kernel_frames.into_iter().map(name).collect());
        let ticket = Some(
            self.waits
                .as_mut()?
                .expect_stopped(task, time, kernel_frames),
        );
        let arrival = Arrival {
            ticket,
            ..Arrival::new(time, task, 0, 0)
        };
        if let Some(user) = user {
            let mut sample = Unfinished::new(
                arrival,
                thread,
                Walk::new(user.pc, user.registers),
                user.stack,
                &[],
                memory,
            );
            sample.clues = clues.unwrap_or_default();
            self.advance(sample, true);
        } else {
            let stack = self
                .stacks
                .intern(Found::default(), &memory.space, &mut self.files);
            let sample = self.count(arrival, thread, stack, false);
            self.finished.push(sample);
        }
        Some(())
    }

    /// Counts the waits that are still going as far as `time`.
    pub(crate) fn end_waits(&mut self, time: u64) {
        if let Some(waits) = &mut self.waits {
            waits
                .interrupt(time)
                .into_iter()
                .for_each(|task| waits.forget(task));
        }
        self.waits_have_ended = true;
        self.place_waits_without_stack();
    }

    fn place_waits_without_stack(&mut self) {
        let Some(waits) = &mut self.waits else { return };
        while let Some((task, span)) = waits.without_stack.pop() {
            if let Some((process, thread, _)) = self.processes.sampled(task, &mut self.files) {
                let found = Found {
                    end: Some(End::Cut(Cut::WaitNotSampled)),
                    ..Found::default()
                };
                waits.finished.push(
                    span.sample(
                        thread,
                        self.stacks
                            .intern(found, &process.memory.space, &mut self.files),
                    ),
                );
            }
        }
        (self.stats.waits, self.stats.waits_estimated) = (waits.count, waits.unwalked);
    }
}
