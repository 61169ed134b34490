//! Takes the folders of the machine that built a file out of the paths of its sources.

use std::path::{Component, Path, PathBuf};

use crate::dwarf::UnitPlace;

/// The folder that holds both the unit's source and the folder that it was compiled in. The two
/// differ where a project is built in a folder of its own.
pub(super) fn root_of(unit: &UnitPlace) -> Option<PathBuf> {
    let folder = tidy(&unit.folder);
    let source = tidy(&folder.join(&unit.source));
    let common = folder.ancestors().find(|above| source.starts_with(above))?;
    // Sharing only `/`, `/home` or the like says nothing.
    let root = if common.components().count() > 2 {
        common
    } else {
        &folder
    };
    (root.is_absolute() && root.parent().is_some()).then(|| root.into())
}

/// `path` from the build's `root`. One elsewhere in a home folder, as those of a Rust project's
/// dependencies are, starts with `~`.
pub(super) fn relative(path: &str, root: Option<&Path>) -> String {
    let path = tidy(Path::new(path));
    let in_home = || {
        let rest = match path.strip_prefix("/home") {
            Ok(rest) => rest.strip_prefix(rest.iter().next()?),
            Err(_) => path.strip_prefix("/root"),
        };
        Some(Path::new("~").join(rest.ok()?))
    };
    let in_root = root.and_then(|root| path.strip_prefix(root).ok());
    let shown = in_root.map(PathBuf::from).or_else(in_home);
    shown.unwrap_or(path).to_string_lossy().into()
}

/// Without `.` and, as far as can be, without `..`.
fn tidy(path: &Path) -> PathBuf {
    let mut tidy = PathBuf::new();
    for component in path.components() {
        match component {
            Component::CurDir => {}
            Component::ParentDir if tidy.file_name().is_some() => {
                tidy.pop();
            }
            _ => tidy.push(component),
        }
    }
    tidy
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn paths_count_from_the_folder_above_both_the_build_and_its_sources() {
        let root = root_of(&UnitPlace {
            folder: "/home/ci/shop/build/app".into(),
            source: "../../src/main.c".into(),
        });
        for (path, stored) in [
            ("/home/ci/shop/build/app/../../src/main.c", "src/main.c"),
            ("/home/ci/shop/build/config.h", "build/config.h"),
            (
                "/home/ci/.cargo/registry/a/lib.rs",
                "~/.cargo/registry/a/lib.rs",
            ),
            ("/usr/include/stdio.h", "/usr/include/stdio.h"),
            ("./csu/../sysdeps/start.S", "sysdeps/start.S"),
            ("../../outside.c", "../../outside.c"),
        ] {
            assert_eq!(relative(path, root.as_deref()), stored);
        }
    }
}
