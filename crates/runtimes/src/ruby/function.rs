//! Names a function as Ruby does from 3.4: `Cart#total`, `Cart.load`, `block in Cart#total`.

use super::build::RubyBuild;
use super::classes::Classes;
use super::layout::{
    RUBY_CLASS_HAS_FIELDS, RUBY_FACT_CODE, RUBY_FACT_ID, RUBY_FACT_IS_SINGLETON, RUBY_FACT_METHOD,
    RUBY_FACT_OWNER, RUBY_FACT_WORDS,
};
use super::lines;
use super::objects::Objects;
use super::symbols::Symbols;
use crate::script::layout::{
    SCRIPT_FILE, SCRIPT_FIRST_TABLE, SCRIPT_NAME, SCRIPT_OWNER, SCRIPT_SECOND_TABLE,
};
use crate::script::{Function, Parts};

/// What a method written in C is called if its process has gone before its name could be read.
const UNNAMED: &str = "<C method>";

pub(super) struct Namer {
    symbols: Symbols,
    vm: u64,
}

impl Namer {
    pub(super) fn new(build: &RubyBuild, bias: u64) -> Self {
        Self {
            symbols: Symbols::new(&build.data, build.symbols.clone(), bias),
            vm: build.vm.wrapping_add(bias),
        }
    }

    pub(super) fn describe(&mut self, parts: &Parts, objects: &Objects<'_>) -> Function {
        let label = parts.text(SCRIPT_NAME).unwrap_or_else(|| {
            let name = self.symbols.name(objects, parts.facts[RUBY_FACT_ID]);
            name.unwrap_or(UNNAMED).into()
        });
        let prefix = self.prefix(parts, objects).unwrap_or_default();
        let name = match label.rsplit_once(" in ") {
            Some((block, method)) => format!("{block} in {prefix}{method}"),
            None => prefix + &label,
        };
        Function {
            name,
            file: parts.text(SCRIPT_FILE),
            lines: lines::decode(
                parts.bytes(SCRIPT_FIRST_TABLE),
                parts.bytes(SCRIPT_SECOND_TABLE),
                parts.facts[RUBY_FACT_CODE],
                parts.facts[RUBY_FACT_WORDS],
            ),
        }
    }

    /// `Cart#`, or `Cart.` for a method of the class itself. `None` for a class with no lasting name,
    /// and for the singleton class of any other object.
    fn prefix(&mut self, parts: &Parts, objects: &Objects<'_>) -> Option<String> {
        let name = match parts.text(SCRIPT_OWNER) {
            Some(sent) if objects.ruby.class_style == RUBY_CLASS_HAS_FIELDS => sent,
            // The class may be gone by now, and what was sent may be any other of its variables.
            Some(sent) => self
                .class_name(parts, objects)
                .filter(|name| *name == sent)?,
            None => self
                .class_name(parts, objects)
                .filter(|_| is_method_there(parts, objects))?,
        };
        let separator = if parts.facts[RUBY_FACT_IS_SINGLETON] == 0 {
            "#"
        } else {
            "."
        };
        // One that lies in a nameless module is called `#<Module:0x7f…>::Cart`.
        (!name.starts_with('#')).then(|| name + separator)
    }

    fn class_name(&mut self, parts: &Parts, objects: &Objects<'_>) -> Option<String> {
        let mut classes = Classes {
            objects,
            symbols: &mut self.symbols,
            vm: self.vm,
        };
        classes.name(parts.facts[RUBY_FACT_OWNER])
    }
}

/// While a method is there, so is its class.
fn is_method_there(parts: &Parts, objects: &Objects<'_>) -> bool {
    let facts = objects.method_facts(parts.facts[RUBY_FACT_METHOD]);
    facts.is_some_and(|facts| parts.facts.starts_with(&facts))
}
