//! Declares in Rust what a header of `bpf/` declares in C, with a test that the two agree.

/// Declares constants and structures that the C header `header`, under `bpf/`, has too. A constant
/// has the same name on both sides, and so has a field.
///
/// This also makes the test module `c_header`, in which a C compiler checks every value, size and
/// offset. The calling crate must depend on `bytemuck`.
#[macro_export]
macro_rules! shared_with_c {
    (
        header = $header:literal;
        $(const $constant:ident: $kind:ty = $value:expr;)*
        $(struct $name:ident = $c_name:literal { $($field:ident: $type:ty),* $(,)? })*
    ) => {
        $(pub const $constant: $kind = $value;)*
        $(
            #[derive(Clone, Copy, Debug, PartialEq, Eq, bytemuck::Pod, bytemuck::Zeroable)]
            #[repr(C)]
            pub struct $name { $(pub $field: $type),* }

            impl Default for $name {
                fn default() -> Self {
                    bytemuck::Zeroable::zeroed()
                }
            }
        )*

        #[cfg(test)]
        mod c_header {
            use std::io::Write;
            use std::process::{Command, Stdio};

            use super::*;

            /// Fails unless each C expression has the value beside it.
            pub(super) fn assert_values(values: &[(&str, u64)]) {
                let header = concat!(env!("CARGO_MANIFEST_DIR"), "/../../bpf/", $header);
                let mut compiler = Command::new("cc")
                    .arg(format!("-DARCH_{}", std::env::consts::ARCH))
                    .args(["-fsyntax-only", "-include", header, "-xc", "-"])
                    .stdin(Stdio::piped())
                    .spawn()
                    .expect("cc is installed");
                for (expression, value) in values {
                    let check = format!("(u64)({expression}) == {value}ull");
                    let mut source = compiler.stdin.as_ref().unwrap();
                    writeln!(source, "_Static_assert({check}, \"{expression}\");").unwrap();
                }
                assert!(compiler.wait().unwrap().success());
            }

            #[test]
            fn agrees_with_every_size_offset_and_constant() {
                assert_values(&[
                    $((stringify!($constant), $constant as u64),)*
                    $(
                        (concat!("sizeof(struct ", $c_name, ")"), size_of::<$name>() as u64),
                        $((
                            concat!(
                                "__builtin_offsetof(struct ", $c_name, ", ", stringify!($field), ")"
                            ),
                            std::mem::offset_of!($name, $field) as u64,
                        ),)*
                    )*
                ]);
            }
        }
    };
}
