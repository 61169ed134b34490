//! Reads the name of a class.

use super::layout::{
    RUBY_CLASS_EXTENSION, RUBY_CLASS_HAS_FIELDS, RUBY_CLASS_HAS_TABLE, RUBY_CLASS_VARIABLES,
    RUBY_ENTRY_VALUE, RUBY_EXTENSION_TABLE, RUBY_TABLE_ENTRIES, RUBY_TYPE_CLASS, RUBY_TYPE_MODULE,
};
use super::objects::Objects;
use super::symbols::Symbols;

/// No more of a class's instance variables than this are searched.
const MAX_VARIABLES: u64 = 256;

/// In 3.1: the fields of an `st_table` and of an entry in that.
const TABLE_FIRST: u64 = 32;
const TABLE_END: u64 = 40;
const ENTRY_BYTES: u64 = 24;
const ENTRY_KEY: u64 = 8;

/// In 3.2: the fields of an `rb_shape_t`.
const SHAPE_BYTES: u64 = 32;
const SHAPE_NAME: u64 = 8;
const SHAPE_VARIABLES: u64 = 16;
const SHAPE_PARENT: u64 = 28;
const NO_SHAPE: u32 = u32::MAX;
/// `shape_list` is within this much of the start of an `rb_vm_t`.
const SEARCHED_VM_BYTES: u64 = 1024;

pub(super) struct Classes<'a> {
    pub(super) objects: &'a Objects<'a>,
    pub(super) symbols: &'a mut Symbols,
    /// The address of `ruby_current_vm_ptr`.
    pub(super) vm: u64,
}

impl Classes<'_> {
    /// The name of a class or a module, or of the one whose singleton class `owner` is.
    pub(super) fn name(&mut self, mut owner: u64) -> Option<String> {
        let objects = self.objects;
        if objects.is_singleton(owner) {
            owner = self.field(owner, objects.ruby.class_attached, "__attached__")?;
        }
        objects
            .flags(owner, RUBY_TYPE_CLASS)
            .or(objects.flags(owner, RUBY_TYPE_MODULE))?;
        objects.string(self.field(owner, objects.ruby.class_name, "__classpath__")?)
    }

    fn field(&mut self, class: u64, offset: u16, variable: &str) -> Option<u64> {
        match self.objects.ruby.class_style {
            RUBY_CLASS_HAS_FIELDS => self.objects.word(class, offset.into()),
            RUBY_CLASS_HAS_TABLE => self.variable_in_table(class, variable),
            _ => self.variable_by_shape(class, variable),
        }
    }

    fn variable_in_table(&mut self, class: u64, name: &str) -> Option<u64> {
        let objects = self.objects;
        let table = objects.word(
            objects.word(class, RUBY_CLASS_EXTENSION)?,
            RUBY_EXTENSION_TABLE,
        )?;
        let entries = objects.word(table, RUBY_TABLE_ENTRIES)?;
        let end = objects.word(table, TABLE_END)?.min(MAX_VARIABLES);
        for index in objects.word(table, TABLE_FIRST)?..end {
            let entry = entries.wrapping_add(index * ENTRY_BYTES);
            if self.symbols.name(objects, objects.word(entry, ENTRY_KEY)?) == Some(name) {
                return objects.word(entry, RUBY_ENTRY_VALUE);
            }
        }
        None
    }

    /// Each shape adds one variable to those of its parent.
    fn variable_by_shape(&mut self, class: u64, name: &str) -> Option<u64> {
        let objects = self.objects;
        let shapes = self.shape_list(objects.word(self.vm, 0)?)?;
        let mut id = (objects.word(class, 0)? >> 32) as u32;
        for _ in 0..MAX_VARIABLES {
            let shape = shapes.wrapping_add(u64::from(id) * SHAPE_BYTES);
            if self.symbols.name(objects, objects.word(shape, SHAPE_NAME)?) == Some(name) {
                let count = objects.word(shape, SHAPE_VARIABLES)? as u32;
                let variables = objects.word(class, RUBY_CLASS_VARIABLES)?;
                return objects.word(variables, 8 * u64::from(count.checked_sub(1)?));
            }
            id = self.parent_of(shape).filter(|&id| id != NO_SHAPE)?;
        }
        None
    }

    fn parent_of(&self, shape: u64) -> Option<u32> {
        self.objects.memory.get(shape.wrapping_add(SHAPE_PARENT))
    }

    /// Its offset depends on the C library's types. It is followed by the root shape, which is its
    /// first.
    fn shape_list(&self, vm: u64) -> Option<u64> {
        for offset in (0..SEARCHED_VM_BYTES).step_by(8) {
            let list = self.objects.word(vm, offset)?;
            if self.objects.word(vm, offset + 8)? == list && self.parent_of(list) == Some(NO_SHAPE)
            {
                return Some(list);
            }
        }
        None
    }
}
