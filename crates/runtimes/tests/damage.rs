//! A runtime whose memory is damaged costs a bounded number of reads, and no panic.
//!
//! Each test reads a real process that is blocked, through a memory that changes some of its words.

use std::cell::{Cell, RefCell};
use std::io::{BufRead, BufReader};
use std::path::{Path, PathBuf};
use std::process::{Child, Command, Stdio};
use std::rc::Rc;
use std::sync::Arc;
use std::time::Duration;

use unspool_elf::{Elf, FileOffset};
use unspool_linux::process_memory::ProcessMemory;
use unspool_linux::stack_copy::StackCopy;
use unspool_linux::{perf, procfs};
use unspool_runtimes::{
    CodeKind, Discovery, Follower, NativeCode, NotReady, ProcessRuntimes, RuntimeFile,
    TargetMemory, recognise,
};
use unspool_unwind::{Frame, HOST, Registers, Rule, RuntimeAddress};
use unspool_unwind_build::Walk;

const SEEDS: u64 = 300;
/// Far more than any sound process needs, and far less than a loop without end.
const MAX_READS: u64 = 3_000_000;

struct Damaged {
    sound: Rc<ProcessMemory>,
    /// One read in this many has a word changed. With 0, none has.
    odds: Cell<u32>,
    random: RefCell<fastrand::Rng>,
    reads: Cell<u64>,
}

impl TargetMemory for Damaged {
    fn read_into(&self, address: u64, buffer: &mut [u8]) -> usize {
        self.reads.set(self.reads.get() + 1);
        assert!(self.reads.get() < MAX_READS);
        let length = self.sound.read_into(address, buffer);
        let random = &mut self.random.borrow_mut();
        if length > 0 && self.odds.get() > 0 && random.u32(..self.odds.get()) == 0 {
            let words = [
                0,
                1,
                u64::MAX,
                u64::MAX - 6,
                1 << 63,
                address,
                address | 1,
                random.u64(..),
            ];
            let word = words[random.usize(..words.len())].to_ne_bytes();
            let start = random.usize(..length.min(512)) & !3;
            let count = (length - start).min(8);
            buffer[start..start + count].copy_from_slice(&word[..count]);
        }
        length
    }
}

struct Blocked {
    child: Child,
    /// Its executable mappings that no file backs.
    generated: Vec<std::ops::Range<u64>>,
    runtime: (Arc<RuntimeFile>, u64),
}

impl Blocked {
    /// Starts a command that prints a line and then waits for its input to end.
    fn start(program: &str, arguments: &[&str]) -> Self {
        let toolchains = std::env::var_os("UNSPOOL_TOOLCHAINS").map_or_else(
            || Path::new(env!("CARGO_MANIFEST_DIR")).join("../../target/toolchains"),
            PathBuf::from,
        );
        let mut child = Command::new(toolchains.join(program))
            .args(arguments)
            .stdin(Stdio::piped())
            .stdout(Stdio::piped())
            .spawn()
            .expect("run scripts/toolchains");
        let mut output = BufReader::new(child.stdout.as_mut().unwrap());
        assert!(output.read_line(&mut String::new()).unwrap() > 0);

        let mut generated = Vec::new();
        let mut runtime = None;
        for (mapped, is_executable) in procfs::mappings(&procfs::folder(child.id())).unwrap() {
            match Elf::open(Path::new(&mapped.path)) {
                _ if !is_executable || runtime.is_some() && mapped.offset > 0 => {}
                Ok(file) => {
                    let found = recognise(&file).and_then(|found| {
                        let bias = found.bias(&mapped.addresses, FileOffset(mapped.offset))?;
                        Some((found, bias))
                    });
                    runtime = runtime.or(found);
                }
                Err(_) => generated.push(mapped.addresses),
            }
        }
        Self {
            child,
            generated,
            runtime: runtime.unwrap(),
        }
    }

    /// The tid and the stack pointer of the thread that reads its input, once it does.
    fn reader(&self) -> (u32, u64) {
        let reading = format!("{} 0x0 ", nix::libc::SYS_read);
        loop {
            for tid in procfs::threads(self.child.id()) {
                let line = std::fs::read_to_string(procfs::folder(tid).join("syscall"));
                if let Some(rest) = line.unwrap_or_default().strip_prefix(&reading) {
                    let sp = rest.split_whitespace().nth_back(1).unwrap();
                    return (tid, u64::from_str_radix(&sp[2..], 16).unwrap());
                }
            }
            std::thread::sleep(Duration::from_millis(10));
        }
    }

