//! OTLP profiles, OpenTelemetry's protocol.

mod dictionary;
mod encode;
mod link;
mod proto;

pub(crate) use encode::{METHOD, encode, partial_success};
pub(crate) use link::goes_in_link;
