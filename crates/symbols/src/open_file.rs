//! A file that a program names its own addresses from, again and again.

use std::path::Path;

use unspool_elf::Elf;

use crate::binary::Binary;
use crate::demangle::Spelling;
use crate::dwarf::Storage;
use crate::locate::Locator;
use crate::native::NativeNames;
use crate::notes::Notes;
use crate::options::Options;
use crate::request::Location;

/// What has been read of it stays in memory until the process exits. It starts no thread, and asks no
/// server.
pub struct OpenFile(NativeNames<'static>);

fn keep<T>(value: T) -> &'static T {
    Box::leak(Box::new(value))
}

impl OpenFile {
    /// Reads the symbols of `file`, which is at `path`, and finds its debug file.
    pub fn new(file: Elf, path: &Path) -> Self {
        let locator = keep(Locator::offline(
            keep(Options::default()),
            keep(Notes::default()),
        ));
        let mut files = locator.adopt(path, &Binary::from(file));
        locator.find_debug_file(&mut files);
        let files = keep(files);
        let storage = keep(Storage::new(files));
        Self(NativeNames::new(files, storage, locator, Spelling::Shown))
    }

    /// Fills in the lines of `location`, if it can be named.
    pub fn name(&mut self, location: &mut Location) {
        self.0.name(&mut [location]);
    }
}
