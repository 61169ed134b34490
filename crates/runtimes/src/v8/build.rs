//! Where one build of V8 keeps things. It exports most of that as constants for debuggers
//! (`tools/gen-postmortem-metadata.py`), and the rest is from its headers.

use std::ops::RangeInclusive;

use memchr::memmem;
use unspool_elf::{Dynamic, Elf, VirtualAddress};

use super::layout::Config;
use crate::memory::field;
use unspool_unwind::HOST;

/// Those of Node 20 to 26.
const MAJORS: RangeInclusive<u32> = 11..=14;

/// How the table of the bytecodes' sizes starts: two prefixes, and then breakpoints with more and
/// more operands. Within 256 bytes the same follows for operands that are twice as wide.
const NARROW_SIZES: [u8; 9] = [1, 1, 1, 1, 1, 2, 3, 4, 5];
const WIDE_SIZES: [u8; 9] = [1, 1, 1, 1, 1, 3, 5, 7, 9];
const MAX_BYTECODES: usize = 256;
const SEARCH_BLOCK: u64 = 256 << 10;

/// Offsets are from where an object lies.
pub(super) struct Release {
    pub(super) major: u32,
    pub(super) config: Config,
    pub(super) types: Types,
    pub(super) function_context: u16,
    pub(super) shared_name: u16,
    pub(super) bytecode_data: u16,
    pub(super) bytecode_positions: u16,
    pub(super) code: CodeFields,
    /// The index of a `ScopeInfo`'s first slot after those that all have.
    pub(super) scope_variables: u16,
    /// Indices into the `DeoptimizationData` of optimised code.
    pub(super) deopt_function: u16,
    pub(super) deopt_literals: u16,
    pub(super) deopt_inlinings: u16,
    /// Values of `CodeKind`. Those above `baseline` are of optimised code.
    pub(super) baseline_kind: u32,
    pub(super) regexp_kind: u32,
    /// For each of the three widths of operands, the size of each bytecode. Empty if not found.
    pub(super) bytecode_sizes: Vec<u8>,
}

pub(super) struct CodeFields {
    /// For baseline code, these two are its bytecode and a table of that.
    pub(super) deopt_data: u16,
    pub(super) positions: u16,
    pub(super) start: u16,
    /// The size of the header before its instructions.
    pub(super) header: u16,
    pub(super) flags: u16,
    pub(super) size: u16,
}

/// Values of `InstanceType`.
pub(super) struct Types {
    pub(super) first_non_string: u16,
    pub(super) bytecode: u16,
    pub(super) code: u16,
    pub(super) scope_info: u16,
    pub(super) script: u16,
    pub(super) shared: u16,
    pub(super) regexp: u16,
    pub(super) wasm_module: u16,
    pub(super) wasm_instance: Option<u16>,
}

impl Release {
    /// The error names a build that we cannot read.
    pub(super) fn examine(file: &Elf, exports: &Dynamic<'_>) -> Result<Self, String> {
        let number = |name: &str| {
            let address = VirtualAddress(exports.export(name)?.start);
            // A constant that is 0 may have no bytes in the file.
            let bytes = file.read_up_to(address, 4).unwrap_or_default();
            Some(field::<u32>(&bytes, 0).unwrap_or(0))
        };
        // v8::internal::Version::major_
        let major = number("_ZN2v88internal7Version6major_E").ok_or("this build of V8")?;
        if !MAJORS.contains(&major) {
            return Err(format!("V8 {major}"));
        }
        let constant = |name: &str| number(&format!("v8dbg_{name}"))?.try_into().ok();
        let mut release = Self::of(major, constant).ok_or(format!("this build of V8 {major}"))?;
        release.bytecode_sizes = find_bytecode_sizes(file).unwrap_or_default();
        Ok(release)
    }

