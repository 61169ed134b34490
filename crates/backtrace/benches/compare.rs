//! Times a capture beside frame pointers, libunwind, glibc, framehop and `std::backtrace`, and the first
//! named trace beside `std::backtrace`'s. `make bench-library` runs it, and `docs/library.md` explains it.
#![allow(unsafe_code, clippy::undocumented_unsafe_blocks, reason = "it calls C")]

use std::cell::{Cell, RefCell};
use std::ffi::{CStr, CString, c_int, c_void};
use std::hint::black_box;
use std::path::Path;
use std::process::Command;
use std::sync::OnceLock;
use std::time::Instant;
use std::{env, fs};

use framehop::{
    CacheNative, ExplicitModuleSectionInfo, UnwindRegsNative, Unwinder, UnwinderNative,
};
use unspool_elf::Elf;

/// Every way takes this many frames, but `std::backtrace`, which takes all.
const FRAMES: usize = 32;
const ROUNDS: usize = 9;

type Leaf = extern "C" fn() -> usize;
type Descend = unsafe extern "C" fn(*const u8, c_int, Leaf) -> usize;
type Backtrace = unsafe extern "C" fn(*mut usize, c_int) -> c_int;
type Follow = unsafe extern "C" fn(*mut usize, usize, usize) -> usize;

struct Peers {
    libunwind: Backtrace,
    follow: Follow,
    caller_frame: usize,
    framehop: UnwinderNative<Vec<u8>, framehop::MustNotAllocateDuringUnwind>,
}

static PEERS: OnceLock<Peers> = OnceLock::new();
thread_local! {
    static REPEATS: Cell<usize> = const { Cell::new(1) };
    static CACHE: RefCell<CacheNative<framehop::MustNotAllocateDuringUnwind>> = RefCell::new(CacheNative::new_in());
}

fn symbol(library: &Path, name: &CStr) -> *mut c_void {
    let path = CString::new(library.as_os_str().as_encoded_bytes()).unwrap();
    let found = unsafe { libc::dlsym(libc::dlopen(path.as_ptr(), libc::RTLD_NOW), name.as_ptr()) };
    assert!(!found.is_null(), "{} has no {name:?}", library.display());
    found
}

#[inline(always)]
fn repeat(mut capture: impl FnMut(&mut [usize; FRAMES], &Peers) -> usize) -> usize {
    let peers = PEERS.get().unwrap();
    let mut addresses = [0; FRAMES];
    let mut count = 0;
    for _ in 0..REPEATS.get() {
        count = black_box(capture(black_box(&mut addresses), peers));
    }
    count
}

extern "C" fn nothing() -> usize {
    repeat(|_, _| FRAMES)
}

extern "C" fn unspool() -> usize {
    repeat(|addresses, _| unspool_backtrace::capture_into(addresses))
}

extern "C" fn frame_pointers() -> usize {
    repeat(|addresses, peers| unsafe {
        (peers.follow)(
            addresses.as_mut_ptr(),
            FRAMES,
            *(peers.caller_frame as *const usize),
        )
    })
}

extern "C" fn libunwind() -> usize {
    repeat(|addresses, peers| unsafe {
        (peers.libunwind)(addresses.as_mut_ptr(), FRAMES as c_int) as usize
    })
}

extern "C" fn glibc() -> usize {
    repeat(|addresses, _| unsafe {
        libc::backtrace(addresses.as_mut_ptr().cast(), FRAMES as c_int) as usize
    })
}

extern "C" fn standard() -> usize {
    repeat(|_, _| {
        drop(black_box(std::backtrace::Backtrace::force_capture()));
        FRAMES
    })
}

extern "C" fn framehop() -> usize {
    CACHE.with_borrow_mut(|cache| {
        repeat(|addresses, peers| {
            let (pc, sp, fp): (u64, u64, u64);
            #[cfg(target_arch = "x86_64")]
            let registers = unsafe {
                std::arch::asm!("lea rax, [rip]", "mov rcx, rsp", "mov rdx, rbp", out("rax") pc, out("rcx") sp, out("rdx") fp);
                UnwindRegsNative::new(pc, sp, fp)
            };
            #[cfg(target_arch = "aarch64")]
            let registers = unsafe {
                std::arch::asm!("adr x0, .", "mov x1, sp", "mov x2, x29", out("x0") pc, out("x1") sp, out("x2") fp);
                UnwindRegsNative::new(0, sp, fp)
            };
            let mut read = |address| Ok(unsafe { *(address as *const u64) });
            let mut frames = peers.framehop.iter_frames(pc, registers, cache, &mut read);
            let mut count = 0;
            while count < FRAMES
                && let Ok(Some(frame)) = frames.next()
            {
                addresses[count] = frame.address() as usize;
                count += 1;
            }
            count
        })
    })
}

