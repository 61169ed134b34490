//! Reads the frames of a thread that is waiting. Twin of `bpf/runtimes/perl/perl.h`.

use super::build::Ops;
use super::function::describe;
use super::layout::{
    Config, PERL_CONTEXT_BYTES, PERL_CONTEXT_OUTER_CALL, PERL_CONTEXT_RETURN,
    PERL_CONTEXT_STATEMENT, PERL_CONTEXT_SUB, PERL_CONTEXT_TYPE, PERL_EVAL_OF_BLOCK,
    PERL_EXTRA_NAME_COUNT, PERL_FACT_FLAGS, PERL_FACT_OP, PERL_FACT_SEQUENCE, PERL_FACT_STATEMENT,
    PERL_FILE_PREFIX_BYTES, PERL_GLOB_NAME, PERL_GLOB_PACKAGE, PERL_HASH_EXTRA,
    PERL_HASH_HAS_EXTRA, PERL_HASH_MAX, PERL_IN_EVAL, PERL_KEY_TEXT, PERL_KEYS_IN_BLOCK,
    PERL_OF_EVAL, PERL_OF_PROGRAM, PERL_OF_SUB, PERL_OP_FOLLOWS, PERL_STACK_CONTEXTS,
    PERL_STACK_OF_SORT, PERL_STACK_PREVIOUS, PERL_STACK_TOP, PERL_STACK_TOP_CALL, PERL_STACK_TYPE,
    PERL_STATEMENT_FILE, PERL_STATEMENT_LINE, PERL_STATEMENT_SEQUENCE, PERL_SUB_FLAGS,
    PERL_SUB_IN_MATCH, PERL_SUB_IS_LEXICAL, PERL_SUB_IS_NAMED, PERL_SUB_NAME, PERL_SUB_OF_PATTERN,
    PERL_SUB_PACKAGE, PERL_VALUE_ARRAY, PERL_VALUE_FLAGS,
};
use crate::script::layout::{SCRIPT_ANCHOR, SCRIPT_FILE, SCRIPT_LOOP, SCRIPT_NAME, SCRIPT_OWNER};
use crate::script::{Parts, Reading, Stop, StoppedThread};

/// Where a frame is.
struct Place {
    statement: u64,
    op: u64,
    /// [`PERL_OP_FOLLOWS`] or 0.
    op_flags: u64,
}

pub(super) struct Reader<'a> {
    pub(super) perl: &'a Config,
    pub(super) ops: Ops,
    pub(super) thread: &'a StoppedThread<'a>,
}

