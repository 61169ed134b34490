// SPDX-License-Identifier: MIT OR GPL-2.0
// Reads the frames of CPython's current thread. crates/sampler/src/runtime/python gives the offsets, and puts the
// frames among the native ones.
//
// A frame is sent as a key and an instruction's offset. The key is a hash of the code object as it is at this moment,
// and the first use of a key sends the object's texts, so no name is ever read from memory that may have been freed.
#pragma once
#include "python_threads.h"
#include "python_throw.h"

enum {
  // From co_firstlineno to the line table. None of these changes while the object lives.
  CODE_WORDS_HASHED = 12,
  TEXT_HEAD_BYTES = 64,
  // An empty bytes object, rounded up to what its allocator gives.
  SHORTEST_TEXT = 40,
  TEXT_PEEK_BYTES = 128,
  TEXT_WORDS_HASHED = 10,
  PYTHON_STEPS_PER_ROUND = 48,
  // Enough for the deepest stack, the longest search for thread states, and some changes between the two.
  PYTHON_ROUNDS = 128,
};

// Finds the bytes of a string or a bytes object whose head is in `scratch`. A string that is not compact has none.
INLINE void measure_text(struct reading *reading, u32 which) {
  const struct python *python = &reading->request.python;
  u64 length = word_in(reading->scratch, python->text_length), start = python->bytes_data, width = 1;
  if (which != TEXT_LINES) {
    u64 state = word_in(reading->scratch, python->string_state) >> bounded(python->string_kind_bit, 64);
    width = state & 8 ? state & 7 : 0;
    start = state & 16 ? python->string_ascii_data : python->string_other_data;
  }
  reading->text_start = start, reading->text_bytes = length * width, reading->text.width = width;
}

// Adds a text's length and its last bytes to the key. Zero if it cannot be read.
GLOBAL u64 digest_text(u32 cpu_number, u64 key, u64 object, u32 which) {
  struct cpu *cpu = element(&cpus, cpu_number);
  if (!cpu)
    return 0;
  struct reading *reading = &cpu->reading;
  // Most texts end within one read, which stays in the object's page.
  u64 read = object % CHUNK > CHUNK - TEXT_PEEK_BYTES ? SHORTEST_TEXT : TEXT_PEEK_BYTES;
  if (probe_read_user(reading->scratch, read, object))
    return 0;
  measure_text(reading, which);
  u64 length = READ_ONCE(reading->text_bytes), start = READ_ONCE(reading->text_start);
  u64 bytes = length < TEXT_WORDS_HASHED * 8 ? length : TEXT_WORDS_HASHED * 8;
  if (start + length > read) {
    if (probe_read_user(reading->scratch, bounded(bytes, 128), object + start + length - bytes))
      return 0;
    start = 0;
  }
  reading->text_start = start, reading->text_bytes = bytes;
  asm volatile("" ::: "memory");
  start = READ_ONCE(reading->text_start), bytes = READ_ONCE(reading->text_bytes);
  *(u64 *)((u8 *)reading->scratch + bounded(start + bytes, SCRATCH_BYTES)) = 0;
  key = mix(key, length);
  for (u64 at = 0; at < TEXT_WORDS_HASHED * 8 && at < READ_ONCE(reading->text_bytes); at += 8)
    key = mix(key, word_in(reading->scratch, start + at));
  return key;
}

GLOBAL int send_text(u32 cpu_number, u64 key, u64 object, u32 which) {
  struct cpu *cpu = element(&cpus, cpu_number);
  if (!cpu)
    return 0;
  struct reading *reading = &cpu->reading;
  // The shortest objects end before TEXT_HEAD_BYTES, and so may their page.
  u64 head =
      bounded(which == TEXT_LINES ? reading->request.python.bytes_data : reading->request.python.string_ascii_data,
              TEXT_HEAD_BYTES);
  if (probe_read_user(reading->scratch, head, object) || ringbuf_query(&ring, RING_UNREAD_BYTES) >= settings.copy_limit)
    return 0;
  measure_text(reading, which);
  u64 bytes = READ_ONCE(reading->text_bytes);
  bytes = bounded(bytes < MAX_TEXT_BYTES ? bytes : MAX_TEXT_BYTES - 1, MAX_TEXT_BYTES);
  reading->text.key = key, reading->text.which = which;
  reading->text.first_line = word_in(reading->code, reading->request.python.code_first_line);
  return !probe_read_user(reading->text_body, bytes, object + READ_ONCE(reading->text_start)) &&
         send_part(cpu, &reading->text_part, RECORD_RUNTIME_MESSAGE, sizeof reading->text + bytes);
}

