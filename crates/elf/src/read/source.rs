//! Where a file's bytes come from.

use std::borrow::Cow;
use std::fs::{File, OpenOptions};
use std::io::{self, Read, Seek, SeekFrom};
use std::ops::Range;
use std::os::unix::fs::{FileExt, OpenOptionsExt};
use std::path::Path;
use std::sync::Arc;

use nix::fcntl::OFlag;

use super::confine;
use crate::{Error, FileOffset, Result};

/// An open file or a copy in memory. Clones share it, and threads may read it at the same time.
#[derive(Clone, Debug)]
pub struct Source {
    backing: Backing,
    /// Where its first byte is in the backing.
    start: u64,
    size: u64,
}

#[derive(Clone, Debug)]
enum Backing {
    File(Arc<File>),
    Memory(Arc<[u8]>),
    Static(&'static [u8]),
}

impl Source {
    /// Opens a regular file. A FIFO or a device is refused without being opened, and a path into a
    /// process's root directory [stays inside it](crate::resolve).
    pub fn open(path: &Path) -> io::Result<Self> {
        Self::from_file(Arc::new(Self::open_regular(path)?))
    }

    /// Like [`Source::open`], for callers that need the file itself.
    pub fn open_regular(path: &Path) -> io::Result<File> {
        let found = confine::locate(path)?;
        if !found.metadata()?.is_file() {
            return Err(io::Error::other("not a regular file"));
        }
        // A lease would make the open wait.
        let open = |path: &Path| {
            OpenOptions::new()
                .read(true)
                .custom_flags((OFlag::O_NONBLOCK | OFlag::O_NOCTTY).bits())
                .open(path)
        };
        match open(&confine::path_of(&found)) {
            // `/proc` may not be mounted, and naming a profile's frames must work without it.
            Err(error) if error.kind() == io::ErrorKind::NotFound && !path.starts_with("/proc") => {
                open(path)
            }
            opened => opened,
        }
    }

    /// Reads from a file that is already open.
    pub fn from_file(file: Arc<File>) -> io::Result<Self> {
        Ok(Self::with_size(file.metadata()?.len(), file))
    }

    /// Like [`Source::from_file`], for a caller that knows the length.
    pub fn with_size(size: u64, file: Arc<File>) -> Self {
        Self {
            start: 0,
            size,
            backing: Backing::File(file),
        }
    }

    /// Reads from memory.
    pub fn from_bytes(bytes: impl Into<Arc<[u8]>>) -> Self {
        let bytes = bytes.into();
        Self {
            start: 0,
            size: bytes.len() as u64,
            backing: Backing::Memory(bytes),
        }
    }

    /// Reads from memory that is never freed, such as a mapping that a program keeps of its own file.
    pub fn from_static(bytes: &'static [u8]) -> Self {
        Self {
            start: 0,
            size: bytes.len() as u64,
            backing: Backing::Static(bytes),
        }
    }

    /// The bytes at `offsets`, or those of them that it has, as a source of their own.
    pub fn part(&self, offsets: Range<u64>) -> Self {
        let end = offsets.end.min(self.size);
        let start = offsets.start.min(end);
        Self {
            backing: self.backing.clone(),
            start: self.start + start,
            size: end - start,
        }
    }

    /// The length in bytes when the source was opened.
    pub fn size(&self) -> u64 {
        self.size
    }

    /// Fills `buffer` from `offset`.
    pub fn read_into(&self, offset: FileOffset, buffer: &mut [u8]) -> Result<()> {
        self.check(offset, buffer.len() as u64)?;
        let position = self.start + offset.0;
        match &self.backing {
            Backing::File(file) => match file.read_exact_at(buffer, position) {
                Err(error) if error.kind() == io::ErrorKind::UnexpectedEof => {
                    Err(Error::Damaged("it shrank while it was being read".into()))
                }
                outcome => Ok(outcome?),
            },
            Backing::Memory(bytes) => copy_from(bytes, position, buffer),
            Backing::Static(bytes) => copy_from(bytes, position, buffer),
        }
    }

    /// Like [`Source::read`], but memory that is never freed is not copied.
    pub fn borrow(&self, offset: FileOffset, length: u64) -> Result<Cow<'static, [u8]>> {
        let Backing::Static(bytes) = self.backing else {
            return Ok(self.read(offset, length)?.into());
        };
        self.check(offset, length)?;
        Ok(bytes[(self.start + offset.0) as usize..][..length as usize].into())
    }

    /// Reads exactly `length` bytes from `offset`.
    pub fn read(&self, offset: FileOffset, length: u64) -> Result<Vec<u8>> {
        self.check(offset, length)?;
        check_part_size(length)?;
        let mut bytes = vec![0; length as usize];
        self.read_into(offset, &mut bytes)?;
        Ok(bytes)
    }

    /// Passes `length` bytes from `offset` to `visit`, a piece at a time.
    pub(crate) fn stream(
        &self,
        offset: FileOffset,
        length: u64,
        mut visit: impl FnMut(&[u8]),
    ) -> Result<()> {
        const PIECE: u64 = 256 << 10;
        self.check(offset, length)?;
        let mut buffer = vec![0; PIECE.min(length) as usize];
        for done in (0..length).step_by(PIECE as usize) {
            let piece = &mut buffer[..PIECE.min(length - done) as usize];
            self.read_into(FileOffset(offset.0 + done), piece)?;
            visit(piece);
        }
        Ok(())
    }

    fn check(&self, offset: FileOffset, length: u64) -> Result<()> {
        match offset.0.checked_add(length) {
            Some(end) if end <= self.size => Ok(()),
            _ => Err(Error::Damaged(format!(
                "{length} bytes at {:#x} lie past its end at {:#x}",
                offset.0, self.size
            ))),
        }
    }

    pub(crate) fn cursor(&self) -> Cursor<'_> {
        Cursor {
            source: self,
            position: 0,
        }
    }
}

fn copy_from(bytes: &[u8], position: u64, buffer: &mut [u8]) -> Result<()> {
    buffer.copy_from_slice(&bytes[position as usize..][..buffer.len()]);
    Ok(())
}

/// A sparse file can claim any length at no cost, so one part of a file has a limit of its own.
pub(crate) fn check_part_size(length: u64) -> Result<()> {
    const LIMIT: u64 = 4 << 30;
    if length > LIMIT {
        return Err(Error::Unsupported(format!(
            "a section of {length} bytes exceeds the limit of 4 GiB"
        )));
    }
    Ok(())
}

/// A position of its own in a shared source, for `object`'s read cache.
pub(crate) struct Cursor<'a> {
    source: &'a Source,
    position: u64,
}

impl Read for Cursor<'_> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let remaining = self.source.size.saturating_sub(self.position);
        let length = remaining.min(buffer.len() as u64) as usize;
        self.source
            .read_into(FileOffset(self.position), &mut buffer[..length])
            .map_err(io::Error::other)?;
        self.position += length as u64;
        Ok(length)
    }
}

impl Seek for Cursor<'_> {
    fn seek(&mut self, to: SeekFrom) -> io::Result<u64> {
        self.position = match to {
            SeekFrom::Start(position) => position,
            SeekFrom::End(delta) => self.source.size.wrapping_add_signed(delta),
            SeekFrom::Current(delta) => self.position.wrapping_add_signed(delta),
        };
        Ok(self.position)
    }
}
