//! Where the files that DWARF refers to may be: `.dwo` objects, `.dwp` packages and dwz files.
//! These are only paths to try; the DWARF reader checks the id of each file that it opens.

use std::path::{Path, PathBuf};

use unspool_elf::{BuildId, Source, resolve};

use super::files::Files;
use super::locator::{Locator, lazily};

impl Locator<'_> {
    /// For a file that a compiler or dwz left at `stated`: there, beside the binary, or by that
    /// name in a debug folder.
    pub(crate) fn companion_paths(
        &self,
        files: &Files,
        stated: &Path,
    ) -> impl Iterator<Item = PathBuf> {
        let name = stated.file_name().unwrap_or_default();
        let mut paths: Vec<PathBuf> = vec![files.search.reach(stated), stated.into()];
        paths.retain(|path| path.is_absolute());
        // A reproducible build states paths from its own folder, which often is the binary's.
        let relative = if stated.is_relative() {
            stated
        } else {
            Path::new(name)
        };
        for folder in places(files).filter_map(|place| Some(place.parent()?.to_owned())) {
            paths.extend([folder.join(relative), folder.join(name)]);
        }
        paths.retain(|path| files.search.allows(path));
        paths.dedup();
        paths
            .into_iter()
            .chain(lazily(move || self.index().with_name(name)))
    }

    /// For a `.dwp` package: beside the binary or its debug file, then any in the debug folders.
    pub(crate) fn package_paths(&self, files: &Files) -> Vec<PathBuf> {
        let mut paths: Vec<PathBuf> = places(files)
            .map(|place| place.with_added_extension("dwp"))
            .collect();
        if let Some((debug_path, _)) = &files.debug {
            paths.push(debug_path.with_extension("dwp"));
        }
        paths.extend(self.index().packages());
        paths.retain(|path| Source::open_regular(path).is_ok());
        paths
    }

    /// For the dwz file that the debug file at `holder` knows as `stated`.
    pub(crate) fn supplement_paths(
        &self,
        files: &Files,
        holder: &Path,
        stated: &Path,
        id: &BuildId,
    ) -> impl Iterator<Item = PathBuf> {
        // A relative path starts from the real file, and `.build-id` folders hold symbolic links.
        let holder = if holder == files.path {
            files.search.reach(holder)
        } else {
            holder.into()
        };
        let holders = [resolve(&holder).ok(), Some(holder)];
        let relative = holders
            .into_iter()
            .filter_map(move |holder| Some(holder?.parent()?.join(stated)));
        // A path may wander through `..` and links, so it is resolved before it is checked against
        // the folders that may be read.
        let relative = relative
            .map(|path| resolve(&path).unwrap_or(path))
            .filter(|path| files.search.allows(path));
        relative
            .chain(files.search.build_id_paths(id, ".debug"))
            .chain(self.companion_paths(files, stated))
            .chain(lazily(|| self.index().with_build_id(id)))
            .chain(lazily(|| self.index().supplements()))
    }
}

/// Every path of the binary and its debug file, as we can reach them.
fn places(files: &Files) -> impl Iterator<Item = PathBuf> {
    let debug_path = files.debug.as_ref().map(|(path, _)| path.clone());
    let paths = [
        Some(files.search.reach(&files.path)),
        files.copy.clone(),
        debug_path,
    ];
    paths.into_iter().flatten()
}