// The key of the code object at `address`, or 0 if that is none.
GLOBAL u64 identify_code(u32 cpu_number, u64 address) {
  struct cpu *cpu = element(&cpus, cpu_number);
  if (!cpu)
    return 0;
  struct reading *reading = &cpu->reading;
  const struct python *python = &reading->request.python;
  if (probe_read_user(reading->code, bounded(python->code_lines + 8, SCRATCH_BYTES), address) ||
      word_in(reading->code, python->object_type) != python->code_type)
    return 0;
  u64 key = mix(reading->salt, address), at = python->code_first_line & -8;
  for (int i = 0; i < CODE_WORDS_HASHED && at <= READ_ONCE(python->code_lines); i++, at += 8)
    key = mix(key, word_in(reading->code, at));

  u64 name = word_in(reading->code, python->code_name), file = word_in(reading->code, python->code_file);
  u64 lines = word_in(reading->code, python->code_lines);
  // Without co_version among those words, another object can have had all the same addresses.
  if (!python->has_code_versions) {
    if (file != reading->file)
      reading->file = file, reading->file_digest = digest_text(cpu_number, 1, file, TEXT_FILE);
    key = digest_text(cpu_number, mix(key, reading->file_digest), name, TEXT_NAME);
    key = key ? digest_text(cpu_number, key, lines, TEXT_LINES) : 0;
  }
  if (key && !is_seen(reading, key) && send_text(cpu_number, key, name, TEXT_NAME) &&
      send_text(cpu_number, key, file, TEXT_FILE) && send_text(cpu_number, key, lines, TEXT_LINES))
    mark_seen(reading, key);
  return key;
}

// In 3.11 a frame is marked when a loop starts with it. A generator's keeps the mark while it is suspended, and while
// an exception is thrown through it, when it is linked in with no loop of its own. So a loop's frames end only where
// the next loop's begin.
INLINE int leave_entry_frame(struct reading *reading) {
  const struct python *python = &reading->request.python;
  u64 outer = peek(reading->c_frame + python->c_frame_previous);
  if (outer && peek(outer + python->c_frame_frame) == reading->frame) {
    add_clue(reading, CLUE_LOOP, 0, 0, reading->c_frame);
    reading->c_frame = outer;
    return GO_ON;
  }
  u8 owner = word_in(reading->frame_head, python->frame_mark + 1);
  return owner == OWNED_BY_GENERATOR ? GO_ON : CLUE_BROKEN;
}

// Leaves the clues of one frame, and moves to its caller.
GLOBAL int python_step(u32 cpu_number) {
  struct cpu *cpu = element(&cpus, cpu_number);
  if (!cpu)
    return CLUE_BROKEN;
  struct reading *reading = &cpu->reading;
  const struct python *python = &reading->request.python;
  u64 frame = reading->frame;
  if (!frame)
    return NEEDS_THREAD_STATE;
  if (reading->python_frames >= MAX_FRAMES || reading->clue_count + 4 > MAX_CLUES)
    return CLUE_TOO_DEEP;
  if (probe_read_user(reading->frame_head, bounded(python->frame_bytes, 128), frame))
    return CLUE_BROKEN;
  reading->frame = word_in(reading->frame_head, python->frame_previous);
  u8 mark = word_in(reading->frame_head, python->frame_mark);
  if (python->style == PYTHON_ENTRY_FRAMES && mark >= OWNED_BY_LOOP) {
    add_clue(reading, CLUE_LOOP, 0, 0, frame);
    return GO_ON;
  }

  // From 3.14 the low bits are a tag.
  u64 code = word_in(reading->frame_head, python->frame_code) & -8;
  if (code != reading->last_code)
    reading->last_code = code, reading->last_key = identify_code(cpu_number, code);
  if (!reading->last_key)
    return CLUE_BROKEN;
  u64 first = python->style == PYTHON_FRAME_PER_LOOP ? 0 : code + python->code_instructions;
  // A free-threaded build gives threads their own copies of the instructions.
  if (python->code_copies != PYTHON_ABSENT)
    first = peek(peek(code + python->code_copies) + 8 + 8 * (u64)(u32)word_in(reading->frame_head, python->frame_copy));
  u32 offset = word_in(reading->frame_head, python->frame_instruction) - first;
  add_clue(reading, CLUE_PYTHON, 0, offset, reading->last_key);
  reading->python_frames++;

  if (python->style == PYTHON_C_FRAMES && mark)
    return leave_entry_frame(reading);
  if (python->style == PYTHON_FRAME_PER_LOOP && word_in(reading->frame_head, python->frame_generator))
    return leave_generator_frame(cpu_number, frame);
  return GO_ON;
}

GLOBAL int python_round(u32 cpu_number) {
  int outcome = GO_ON;
  for (int i = 0; i < PYTHON_STEPS_PER_ROUND && outcome == GO_ON; i++)
    outcome = python_step(cpu_number);
  return outcome;
}

GLOBAL int read_python(u32 cpu_number) {
  struct cpu *cpu = element(&cpus, cpu_number);
  if (!cpu)
    return 0;
  struct reading *reading = &cpu->reading;
  reading->python_frames = reading->suspended_frames = reading->last_code = reading->last_key = reading->file = 0;
  reading->search.thrower = 0;
  int outcome = first_thread_state(cpu_number);
  for (int i = 0; i < PYTHON_ROUNDS; i++) {
    if (outcome == GO_ON)
      outcome = python_round(cpu_number);
    else if (outcome == NEEDS_THREAD_STATE)
      outcome = next_thread_state(cpu_number);
    else if (outcome == NEEDS_THROWER)
      outcome = find_thrower(cpu_number);
    else
      break;
  }
  if (outcome == CLUE_TOO_DEEP)
    add_clue(reading, CLUE_TOO_DEEP, 0, 0, 0);
  else if (outcome != PYTHON_DONE && outcome != NEEDS_THREAD_STATE)
    add_clue(reading, CLUE_BROKEN, 0, 0, 0);
  return 0;
}