fn load_framehop() -> UnwinderNative<Vec<u8>, framehop::MustNotAllocateDuringUnwind> {
    let mut unwinder = UnwinderNative::new();
    for line in fs::read_to_string("/proc/self/maps").unwrap().lines() {
        let words: Vec<&str> = line.split_whitespace().collect();
        let (&[range, _, "00000000", _, _, path], true) = (&words[..], line.contains('/')) else {
            continue;
        };
        let Ok(file) = Elf::open(path.as_ref()) else {
            continue;
        };
        let start = u64::from_str_radix(range.split('-').next().unwrap(), 16).unwrap();
        let size = file.loads().map(|load| load.addresses().end).max().unwrap();
        let addresses = |name| file.section(name).map(|section| section.addresses());
        let sections = ExplicitModuleSectionInfo {
            text_svma: addresses(".text"),
            eh_frame_svma: addresses(".eh_frame"),
            eh_frame: file.section_data(".eh_frame").unwrap(),
            eh_frame_hdr_svma: addresses(".eh_frame_hdr"),
            eh_frame_hdr: file.section_data(".eh_frame_hdr").unwrap(),
            ..Default::default()
        };
        unwinder.add_module(framehop::Module::new(
            path.into(),
            start..start + size,
            start,
            sections,
        ));
    }
    unwinder
}

/// The nanoseconds of one capture, with `repeats` of them at the end of each of `paths`.
fn time(descend: Descend, leaf: Leaf, paths: &[[u8; 64]], repeats: usize) -> f64 {
    REPEATS.set(repeats);
    let started = Instant::now();
    for path in paths {
        assert!(unsafe { descend(path.as_ptr(), FRAMES as c_int, leaf) } >= FRAMES);
    }
    started.elapsed().as_nanos() as f64 / (paths.len() * repeats) as f64
}

fn median(mut values: Vec<f64>) -> f64 {
    values.sort_by(f64::total_cmp);
    values[values.len() / 2]
}

fn compare_captures(folder: &Path) {
    let descend = |library: &str, name| unsafe {
        std::mem::transmute::<*mut c_void, Descend>(symbol(&folder.join(library), name))
    };
    let (plain, framed, loaded) = (
        descend("plain.so", c"plain"),
        descend("framed.so", c"framed"),
        descend("loaded.so", c"loaded"),
    );
    let in_framed = |name| symbol(&folder.join("framed.so"), name);
    let with_frame_pointer: Leaf = unsafe { std::mem::transmute(in_framed(c"with_frame_pointer")) };
    PEERS.get_or_init(|| unsafe {
        Peers {
            libunwind: std::mem::transmute::<*mut c_void, Backtrace>(symbol(
                "libunwind.so.8".as_ref(),
                c"unw_backtrace",
            )),
            follow: std::mem::transmute::<*mut c_void, Follow>(in_framed(c"follow_frame_pointers")),
            caller_frame: in_framed(c"caller_frame") as usize,
            framehop: load_framehop(),
        }
    });
    let mut seed = 1u64;
    let mut random = || {
        seed = seed
            .wrapping_mul(6364136223846793005)
            .wrapping_add(1442695040888963407);
        (seed >> 56) as u8
    };
    let paths: Vec<[u8; 64]> = (0..20_000)
        .map(|_| std::array::from_fn(|_| random()))
        .collect();

    println!("| ns for {FRAMES} frames | A chain | Random paths |\n| --- | --- | --- |");
    let ways: [(&str, Descend, Leaf); 7] = [
        ("frame pointers", framed, frame_pointers),
        ("unspool", plain, unspool),
        ("unspool, in a library from `dlopen`", loaded, unspool),
        ("libunwind", plain, libunwind),
        ("framehop", plain, framehop),
        ("glibc", plain, glibc),
        ("`std::backtrace`", plain, standard),
    ];
    let mut results = vec![[Vec::new(), Vec::new()]; ways.len()];
    for _ in 0..ROUNDS {
        for (&(_, descend, leaf), result) in ways.iter().zip(&mut results) {
            let time = |leaf: Leaf, paths, repeats| {
                unsafe { in_framed(c"measured").cast::<Leaf>().write(leaf) };
                let is_framed = descend as usize == framed as usize;
                time(
                    descend,
                    if is_framed { with_frame_pointer } else { leaf },
                    paths,
                    repeats,
                )
            };
            result[0].push(time(leaf, &paths[..1], 20_000));
            // Going down a path takes longer than a capture, and is taken off.
            result[1].push(time(leaf, &paths, 1) - time(nothing, &paths, 1));
        }
    }
    for ((name, ..), [chain, random]) in ways.iter().zip(results) {
        println!("| {name} | {:.0} | {:.0} |", median(chain), median(random));
    }
    let on_threads = |count| {
        std::thread::scope(|scope| {
            let spawn = |_| scope.spawn(|| time(plain, unspool, &paths[..1], 2_000_000));
            let threads: Vec<_> = (0..count).map(spawn).collect();
            median(
                threads
                    .into_iter()
                    .map(|thread| thread.join().unwrap())
                    .collect(),
            )
        })
    };
    let cpus = std::thread::available_parallelism().unwrap().get();
    println!(
        "\nOn one thread {:.0} ns, and on each of {cpus} at once {:.0} ns.\n",
        on_threads(1),
        on_threads(cpus)
    );
}

