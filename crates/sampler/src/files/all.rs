//! What the rest of the sampler asks of files. An answer comes at once, or is an [`Awaited`] that
//! [`Files::collect`] names when it is time to ask again.

use std::collections::BTreeMap;
use std::fs::File;
use std::io;
use std::path::Path;
use std::rc::Rc;
use std::sync::mpsc::Receiver;
use std::time::Duration;

use unspool_elf::FileOffset;
use unspool_linux::perf::Mapped;
use unspool_linux::vdso;
use unspool_unwind::Rule;
use unspool_unwind_build::{Site, Unframed};

use super::backing::{Awaited, Backing};
use super::closer::Closer;
use super::code::{Activity, Answer, Question};
use super::code_reader::CodeReader;
use super::content::Content;
use super::file::{FileId, MappedFile, SampledFile, TableState};
use super::handle::Hold;
use super::holder::Holder;
use super::locate::is_anonymous;
use super::opener::{Opener, Original};
use super::tables::Tables;
use super::workers::{Waker, Workers};

/// Opening a file, or reading a little of it, takes microseconds unless it waits for something.
const SLOW_READ: Duration = Duration::from_millis(5);

/// A sample that waits has frames that are not known yet, so closing the files of an unused mount
/// waits for it, for up to this many nanoseconds.
const PATIENCE_FOR_SAMPLES: u64 = 3_000_000_000;

pub(crate) struct Files {
    pub(crate) tables: Tables,
    holder: Holder,
    opener: Opener,
    code_reader: CodeReader,
    workers: Rc<Workers>,
    vdso: Option<Rc<MappedFile>>,
}

impl Files {
    /// The threads that open files take the caller's priority.
    pub(crate) fn new(tables: Tables, closer: Closer, waker: &Waker) -> io::Result<Self> {
        let workers = Rc::new(Workers::start("unspool-files", SLOW_READ)?);
        let mut holder = Holder::new(workers.clone(), closer);
        let vdso = vdso::read().map(|image| {
            holder.add(|id| MappedFile::new(id, vdso::NAME.into(), 0, Content::Memory(image)))
        });
        Ok(Self {
            tables,
            holder,
            opener: Opener::new(workers.clone(), waker.clone()),
            code_reader: CodeReader::new(workers.clone(), waker.clone()),
            workers,
            vdso,
        })
    }

    /// What holds the code of a mapping that thread `tid` had at `time`.
    pub(crate) fn backing_of(&mut self, tid: u32, mapped: &Mapped, time: u64) -> Backing {
        // A 32-bit process has another vDSO than ours.
        let is_our_vdso =
            mapped.path == Path::new(vdso::NAME) && mapped.addresses.start > u32::MAX.into();
        let file = match &self.vdso {
            Some(vdso) if is_our_vdso => vdso.clone(),
            _ if is_anonymous(mapped) => return Backing::Anonymous,
            _ => match self.holder.find(mapped) {
                Some(file) => file,
                None => return self.opener.open(tid, mapped, time, &self.holder),
            },
        };
        Backing::File {
            bias: file.bias(mapped),
            file,
        }
    }

    /// The same for anonymous memory that may be a copy of the code of `original`.
    pub(crate) fn backing_of_possible_copy(
        &mut self,
        tid: u32,
        mapped: &Mapped,
        original: Original,
    ) -> Backing {
        self.opener.compare(tid, mapped, original)
    }

    /// Starts to open a jitdump. The receiver is closed if that fails.
    pub(crate) fn open_jitdump(&self, tid: u32, mapped: &Mapped) -> Receiver<File> {
        self.opener.open_jitdump(tid, mapped)
    }

    /// The rule at `offset`; `None` if the file cannot be read. A table that is awaited is built only
    /// after [`Files::request_table`].
    pub(crate) fn rule_at(
        &self,
        file: &MappedFile,
        offset: FileOffset,
    ) -> Result<Option<Rule>, Awaited> {
        match &*file.table.borrow() {
            TableState::Ready { table, .. } => Ok(Some(*table.rule_at(offset))),
            TableState::Unreadable => Ok(None),
            TableState::Absent | TableState::Building => Err(Awaited::Table(file.id)),
        }
    }

    /// Has a file's table built, unless that is under way. Thread `tid` has the file mapped.
    pub(crate) fn request_table(&mut self, id: FileId, tid: u32) {
        if let Some(file) = self.holder.files.get(&id) {
            self.tables.request(file, tid);
        }
    }

    /// What the instructions say of a frame whose lookup address is at `offset`. In a file with no
    /// table, the frame is believed.
    pub(crate) fn site(
        &self,
        file: &MappedFile,
        offset: FileOffset,
        activity: Activity,
    ) -> Result<Site, Awaited> {
        if let Some(Answer::Site(site)) = self
            .code_reader
            .ask(file, Question::Site(offset, activity))?
        {
            return Ok(site);
        }
        file.note_frame(offset);
        Ok(Site::unseen(offset))
    }

