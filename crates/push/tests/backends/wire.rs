//! Reads protocol buffers by field number, apart from the code under test.

use prost::encoding::{decode_varint, encode_varint};

#[derive(Clone)]
pub(crate) struct Wire(pub(crate) Vec<u8>);

impl Wire {
    /// Every field with this number. A number's value is given as the bytes that encode it.
    pub(crate) fn all(&self, wanted: u64) -> Vec<Self> {
        let mut rest = &self.0[..];
        let mut fields = Vec::new();
        while !rest.is_empty() {
            let tag = decode_varint(&mut rest).unwrap();
            let length = match tag & 7 {
                0 => rest.iter().position(|byte| byte & 0x80 == 0).unwrap() + 1,
                1 => 8,
                _ => decode_varint(&mut rest).unwrap() as usize,
            };
            let bytes = rest.split_off(..length).unwrap();
            if tag >> 3 == wanted {
                fields.push(Self(bytes.into()));
            }
        }
        fields
    }

    /// Every field at the end of a path of field numbers.
    pub(crate) fn at(&self, path: &[u64]) -> Vec<Self> {
        let mut fields = vec![self.clone()];
        for &number in path {
            fields = fields.iter().flat_map(|field| field.all(number)).collect();
        }
        fields
    }

    pub(crate) fn number(&self) -> u64 {
        decode_varint(&mut &self.0[..]).unwrap()
    }

    /// The numbers in a packed field.
    pub(crate) fn packed(&self, field: u64) -> Vec<usize> {
        let mut numbers = Vec::new();
        for packed in self.all(field) {
            let mut rest = &packed.0[..];
            while !rest.is_empty() {
                numbers.push(decode_varint(&mut rest).unwrap() as usize);
            }
        }
        numbers
    }

    pub(crate) fn text(&self) -> String {
        String::from_utf8(self.0.clone()).unwrap()
    }
}

/// Encodes a field that holds a message or text.
pub(crate) fn nested(field: u8, body: &[u8]) -> Vec<u8> {
    let mut bytes = vec![field << 3 | 2];
    encode_varint(body.len() as u64, &mut bytes);
    [&bytes, body].concat()
}
