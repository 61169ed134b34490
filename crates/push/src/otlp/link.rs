//! The labels `trace_id` and `span_id`, for which OTLP has a place of its own: a sample's link.
//! Backends make no series of a link, so there may be any number of them.

use unspool_profile::{Labels, SPAN_ID_LABEL, TRACE_ID_LABEL};

use super::proto::Link;

/// Whether a label of a sample goes in its link, and not in its attributes.
pub(crate) fn goes_in_link(name: &str, value: &str) -> bool {
    match name {
        TRACE_ID_LABEL => parse_hex::<16>(value).is_some(),
        SPAN_ID_LABEL => parse_hex::<8>(value).is_some(),
        _ => false,
    }
}

/// `None` if the labels have neither id. One that they lack is all zeros, which OpenTelemetry takes
/// for no id.
pub(super) fn of(labels: &Labels) -> Option<Link> {
    let trace_id = labels
        .get(TRACE_ID_LABEL)
        .and_then(|text| parse_hex::<16>(text));
    let span_id = labels
        .get(SPAN_ID_LABEL)
        .and_then(|text| parse_hex::<8>(text));
    if trace_id.is_none() && span_id.is_none() {
        return None;
    }
    Some(Link {
        trace_id: trace_id.unwrap_or_default().into(),
        span_id: span_id.unwrap_or_default().into(),
    })
}

/// Reads an id of exactly `BYTES` bytes, up to 16.
fn parse_hex<const BYTES: usize>(text: &str) -> Option<[u8; BYTES]> {
    if text.len() != 2 * BYTES || !text.bytes().all(|digit| digit.is_ascii_hexdigit()) {
        return None;
    }
    let number = u128::from_str_radix(text, 16).ok()?;
    number.to_be_bytes().last_chunk().copied()
}
