//! Reads a file as it grows, and knows roughly when each part was written.

use std::fs::{File, Metadata};
use std::os::unix::fs::FileExt;

use unspool_linux::perf;

use super::entries::Written;

/// As much as is read at a time. The log is locked while that is parsed.
const PIECE_BYTES: u64 = 256 << 10;
/// A file's time comes from a clock that can be this many nanoseconds behind.
const TICK: u64 = 10_000_000;

pub(super) struct Tail {
    file: File,
    /// What has been read, and not yet taken by the parser.
    pub(super) pending: Vec<u8>,
    /// When the last of that was written.
    pub(super) written: Written,
    /// All that was written before this time has been read.
    pub(super) read_until: u64,
    position: u64,
    /// The file's size, and when we last asked for that.
    size: u64,
    measured_at: u64,
    max_bytes: u64,
}

pub(super) enum Growth {
    None,
    More,
    /// It has shrunk, and is read again from its start.
    Restarted,
}

impl Tail {
    /// Nothing in the file was written before `since`.
    pub(super) fn new(file: File, since: u64, max_bytes: u64) -> Self {
        Self {
            file,
            pending: Vec::new(),
            written: Written::default(),
            read_until: 0,
            position: 0,
            size: 0,
            measured_at: since,
            max_bytes,
        }
    }

    /// Adds a piece to `pending`. The error says why the file can be followed no further.
    pub(super) fn read(&mut self) -> Result<Growth, String> {
        if self.position == self.size {
            self.measure()?;
            if self.size < self.position {
                self.position = 0;
                self.pending = Vec::new();
                return Ok(Growth::Restarted);
            }
        }
        let growth = self.read_piece()?;
        if self.position == self.size {
            self.read_until = self.measured_at;
        }
        Ok(growth)
    }

    /// Finds how large the file is, and when it has grown to that.
    fn measure(&mut self) -> Result<(), String> {
        let after = self.measured_at;
        self.measured_at = perf::now();
        let metadata = self.file.metadata().map_err(|error| error.to_string())?;
        let age = age_of(&metadata).saturating_sub(TICK);
        self.written = Written {
            after,
            by: perf::now().saturating_sub(age).max(after),
        };
        self.size = metadata.len();
        if self.size > self.max_bytes {
            let limit = self.max_bytes >> 20;
            return Err(format!("it is larger than the limit of {limit} MiB"));
        }
        Ok(())
    }

    fn read_piece(&mut self) -> Result<Growth, String> {
        let wanted = PIECE_BYTES.min(self.size - self.position) as usize;
        if wanted == 0 {
            return Ok(Growth::None);
        }
        let kept = self.pending.len();
        self.pending.resize(kept + wanted, 0);
        let read = self.file.read_at(&mut self.pending[kept..], self.position);
        let read = read.map_err(|error| error.to_string())?;
        self.pending.truncate(kept + read);
        self.position += read as u64;
        if read == 0 {
            // The file has shrunk since it was measured.
            self.size = self.position;
            return Ok(Growth::None);
        }
        Ok(Growth::More)
    }
}

/// How many nanoseconds ago a file was last written. One that is dated after now has another
/// machine's time, or is being written, and counts as new.
fn age_of(metadata: &Metadata) -> u64 {
    let Ok(modified) = metadata.modified() else {
        return 0;
    };
    modified.elapsed().map_or(0, |age| age.as_nanos() as u64)
}