    /// What the next instructions show of a frame that was interrupted at `offset`.
    pub(crate) fn leaf(
        &self,
        file: &MappedFile,
        offset: FileOffset,
    ) -> Result<Option<Unframed>, Awaited> {
        match self.code_reader.ask(file, Question::Leaf(offset))? {
            Some(Answer::Leaf(Some(unframed))) => Ok(Some(*unframed)),
            _ => Ok(None),
        }
    }

    /// Whether a call through a register or memory ends at `offset`.
    pub(crate) fn follows_indirect_call(
        &self,
        file: &MappedFile,
        offset: FileOffset,
    ) -> Result<bool, Awaited> {
        let answer = self.code_reader.ask(file, Question::IndirectCall(offset))?;
        Ok(matches!(answer, Some(Answer::IndirectCall(true))))
    }

    /// Takes in what the workers have done, and says what need no longer be waited for.
    pub(crate) fn collect(&mut self) -> Vec<Awaited> {
        let mut done = Vec::new();
        self.opener.collect(&mut self.holder, &mut done);
        self.tables.collect(&self.holder, &mut done);
        self.code_reader.collect(&self.holder, &mut done);
        done
    }

    /// Whether a file has been mapped since the last call that suggests that files do not last long.
    pub(crate) fn take_saw_fleeting_file(&mut self) -> bool {
        std::mem::take(&mut self.opener.saw_fleeting_file)
    }

    /// Starts the jobs that this round has called for.
    pub(crate) fn end_round(&mut self, now: u64) {
        self.code_reader.submit();
        self.holder.sweep(now);
        self.workers.overtake_slow_jobs();
        self.tables.workers.overtake_slow_jobs();
    }

    /// How long the next round can wait.
    pub(crate) fn longest_sleep(&self) -> Duration {
        let for_workers = self
            .workers
            .longest_sleep()
            .min(self.tables.workers.longest_sleep());
        for_workers.min(self.holder.mounts.longest_sleep())
    }

    /// Whether a file is being opened.
    pub(crate) fn is_opening(&self) -> bool {
        self.opener.is_busy()
    }

    /// Whether a file is being opened, or some of its instructions are being read.
    pub(crate) fn is_reading(&self) -> bool {
        self.opener.is_busy() || self.code_reader.is_busy()
    }

    /// Notes that `samples` more have entered a file, the last of them at `time`.
    pub(crate) fn count_use(&self, id: FileId, samples: u64, time: u64) {
        if let Some(file) = self.holder.files.get(&id) {
            file.note_use(time);
            file.usage.update(|usage| usage.with(samples, time));
        }
    }

    /// Takes the least useful tables from their files, until the rest fit `limit`. They must not be
    /// dropped while the kernel walker can still find them.
    pub(crate) fn evict(&mut self, limit: usize, now: u64) -> Vec<TableState> {
        self.tables.evict(&self.holder, limit, now)
    }

    /// The files that samples have entered.
    pub(crate) fn share_sampled(&self) -> BTreeMap<FileId, SampledFile> {
        let sampled = self
            .holder
            .files
            .values()
            .filter(|file| file.used_at.get().is_some());
        sampled.map(|file| (file.id, file.share())).collect()
    }

    /// Lets go of what only an earlier part of the recording needed.
    pub(crate) fn retire(&mut self, now: u64) {
        self.holder.retire(now, |file| self.tables.forget(file));
        self.code_reader.trim(&self.holder);
    }

    /// If it is time to, checks that each mount still has the user that was known. True if one has
    /// not. Its files are then closed, unless [`Files::offer_user`] gives it another.
    pub(crate) fn check_mounts(&mut self, now: u64) -> bool {
        self.holder.mounts.check_users(now)
    }

    /// Whether `file` is open through a mount that has no known user.
    pub(crate) fn needs_user(&self, file: &MappedFile) -> bool {
        let hold = file.hold();
        matches!(hold, Hold::On(_)) && self.holder.mounts.lacks_user(hold)
    }

    /// Notes that thread `tid` has `mapped` now, which keeps that mount's files open.
    pub(crate) fn offer_user(&mut self, tid: u32, mapped: &Mapped, now: u64) {
        if self.holder.latest(mapped).is_some() {
            self.backing_of(tid, mapped, now);
        }
    }

    /// Has the files closed whose mounts have stayed without a user.
    pub(crate) fn close_unused_mounts(&mut self, now: u64) {
        let is_busy = self.tables.is_busy() || self.is_reading();
        self.holder
            .close_unused_mounts(now, if is_busy { PATIENCE_FOR_SAMPLES } else { 0 });
    }
}
