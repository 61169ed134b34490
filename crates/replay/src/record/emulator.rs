//! Runs a program under QEMU's user-mode emulator, which stops and steps it on request.
//!
//! The requests are those of gdb's remote protocol, which the gdb manual specifies in its appendix
//! "GDB Remote Serial Protocol". The emulator needs no privilege, and runs either architecture on
//! any host.

use std::io::{BufRead, BufReader, Read, Write};
use std::os::unix::net::UnixStream;
use std::path::Path;
use std::process::{Child, Command};
use std::time::Duration;

use crate::machine::{Machine, ThreadState};

/// gdb's number for `SIGTRAP`, with which a step or a breakpoint stops the program.
const TRAP: u8 = 5;

pub(super) struct Emulator {
    machine: Machine,
    qemu: Child,
    connection: BufReader<UnixStream>,
}

/// Why the program is no longer running.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Stop {
    /// It has made its step, or come to a breakpoint.
    Trap,
    /// It is about to get the signal with this number of gdb's.
    Signal(u8),
    /// It has exited with status 0.
    Exited,
}

impl Emulator {
    /// Starts `program`, stopped at the first instruction of its dynamic linker.
    pub(super) fn start(machine: Machine, program: &Path) -> Self {
        let socket = program.with_extension("socket");
        let mut command = Command::new(format!("qemu-{}", machine.name()));
        command.args(["-seed", "1", "-g"]).arg(&socket);
        if machine == Machine::Aarch64 {
            let vector_bytes = machine.vector_bytes();
            let cpu = format!("max,pauth-impdef=on,sve-default-vector-length={vector_bytes}");
            command.args(["-cpu", &cpu]);
        }
        if machine.name() != std::env::consts::ARCH {
            command.args(["-L", &format!("/usr/{}-linux-gnu", machine.name())]);
        }
        // The environment lies on the stack, and would move every frame.
        command.env_clear().arg(program);
        let mut qemu = command
            .spawn()
            .unwrap_or_else(|error| panic!("cannot run {command:?}: {error}; run `make tools`"));

        let connection = loop {
            if let Ok(connection) = UnixStream::connect(&socket) {
                break connection;
            }
            assert!(qemu.try_wait().unwrap().is_none(), "{command:?} failed");
            std::thread::sleep(Duration::from_millis(5));
        };
        Self {
            machine,
            qemu,
            connection: BufReader::new(connection),
        }
    }

    /// The emulator's process. It holds the memory of a position-independent program at the
    /// program's own addresses.
    pub(super) fn pid(&self) -> u32 {
        self.qemu.id()
    }

    pub(super) fn state(&mut self) -> ThreadState {
        let answer = self.ask("g");
        let mut words = Vec::new();
        for index in 0..=self.machine.register_count() {
            let digits = &answer[16 * index..][..16];
            words.push(u64::from_str_radix(digits, 16).unwrap().swap_bytes());
        }
        self.machine.state_from_gdb(&words)
    }

    /// Runs one instruction, which must not be a system call: QEMU would run the next one too.
    pub(super) fn step(&mut self) -> Stop {
        self.resume("s")
    }

    /// Runs until the program comes to one of `addresses`.
    pub(super) fn run_to(&mut self, addresses: &[u64]) -> Stop {
        self.resume_with_breakpoints("c", addresses)
    }

    /// Delivers the signal that stopped the program, and stops it again at `handler`.
    pub(super) fn deliver(&mut self, signal: u8, handler: u64) -> Stop {
        self.resume_with_breakpoints(&format!("C{signal:02x}"), &[handler])
    }

    fn resume_with_breakpoints(&mut self, request: &str, addresses: &[u64]) -> Stop {
        for address in addresses {
            assert_eq!(self.ask(&format!("Z0,{address:x},1")), "OK");
        }
        let stop = self.resume(request);
        if stop != Stop::Exited {
            for address in addresses {
                assert_eq!(self.ask(&format!("z0,{address:x},1")), "OK");
            }
        }
        stop
    }

    fn resume(&mut self, request: &str) -> Stop {
        let answer = self.ask(request);
        let number = u8::from_str_radix(&answer[1..3], 16).unwrap();
        match (&answer[..1], number) {
            ("S" | "T", TRAP) => Stop::Trap,
            ("S" | "T", signal) => Stop::Signal(signal),
            ("W", 0) => Stop::Exited,
            _ => panic!("the program failed, with the answer {answer}"),
        }
    }

    /// A packet is `$TEXT#CHECKSUM`, and its receiver confirms it with `+`.
    fn ask(&mut self, request: &str) -> String {
        let checksum = request.bytes().fold(0, u8::wrapping_add);
        // This confirms the answer before, for which the emulator is waiting.
        let packet = format!("+${request}#{checksum:02x}");
        let socket = self.connection.get_mut();
        socket.write_all(packet.as_bytes()).unwrap();

        self.connection.skip_until(b'$').unwrap();
        let mut answer = Vec::new();
        self.connection.read_until(b'#', &mut answer).unwrap();
        assert_eq!(answer.pop(), Some(b'#'), "the emulator has ended");
        self.connection.read_exact(&mut [0; 2]).unwrap();
        String::from_utf8(answer).unwrap()
    }
}

impl Drop for Emulator {
    fn drop(&mut self) {
        let _ = self.qemu.kill();
        let _ = self.qemu.wait();
    }
}
