// SPDX-License-Identifier: MIT OR GPL-2.0
// What HotSpot's reader shares with user space. A test checks crates/runtimes/src/hotspot/layout.rs against this file.
#pragma once
#include "../../layout.h"

enum { HOTSPOT_RUNTIME = 2 };

// The slots of an interpreter's frame, in bytes from its frame pointer (cpu/*/frame_*.hpp).
enum { HOTSPOT_SENDER_SP_FROM_FP = -8, HOTSPOT_METHOD_FROM_FP = -24 };

// The DWARF numbers of the interpreter's registers `rmethod` and `rbcp`.
#ifdef ARCH_aarch64
enum { HOTSPOT_METHOD_REGISTER = 12, HOTSPOT_BYTECODE_REGISTER = 22 };
#else
enum { HOTSPOT_METHOD_REGISTER = 3, HOTSPOT_BYTECODE_REGISTER = 13 };
#endif

// A `ContinuationEntry` is the lowest part of the frame of `Continuation.enterSpecial`, just beyond a virtual thread's
// frames. These are offsets in it, and the size of that frame (runtime/continuationEntry.hpp).
enum { HOTSPOT_ENTRY_PARENT = 8, HOTSPOT_ENTRY_CONTINUATION = 16, HOTSPOT_ENTRY_FLAGS = 32, HOTSPOT_ENTRY_FRAME = 80 };

// How one object refers to another: by its address, by 32 bits of that, or as the generational ZGC does.
enum { HOTSPOT_PLAIN_OOPS, HOTSPOT_NARROW_OOPS, HOTSPOT_COLORED_OOPS };

enum { HOTSPOT_HEAPS = 4, HOTSPOT_UNFRAMED_RANGES = 4, HOTSPOT_HEADER_BYTES = 384 };

// Some code, by its offset in the code cache.
struct hotspot_range {
  u32 start, bytes;
};

// Offsets in the header of a `CodeBlob` or an `nmethod`.
struct hotspot_fields {
  u16 name, size, frame_size, frame_complete, compile_id, stubs, original_pc, code_begin, verified_entry;
  // The last two are pointers in some releases. In the others they count from the blob, and from its code.
  u8 code_begin_is_pointer, verified_entry_is_pointer;
};

// Offsets in a `Continuation` and in a `StackChunk`, which hold a virtual thread's frames on the heap.
struct hotspot_chunks {
  u64 oop_base;
  u16 oop_style, oop_shift;
  u16 tail, parent, sp, bottom, stack, unused;
};

struct hotspot_config {
  // The parts of the code cache, in order. The map of each has a byte for each of its segments.
  u64 maps[HOTSPOT_HEAPS];
  u32 heap_starts[HOTSPOT_HEAPS];
  // The addresses of the names that all compiled methods and all blobs of vtable stubs have; 0 until we have met one.
  u64 method_name, vtable_name;
  // The address of the 32-bit count of classes that the JVM has unloaded.
  u64 unloaded_classes;
  struct hotspot_range interpreter;
  // Where the interpreter makes and takes down its frames. The first range has the entries of methods.
  struct hotspot_range unframed[HOTSPOT_UNFRAMED_RANGES];
  // The stubs that bring a virtual thread's frames back to the stack. `chunks` is filled in once these are.
  struct hotspot_range thawing;
  struct hotspot_chunks chunks;
  struct hotspot_fields fields;
  // Where a method returns to that C++ has called.
  u32 call_stub_return;
  u16 segment_bits, block_header_bytes;
  // `interpreter_frame_bcp_offset`, in bytes. The slot above it leads to the locals.
  s32 bytecode_from_fp;
};

// The kinds of item.
enum {
  // The frame runs the method `word` in the interpreter. `number` is the low half of the address of its bytecode.
  HOTSPOT_INTERPRETED = 1,
  // The same, where the bytecode is not known.
  HOTSPOT_INTERPRETED_SOMEWHERE,
  // The frame has been deoptimised, and was at `word` before.
  HOTSPOT_ORIGINAL_PC,
  // The frame is at a place that user space may not have seen, in the compiled method with the id `number`.
  HOTSPOT_COMPILE_ID,
  // The frame of a compiled method was stepped by the size `number` in place of its full size, or by a lesson.
  HOTSPOT_PARTLY_BUILT,
  HOTSPOT_TAUGHT,
  // The JVM had unloaded `number` classes. It follows the item of the first interpreted frame.
  HOTSPOT_UNLOADED,
  // The frame's callers are on the heap. Each is an item like HOTSPOT_INTERPRETED, or has its return address in `word`.
  HOTSPOT_INTERPRETED_ON_HEAP,
  HOTSPOT_COMPILED_ON_HEAP,
  // That was all of them.
  HOTSPOT_END_OF_HEAP,
};

// Something about the native frame with `index`.
struct hotspot_item {
  u16 kind, index;
  u32 number;
  u64 word;
};
