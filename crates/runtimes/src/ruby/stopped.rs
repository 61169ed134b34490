//! Reads the frames of a thread that is waiting. Twin of `bpf/runtimes/ruby/ruby.h`.

use std::ops::Range;

use super::function::Namer;
use super::layout::{
    RUBY_BODY_CODE, RUBY_BODY_LABEL, RUBY_BODY_OF_EVAL, RUBY_BODY_PATH, RUBY_BODY_WORDS,
    RUBY_CONTEXT_FRAME, RUBY_CONTEXT_STACK, RUBY_CONTEXT_STACK_WORDS, RUBY_CONTEXT_TAG,
    RUBY_ENV_FLAGS, RUBY_ENV_LOCAL, RUBY_ENV_METHOD, RUBY_ENV_OUTER, RUBY_FACT_CODE,
    RUBY_FACT_WORDS, RUBY_FRAME_ENV, RUBY_FRAME_FINISH, RUBY_FRAME_ISEQ, RUBY_FRAME_MAGIC,
    RUBY_FRAME_PC, RUBY_ISEQ, RUBY_ISEQ_BODY, RUBY_LINE_ENTRY_BYTES, RUBY_LINES_COUNT,
    RUBY_LINES_ENTRIES, RUBY_LINES_STARTS, RUBY_MAGIC_C_BLOCK, RUBY_MAGIC_C_METHOD,
    RUBY_MAGIC_DUMMY, RUBY_MAGIC_TOP, RUBY_MAX_NESTED_BLOCKS, RUBY_MAX_NESTED_EVALS,
    RUBY_MAX_STACK_WORDS, RUBY_SPECIAL_METHOD, RUBY_SPECIAL_VARIABLES,
};
use super::lines::starts_bytes;
use super::objects::Objects;
use crate::script::layout::{
    SCRIPT_ANCHOR, SCRIPT_FILE, SCRIPT_FIRST_TABLE, SCRIPT_LOOP, SCRIPT_NAME, SCRIPT_SECOND_TABLE,
    SCRIPT_SOMEWHERE,
};
use crate::script::{Parts, Reading, Stop, StoppedThread};

pub(super) struct Reader<'a> {
    pub(super) thread: &'a StoppedThread<'a>,
    pub(super) objects: &'a Objects<'a>,
    pub(super) namer: &'a mut Namer,
}

