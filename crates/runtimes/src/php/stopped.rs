//! Reads the frames of a thread that is waiting. Twin of `bpf/runtimes/php/php.h`.

use super::function::describe;
use super::layout::{
    Config, PHP_CALL_TOP, PHP_CLASS_NAME, PHP_FRAME_CALL_INFO, PHP_FRAME_FUNCTION,
    PHP_FRAME_OPLINE, PHP_FRAME_PREVIOUS, PHP_FRAME_THIS, PHP_FUNCTION_NAME, PHP_FUNCTION_SCOPE,
    PHP_GLOBALS_BAILOUT, PHP_INTERNAL_FUNCTION, PHP_IS_OBJECT, PHP_MAX_DELEGATING, PHP_OP_BYTES,
    PHP_OP_LINE, PHP_STORAGE_THREAD, PHP_STRING_TEXT,
};
use crate::script::layout::{
    SCRIPT_ANCHOR, SCRIPT_FILE, SCRIPT_LOOP, SCRIPT_NAME, SCRIPT_OTHER_STACK, SCRIPT_OWNER,
    SCRIPT_SOMEWHERE,
};
use crate::script::{Parts, Reading, Stop, StoppedThread};

pub(super) struct Reader<'a> {
    pub(super) php: &'a Config,
    pub(super) thread: &'a StoppedThread<'a>,
}

impl Reader<'_> {
    pub(super) fn read(&self, reading: &mut Reading<'_>) -> Result<(), Stop> {
        let thread = self.thread;
        let Some(globals) = self.globals() else {
            return Ok(());
        };
        reading.add(SCRIPT_ANCHOR, thread.number(globals, PHP_GLOBALS_BAILOUT)?);
        let mut next = thread.pointer(globals, self.php.globals_frame);
        while let Some(frame) = next {
            let call_info: u32 = thread.number(frame, PHP_FRAME_CALL_INFO)?;
            self.read_frame(frame, call_info, reading)?;
            if thread.pointer(frame, PHP_FRAME_FUNCTION).is_none()
                && call_info as u8 == PHP_IS_OBJECT
            {
                self.read_delegating(thread.number(frame, PHP_FRAME_THIS)?, reading)?;
            }
            next = thread.pointer(frame, PHP_FRAME_PREVIOUS);
        }
        Ok(())
    }

    fn globals(&self) -> Option<u64> {
        let Self { php, thread } = *self;
        if !php.tls.is_used() {
            return Some(php.globals);
        }
        let storage = thread.find_variable(&php.tls, |storage| {
            let id = thread.pointer(storage, PHP_STORAGE_THREAD);
            id.is_some_and(|id| thread.has_id(id))
        })?;
        Some(storage.wrapping_add(thread.memory.get(php.globals)?))
    }

    /// Reads the generators that wait in `yield from`, of which `outermost` is one.
    fn read_delegating(&self, outermost: u64, reading: &mut Reading<'_>) -> Result<(), Stop> {
        let mut generators = vec![outermost];
        let mut generator = outermost;
        while let Some(inner) = self.thread.pointer(generator, self.php.generator_parent) {
            if generators.len() >= PHP_MAX_DELEGATING {
                return Err(Stop::TooDeep);
            }
            generators.push(inner);
            generator = inner;
        }
        // The innermost runs, and has been read.
        for &generator in generators.iter().rev().skip(1) {
            if let Some(frame) = self.thread.pointer(generator, self.php.generator_frame) {
                self.read_frame(frame, 0, reading)?;
            }
        }
        Ok(())
    }

    fn read_frame(
        &self,
        frame: u64,
        call_info: u32,
        reading: &mut Reading<'_>,
    ) -> Result<(), Stop> {
        let Self { php, thread } = *self;
        reading.count_step()?;
        let Some(function) = thread.pointer(frame, PHP_FRAME_FUNCTION) else {
            return Ok(());
        };
        let mut parts = Parts::default();
        let mut read_string = |which, string: Option<u64>| {
            let text = string.map(|string| string.wrapping_add(PHP_STRING_TEXT));
            parts.read_text(which, thread.memory, text);
        };
        let name = thread.pointer(function, PHP_FUNCTION_NAME);
        let class = thread.pointer(function, PHP_FUNCTION_SCOPE);
        read_string(SCRIPT_NAME, name);
        read_string(
            SCRIPT_OWNER,
            class.and_then(|class| thread.pointer(class, PHP_CLASS_NAME)),
        );
        if thread.number::<u8>(function, 0u64)? == PHP_INTERNAL_FUNCTION {
            match name {
                Some(_) => reading.add_frame(describe(&parts), SCRIPT_SOMEWHERE),
                None => reading.add(SCRIPT_OTHER_STACK, 0),
            }
            return Ok(());
        }
        let op_count: u32 = thread.number(function, php.function_op_count)?;
        if op_count == 0 {
            return Ok(());
        }
        read_string(SCRIPT_FILE, thread.pointer(function, php.function_file));
        let ops: u64 = thread.number(function, php.function_ops)?;
        let op: u64 = thread.number(frame, PHP_FRAME_OPLINE)?;
        let mut line = SCRIPT_SOMEWHERE;
        if op.wrapping_sub(ops) < u64::from(op_count) * PHP_OP_BYTES {
            line = thread.number(op, PHP_OP_LINE)?;
        }
        reading.add_frame(describe(&parts), line);
        if call_info & PHP_CALL_TOP != 0 {
            reading.add(SCRIPT_LOOP, 0);
        }
        Ok(())
    }
}
