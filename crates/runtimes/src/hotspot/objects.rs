//! Objects on the Java heap, and the fields of their classes (`oops/fieldInfo.hpp`).

use super::layout::{HOTSPOT_COLORED_OOPS, HOTSPOT_NARROW_OOPS, HOTSPOT_PLAIN_OOPS, IS_ARM64};
use super::method::{constant, symbol};
use super::vm::Vm;

/// The JVM keeps fewer well-known classes than this in its list.
const MAX_KNOWN_CLASSES: u64 = 256;
const MAX_FIELDS_BYTES: u32 = 64 << 10;
/// Before Java 21 a field is six 16-bit numbers, and its offset has two bits of a tag.
const FIELD_SLOTS: usize = 6;
const TAG_BITS: u32 = 2;
/// From then on, each of these flags adds a number to a field: initialised, generic and contended.
const OPTIONAL_NUMBERS: u32 = 0b10101;
const INJECTED: u32 = 0b10;

/// How a JVM refers to its objects. The collector may move any of them while it is being read.
pub(super) struct Objects<'a> {
    vm: &'a Vm,
    pub(super) style: u16,
    pub(super) base: u64,
    pub(super) shift: u32,
}

impl<'a> Objects<'a> {
    pub(super) fn read(vm: &'a Vm) -> Option<Self> {
        let is_generational = vm.flag("ZGenerational").unwrap_or(vm.major >= 24);
        let style = if vm.flag("UseCompressedOops")? {
            HOTSPOT_NARROW_OOPS
        } else if vm.flag("UseZGC") == Some(true) && is_generational {
            HOTSPOT_COLORED_OOPS
        } else {
            HOTSPOT_PLAIN_OOPS
        };
        Some(Self {
            vm,
            style,
            base: vm.layout.get(0, "CompressedOops._base")?,
            shift: vm.layout.get::<u32>(0, "CompressedOops._shift")? % 64,
        })
    }

    /// The object that the field at `address` refers to.
    pub(super) fn reference(&self, address: u64) -> Option<u64> {
        if self.style != HOTSPOT_NARROW_OOPS {
            return self.root(address);
        }
        let narrow = self.vm.layout.memory.get::<u32>(address)?;
        (narrow != 0).then(|| self.base.wrapping_add(u64::from(narrow) << self.shift))
    }

    /// The same for a reference from outside the heap, which is never narrow.
    pub(super) fn root(&self, address: u64) -> Option<u64> {
        let word = self.vm.layout.memory.pointer(address)?;
        match self.style {
            HOTSPOT_COLORED_OOPS if IS_ARM64 => Some(word >> 16),
            // The address starts just above whichever of the bits 12 to 15 is set.
            HOTSPOT_COLORED_OOPS => word.checked_shr((word & 0xf000).trailing_zeros() + 1),
            _ => Some(word),
        }
    }

    /// The bytes of an array whose elements have `width` bytes each, unless it has more than `limit`.
    pub(super) fn array(&self, array: u64, width: usize, limit: usize) -> Option<Vec<u8>> {
        let (length_at, elements_at) = if self.vm.flag("UseCompactObjectHeaders") == Some(true) {
            (8, 12)
        } else if self.vm.flag("UseCompressedClassPointers") != Some(false) {
            (12, 16)
        } else if self.vm.major >= 23 {
            (16, 20)
        } else {
            (16, 24)
        };
        let memory = &self.vm.layout.memory;
        let length = memory.get::<u32>(array.checked_add(length_at)?)? as usize;
        let elements = array.checked_add(elements_at)?;
        (length <= limit).then(|| memory.up_to(elements, length * width))?
    }

    /// One of the classes that the JVM itself uses.
    pub(super) fn class(&self, name: &str) -> Option<u64> {
        let layout = &self.vm.layout;
        let list = layout.address(0, "vmClasses.Object")?;
        let mut classes = (0..MAX_KNOWN_CLASSES)
            .filter_map(|index| layout.memory.pointer(list.wrapping_add(8 * index)));
        classes.find(|&class| {
            let own = layout.pointer(class, "Klass._name");
            own.and_then(|own| symbol(layout, own)).as_deref() == Some(name)
        })
    }

    /// Where the objects of `class` have its own field `name`.
    pub(super) fn field_offset(&self, class: u64, name: &str) -> Option<u64> {
        let layout = &self.vm.layout;
        let pool = layout.pointer(class, "InstanceKlass._constants")?;
        let fields = match layout.pointer(class, "InstanceKlass._fieldinfo_stream") {
            Some(stream) => self.fields_in_stream(&self.metadata_array(stream, 1)?)?,
            None => {
                let array = layout.pointer(class, "InstanceKlass._fields")?;
                fields_in_array(&self.metadata_array(array, 2)?)
            }
        };
        let is_named = |index| constant(layout, pool, index).as_deref() == Some(name);
        let (_, offset) = fields.into_iter().find(|&(index, _)| is_named(index))?;
        Some(offset.into())
    }

    /// The elements of an `Array<u1>` or an `Array<u2>`, which follow its length.
    fn metadata_array(&self, array: u64, width: u32) -> Option<Vec<u8>> {
        let memory = &self.vm.layout.memory;
        let bytes = memory.get::<u32>(array)?.saturating_mul(width);
        memory.up_to(array.checked_add(4)?, bytes.min(MAX_FIELDS_BYTES) as usize)
    }

    /// The index of each field's name in the constant pool, and its offset.
    fn fields_in_stream(&self, mut stream: &[u8]) -> Option<Vec<(u16, u32)>> {
        let mut next = || self.vm.take_number(&mut stream);
        let [count, _injected] = [next()?, next()?];
        let mut fields = Vec::new();
        for _ in 0..count {
            let [name, _signature, offset, _access, flags] =
                [next()?, next()?, next()?, next()?, next()?];
            for _ in 0..(flags & OPTIONAL_NUMBERS).count_ones() {
                next()?;
            }
            if flags & INJECTED == 0 {
                fields.push((name as u16, offset));
            }
        }
        Some(fields)
    }
}

fn fields_in_array(bytes: &[u8]) -> Vec<(u16, u32)> {
    let mut fields = Vec::new();
    for field in bytes.chunks_exact(2 * FIELD_SLOTS) {
        let [_access, name, _signature, _value, low, high]: [u16; FIELD_SLOTS] =
            bytemuck::pod_read_unaligned(field);
        fields.push((name, (u32::from(high) << 16 | u32::from(low)) >> TAG_BITS));
    }
    fields
}