impl Reader<'_> {
    pub(super) fn read(&mut self, reading: &mut Reading<'_>) -> Result<(), Stop> {
        let ruby = self.objects.ruby;
        let is_context = |value| self.frames_of(value).is_some();
        let Some(context) = self.thread.find_variable(&ruby.tls, is_context) else {
            return Ok(());
        };
        reading.add(
            SCRIPT_ANCHOR,
            self.thread.number(context, RUBY_CONTEXT_TAG)?,
        );
        let frames = self.frames_of(context).ok_or(Stop::Broken)?;
        for frame in frames.step_by(ruby.frame_bytes.into()) {
            reading.count_step()?;
            self.read_frame(frame, reading)?;
        }
        Ok(())
    }

    /// `None` if `context` is no execution context.
    fn frames_of(&self, context: u64) -> Option<Range<u64>> {
        let stack = self.thread.pointer(context, RUBY_CONTEXT_STACK)?;
        let words = self.thread.pointer(context, RUBY_CONTEXT_STACK_WORDS)?;
        let first = self.thread.pointer(context, RUBY_CONTEXT_FRAME)?;
        let end = stack.checked_add(words.checked_mul(8)?)?;
        let is_context = words < RUBY_MAX_STACK_WORDS
            && (stack..end).contains(&first)
            && (end - first).is_multiple_of(self.objects.ruby.frame_bytes.into());
        is_context.then_some(first..end)
    }

    fn read_frame(&mut self, frame: u64, reading: &mut Reading<'_>) -> Result<(), Stop> {
        let thread = self.thread;
        let env = thread
            .number::<u64>(frame, RUBY_FRAME_ENV)?
            .wrapping_sub(RUBY_ENV_FLAGS);
        let flags: u64 = thread.number(env, RUBY_ENV_FLAGS)?;
        let pc: u64 = thread.number(frame, RUBY_FRAME_PC)?;
        let mut parts = Parts::default();
        let position = match flags & RUBY_FRAME_MAGIC {
            RUBY_MAGIC_DUMMY | RUBY_MAGIC_C_BLOCK => return Ok(()),
            RUBY_MAGIC_TOP if pc == 0 => return Ok(()),
            RUBY_MAGIC_C_METHOD => SCRIPT_SOMEWHERE,
            _ => {
                self.read_code(thread.number(frame, RUBY_FRAME_ISEQ)?, &mut parts)?;
                (pc / 8) as u32
            }
        };
        parts.facts[..RUBY_FACT_CODE].copy_from_slice(&self.method_around(env).unwrap_or_default());
        reading.add_frame(self.namer.describe(&parts, self.objects), position);
        if flags & RUBY_FRAME_FINISH != 0 {
            reading.add(SCRIPT_LOOP, 0);
        }
        Ok(())
    }

    /// Copies the parts of `iseq`.
    fn read_code(&self, iseq: u64, parts: &mut Parts) -> Result<(), Stop> {
        let (thread, objects) = (self.thread, self.objects);
        if objects.internal_type(iseq) != Some(RUBY_ISEQ) {
            return Err(Stop::Broken);
        }
        let body: u64 = thread.number(iseq, RUBY_ISEQ_BODY)?;
        let label = thread.number(self.labelled_body(body), RUBY_BODY_LABEL)?;
        parts.read_text(SCRIPT_NAME, thread.memory, objects.characters(label));
        // It is the path, or that and the real path.
        let path = thread.number(body, RUBY_BODY_PATH)?;
        let path = objects.element(path, 0).unwrap_or(path);
        parts.read_text(SCRIPT_FILE, thread.memory, objects.characters(path));

        let words: u32 = thread.number(body, RUBY_BODY_WORDS)?;
        let lines = body.wrapping_add(objects.ruby.body_lines.into());
        let count: u32 = thread.number(lines, RUBY_LINES_COUNT)?;
        let entries = thread.number(lines, RUBY_LINES_ENTRIES)?;
        let starts = thread.number(lines, RUBY_LINES_STARTS)?;
        let entry_bytes = count as usize * RUBY_LINE_ENTRY_BYTES;
        parts.read_table(SCRIPT_FIRST_TABLE, thread.memory, entries, entry_bytes);
        parts.read_table(
            SCRIPT_SECOND_TABLE,
            thread.memory,
            starts,
            starts_bytes(words as usize),
        );

        parts.facts[RUBY_FACT_CODE] = thread.number(body, RUBY_BODY_CODE)?;
        parts.facts[RUBY_FACT_WORDS] = words.into();
        Ok(())
    }

    /// The body by whose label `body` goes.
    fn labelled_body(&self, mut body: u64) -> u64 {
        let (thread, parent_at) = (self.thread, self.objects.ruby.body_parent);
        for _ in 0..RUBY_MAX_NESTED_EVALS {
            if parent_at != 0
                && thread.memory.get(body) == Some(RUBY_BODY_OF_EVAL)
                && let Some(parent) = thread.pointer(body, parent_at)
            {
                body = thread.pointer(parent, RUBY_ISEQ_BODY).unwrap_or(body);
            }
        }
        body
    }

    /// The facts of the method that the environment `env` lies in.
    fn method_around(&self, mut env: u64) -> Option<[u64; RUBY_FACT_CODE]> {
        let objects = self.objects;
        for _ in 1..RUBY_MAX_NESTED_BLOCKS {
            if objects.word(env, RUBY_ENV_FLAGS)? & RUBY_ENV_LOCAL != 0 {
                break;
            }
            // The low bits are a tag.
            env = (objects.word(env, RUBY_ENV_OUTER)? & !3).wrapping_sub(RUBY_ENV_FLAGS);
        }
        let mut method = objects.word(env, RUBY_ENV_METHOD)?;
        if objects.internal_type(method)? == RUBY_SPECIAL_VARIABLES {
            method = objects.word(method, RUBY_SPECIAL_METHOD)?;
        }
        objects.method_facts(method)
    }
}
