//! The tables in which HotSpot describes its own structures for debuggers
//! (`runtime/vmStructs.hpp`).

use std::rc::Rc;

use bytemuck::Pod;
use rustc_hash::FxHashMap;
use unspool_elf::Dynamic;

use crate::memory::{TargetMemory, field};

/// The tables have about a thousand entries, of at most this size.
const MAX_ENTRIES: usize = 4096;
const MAX_ENTRY_BYTES: u64 = 256;

/// The types whose entries we keep.
const TYPES: &str = "AbstractInterpreter Abstract_VM_Version CodeBlob CodeCache CodeHeap \
    CollectedHeap PerfDataEntry PerfDataPrologue PerfMemory \
    CompiledMethod CompressedOops ConstMethod ConstantPool Flag GenericGrowableArray \
    GrowableArray<int> GrowableArrayBase HeapBlock HeapBlock::Header InstanceKlass \
    InterpreterCodelet JVMFlag JavaThread Klass Method OSThread PcDesc StubQueue StubRoutines \
    Symbol SystemDictionary Thread Threads ThreadsList ThreadsSMRSupport Universe VirtualSpace \
    nmethod vmClasses";

/// How names start in some releases, and how we spell those.
const SPELLINGS: &[(&str, &str)] = &[
    ("CompiledMethod.", "nmethod."),
    ("CompressedOops._narrow_oop.", "CompressedOops."),
    ("Universe._narrow_oop.", "CompressedOops."),
    ("ConstMethod._flags._flags", "ConstMethod._flags"),
    ("Flag", "JVMFlag"),
    ("GenericGrowableArray", "GrowableArrayBase"),
    ("JavaThread._osthread", "Thread._osthread"),
    (
        "SystemDictionary._well_known_klasses[SystemDictionary::Object_klass_knum]",
        "vmClasses.Object",
    ),
    (
        "vmClasses._klasses[static_cast<int>(vmClassID::Object_klass_knum)]",
        "vmClasses.Object",
    ),
];

/// What we cannot do without. A release must have all names of one alternative in each line.
const REQUIRED: &[&str] = &[
    "AbstractInterpreter._code StubQueue._stub_buffer StubQueue._buffer_limit StubQueue._queue_end StubQueue._number_of_stubs",
    "InterpreterCodelet._size InterpreterCodelet._description InterpreterCodelet._bytecode",
    "Abstract_VM_Version._vm_major_version StubRoutines._call_stub_return_address",
    "CodeCache._heaps GrowableArray<int>._data GrowableArrayBase._len | CodeCache._heap",
    "CodeHeap._memory CodeHeap._segmap CodeHeap._log2_segment_size VirtualSpace._low VirtualSpace._high_boundary",
    "JVMFlag JVMFlag.numFlags JVMFlag.flags JVMFlag._name JVMFlag._addr",
    "HeapBlock HeapBlock::Header._used CodeBlob._size CodeBlob._name CodeBlob._frame_size CodeBlob._frame_complete_offset",
    "CodeBlob._code_begin | CodeBlob._code_offset",
    "nmethod._verified_entry_point | nmethod._verified_entry_offset",
    "nmethod._method nmethod._stub_offset nmethod._exception_offset nmethod._orig_pc_offset",
    "nmethod._compile_id nmethod._scopes_pcs_offset PcDesc PcDesc._pc_offset PcDesc._scope_decode_offset",
    "nmethod._dependencies_offset | nmethod._immutable_data",
    "nmethod._scopes_data_begin | nmethod._scopes_data_offset",
    "nmethod._metadata_offset | CodeBlob._mutable_data CodeBlob._relocation_size",
    "Method._constMethod ConstMethod ConstMethod._constants ConstMethod._name_index ConstMethod._code_size ConstMethod._flags",
    "ConstantPool ConstantPool._pool_holder Klass._name",
    "Symbol._length Symbol._body",
];

/// The link-time addresses of the variables that lead to the two tables.
#[derive(Clone, Copy)]
pub(super) struct Exports {
    /// The table of fields, and where in an entry each of its columns is.
    fields: Table,
    field_name: u64,
    is_static: u64,
    offset: u64,
    address: u64,
    /// The same for the table of types.
    types: Table,
    size: u64,
}

/// The variables that hold a table's address, the size of an entry, and where in an entry the name
/// of a type is.
#[derive(Clone, Copy)]
struct Table {
    start: u64,
    stride: u64,
    type_name: u64,
}

impl Exports {
    pub(super) fn find(exports: &Dynamic<'_>) -> Option<Self> {
        let address = |name: &str| Some(exports.export(name)?.start);
        Some(Self {
            fields: Table {
                start: address("gHotSpotVMStructs")?,
                stride: address("gHotSpotVMStructEntryArrayStride")?,
                type_name: address("gHotSpotVMStructEntryTypeNameOffset")?,
            },
            field_name: address("gHotSpotVMStructEntryFieldNameOffset")?,
            is_static: address("gHotSpotVMStructEntryIsStaticOffset")?,
            offset: address("gHotSpotVMStructEntryOffsetOffset")?,
            address: address("gHotSpotVMStructEntryAddressOffset")?,
            types: Table {
                start: address("gHotSpotVMTypes")?,
                stride: address("gHotSpotVMTypeEntryArrayStride")?,
                type_name: address("gHotSpotVMTypeEntryTypeNameOffset")?,
            },
            size: address("gHotSpotVMTypeEntrySizeOffset")?,
        })
    }
}

