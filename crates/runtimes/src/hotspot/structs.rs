//! The tables in which HotSpot describes its own structures for debuggers
//! (`runtime/vmStructs.hpp`).

use rustc_hash::FxHashMap;
use unspool_elf::Dynamic;

use unspool_linux::process_memory::{ProcessMemory, field};

/// The tables have about a thousand entries, of at most this size.
const MAX_ENTRIES: usize = 4096;
const MAX_ENTRY_BYTES: u64 = 256;

const TYPES: [&str; 21] = [
    "AbstractInterpreter",
    "Abstract_VM_Version",
    "CodeBlob",
    "CodeCache",
    "CodeHeap",
    "CompiledMethod",
    "ConstMethod",
    "ConstantPool",
    "GrowableArray<int>",
    "GrowableArrayBase",
    "HeapBlock",
    "HeapBlock::Header",
    "JVMFlag",
    "Klass",
    "Method",
    "PcDesc",
    "StubQueue",
    "StubRoutines",
    "Symbol",
    "VirtualSpace",
    "nmethod",
];

/// What we cannot do without. A release must have all names of one alternative in each line.
const REQUIRED: [&str; 15] = [
    "AbstractInterpreter._code StubQueue._stub_buffer StubQueue._buffer_limit Abstract_VM_Version._vm_major_version",
    "CodeCache._low_bound CodeCache._high_bound CodeCache._heaps GrowableArray<int>._data GrowableArrayBase._len",
    "CodeHeap._memory CodeHeap._segmap CodeHeap._log2_segment_size VirtualSpace._low VirtualSpace._high_boundary",
    "JVMFlag JVMFlag.numFlags JVMFlag.flags JVMFlag._name JVMFlag._addr",
    "HeapBlock HeapBlock::Header._used CodeBlob._size CodeBlob._name CodeBlob._frame_size",
    "CodeBlob._code_begin | CodeBlob._code_offset",
    "nmethod._method | CompiledMethod._method",
    "nmethod._stub_offset",
    "nmethod._compile_id nmethod._scopes_pcs_offset PcDesc PcDesc._pc_offset PcDesc._scope_decode_offset",
    "nmethod._dependencies_offset CompiledMethod._scopes_data_begin | nmethod._immutable_data nmethod._scopes_data_offset",
    "nmethod._metadata_offset | CodeBlob._mutable_data CodeBlob._relocation_size",
    "Method._constMethod ConstMethod ConstMethod._constants ConstMethod._name_index ConstMethod._code_size",
    "ConstMethod._flags | ConstMethod._flags._flags",
    "ConstantPool ConstantPool._pool_holder Klass._name",
    "Symbol._length Symbol._body",
];

/// The addresses of the variables that lead to the tables. Each has its start, the size of an
/// entry, and then where in an entry each column is.
#[derive(Clone, Copy)]
pub(super) struct Exports {
    fields: [u64; 7],
    types: [u64; 4],
}

impl Exports {
    pub(super) fn find(tags: &Dynamic<'_>) -> Option<Self> {
        fn all<const N: usize>(
            tags: &Dynamic<'_>,
            table: &str,
            names: [&str; N],
        ) -> Option<[u64; N]> {
            let addresses = names
                .iter()
                .map(|name| Some(tags.export(&format!("gHotSpotVM{table}{name}"))?.start));
            addresses.collect::<Option<Vec<_>>>()?.try_into().ok()
        }
        let (stride, owner) = ("EntryArrayStride", "EntryTypeNameOffset");
        let fields = [
            "s",
            stride,
            owner,
            "EntryFieldNameOffset",
            "EntryIsStaticOffset",
            "EntryOffsetOffset",
            "EntryAddressOffset",
        ];
        Some(Self {
            fields: all(tags, "Struct", fields)?,
            types: all(tags, "Type", ["s", stride, owner, "EntrySizeOffset"])?,
        })
    }
}

/// By `Type.field`, an offset or a static field's address; by `Type`, its size.
pub(super) struct Structs(FxHashMap<String, u64>);

impl Structs {
    pub(super) fn read(memory: &ProcessMemory, exports: &Exports, bias: u64) -> Option<Self> {
        let value = |address: u64| memory.get::<u64>(address.wrapping_add(bias));
        let mut type_names = FxHashMap::default();
        // The entries of the types that we use, with each one's name.
        let mut entries = |start: u64, stride: u64, owner: u64| {
            let (stride, owner) = (
                value(stride).filter(|stride| (1..MAX_ENTRY_BYTES).contains(stride))?,
                value(owner)?,
            );
            let bytes = memory.up_to(value(start)?, MAX_ENTRIES * stride as usize)?;
            let named = bytes.chunks_exact(stride as usize).map_while(|entry| {
                let name = field::<u64>(entry, owner).filter(|&name| name != 0)?;
                let known = || {
                    memory
                        .c_string(name)
                        .and_then(|name| TYPES.into_iter().find(|known| *known == name))
                };
                Some(
                    type_names
                        .entry(name)
                        .or_insert_with(known)
                        .map(|name| (name, entry.to_vec())),
                )
            });
            Some(named.flatten().collect::<Vec<_>>())
        };
        let mut all = FxHashMap::default();
        let [start, stride, owner, columns @ ..] = exports.fields;
        let [name, is_static, offset, address] = columns.map(value);
        for (owner, entry) in entries(start, stride, owner)? {
            let place = if field::<u32>(&entry, is_static?)? != 0 {
                address?
            } else {
                offset?
            };
            all.insert(
                format!("{owner}.{}", memory.c_string(field(&entry, name?)?)?),
                field(&entry, place)?,
            );
        }
        let [start, stride, owner, size] = exports.types;
        for (name, entry) in entries(start, stride, owner)? {
            all.insert(name.into(), field(&entry, value(size)?)?);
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
