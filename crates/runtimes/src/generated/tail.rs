//! Reads a file as it grows, and knows roughly when each part was written.

use std::fs::File;
use std::os::unix::fs::FileExt;

use super::entries::Written;
use unspool_linux::perf;

/// As much as is read at a time, while the log is locked.
const PIECE: u64 = 256 << 10;
/// A file's time comes from a clock that can be a tick behind.
const TICK: u64 = 10_000_000;

pub(super) struct Tail {
    file: File,
    /// What has been read, and not yet taken by the parser.
    pub(super) pending: Vec<u8>,
    /// When the last of that was written.
    pub(super) written: Written,
    position: u64,
    size: u64,
    looked_at: u64,
    limit: u64,
}

pub(super) enum Growth {
    None,
    More,
    /// It has shrunk, and is read again from its start.
    Restarted,
}

impl Tail {
    /// Nothing in the file was written before `since`.
    pub(super) fn new(file: File, since: u64, limit: u64) -> Self {
        Self {
            file,
            pending: Vec::new(),
            written: Written::default(),
            position: 0,
            size: 0,
            looked_at: since,
            limit,
        }
    }

    /// Adds a piece to `pending`. The error says why the file can be followed no further.
    pub(super) fn read(&mut self) -> Result<Growth, String> {
        if self.position == self.size {
            let before = perf::now();
            let state = self.file.metadata().map_err(|error| error.to_string())?;
            // A file that is dated after now has another machine's time, or is being written.
            let age = state
                .modified()
                .ok()
                .and_then(|time| time.elapsed().ok())
                .map_or(0, |age| age.as_nanos() as u64);
            let (after, now) = (std::mem::replace(&mut self.looked_at, before), perf::now());
            self.written = Written(
                after,
                now.saturating_sub(age.saturating_sub(TICK)).max(after),
            );
            self.size = state.len();
            if self.size > self.limit {
                return Err(format!(
                    "it is larger than the limit of {} MiB",
                    self.limit >> 20
                ));
            }
            if self.size < self.position {
                (self.position, self.pending) = (0, Vec::new());
                return Ok(Growth::Restarted);
            }
        }
        let (kept, wanted) = (
            self.pending.len(),
            PIECE.min(self.size - self.position) as usize,
        );
        if wanted == 0 {
            return Ok(Growth::None);
        }
        self.pending.resize(kept + wanted, 0);
        let read = self
            .file
            .read_at(&mut self.pending[kept..], self.position)
            .map_err(|error| error.to_string())?;
        self.pending.truncate(kept + read);
        self.position += read as u64;
        if read == 0 {
            self.size = self.position;
            return Ok(Growth::None);
        }
        Ok(Growth::More)
    }
}
