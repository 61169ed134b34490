//! An error that remembers where it came from. Capturing is cheap, and names are looked up only if the
//! error is shown.

use std::fmt;

use unspool_backtrace::Backtrace;

struct Error {
    text: String,
    trace: Backtrace,
}

impl fmt::Display for Error {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(out, "{}\n{}", self.text, self.trace)
    }
}

#[inline(never)]
fn parse(word: &str) -> Result<u32, Error> {
    match word.parse() {
        Ok(number) => Ok(number),
        Err(error) => Err(Error {
            text: format!("{word}: {error}"),
            trace: Backtrace::capture(),
        }),
    }
}

fn main() {
    for word in std::env::args().skip(1) {
        match parse(&word) {
            Ok(number) => println!("{number}"),
            Err(error) => print!("{error}"),
        }
    }
}