    /// Reads all that the reading thread's stack leads to, first as it is and then damaged in many
    /// ways. The result is that thread's sound name.
    fn read_in_many_ways(&self) -> Option<String> {
        let pid = self.child.id();
        let (tid, sp) = self.reader();
        let sound = Rc::new(ProcessMemory::open(pid).unwrap());
        let bytes = (&*sound as &dyn TargetMemory).up_to(sp, 32 << 10).unwrap();
        let stack = StackCopy::of(sp, &bytes);
        let mut registers = [0; Registers::COUNT];
        registers[usize::from(HOST.sp.0)] = sp;
        let walk = Walk::new(RuntimeAddress(0), Registers::all(registers));
        let mut follower = Follower::new(Duration::ZERO, Arc::new(|| ()));

        let mut sound_name = None;
        for seed in 0..SEEDS {
            let odds = [0, 3, 30, 300][seed as usize % 4];
            let memory = Rc::new(Damaged {
                sound: sound.clone(),
                // Half of the time it is damaged only once it has been understood.
                odds: (if seed % 8 < 4 { odds } else { 0 }).into(),
                random: fastrand::Rng::with_seed(seed).into(),
                reads: 0.into(),
            });
            let mut runtimes = ProcessRuntimes::with_memory(pid, memory.clone());
            let (file, bias) = self.runtime.clone();
            runtimes.add(pid, Discovery::Runtime(file, bias), &mut follower);
            runtimes.publish(None, || 0);
            memory.odds.set(odds);
            let before = memory.reads.get();
            runtimes.read_ahead(&walk, &stack, perf::now(), self);
            runtimes.read_running(tid, perf::now(), sp);
            let name = runtimes.thread_name(tid);
            if odds == 0 {
                assert!(
                    memory.reads.get() > before + 10,
                    "the test reads next to nothing"
                );
                sound_name = name;
            }
        }
        sound_name
    }
}

impl Drop for Blocked {
    fn drop(&mut self) {
        // This ends its input first.
        let _ = self.child.wait();
    }
}

impl NativeCode for Blocked {
    fn kind_of(&self, frame: Frame) -> Option<CodeKind> {
        let is_generated = self
            .generated
            .iter()
            .any(|code| code.contains(&frame.pc().0));
        Some(if is_generated {
            CodeKind::Generated
        } else {
            CodeKind::File
        })
    }

    fn rule_of(&self, _: Frame) -> Result<Option<Rule>, NotReady> {
        Ok(None)
    }

    fn follows_indirect_call(&self, _: Frame) -> Result<bool, NotReady> {
        Ok(false)
    }
}

#[test]
fn a_damaged_jvm() {
    let folder = tempfile::tempdir().unwrap();
    let source = folder.path().join("Main.java");
    let text = "class Main {
        static int down(int depth, boolean waits) throws Exception {
            return depth > 0 ? 1 + down(depth - 1, waits) : waits ? System.in.read() : 0;
        }
        public static void main(String[] arguments) throws Exception {
            for (int i = 0; i < 20000; i++) down(10, false);
            System.out.println();
            down(10, true);
        }
    }";
    std::fs::write(&source, text).unwrap();
    let jvm = Blocked::start("java-21/bin/java", &[source.to_str().unwrap()]);
    assert_eq!(jvm.read_in_many_ways().as_deref(), Some("main"));
}

#[test]
fn a_damaged_v8() {
    let script = "const fs = require('fs');
        function leaf(wait) { return wait(0); }
        function down(depth, wait) { return depth ? 1 + down(depth - 1, wait) : leaf(wait); }
        for (let i = 0; i < 200000; i++) down(10, i % 2 ? Number : Boolean);
        console.log();
        down(10, fs.readFileSync);";
    assert_eq!(
        Blocked::start("node-24/bin/node", &["-e", script]).read_in_many_ways(),
        None
    );
}

#[test]
fn a_damaged_python() {
    let script = "import sys, threading
print(flush=True)
thread = threading.Thread(target=sys.stdin.read, name='reader')
thread.start()
thread.join()";
    let python = Blocked::start("python-3.14/bin/python3", &["-c", script]);
    assert_eq!(python.read_in_many_ways().as_deref(), Some("reader"));
}

#[test]
fn a_damaged_ruby_php_or_perl() {
    let ruby = "class Cart; def self.total = [1].each { $stdin.read }; end; puts; $stdout.flush; Cart.total";
    let php = "function inner() { yield fgets(STDIN); } function outer() { yield from inner(); }
        echo PHP_EOL; array_map(fn () => outer()->current(), [1]);";
    let perl = "sub Cart::total { if (@_) { @_ = sort { <STDIN> } 1, 2 } } syswrite STDOUT, $/; eval { Cart::total(1) }";
    for (program, flag, script) in [
        ("/usr/bin/ruby", "-e", ruby),
        ("/usr/bin/php", "-r", php),
        ("/usr/bin/perl", "-e", perl),
    ] {
        assert_eq!(
            Blocked::start(program, &[flag, script]).read_in_many_ways(),
            None
        );
    }
}
