//! What an executable or a library of CPython says of itself.

use unspool_elf::{Dynamic, Elf, VirtualAddress};
use unspool_unwind_build::Outline;

use super::layout::Config;
use super::releases;
use crate::memory::field;

/// The levels of a release whose structures are final: a candidate, and the release itself.
const LEVEL_CANDIDATE: u8 = 0xc;
const LEVEL_FINAL: u8 = 0xf;

#[derive(Clone, Copy)]
pub(super) struct PythonBuild {
    /// It is Python 3.`minor`.
    pub(super) minor: u8,
    /// With link-time addresses.
    pub(super) config: Config,
    /// The start and the end of the function through which Python 3.15 calls the code of its JIT.
    pub(super) jit_entry: [u64; 2],
}

impl PythonBuild {
    /// The error names a release that we cannot read.
    pub(super) fn examine(file: &Elf, exports: &Dynamic<'_>) -> Result<Self, String> {
        let minor = minor_version(file, exports)?;
        let entry = exports.export("_PyJIT_Entry").unwrap_or_default();
        match config_of(file, exports, minor) {
            Some(config) => Ok(Self {
                minor,
                config,
                jit_entry: [entry.start, entry.end],
            }),
            None => Err(format!("Python 3.{minor}")),
        }
    }

    /// Its config in a process that has loaded it with `bias`.
    pub(super) fn config_at(&self, bias: u64) -> Config {
        let config = self.config;
        Config {
            interpreters: config.interpreters.wrapping_add(bias),
            code_type: config.code_type.wrapping_add(bias),
            hot_loop_start: config.hot_loop_start.wrapping_add(bias),
            cold_loop_start: config.cold_loop_start.wrapping_add(bias),
            ..config
        }
    }
}

fn minor_version(file: &Elf, exports: &Dynamic<'_>) -> Result<u8, String> {
    let version = read_variable(file, exports, "Py_Version", 4).unwrap_or_default();
    match field::<[u8; 4]>(&version, 0) {
        Some([level, _, minor, 3]) if matches!(level >> 4, LEVEL_CANDIDATE | LEVEL_FINAL) => {
            Ok(minor)
        }
        Some([_, _, minor, major]) => Err(format!("a pre-release of Python {major}.{minor}")),
        // Before 3.11 nothing states the version, but each release exports something new.
        None if exports.export("PyIter_Send").is_some() => Ok(10),
        None if exports.export("PyThreadState_GetFrame").is_some() => Ok(9),
        None => Err("Python older than 3.9".into()),
    }
}

fn config_of(file: &Elf, exports: &Dynamic<'_>, minor: u8) -> Option<Config> {
    let runtime = read_variable(file, exports, "_PyRuntime", releases::DEBUG_OFFSETS_BYTES);
    let offsets = releases::offsets_of(minor, &runtime.unwrap_or_default())?;
    let runtime_address = exports.export("_PyRuntime")?.start;
    let hot = exports.export("_PyEval_EvalFrameDefault")?;
    let cold = Outline::read(file).and_then(|outline| outline.cold_part(&hot));
    let cold = cold.unwrap_or_default();
    Some(Config {
        interpreters: runtime_address.wrapping_add(offsets.interpreters),
        code_type: exports.export("PyCode_Type")?.start,
        hot_loop_start: hot.start,
        hot_loop_bytes: hot.end.checked_sub(hot.start)?.try_into().ok()?,
        cold_loop_start: cold.start,
        cold_loop_bytes: cold.end.checked_sub(cold.start)?.try_into().ok()?,
        ..offsets
    })
}

/// Up to `length` bytes of an exported variable's initial value.
fn read_variable(file: &Elf, exports: &Dynamic<'_>, name: &str, length: u64) -> Option<Vec<u8>> {
    let address = VirtualAddress(exports.export(name)?.start);
    Some(file.read_up_to(address, length).ok()?.to_vec())
}

#[cfg(test)]
mod tests {
    use std::path::{Path, PathBuf};
    use std::process::Command;

    use super::super::objects::ObjectLayout;
    use super::*;

    const CRATE: &str = env!("CARGO_MANIFEST_DIR");

    fn installation(release: &str) -> PathBuf {
        let toolchains = match std::env::var_os("UNSPOOL_TOOLCHAINS") {
            Some(folder) => folder.into(),
            None => Path::new(CRATE).join("../../target/toolchains"),
        };
        toolchains.join(format!("python-{release}"))
    }

    /// Compares our offsets for an installation's executable with those that a C compiler finds in
    /// its headers.
    fn assert_agrees_with_headers(release: &str) {
        let python = installation(release);
        // Some of conda-forge's executables are linked to the library.
        let library = Elf::open(&python.join(format!("lib/libpython{release}.so.1.0")));
        let program = Elf::open(&python.join("bin/python3")).expect("run scripts/toolchains");
        let is_static = Dynamic::read(&program)
            .unwrap()
            .export("_PyEval_EvalFrameDefault")
            .is_some();
        let file = if is_static { program } else { library.unwrap() };
        let exports = Dynamic::read(&file).unwrap();
        let build = PythonBuild::examine(&file, &exports).unwrap();
        let mut ours = build.config;
        ours.interpreters -= exports.export("_PyRuntime").unwrap().start;
        let objects = ObjectLayout::of(build.minor, ours.object_type);
        let ours = format!("{ours:?} {objects:?}").replace(" }", ",");

        let scratch = tempfile::tempdir().unwrap();
        let script = format!(r#"cc -I "$0/include/python{release}" "$1" -o offsets && ./offsets"#);
        let output = Command::new("sh")
            .args(["-c", &script])
            .arg(&python)
            .arg(Path::new(CRATE).join("src/python/offsets.c"))
            .current_dir(&scratch)
            .output()
            .unwrap();
        let theirs = String::from_utf8(output.stdout).unwrap();
        let errors = String::from_utf8_lossy(&output.stderr);
        assert!(theirs.lines().count() >= 20, "{errors}");
        for field in theirs.lines() {
            assert!(
                ours.contains(&format!(" {field},")),
                "Python {release} has {field}, and we have {ours}"
            );
        }
    }

    #[test]
    fn the_oldest_and_newest_releases_agree_with_their_headers() {
        assert_agrees_with_headers("3.9");
        assert_agrees_with_headers("3.15");
    }

    #[test]
    #[ignore = "runs under make test-runtimes"]
    fn every_runtime_agrees_with_its_headers() {
        for release in [
            "3.9", "3.10", "3.11", "3.12", "3.13", "3.13t", "3.14", "3.14t", "3.15",
        ] {
            assert_agrees_with_headers(release);
        }
    }
}
