//! Names a function as Ruby does from 3.4: `Cart#total`, `Cart.load`, `block in Cart#total`.

use super::build::{ClassLayout, RubyBuild};
use super::classes::Classes;
use super::layout::{
    RUBY_DEFINITION_SERIAL, RUBY_FACT_ID, RUBY_FACT_METHOD, RUBY_FACT_OWNER, RUBY_FACT_SERIAL,
    RUBY_METHOD_DEFINITION, RUBY_METHOD_OWNER,
};
use super::lines;
use super::objects::Objects;
use super::symbols::Symbols;
use crate::script::layout::{SCRIPT_FILE, SCRIPT_FIRST_TABLE, SCRIPT_NAME, SCRIPT_SECOND_TABLE};
use crate::script::{Function, Parts};

/// What a method written in C is called if its process has gone before its name could be read.
const UNNAMED: &str = "<C method>";

pub(super) struct Namer {
    symbols: Symbols,
    classes: ClassLayout,
    singleton: u64,
    bias: u64,
}

impl Namer {
    pub(super) fn new(build: &RubyBuild, bias: u64) -> Self {
        Self {
            symbols: Symbols::new(&build.data, build.symbols.clone(), bias),
            classes: build.classes,
            singleton: build.singleton,
            bias,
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
            ),
        }
    }

    fn prefix(&mut self, parts: &Parts, objects: &Objects<'_>) -> Option<String> {
        let (method, owner) = (parts.facts[RUBY_FACT_METHOD], parts.facts[RUBY_FACT_OWNER]);
        let mut classes = Classes {
            objects,
            symbols: &mut self.symbols,
            layout: self.classes,
            singleton: self.singleton,
            bias: self.bias,
        };
        let prefix = classes.prefix(owner)?;
        // While the method is there, so is its class, and no other has taken that one's place.
        let definition = objects.word(method, RUBY_METHOD_DEFINITION)?;
        let is_there = objects.word(method, RUBY_METHOD_OWNER)? == owner
            && objects.word(definition, RUBY_DEFINITION_SERIAL)? == parts.facts[RUBY_FACT_SERIAL];
        is_there.then_some(prefix)
    }
}