impl Reader<'_> {
    pub(super) fn read(&self, reading: &mut Reading<'_>) -> Result<(), Stop> {
        let (perl, thread) = (self.perl, self.thread);
        let interpreter = self.interpreter().unwrap_or(0);
        let mut next = thread.pointer(interpreter, perl.stack);
        if next.is_none() {
            return Ok(());
        }
        reading.add(SCRIPT_ANCHOR, thread.number(interpreter, perl.jump_buffer)?);
        let mut place = Place {
            statement: thread.number(interpreter, perl.statement)?,
            op: thread.number(interpreter, perl.op)?,
            op_flags: 0,
        };
        while let Some(stack) = next {
            reading.count_step()?;
            self.read_stack(stack, &mut place, reading)?;
            next = thread.pointer(stack, PERL_STACK_PREVIOUS);
        }
        self.add_frame(&place, PERL_OF_PROGRAM, Parts::default(), reading)
    }

    /// `None` in a build that has only one.
    fn interpreter(&self) -> Option<u64> {
        let perl = self.perl;
        self.own_interpreter()
            .or_else(|| self.thread.memory.pointer(perl.first_interpreter))
    }

    fn own_interpreter(&self) -> Option<u64> {
        let (perl, thread) = (self.perl, self.thread);
        if perl.tls.is_used() {
            return thread.pointer(thread.variables(&perl.tls)?, perl.own_interpreter);
        }
        let key: u32 = thread.memory.get(perl.thread_key)?;
        if perl.key_values == 0 || key >= PERL_KEYS_IN_BLOCK {
            return None;
        }
        thread.pointer(
            thread.thread_pointer,
            u32::from(perl.key_values) + 16 * key + 8,
        )
    }

    fn read_stack(
        &self,
        stack: u64,
        place: &mut Place,
        reading: &mut Reading<'_>,
    ) -> Result<(), Stop> {
        let thread = self.thread;
        let contexts: u64 = thread.number(stack, PERL_STACK_CONTEXTS)?;
        let mut call: i32 = thread.number(stack, PERL_STACK_TOP_CALL)?;
        let mut follows_loop = false;
        while let Ok(index) = u64::try_from(call) {
            reading.count_step()?;
            let context = contexts.wrapping_add(index * PERL_CONTEXT_BYTES);
            let kind: u8 = thread.number(context, 0u64)?;
            let is_eval = kind & PERL_CONTEXT_TYPE == PERL_IN_EVAL;
            if is_eval {
                self.add_frame(place, PERL_OF_EVAL, Parts::default(), reading)?;
            } else if let Some(sub) = thread.pointer(context, PERL_CONTEXT_SUB)
                && kind & PERL_SUB_OF_PATTERN == 0
            {
                self.add_frame(place, PERL_OF_SUB, self.names_of(sub)?, reading)?;
            }
            *place = Place {
                statement: thread.number(context, PERL_CONTEXT_STATEMENT)?,
                op: thread.number(context, PERL_CONTEXT_RETURN)?,
                op_flags: PERL_OP_FOLLOWS,
            };
            call = thread.number(context, PERL_CONTEXT_OUTER_CALL)?;
            let shares_loop = if is_eval {
                kind & PERL_EVAL_OF_BLOCK != 0
            } else {
                kind & PERL_SUB_IN_MATCH != 0 && follows_loop
            };
            follows_loop = place.op == 0 && !shares_loop;
            if follows_loop {
                reading.add(SCRIPT_LOOP, 0);
            }
        }
        let is_sorting = thread.number::<i32>(stack, PERL_STACK_TYPE)? == PERL_STACK_OF_SORT
            && thread.number::<i32>(stack, PERL_STACK_TOP)? >= 0;
        if is_sorting && !follows_loop {
            reading.add(SCRIPT_LOOP, 0);
        }
        Ok(())
    }

    fn add_frame(
        &self,
        place: &Place,
        owner: u64,
        mut parts: Parts,
        reading: &mut Reading<'_>,
    ) -> Result<(), Stop> {
        let thread = self.thread;
        let mut file = thread.pointer(place.statement, PERL_STATEMENT_FILE);
        if self.perl.has_file_globs != 0 {
            let name = file.and_then(|glob| self.glob_name(glob));
            file = name.map(|name| name.wrapping_add(PERL_FILE_PREFIX_BYTES));
        }
        parts.read_text(SCRIPT_FILE, thread.memory, file);
        let sequence: u32 = thread.number(place.statement, PERL_STATEMENT_SEQUENCE)?;
        parts.facts[PERL_FACT_STATEMENT] = place.statement;
        parts.facts[PERL_FACT_SEQUENCE] = sequence.into();
        parts.facts[PERL_FACT_OP] = place.op;
        parts.facts[PERL_FACT_FLAGS] = place.op_flags | owner;
        let line = thread.number(place.statement, PERL_STATEMENT_LINE)?;
        reading.add_frame(describe(&parts, self.ops, thread.memory), line);
        Ok(())
    }

    /// The name and the package of a CV.
    fn names_of(&self, sub: u64) -> Result<Parts, Stop> {
        let thread = self.thread;
        let body: u64 = thread.number(sub, 0u64)?;
        let flags: u32 = thread.number(body, PERL_SUB_FLAGS)?;
        let name: u64 = thread.number(body, PERL_SUB_NAME)?;
        let (name, package) = if flags & PERL_SUB_IS_NAMED == 0 {
            let glob = thread.memory.pointer(name);
            let package = glob.and_then(|glob| thread.pointer(glob, PERL_GLOB_PACKAGE));
            (self.glob_name(name), package)
        } else {
            let package = thread.pointer(body, PERL_SUB_PACKAGE);
            let package = package.filter(|_| flags & PERL_SUB_IS_LEXICAL == 0);
            (Some(name.wrapping_add(PERL_KEY_TEXT)), package)
        };
        let mut parts = Parts::default();
        parts.read_text(SCRIPT_NAME, thread.memory, name);
        let package = package.and_then(|package| self.package_name(package));
        parts.read_text(SCRIPT_OWNER, thread.memory, package);
        Ok(parts)
    }

    fn glob_name(&self, glob: u64) -> Option<u64> {
        let body = self.thread.memory.pointer(glob)?;
        Some(
            self.thread
                .pointer(body, PERL_GLOB_NAME)?
                .wrapping_add(PERL_KEY_TEXT),
        )
    }

    fn package_name(&self, package: u64) -> Option<u64> {
        let thread = self.thread;
        if thread.number::<u32>(package, PERL_VALUE_FLAGS).ok()? & PERL_HASH_HAS_EXTRA == 0 {
            return None;
        }
        let body = thread.memory.pointer(package)?;
        let mut extra = body.wrapping_add(PERL_HASH_EXTRA);
        if self.perl.has_extra_in_body == 0 {
            let buckets = thread
                .number::<u64>(body, PERL_HASH_MAX)
                .ok()?
                .wrapping_add(1);
            extra = thread
                .pointer(package, PERL_VALUE_ARRAY)?
                .wrapping_add(buckets.wrapping_mul(8));
        }
        let mut name = thread.memory.pointer(extra)?;
        if thread.number::<i32>(extra, PERL_EXTRA_NAME_COUNT).ok()? != 0 {
            name = thread.memory.pointer(name)?;
        }
        Some(name.wrapping_add(PERL_KEY_TEXT))
    }
}
