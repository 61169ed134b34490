//! V8's `.cpuprofile`, as `node --cpu-prof` and Chrome's tools write it: a call tree, and for each
//! sample a node and the time since the one before.

use std::time::Duration;

use percent_encoding::percent_decode_str;
use rustc_hash::FxHashMap;
use serde::Deserialize;

use super::builder::{Builder, Subject};
use super::input::MOST_FRAMES;
use super::json::parse;
use crate::{
    Code, Error, FrameId, LabelSetId, Labels, Language, Line, Measure, Profile, Stack, StackId,
    Thread,
};

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct File {
    nodes: Vec<Node>,
    samples: Vec<u64>,
    /// In microseconds, as are the others. V8 may have taken samples out of order.
    time_deltas: Vec<f64>,
    start_time: f64,
    end_time: f64,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Node {
    id: u64,
    call_frame: CallFrame,
    #[serde(default)]
    children: Vec<u64>,
    /// Chrome's traces give this instead.
    parent: Option<u64>,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct CallFrame {
    function_name: String,
    #[serde(default)]
    url: String,
    /// Where the function starts, from 0.
    #[serde(default)]
    line_number: i64,
}

struct Tree<'a> {
    /// By id, as are the others.
    nodes: FxHashMap<u64, &'a CallFrame>,
    parents: FxHashMap<u64, u64>,
    frames: FxHashMap<u64, FrameId>,
    stacks: FxHashMap<u64, StackId>,
}

pub(super) fn read(text: &str) -> Result<Profile, Error> {
    let file: File = parse(text, "V8's CPU profile")?;
    if file.samples.len() != file.time_deltas.len() {
        return Err(Error::Damaged("it has not one time for each sample".into()));
    }
    let mut time = file.start_time;
    let mut samples = Vec::new();
    for (&node, delta) in file.samples.iter().zip(&file.time_deltas) {
        time += delta;
        samples.push((time as u64, node));
    }
    samples.sort_by_key(|&(time, _)| time);

    let mut builder = Builder::default();
    let seconds = (file.end_time - file.start_time) / 1e6;
    builder.profile.duration = Duration::try_from_secs_f64(seconds).unwrap_or_default();
    let measure = builder.measure(Measure::time("cpu"))?;
    let name = "JavaScript".into();
    let thread = builder.thread(
        Thread {
            pid: 1,
            tid: 1,
            name,
        },
        Labels::new(),
    )?;
    let mut tree = Tree::of(&file.nodes);
    for (index, &(time, node)) in samples.iter().enumerate() {
        // V8 also samples a thread that waits for events.
        if tree.node(node)?.function_name == "(idle)" {
            continue;
        }
        let end = samples
            .get(index + 1)
            .map_or(file.end_time as u64, |next| next.0);
        let subject = Subject {
            thread,
            stack: tree.stack(node, &mut builder)?,
            labels: LabelSetId::EMPTY,
        };
        builder.add(subject, measure, end.saturating_sub(time), Some(time))?;
    }
    builder.finish()
}

impl<'a> Tree<'a> {
    fn of(nodes: &'a [Node]) -> Self {
        let mut parents = FxHashMap::default();
        for node in nodes {
            parents.extend(node.children.iter().map(|&child| (child, node.id)));
            parents.extend(node.parent.map(|parent| (node.id, parent)));
        }
        Self {
            nodes: nodes
                .iter()
                .map(|node| (node.id, &node.call_frame))
                .collect(),
            parents,
            frames: FxHashMap::default(),
            stacks: FxHashMap::default(),
        }
    }

    fn node(&self, id: u64) -> Result<&'a CallFrame, Error> {
        let node = self.nodes.get(&id).copied();
        node.ok_or_else(|| Error::Damaged(format!("it has no node {id}")))
    }

    fn stack(&mut self, leaf: u64, builder: &mut Builder) -> Result<StackId, Error> {
        if let Some(&known) = self.stacks.get(&leaf) {
            return Ok(known);
        }
        let mut frames = Vec::new();
        let mut id = leaf;
        // The root is no function.
        while let Some(&parent) = self.parents.get(&id) {
            if frames.len() > MOST_FRAMES {
                return Err(Error::TooDeep(MOST_FRAMES));
            }
            frames.push(self.frame(id, builder)?);
            id = parent;
        }
        builder.spend_on_walk(frames.len())?;
        let stack = builder.stack(Stack {
            frames,
            truncated: None,
        })?;
        self.stacks.insert(leaf, stack);
        Ok(stack)
    }

    fn frame(&mut self, id: u64, builder: &mut Builder) -> Result<FrameId, Error> {
        if let Some(&known) = self.frames.get(&id) {
            return Ok(known);
        }
        let node = self.node(id)?;
        let path = match node.url.strip_prefix("file://") {
            Some(escaped) => percent_decode_str(escaped).decode_utf8_lossy(),
            None => node.url.as_str().into(),
        };
        let line = Line {
            function: match node.function_name.as_str() {
                "" => format!("(anonymous:{})", node.line_number.saturating_add(1)),
                name => name.into(),
            },
            file: (!path.is_empty()).then(|| path.to_string()),
            line: None,
        };
        // One with no script is V8's own, such as `(garbage collector)`.
        let language = if path.is_empty() {
            Language::Unknown
        } else {
            Language::JavaScript
        };
        let frame = builder.named_frame("", Code::jit(language), vec![line])?;
        self.frames.insert(id, frame);
        Ok(frame)
    }
}
