//! Has workers answer the [questions](super::code) about files' instructions.

use std::cell::{Cell, RefCell};
use std::collections::BTreeMap;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::rc::Rc;
use std::sync::Arc;
use std::sync::mpsc::{Receiver, Sender, channel};

use unspool_unwind_build::{Site, Table};

use super::backing::Awaited;
use super::code::{Activity, Answer, Question};
use super::content::Content;
use super::file::{FileId, MappedFile, TableState};
use super::holder::Holder;
use super::workers::{Waker, Workers};

/// At the end of a part of a recording, all answers are forgotten if there are more than this many.
const MAX_KEPT_ANSWERS: usize = 1 << 16;

/// The questions about one file that are to be answered together.
struct Batch {
    device: u64,
    content: Content,
    /// The job keeps the table, so that it does not matter if that is evicted meanwhile.
    table: Arc<Table>,
    questions: Vec<Question>,
}

struct Report {
    file: FileId,
    answers: Vec<(Question, Answer)>,
}

pub(super) struct CodeReader {
    workers: Rc<Workers>,
    waker: Waker,
    /// The questions of this round. A worker is woken once for all those about a file.
    batches: RefCell<BTreeMap<FileId, Batch>>,
    running_jobs: usize,
    kept_answers: Cell<usize>,
    report: Sender<Report>,
    reports: Receiver<Report>,
}

impl CodeReader {
    pub(super) fn new(workers: Rc<Workers>, waker: Waker) -> Self {
        let (report, reports) = channel();
        Self {
            workers,
            waker,
            batches: RefCell::default(),
            running_jobs: 0,
            kept_answers: 0.into(),
            report,
            reports,
        }
    }

    pub(super) fn is_busy(&self) -> bool {
        self.running_jobs > 0 || !self.batches.borrow().is_empty()
    }

    /// `None` if the answer is not known and the file has no table to work it out with.
    pub(super) fn ask(
        &self,
        file: &MappedFile,
        question: Question,
    ) -> Result<Option<Answer>, Awaited> {
        let mut cache = file.code.borrow_mut();
        match cache.answers.get(&question) {
            Some(Some(answer)) => return Ok(Some(answer.clone())),
            Some(None) => return Err(Awaited::Code(file.id)),
            None => {}
        }
        let TableState::Ready { table, .. } = &*file.table.borrow() else {
            return Ok(None);
        };
        // This answer takes no reading, and there is one for nearly every sample, so it is not kept.
        if let Question::Site(offset, Activity::Interrupted) = question {
            file.note_frame(offset);
            return Ok(Some(question.answer(table, None)));
        }
        self.kept_answers.update(|count| count + 1);
        // Where no file system need be waited for, the sample is spared its wait. A file that has been
        // rewritten can only have the frame believed, as the worker would.
        let read = |start, bytes: &mut [u8]| file.handle.lock().content.read_at_once(start, bytes);
        if let Question::Site(offset, Activity::CallingFile) = question
            && let Some(site) = Site::calling_plainly(offset, table, read)
        {
            file.note_frame(site.offset);
            cache.answers.insert(question, Some(Answer::Site(site)));
            return Ok(Some(Answer::Site(site)));
        }
        cache.answers.insert(question, None);
        let mut batches = self.batches.borrow_mut();
        let batch = batches.entry(file.id).or_insert_with(|| Batch {
            device: file.device,
            content: file.handle.content(),
            table: table.clone(),
            questions: Vec::new(),
        });
        batch.questions.push(question);
        Err(Awaited::Code(file.id))
    }

    /// Gives the workers the questions that have been asked since the last call.
    pub(super) fn submit(&mut self) {
        for (file, batch) in self.batches.take() {
            self.running_jobs += 1;
            let report = self.report.clone();
            let waker = self.waker.clone();
            self.workers.submit(batch.device, move || {
                // Nobody listens if the recording is over.
                let _ = report.send(Report {
                    file,
                    answers: batch.answer(),
                });
                waker.wake();
            });
        }
    }

    /// Takes the workers' answers, and adds to `done` the files that they are about.
    pub(super) fn collect(&mut self, holder: &Holder, done: &mut Vec<Awaited>) {
        while let Ok(report) = self.reports.try_recv() {
            self.running_jobs -= 1;
            done.push(Awaited::Code(report.file));
            let Some(file) = holder.files.get(&report.file) else {
                continue;
            };
            for (question, answer) in report.answers {
                if let Answer::Site(site) = &answer {
                    file.note_frame(site.offset);
                }
                file.code
                    .borrow_mut()
                    .answers
                    .insert(question, Some(answer));
            }
        }
    }

    /// Bounds the memory that answers take in a recording that goes on for good.
    pub(super) fn trim(&self, holder: &Holder) {
        if self.kept_answers.get() > MAX_KEPT_ANSWERS {
            self.kept_answers.set(0);
            for file in holder.files.values() {
                file.code.take();
            }
        }
    }
}

impl Batch {
    fn answer(self) -> Vec<(Question, Answer)> {
        let source = self.content.open().ok();
        let mut answers = Vec::new();
        for question in self.questions {
            // Instructions that trip a decoder count as unreadable.
            let answer = catch_unwind(AssertUnwindSafe(|| {
                question.answer(&self.table, source.as_ref())
            }));
            answers.push((
                question,
                answer.unwrap_or_else(|_| question.answer(&self.table, None)),
            ));
        }
        answers
    }
}
