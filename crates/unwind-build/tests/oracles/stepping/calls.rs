//! Go moves and switches its stacks, so no shadow stack can follow it. Instead each frame must be
//! one that its caller's call instruction can lead to, and each stack must end at a function where
//! Go's stacks start.

use std::collections::{BTreeMap, HashMap};
use std::path::PathBuf;
use std::rc::Rc;

use unspool_elf::go::{Function, FunctionTable};
use unspool_elf::{Elf, VirtualAddress};
use unspool_unwind::{End, Frame};

use super::process::Process;
use super::tracer::{Arrival, Observer};
use super::{Instruction, Kind, State, machine};

/// The name of every frame that is not in Go's table.
const FOREIGN: &str = "C";

/// The last three leave their caller for good, and then nothing lies below them.
const ROOTS: [&str; 8] = [
    FOREIGN,
    "runtime.goexit",
    "runtime.mstart",
    "runtime.rt0_go",
    "runtime.clone",
    "runtime.mcall",
    "runtime.newstack",
    "gogo",
];

/// Instructions by their stack, folded root first.
#[derive(Default)]
pub(crate) struct Calls {
    pub(crate) whole: BTreeMap<String, u64>,
    pub(crate) wrong: BTreeMap<String, u64>,
    /// By reason and the outermost functions found.
    pub(crate) cut: BTreeMap<String, u64>,
    /// The same, of those in a signal's handler.
    pub(crate) cut_in_handlers: BTreeMap<String, u64>,
    tables: HashMap<PathBuf, Option<Rc<FunctionTable>>>,
    frames: HashMap<(PathBuf, u64, bool), Rc<Described>>,
}

struct Described {
    name: String,
    /// What its call can lead to, if the instructions tell.
    callees: Option<Vec<String>>,
}

impl Calls {
    fn describe(&mut self, process: &Process, frame: Frame) -> Rc<Described> {
        let (file, offset) = process.locate(frame.lookup_address().0).unwrap();
        let table = self
            .tables
            .entry(file.path.clone())
            .or_insert_with(|| FunctionTable::read(&file.elf).map(Rc::new));
        let describe = || {
            let address = file.elf.address_of(offset).unwrap();
            let Some((table, function)) = table
                .as_ref()
                .and_then(|table| Some((table, table.find(address)?)))
            else {
                return Described {
                    name: FOREIGN.into(),
                    callees: None,
                }
                .into();
            };
            let call = instructions(&file.elf, &function)
                .into_iter()
                .find(|call| call.end == address.0 + 1);
            let callees = match call
                .filter(|_| !frame.is_interrupted())
                .map(|call| call.kind)
            {
                Some(Kind::Call(Some(target))) => reached_from(&file.elf, table, target),
                _ => None,
            };
            Described {
                name: function.name().into(),
                callees,
            }
            .into()
        };
        self.frames
            .entry((file.path.clone(), offset.0, frame.is_interrupted()))
            .or_insert_with(describe)
            .clone()
    }
}

fn instructions(file: &Elf, function: &Function) -> Vec<Instruction> {
    let addresses = function.addresses();
    let code = file
        .read_up_to(
            VirtualAddress(addresses.start),
            addresses.end - addresses.start,
        )
        .unwrap();
    machine::decode(&code, addresses.start).collect()
}

/// The function at `target` and those that it jumps to; `None` if one of them jumps through a
/// register.
fn reached_from(file: &Elf, table: &FunctionTable, target: u64) -> Option<Vec<String>> {
    let mut pending = vec![target];
    let mut reached = BTreeMap::new();
    while let Some(address) = pending.pop() {
        let function = table.find(VirtualAddress(address))?;
        if reached
            .insert(function.addresses().start, function.name().to_owned())
            .is_none()
        {
            for jump in instructions(file, &function) {
                match jump.kind {
                    Kind::JumpIndirect { by_table: false } => return None,
                    Kind::Jump(target) => pending.push(target),
                    _ => {}
                }
            }
        }
    }
    Some(reached.into_values().collect())
}

impl Observer for Calls {
    type Thread = ();

    fn before_instruction(&mut self, (): &mut (), process: &Process, _: Arrival, now: &State) {
        let (frames, end) = process.walk(now.pc(), now.registers());
        let frames: Vec<_> = frames
            .into_iter()
            .rev()
            .map(|frame| self.describe(process, frame))
            .collect();
        let folded = frames
            .iter()
            .map(|frame| frame.name.as_str())
            .collect::<Vec<_>>()
            .join(";");
        let is_possible = |pair: &[Rc<Described>]| {
            pair[0]
                .callees
                .as_ref()
                .is_none_or(|callees| callees.contains(&pair[1].name))
        };
        let (counts, key) = match end {
            _ if !frames.windows(2).all(is_possible) => (&mut self.wrong, folded),
            End::Root if ROOTS.contains(&frames[0].name.as_str()) => (&mut self.whole, folded),
            End::Root if frames[0].name.starts_with("_rt0_") => (&mut self.whole, folded),
            End::Root => (&mut self.wrong, folded),
            End::Cut(cut) => {
                let counts = if folded.contains("igtramp") {
                    &mut self.cut_in_handlers
                } else {
                    &mut self.cut
                };
                (counts, format!("{cut:?} in {folded:.100}"))
            }
        };
        *counts.entry(key).or_default() += 1;
    }
}
