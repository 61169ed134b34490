//! Writes a pprof file: compresses the message while `encode.rs` makes it.

use std::io::{self, Write};
use std::sync::mpsc::sync_channel;
use std::thread;

use flate2::Compression;
use flate2::write::GzEncoder;

use super::encode::encode;
use crate::Profile;

/// With this many samples, encoding and compressing take a thread each.
const MANY_SAMPLES: usize = 20_000;
/// How many pieces of the message may wait to be compressed.
const QUEUE_LENGTH: usize = 16;

pub(crate) fn write(profile: &Profile, out: &mut dyn Write) -> io::Result<()> {
    // The default level is much slower, and saves only a tenth.
    let mut gzip = GzEncoder::new(out, Compression::new(2));
    if profile.samples.len() < MANY_SAMPLES {
        encode(profile, |piece| gzip.write_all(&piece))?;
    } else {
        encode_on_another_thread(profile, &mut gzip)?;
    }
    gzip.finish()?;
    Ok(())
}

fn encode_on_another_thread(profile: &Profile, out: &mut impl Write) -> io::Result<()> {
    thread::scope(|scope| {
        let (sender, pieces) = sync_channel(QUEUE_LENGTH);
        // Sending fails only after a write below has failed, and that error is the one returned.
        let send = move |piece| sender.send(piece).map_err(io::Error::other);
        thread::Builder::new().spawn_scoped(scope, move || encode(profile, send))?;
        for piece in pieces {
            out.write_all(&piece)?;
        }
        Ok(())
    })
}
