//! The structures of `preload/channel.h`, which documents them.
#![expect(missing_docs, reason = "preload/channel.h documents each of these")]

use crate::bpf::layout::REGISTER_COUNT;

crate::shared_with_c! {
    header = "../preload/channel.h";

    const CHANNEL_WINDOW: usize = 1024;
    const CHANNEL_PROBE: u64 = 1;
    const CHANNEL_MESSAGES: u64 = 2;
    const CHANNEL_OVER: u64 = 3;
    const CHANNEL_ABANDONED: u64 = 4;
    const MESSAGE_STARTED: u64 = 255;

    struct Message = "message" {
        ticket: u64, time: u64, pid: u32, tid: u32, what: u64, address: u64, size: u64, weight: u64,
        pc: u64, thread_pointer: u64, registers: [u64; REGISTER_COUNT],
    }
    struct Shared = "channel" {
        state: u64, interval: u64, holds_forks: u64, unused: [u64; 5],
        issued: u64, handled: u64, bell: u64, spare: [u64; 5],
        messages: [Message; CHANNEL_WINDOW],
    }
}
