//! .NET. Its code keeps frame pointers.

use unspool_profile::{Code, Language, Line};

use crate::code_log::Dialect;
use crate::names::{Name, Names};
use crate::runtime::{Build, Runtime, Target};
use crate::sample::{RuntimeFrames, Sample};

static DIALECT: Dialect = Dialect {
    name: |text, source| {
        let line = Line {
            function: without_tier(text)?.into(),
            file: source.map(|source| source.file.into()),
            line: source.map(|source| source.line),
        };
        Some(Name {
            code: Code::jit(Language::Unknown),
            lines: vec![line],
        })
    },
    line_shift: 0,
    setting: Some(".NET names its methods only if it is started with DOTNET_PerfMapEnabled=1"),
};

/// `void [App] Cart::Total()[QuickJitted]` is the same method as the one that is optimised later.
fn without_tier(text: &str) -> Option<&str> {
    let tier = text.strip_suffix(']')?.rfind(")[")?;
    Some(&text[..=tier])
}

pub(super) struct DotNet;

impl Build for DotNet {
    fn start(&self, _: Target) -> Box<dyn Runtime> {
        Box::new(Self)
    }
}

impl Runtime for DotNet {
    fn name(&mut self, _: &Sample<'_>, _: &mut RuntimeFrames, _: &mut Names) {}

    fn dialect(&self) -> Option<&'static Dialect> {
        Some(&DIALECT)
    }
}
