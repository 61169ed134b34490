//! The name that the module `threading` has for a thread. Its outermost frame is a method of the
//! `Thread`, whose first variable is that object.

use super::code::decode;
use super::layout::PYTHON_ABSENT;
use super::objects::ObjectLayout;
use super::stopped::read_string;
use super::threads::Thread;

/// `tid` is the thread's id in its own namespace. `reader` is any thread of its process.
pub(super) fn thread_name(reader: &Thread<'_>, minor: u8, tid: u32) -> Option<String> {
    let python = reader.python;
    let layout = ObjectLayout::of(minor, python.object_type);
    reader.all_states().into_iter().find_map(|state| {
        let has_id = python.thread_native_id != PYTHON_ABSENT;
        if has_id && reader.number(state, python.thread_native_id) != Some(u64::from(tid)) {
            return None;
        }
        // From 3.14 the low bits are a tag.
        let object = reader.pointer(reader.outermost_frame(state)?, layout.frame_locals)? & !7;
        // An integer has its size, and then its digits of 30 bits.
        let native_id = layout.attribute(reader, object, "_native_id")?;
        if reader.number(native_id, layout.object_bytes + 8) != Some(tid) {
            return None;
        }
        let name = read_string(reader, layout.attribute(reader, object, "_name")?)?;
        Some(decode(&name.bytes, name.width)).filter(|name| !name.is_empty())
    })
}