struct TableReader<'a> {
    memory: &'a dyn TargetMemory,
    bias: u64,
    /// By the address of a type's name, which of [`TYPES`] it is. Many entries share each name.
    type_names: FxHashMap<u64, Option<&'static str>>,
}

/// An entry for one of [`TYPES`].
struct Entry {
    type_name: &'static str,
    bytes: Vec<u8>,
}

impl TableReader<'_> {
    fn variable(&self, link_time_address: u64) -> Option<u64> {
        self.memory.get(link_time_address.wrapping_add(self.bias))
    }

    fn entries(&mut self, table: Table) -> Option<Vec<Entry>> {
        let stride = self.variable(table.stride)?;
        if !(1..MAX_ENTRY_BYTES).contains(&stride) {
            return None;
        }
        let name_column = self.variable(table.type_name)?;
        let start = self.variable(table.start)?;
        let all = self.memory.up_to(start, MAX_ENTRIES * stride as usize)?;
        let mut entries = Vec::new();
        for bytes in all.chunks_exact(stride as usize) {
            // The table ends with an entry that has no name.
            let Some(name @ 1..) = field::<u64>(bytes, name_column) else {
                break;
            };
            if let Some(type_name) = self.known_type(name) {
                let bytes = bytes.to_vec();
                entries.push(Entry { type_name, bytes });
            }
        }
        Some(entries)
    }

    fn known_type(&mut self, address: u64) -> Option<&'static str> {
        *self.type_names.entry(address).or_insert_with(|| {
            let name = self.memory.c_string(address)?;
            TYPES.split_whitespace().find(|known| *known == name)
        })
    }
}

/// By `Type.field`, an offset or a static field's address; by `Type`, its size.
pub(super) struct Structs(FxHashMap<String, u64>);

impl Structs {
    pub(super) fn read(memory: &dyn TargetMemory, exports: &Exports, bias: u64) -> Option<Self> {
        let mut reader = TableReader {
            memory,
            bias,
            type_names: FxHashMap::default(),
        };
        let name_column = reader.variable(exports.field_name)?;
        let is_static_column = reader.variable(exports.is_static)?;
        let offset_column = reader.variable(exports.offset)?;
        let address_column = reader.variable(exports.address)?;
        let size_column = reader.variable(exports.size)?;

        let mut all = FxHashMap::default();
        for Entry { type_name, bytes } in reader.entries(exports.fields)? {
            let name = memory.c_string(field(&bytes, name_column)?)?;
            let column = match field::<u32>(&bytes, is_static_column)? {
                0 => offset_column,
                _ => address_column,
            };
            all.insert(
                respell(format!("{type_name}.{name}")),
                field(&bytes, column)?,
            );
        }
        for Entry { type_name, bytes } in reader.entries(exports.types)? {
            all.insert(respell(type_name.into()), field(&bytes, size_column)?);
        }
        // The tables are filled in as the library is initialised.
        all.contains_key("CodeBlob").then_some(Self(all))
    }

    /// Whether the tables describe all that we read.
    pub(super) fn are_understood(&self) -> bool {
        let has_all = |names: &str| {
            names
                .split_whitespace()
                .all(|name| self.0.contains_key(name))
        };
        REQUIRED.iter().all(|line| line.split('|').any(has_all))
    }

    pub(super) fn get(&self, name: &str) -> Option<u64> {
        self.0.get(name).copied()
    }
}

fn respell(name: String) -> String {
    for (theirs, ours) in SPELLINGS {
        if let Some(rest) = name.strip_prefix(theirs) {
            return format!("{ours}{rest}");
        }
    }
    name
}

/// A JVM's memory, with the means to find a field in it by its name.
#[derive(Clone)]
pub(super) struct Layout {
    pub(super) memory: Rc<dyn TargetMemory>,
    pub(super) structs: Rc<Structs>,
}

impl Layout {
    /// The address of the field `name` in the structure at `base`, which is 0 for a static one.
    pub(super) fn address(&self, base: u64, name: &str) -> Option<u64> {
        Some(base.wrapping_add(self.structs.get(name)?))
    }

    /// The value of such a field.
    pub(super) fn get<T: Pod>(&self, base: u64, name: &str) -> Option<T> {
        self.memory.get(self.address(base, name)?)
    }

    /// The value of such a field, unless it is null.
    pub(super) fn pointer(&self, base: u64, name: &str) -> Option<u64> {
        self.memory.pointer(self.address(base, name)?)
    }

    /// The field `name` of a structure that has been read.
    pub(super) fn field<T: Pod>(&self, bytes: &[u8], name: &str) -> Option<T> {
        field(bytes, self.structs.get(name)?)
    }

    /// Whether the JVM has begun to make its interpreter, long after filling in its tables.
    pub(super) fn has_started(&self) -> bool {
        self.pointer(0, "AbstractInterpreter._code").is_some()
    }

    /// The release of Java, for a JVM whose structures need not be understood.
    pub(super) fn major(&self) -> Option<u32> {
        let own: u32 = self.get(0, "Abstract_VM_Version._vm_major_version")?;
        // Up to Java 8, which had one code heap, HotSpot's numbers were 17 ahead.
        match self.structs.get("CodeCache._heap") {
            Some(_) => Some(own.saturating_sub(17)),
            None => Some(own),
        }
    }
}
