//! The runtimes that we do not read, but that name their code in a perf map if they are told to. For
//! each we know that setting, and what little else its stacks need. None has a half in the kernel.

mod dotnet;
mod erlang;
mod luajit;

use unspool_elf::{Dynamic, Elf};

use crate::file::{Contents, FileNames, RuntimeKind};

pub(crate) const KIND: RuntimeKind = RuntimeKind {
    number: 0,
    file_names: FileNames::Starting(&["coreclr", "beam", "luajit"]),
    recognise,
};

fn recognise(_: &Elf, exports: &Dynamic<'_>) -> Option<Contents> {
    if exports.export("coreclr_initialize").is_some() {
        return Some(Contents::Runtime(Box::new(dotnet::DotNet)));
    }
    if exports.export("luaJIT_setmode").is_some() {
        return Some(Contents::Runtime(Box::new(luajit::LuaJitBuild)));
    }
    let normal_exit = exports.export("beam_normal_exit")?.start;
    Some(Contents::Runtime(Box::new(erlang::ErlangBuild {
        normal_exit,
    })))
}
