//! Compiles the walker of `bpf/` for the host, together with the stub helpers of `c/`.

use std::collections::HashMap;
use std::fs::File;
use std::path::Path;
use std::process::Command;
use std::sync::{Arc, LazyLock, Mutex, OnceLock};

use crate::command;
use crate::machine::Machine;

/// Each executable that has been asked for, by its `-D` flags. It is held open and has no name, so
/// that nothing is left behind when the tests end.
type Executables = HashMap<Vec<String>, Arc<OnceLock<File>>>;

/// Puts an executable of the walker at `path`. Each variant is compiled once for all tests.
pub(super) fn install_walker(machine: Machine, defines: &[String], path: &Path) {
    static EXECUTABLES: LazyLock<Mutex<Executables>> = LazyLock::new(Mutex::default);

    let mut flags = vec![format!("-DARCH_{}", machine.name())];
    flags.extend(defines.iter().map(|define| format!("-D{define}")));
    let mut executables = EXECUTABLES.lock().unwrap();
    let executable = executables.entry(flags.clone()).or_default().clone();
    drop(executables);
    let executable = executable.get_or_init(|| compile(&flags));

    // Were this process to write the copy, a child that another test forks meanwhile would inherit
    // the descriptor, and Linux refuses to run a file that is open for writing.
    let mut install = Command::new("install");
    install.arg("/dev/stdin").arg(path);
    command::run(install.stdin(executable.try_clone().unwrap()));
}

fn compile(flags: &[String]) -> File {
    let folder = tempfile::tempdir().unwrap();
    let path = folder.path().join("walker");
    let mut clang = Command::new("clang-19");
    clang.current_dir(env!("CARGO_MANIFEST_DIR"));
    clang.args(["-O1", "-g", "-Wall", "-Werror", "-I../../bpf"]);
    // BPF may load a word from any address of a map, and the readers of runtimes do.
    clang.args(["-fsanitize=address,undefined", "-fno-sanitize=alignment"]);
    clang.arg("-fno-sanitize-recover=all");
    command::run(clang.args(flags).args(["c/main.c", "-o"]).arg(&path));
    File::open(path).unwrap()
}
