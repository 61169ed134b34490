//! Work for the Rust compiler.

use std::collections::{BTreeMap, HashMap};

fn main() {
    let lines: Vec<String> = std::io::stdin().lines().map_while(Result::ok).collect();
    let mut places: HashMap<&str, Vec<usize>> = HashMap::new();
    for (number, line) in lines.iter().enumerate() {
        places.entry(line).or_default().push(number);
    }
    let mut sorted: BTreeMap<_, _> = places.into_iter().collect();
    sorted.retain(|_, numbers| numbers.len() > 1);
    println!("{sorted:#?}");
}
