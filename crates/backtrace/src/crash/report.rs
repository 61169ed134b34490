//! What is printed of a fatal signal.

use std::ffi::{CStr, c_int};
use std::fmt::{self, Write};

use unspool_unwind::{Cut, End, Frame, HOST, Registers, RuntimeAddress};

use super::child::write_in_child;
use super::output::StandardError;
use crate::capture::{Start, Walk, shadow_stack_of_interrupted, walk_from};
use crate::modules::Module;
use crate::names::Namer;
use crate::prepare::Unprepared;
use crate::system::{is_readable, thread_id};
use crate::text::{Naming, Trace, write_text};

/// The signals that are handled, with their names.
pub(super) const SIGNALS: [(c_int, &str); 7] = [
    (libc::SIGSEGV, "SIGSEGV"),
    (libc::SIGBUS, "SIGBUS"),
    (libc::SIGILL, "SIGILL"),
    (libc::SIGFPE, "SIGFPE"),
    (libc::SIGABRT, "SIGABRT"),
    (libc::SIGTRAP, "SIGTRAP"),
    (libc::SIGSYS, "SIGSYS"),
];

/// `SEGV_CPERR`, which comes with no address.
const CONTROL_PROTECTION: c_int = 10;

/// A function touches no more than this below its stack pointer.
const BELOW_STACK_POINTER: u64 = 64 << 10;

/// A signal, and the thread as it was interrupted by that.
pub(super) struct Crash<'a> {
    pub(super) name: &'static str,
    pub(super) info: &'a libc::siginfo_t,
    pub(super) context: &'a libc::ucontext_t,
}

impl Crash<'_> {
    /// The general registers in the kernel's order, and then the pc.
    fn saved_word(&self, index: usize) -> u64 {
        let saved = &self.context.uc_mcontext;
        #[cfg(target_arch = "x86_64")]
        return saved.gregs[index].cast_unsigned();
        #[cfg(target_arch = "aarch64")]
        return match index {
            31 => saved.sp,
            32 => saved.pc,
            _ => saved.regs[index],
        };
    }

    fn start(&self) -> Start {
        let order = HOST.signal_frame.order;
        let mut values = [0; Registers::COUNT];
        for (index, &number) in order.iter().enumerate() {
            values[usize::from(number)] = self.saved_word(index);
        }
        let pc = self.saved_word(order.len());
        Start {
            frame: Frame::interrupted_at(RuntimeAddress(pc)),
            registers: Registers::all(values),
            is_failed_jump: self.info.si_signo == libc::SIGSEGV && self.fault_address() == Some(pc),
            shadow: shadow_stack_of_interrupted(),
        }
    }

    /// `None` for a signal that was sent, or that has no address.
    fn fault_address(&self) -> Option<u64> {
        let has_address = match (self.info.si_signo, self.info.si_code) {
            (libc::SIGSYS, _) | (libc::SIGSEGV, CONTROL_PROTECTION) => false,
            (_, code) => (1..libc::SI_KERNEL).contains(&code),
        };
        // SAFETY: the kernel has filled in that field.
        has_address.then(|| unsafe { self.info.si_addr() }.addr() as u64)
    }

    /// Whether the fault is in the thread's own frame, which lies where no memory is.
    pub(super) fn is_stack_overflow(&self) -> bool {
        let Some(address) = self
            .fault_address()
            .filter(|_| self.info.si_signo == libc::SIGSEGV)
        else {
            return false;
        };
        let sp = self.saved_word(HOST.signal_frame.order.len() - 1);
        match sp.checked_sub(address) {
            Some(below) => below <= BELOW_STACK_POINTER,
            None => address - sp < 16 << 20 && !is_readable(sp, 1),
        }
    }

    fn cause(&self) -> Option<&'static str> {
        Some(match (self.info.si_signo, self.info.si_code) {
            _ if self.is_stack_overflow() => "stack overflow",
            (libc::SIGSEGV, 1) => "address not mapped",
            (libc::SIGSEGV, 2) => "access not permitted",
            (libc::SIGSEGV, CONTROL_PROTECTION) => "return address differs from the shadow stack's",
            (libc::SIGSEGV, libc::SI_KERNEL) => "invalid address or instruction",
            (libc::SIGBUS, libc::BUS_ADRALN) => "misaligned address",
            (libc::SIGBUS, libc::BUS_ADRERR) => "beyond the end of a mapped file",
            (libc::SIGFPE, 1) => "integer division by zero or overflow",
            _ => return None,
        })
    }

    fn write_headline(&self, out: &mut dyn Write) -> fmt::Result {
        write!(out, "unspool: {}", self.name)?;
        if let Some(address) = self.fault_address() {
            write!(out, " at address {address:#x}")?;
        }
        if let Some(cause) = self.cause() {
            write!(out, " ({cause})")?;
        }
        let pid = std::process::id();
        // SAFETY: a signal that was sent has that field.
        let sender = (self.info.si_code <= 0).then(|| unsafe { self.info.si_pid() });
        if let Some(sender) = sender.filter(|&sender| sender as u32 != pid) {
            write!(out, " (sent by pid {sender})")?;
        }
        let mut name = [0u8; 17];
        // SAFETY: the kernel writes at most 16 bytes.
        unsafe { libc::prctl(libc::PR_GET_NAME, name.as_mut_ptr()) };
        write!(out, " in thread {} \"", thread_id())?;
        write_text(
            out,
            CStr::from_bytes_until_nul(&name)
                .unwrap_or_default()
                .to_bytes(),
        )?;
        writeln!(out, "\" of pid {pid}")
    }

    /// Prints the report. `addresses` is room for the frames.
    pub(super) fn report(&self, addresses: &mut [usize]) {
        let mut out = StandardError::new();
        let _ = self.write_headline(&mut out);
        let start = self.start();
        let write_named = |text: &mut dyn Write| {
            let walk = walk_with_tables(&start, addresses);
            let mut namer = Namer::new();
            write_stack(text, addresses, &walk, &mut |module, address| {
                namer.lines_at(module, address)
            })
        };
        if write_in_child(write_named, |text| out.put(text)) {
            return;
        }
        let walk = walk_from(&start, addresses);
        let _ = write_stack(&mut out, addresses, &walk, &mut |_, _| Vec::new());
        let _ = writeln!(
            out,
            "unspool: the frames could not be named here; give this text to `unspool symbolize`"
        );
    }
}

/// Walks, and builds the table of any module in which that ends for lack of one. This allocates.
fn walk_with_tables(start: &Start, addresses: &mut [usize]) -> Walk {
    loop {
        let walk = walk_from(start, addresses);
        let last = addresses[..walk.count]
            .last()
            .filter(|_| walk.end != End::Root);
        let module = last.and_then(|&pc| Module::with_code_at(pc as u64));
        match module.as_ref().and_then(Unprepared::of) {
            Some(module) if walk.end != End::Cut(Cut::TooDeep) && module.build().is_ok() => {}
            _ => return walk,
        }
    }
}

fn write_stack(
    out: &mut dyn Write,
    addresses: &[usize],
    walk: &Walk,
    naming: &mut Naming<'_>,
) -> fmt::Result {
    let trace = Trace {
        addresses: &addresses[..walk.count],
        starts_interrupted: true,
        is_outdated: false,
        hidden: &[],
    };
    trace.write(out, naming)?;
    match walk.end {
        End::Root => Ok(()),
        End::Cut(Cut::TooDeep) => writeln!(out, "    [truncated: over {} frames]", walk.count),
        End::Cut(cut) => writeln!(out, "    [truncated: {}]", cut.reason()),
    }
}