    fn of(major: u32, constant: impl Fn(&str) -> Option<u16>) -> Option<Self> {
        // A browser's build has pointers of 32 bits.
        constant("TaggedSize").filter(|&size| size == 8)?;
        let either = |one, other| constant(one).or_else(|| constant(other));
        let marker = |name| constant(name)?.checked_mul(2);
        let interpreted_kind = u32::from(constant("CodeKindInterpretedFunction")?);
        let is_oldest = major == 11;
        Some(Self {
            major,
            config: Config {
                function_shared: constant("class_JSFunction__shared__SharedFunctionInfo")?,
                shared_script: either(
                    "class_SharedFunctionInfo__script__Tagged_HeapObject_",
                    "class_SharedFunctionInfo__script_or_debug_info__HeapObject",
                )?,
                wasm_marker: marker("frametype_WasmFrame")?,
                regexp_marker: marker("frametype_IrregexpFrame")?,
                bytecode_register: constant("InterpreterBytecodeArrayRegister")?,
                offset_register: constant("InterpreterBytecodeOffsetRegister")?,
                // x1 and rdi. V8 exports the latter by another number than DWARF's.
                function_register: if HOST.has_link_register { 1 } else { 5 },
                popped_bytes: if HOST.has_link_register { 16 } else { 8 },
            },
            types: Types {
                first_non_string: constant("FirstNonstringType")?,
                bytecode: constant("type_BytecodeArray__BYTECODE_ARRAY_TYPE")?,
                code: constant("type_Code__CODE_TYPE")?,
                scope_info: constant("type_ScopeInfo__SCOPE_INFO_TYPE")?,
                script: constant("type_Script__SCRIPT_TYPE")?,
                shared: constant("type_SharedFunctionInfo__SHARED_FUNCTION_INFO_TYPE")?,
                regexp: constant("type_JSRegExp__JS_REG_EXP_TYPE")?,
                wasm_module: constant("type_WasmModuleObject__WASM_MODULE_OBJECT_TYPE")?,
                wasm_instance: constant("type_WasmInstanceObject__WASM_INSTANCE_OBJECT_TYPE"),
            },
            function_context: constant("class_JSFunction__context__Context")?,
            shared_name: if major >= 13 { 24 } else { 16 },
            bytecode_data: constant("class_BytecodeArray__data__uintptr_t")?,
            bytecode_positions: if is_oldest { 32 } else { 24 },
            code: CodeFields {
                deopt_data: if is_oldest { 16 } else { 8 },
                positions: if is_oldest { 24 } else { 16 },
                start: constant("class_Code__instruction_start__Address").unwrap_or(40),
                header: constant("class_InstructionStream__instruction_start__uintptr_t")?,
                flags: constant("class_Code__flags__uint32_t").unwrap_or(48),
                size: constant("class_Code__instruction_size__int").unwrap_or(56),
            },
            scope_variables: constant("scopeinfo_idx_first_vars")?,
            deopt_function: either(
                "DeoptimizationDataSharedFunctionInfoIndex",
                "DeoptimizationDataWrappedSharedFunctionInfoIndex",
            )?,
            deopt_literals: constant("DeoptimizationDataLiteralArrayIndex")?,
            deopt_inlinings: constant("DeoptimizationDataInliningPositionsIndex")?,
            baseline_kind: constant("CodeKindBaseline")?.into(),
            // Six kinds lie between the two. V8 11 had one more.
            regexp_kind: interpreted_kind.checked_sub(if is_oldest { 7 } else { 6 })?,
            bytecode_sizes: Vec::new(),
        })
    }
}

/// `Bytecodes::kBytecodeSizes`, which is exported only by some releases.
fn find_bytecode_sizes(file: &Elf) -> Option<Vec<u8>> {
    let constants = file.section(".rodata")?.addresses();
    let finder = memmem::Finder::new(&NARROW_SIZES);
    for start in constants.step_by(SEARCH_BLOCK as usize) {
        let length = SEARCH_BLOCK + 3 * MAX_BYTECODES as u64;
        let block = file.read_up_to(VirtualAddress(start), length).ok()?;
        for position in finder.find_iter(&block) {
            let table = &block[position..];
            let mut counts = NARROW_SIZES.len()..=MAX_BYTECODES;
            let is_count = |&count: &usize| table.get(count..count + 9) == Some(&WIDE_SIZES);
            if let Some(all) = counts
                .find(is_count)
                .and_then(|count| table.get(..3 * count))
            {
                return Some(all.to_vec());
            }
        }
    }
    None
}
