//! What comes before the name of a method: `Cart#`, or `Cart.` for one of the class itself.

use super::build::ClassLayout;
use super::objects::Objects;
use super::symbols::Symbols;

const TYPE_CLASS: u64 = 2;
const TYPE_MODULE: u64 = 3;
/// No more of a class's instance variables than this are searched.
const MAX_VARIABLES: u64 = 256;

/// In 3.1: `RClass.ptr`, its `iv_tbl`, and the fields of an `st_table` and of an entry in that.
const CLASS_EXTENSION: u64 = 24;
const EXTENSION_TABLE: u64 = 8;
const TABLE_FIRST: u64 = 32;
const TABLE_END: u64 = 40;
const TABLE_ENTRIES: u64 = 48;
const ENTRY_BYTES: u64 = 24;
const ENTRY_KEY: u64 = 8;
const ENTRY_VALUE: u64 = 16;

/// In 3.2: a class's `iv_ptr`, and the fields of an `rb_shape_t`.
const CLASS_VARIABLES: u64 = 32;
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
    pub(super) layout: ClassLayout,
    pub(super) singleton: u64,
    pub(super) bias: u64,
}

impl Classes<'_> {
    /// `None` for a class with no lasting name, and for the singleton class of any other object.
    pub(super) fn prefix(&mut self, owner: u64) -> Option<String> {
        let flags = self.objects.flags(owner, TYPE_CLASS);
        if flags.is_none_or(|flags| flags & self.singleton == 0) {
            return Some(self.name(owner)? + "#");
        }
        let attached = match self.layout {
            ClassLayout::Fields { attached, .. } => self.objects.word(owner, attached),
            _ => self.variable(owner, "__attached__"),
        };
        Some(self.name(attached?)? + ".")
    }

    fn name(&mut self, class: u64) -> Option<String> {
        let objects = self.objects;
        objects
            .flags(class, TYPE_CLASS)
            .or(objects.flags(class, TYPE_MODULE))?;
        let name = match self.layout {
            ClassLayout::Fields { name, .. } => objects.word(class, name),
            _ => self.variable(class, "__classpath__"),
        };
        // One that lies in a nameless module is called `#<Module:0x7f…>::Cart`.
        objects.string(name?).filter(|name| !name.starts_with('#'))
    }

    fn variable(&mut self, class: u64, name: &str) -> Option<u64> {
        match self.layout {
            ClassLayout::Shapes(vm) => self.variable_by_shape(class, name, vm),
            _ => self.variable_in_table(class, name),
        }
    }

    fn variable_in_table(&mut self, class: u64, name: &str) -> Option<u64> {
        let objects = self.objects;
        let table = objects.word(objects.word(class, CLASS_EXTENSION)?, EXTENSION_TABLE)?;
        let entries = objects.word(table, TABLE_ENTRIES)?;
        let end = objects.word(table, TABLE_END)?.min(MAX_VARIABLES);
        for index in objects.word(table, TABLE_FIRST)?..end {
            let entry = entries.wrapping_add(index * ENTRY_BYTES);
            if self.symbols.name(objects, objects.word(entry, ENTRY_KEY)?) == Some(name) {
                return objects.word(entry, ENTRY_VALUE);
            }
        }
        None
    }

    /// Each shape adds one variable to those of its parent.
    fn variable_by_shape(&mut self, class: u64, name: &str, vm: u64) -> Option<u64> {
        let objects = self.objects;
        let shapes = self.shape_list(objects.word(vm, self.bias)?)?;
        let mut id = (objects.word(class, 0)? >> 32) as u32;
        for _ in 0..MAX_VARIABLES {
            let shape = shapes.wrapping_add(u64::from(id) * SHAPE_BYTES);
            if self.symbols.name(objects, objects.word(shape, SHAPE_NAME)?) == Some(name) {
                let count = objects.word(shape, SHAPE_VARIABLES)? as u32;
                let variables = objects.word(class, CLASS_VARIABLES)?;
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
