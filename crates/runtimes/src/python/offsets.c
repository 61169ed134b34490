// Prints the offsets that one release's headers give, by the names of `struct python_config` in
// bpf/runtimes/python/layout.h, and of `ObjectLayout` in objects.rs.
#define Py_BUILD_CORE 1
#include <Python.h>
#include <frameobject.h>
#include <internal/pycore_interp.h>
#include <internal/pycore_runtime.h>
#include <stddef.h>
#if PY_MINOR_VERSION >= 11
#include <internal/pycore_frame.h>
#endif

#define SHOW(name, value) printf(#name ": %zu\n", (size_t)(value))
#define FIELD(name, type, field) SHOW(name, offsetof(type, field))

int main(void) {
  FIELD(interpreters, _PyRuntimeState, interpreters.head);
  FIELD(interpreter_next, PyInterpreterState, next);
  FIELD(thread_previous, PyThreadState, prev);
  FIELD(thread_next, PyThreadState, next);
  FIELD(thread_interpreter, PyThreadState, interp);
  FIELD(thread_id, PyThreadState, thread_id);
  FIELD(object_type, PyObject, ob_type);
  FIELD(code_first_line, PyCodeObject, co_firstlineno);
  FIELD(code_file, PyCodeObject, co_filename);
  FIELD(text_length, PyASCIIObject, length);
  FIELD(text_length, PyVarObject, ob_size);
  FIELD(string_state, PyASCIIObject, state);
  FIELD(bytes_data, PyBytesObject, ob_sval);
  FIELD(dict_keys, PyDictObject, ma_keys);
  FIELD(type_keys, PyHeapTypeObject, ht_cached_keys);
  SHOW(object_bytes, sizeof(PyObject));
  SHOW(string_ascii_data, sizeof(PyASCIIObject));
  SHOW(string_other_data, sizeof(PyCompactUnicodeObject));

  // The kind has three bits, and `compact` and `ascii` follow.
  PyASCIIObject string = {.state = {.kind = 1, .compact = 1, .ascii = 1}};
  unsigned state;
  memcpy(&state, &string.state, sizeof state);
  SHOW(string_kind_bit, state >> __builtin_ctz(state) == (1 | 8 | 16) ? __builtin_ctz(state) : -1);

  FIELD(gil_holder, struct _gil_runtime_state, last_holder);
  SHOW(gil_holder, offsetof(struct _gil_runtime_state, locked) - 8);
#if PY_MINOR_VERSION >= 12
  FIELD(gil, PyInterpreterState, ceval.gil);
#else
  SHOW(gil, offsetof(_PyRuntimeState, ceval.gil) - offsetof(_PyRuntimeState, interpreters.head));
#endif

#if PY_MINOR_VERSION == 9
  FIELD(code_lines, PyCodeObject, co_lnotab);
  FIELD(frame_saved_stack, PyFrameObject, f_stacktop);
  FIELD(frame_state, PyFrameObject, f_executing);
  FIELD(generator_running, PyGenObject, gi_running);
#else
  FIELD(code_lines, PyCodeObject, co_linetable);
#endif

#if PY_MINOR_VERSION == 10
  FIELD(frame_saved_stack, PyFrameObject, f_stackdepth);
  FIELD(frame_state, PyFrameObject, f_state);
  _Static_assert(FRAME_EXECUTING == 0, "PYTHON_FRAME_EXECUTING");
#endif

#if PY_MINOR_VERSION <= 10
  FIELD(frame_generator, PyFrameObject, f_gen);
  FIELD(interpreter_threads, PyInterpreterState, tstate_head);
  FIELD(thread_frame, PyThreadState, frame);
  FIELD(frame_previous, PyFrameObject, f_back);
  FIELD(frame_code, PyFrameObject, f_code);
  FIELD(frame_instruction, PyFrameObject, f_lasti);
  FIELD(frame_locals, PyFrameObject, f_localsplus);
  FIELD(code_name, PyCodeObject, co_name);
#else
  FIELD(interpreter_threads, PyInterpreterState, threads.head);
  FIELD(frame_previous, _PyInterpreterFrame, previous);
  FIELD(frame_locals, _PyInterpreterFrame, localsplus);
  FIELD(thread_native_id, PyThreadState, native_thread_id);
  FIELD(code_name, PyCodeObject, co_qualname);
  FIELD(code_instructions, PyCodeObject, co_code_adaptive);
#endif

#if PY_MINOR_VERSION == 11
  FIELD(c_frame_previous, _PyCFrame, previous);
  FIELD(frame_mark, _PyInterpreterFrame, is_entry);
  SHOW(frame_mark, offsetof(_PyInterpreterFrame, owner) - 1);
  _Static_assert(FRAME_OWNED_BY_GENERATOR == 1, "PYTHON_OWNED_BY_GENERATOR");
#elif PY_MINOR_VERSION >= 12
  FIELD(frame_mark, _PyInterpreterFrame, owner);
  SHOW(has_code_versions, offsetof(PyCodeObject, co_firstlineno) < offsetof(PyCodeObject, co_version) &&
                              offsetof(PyCodeObject, co_version) < offsetof(PyCodeObject, co_linetable));
  _Static_assert(FRAME_OWNED_BY_FRAME_OBJECT == 2, "any later owner is PYTHON_OWNED_BY_LOOP");
#endif

#if PY_MINOR_VERSION == 11 || PY_MINOR_VERSION == 12
  FIELD(thread_frame, PyThreadState, cframe);
  FIELD(c_frame_frame, _PyCFrame, current_frame);
  FIELD(frame_code, _PyInterpreterFrame, f_code);
  FIELD(frame_instruction, _PyInterpreterFrame, prev_instr);
#elif PY_MINOR_VERSION >= 13
  FIELD(thread_frame, PyThreadState, current_frame);
  FIELD(frame_code, _PyInterpreterFrame, f_executable);
  FIELD(frame_instruction, _PyInterpreterFrame, instr_ptr);
#endif

#if PY_MINOR_VERSION >= 14 && defined Py_GIL_DISABLED
  FIELD(frame_copy, _PyInterpreterFrame, tlbc_index);
  FIELD(code_copies, PyCodeObject, co_tlbc);
#endif
}
