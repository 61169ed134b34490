//! OpenTelemetry's process context (OTEP 4719), for what it says of thread contexts.
//!
//! A mapping with a known name holds a header, which points to a protobuf message.

use bytemuck::{Pod, Zeroable};
use prost::Message;
use unspool_linux::procfs;

use crate::memory::TargetMemory;

/// How the name of the mapping starts, by what the kernel has let the SDK do.
const MAPPING_NAMES: [&str; 3] = [
    "[anon_shmem:OTEL_CTX]",
    "[anon:OTEL_CTX]",
    "/memfd:OTEL_CTX",
];
const SIGNATURE: [u8; 8] = *b"OTEL_CTX";
const VERSION: u32 = 2;
const MAX_PAYLOAD_BYTES: u32 = 1 << 20;

const SCHEMA_KEY: &str = "threadlocal.schema_version";
const NAMES_KEY: &str = "threadlocal.attribute_key_map";
/// The schema of OTEP 4947 has the first name while that is a draft.
const SCHEMAS: [&str; 2] = ["tlsdesc_v1_dev", "tls_v1"];

/// Listing a process's mappings is slow, so after each search that has failed, the next waits twice as many
/// nanoseconds.
const FIRST_PAUSE: u64 = 1_000_000;
const LONGEST_PAUSE: u64 = 10_000_000_000;

#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
struct Header {
    signature: [u8; 8],
    version: u32,
    payload_bytes: u32,
    /// It is 0 during an update, and differs after each.
    published_at: u64,
    payload: u64,
}

/// These have only the fields that we read of OpenTelemetry's `ProcessContext`, `KeyValue`, `AnyValue` and
/// `ArrayValue`.
#[derive(Message)]
struct Payload {
    #[prost(message, repeated, tag = "2")]
    attributes: Vec<Attribute>,
}

#[derive(Message)]
struct Attribute {
    #[prost(string, tag = "1")]
    key: String,
    #[prost(message, required, tag = "2")]
    value: Value,
}

#[derive(Message)]
struct Value {
    #[prost(string, tag = "1")]
    text: String,
    #[prost(message, optional, tag = "5")]
    list: Option<List>,
}

#[derive(Message)]
struct List {
    #[prost(message, repeated, tag = "1")]
    values: Vec<Value>,
}

pub(super) struct ProcessContext {
    pid: u32,
    /// The address of the header, once it has been found.
    header: Option<u64>,
    next_search: u64,
    pause: u64,
    /// That of the payload which the next two fields are from.
    published_at: u64,
    schema: Option<String>,
    /// By key. The list only ever grows.
    names: Vec<String>,
}

impl ProcessContext {
    pub(super) fn new(pid: u32) -> Self {
        Self {
            pid,
            header: None,
            next_search: 0,
            pause: FIRST_PAUSE,
            published_at: 0,
            schema: None,
            names: Vec::new(),
        }
    }

    /// The schema that the process has stated by `time`, if we cannot read that. One that has stated none is
    /// taken at the word of its symbol.
    pub(super) fn unknown_schema(&mut self, memory: &dyn TargetMemory, time: u64) -> Option<&str> {
        if self.published_at == 0 {
            self.refresh(memory, time);
        }
        self.schema
            .as_deref()
            .filter(|schema| !SCHEMAS.contains(schema))
    }

    pub(super) fn attribute_name(
        &mut self,
        key: u8,
        memory: &dyn TargetMemory,
        time: u64,
    ) -> Option<&str> {
        if usize::from(key) >= self.names.len() {
            self.refresh(memory, time);
        }
        self.names.get(usize::from(key)).map(String::as_str)
    }

    fn refresh(&mut self, memory: &dyn TargetMemory, time: u64) {
        if self.header.is_none() && time >= self.next_search {
            self.header = self.search(memory);
            self.next_search = time + self.pause;
            self.pause = LONGEST_PAUSE.min(2 * self.pause);
        }
        let Some(payload) = self.read_if_new(memory) else {
            return;
        };
        for Attribute { key, value } in payload.attributes {
            match (key.as_str(), value.list) {
                (SCHEMA_KEY, _) => self.schema = Some(value.text),
                (NAMES_KEY, Some(list)) => {
                    self.names = list.values.into_iter().map(|name| name.text).collect();
                }
                _ => {}
            }
        }
    }

    fn search(&self, memory: &dyn TargetMemory) -> Option<u64> {
        for (mapped, _) in procfs::mappings(&procfs::folder(self.pid)).ok()? {
            let name = mapped.path.to_string_lossy();
            if MAPPING_NAMES.iter().any(|start| name.starts_with(start))
                && header_at(memory, mapped.addresses.start).is_some()
            {
                return Some(mapped.addresses.start);
            }
        }
        None
    }

    fn read_if_new(&mut self, memory: &dyn TargetMemory) -> Option<Payload> {
        let address = self.header?;
        let Some(header) = header_at(memory, address) else {
            self.header = None;
            return None;
        };
        if [0, self.published_at].contains(&header.published_at)
            || header.payload_bytes > MAX_PAYLOAD_BYTES
        {
            return None;
        }
        let bytes = memory.up_to(header.payload, header.payload_bytes as usize)?;
        if header_at(memory, address)?.published_at != header.published_at {
            return None;
        }
        self.published_at = header.published_at;
        Payload::decode(&bytes[..]).ok()
    }
}

fn header_at(memory: &dyn TargetMemory, address: u64) -> Option<Header> {
    let header: Header = memory.get(address)?;
    (header.signature == SIGNATURE && header.version == VERSION).then_some(header)
}