fn peak_kibibytes() -> f64 {
    let status = fs::read_to_string("/proc/self/status").unwrap();
    let line = status
        .lines()
        .find(|line| line.starts_with("VmHWM"))
        .unwrap();
    line.split_whitespace().nth(1).unwrap().parse().unwrap()
}

/// Prints the milliseconds of the first capture and of naming it, and the MiB that both have added.
fn first_trace(way: &str) {
    let before = peak_kibibytes();
    let started = Instant::now();
    let trace: Box<dyn std::fmt::Display> = match way {
        "std" => Box::new(std::backtrace::Backtrace::force_capture()),
        _ => Box::new(unspool_backtrace::Backtrace::capture()),
    };
    let captured = started.elapsed().as_secs_f64() * 1e3;
    let text = trace.to_string();
    let named = started.elapsed().as_secs_f64() * 1e3;
    assert!(
        text.contains("first_trace") && text.contains("compare.rs:"),
        "{text}"
    );
    println!(
        "{captured} {named} {}",
        (peak_kibibytes() - before) / 1024.0
    );
}

fn compare_first_traces(folder: &Path, unspool: &str) {
    let (own, embedded) = (env::current_exe().unwrap(), folder.join("embedded"));
    let mut embed = Command::new(unspool);
    assert!(
        embed
            .args(["embed", "--strip", "-o"])
            .args([&embedded, &own])
            .status()
            .unwrap()
            .success()
    );
    let megabytes = fs::metadata(&own).unwrap().len() / 1_000_000;
    println!(
        "| The first trace in {megabytes} MB | Captured, ms | Named, ms | MiB |\n| --- | --- | --- | --- |"
    );
    for (name, program, way) in [
        ("`std::backtrace`", &own, "std"),
        ("unspool, from DWARF", &own, "unspool"),
        ("unspool, embedded", &embedded, "unspool"),
    ] {
        let mut columns = [Vec::new(), Vec::new(), Vec::new()];
        for _ in 0..ROUNDS {
            let output = Command::new(program).args(["first", way]).output().unwrap();
            let text = String::from_utf8(output.stdout).unwrap();
            for (column, word) in columns.iter_mut().zip(text.split_whitespace()) {
                column.push(word.parse().unwrap());
            }
        }
        let [captured, named, memory] = columns.map(median);
        println!("| {name} | {captured:.2} | {named:.1} | {memory:.1} |");
    }
}

fn main() {
    let words: Vec<String> = env::args().skip(1).collect();
    let folder = Path::new(env!("CARGO_TARGET_TMPDIR"));
    match words.iter().map(String::as_str).collect::<Vec<_>>()[..] {
        ["first", way] => first_trace(way),
        ["captures"] => compare_captures(folder),
        [unspool, "--bench"] => {
            for name in ["plain", "framed", "loaded"] {
                let mut cc = Command::new("cc");
                cc.args([
                    "-O2",
                    "-shared",
                    "-fPIC",
                    "-Wl,--build-id",
                    "benches/stacks.c",
                    &format!("-DDESCEND={name}"),
                ]);
                match name {
                    "framed" => cc.args(["-DFRAME_POINTERS", "-fno-omit-frame-pointer"]),
                    _ => cc.arg("-fomit-frame-pointer"),
                };
                assert!(
                    cc.arg("-o")
                        .arg(folder.join(format!("{name}.so")))
                        .status()
                        .unwrap()
                        .success()
                );
            }
            // A preloaded library stays, as the program's own code does.
            let mut again = Command::new(env::current_exe().unwrap());
            assert!(
                again
                    .arg("captures")
                    .env("LD_PRELOAD", folder.join("plain.so"))
                    .status()
                    .unwrap()
                    .success()
            );
            compare_first_traces(folder, unspool);
        }
        _ => panic!("usage: cargo bench -p unspool-backtrace -- UNSPOOL"),
    }
}
