//! The limits that every reader keeps to, since a profile may come from anywhere.

use std::io::{self, Read};

use flate2::bufread::MultiGzDecoder;

use crate::Error;

const SIZE_LIMIT: usize = 256 << 20;
/// What the tables made from one input may take. A byte of input can become a hundred in memory.
const MEMORY_LIMIT: usize = 1 << 30;

/// The most frames in one stack, inlined functions included. unspool's walkers stop far short of
/// it, and so do other profilers.
pub(super) const MOST_FRAMES: usize = 65_536;

const GZIP_MAGIC: [u8; 2] = [0x1f, 0x8b];

/// All of the input, gunzipped if need be.
pub(super) fn uncompressed(reader: impl Read) -> Result<Vec<u8>, Error> {
    let bytes = read_limited(reader, Error::Io)?;
    if !bytes.starts_with(&GZIP_MAGIC) {
        return Ok(bytes);
    }
    read_limited(MultiGzDecoder::new(bytes.as_slice()), |error| {
        Error::Damaged(format!("its gzip stream is cut short or corrupt ({error})"))
    })
}

fn read_limited(reader: impl Read, on_error: fn(io::Error) -> Error) -> Result<Vec<u8>, Error> {
    let mut bytes = Vec::new();
    reader
        .take(SIZE_LIMIT as u64 + 1)
        .read_to_end(&mut bytes)
        .map_err(on_error)?;
    if bytes.len() > SIZE_LIMIT {
        return Err(Error::TooLarge {
            what: "its uncompressed size",
            limit: SIZE_LIMIT,
        });
    }
    Ok(bytes)
}

/// The lines of a text, which end in LF, CRLF or CR, with their numbers.
pub(super) fn lines(text: &str) -> impl Iterator<Item = (usize, &str)> {
    let lines = text
        .lines()
        .flat_map(|line| line.trim_end_matches('\r').split('\r'));
    // Joined files have a byte order mark where each began.
    (1..).zip(lines.map(|line| line.trim_start_matches('\u{feff}')))
}

/// An estimate of the memory that an input's tables take.
#[derive(Default)]
pub(super) struct Budget(usize);

impl Budget {
    /// The bytes of a mapping, frame, stack, sample or thread, with its allocations and its place
    /// in a hash table.
    pub(super) const ENTRY: usize = 256;

    /// Adds to the estimate, and fails once that is over the limit.
    pub(super) fn spend(&mut self, bytes: usize) -> Result<(), Error> {
        self.0 = self.0.saturating_add(bytes);
        if self.0 > MEMORY_LIMIT {
            return Err(Error::TooLarge {
                what: "the memory for its stacks and frames",
                limit: MEMORY_LIMIT,
            });
        }
        Ok(())
    }
}
