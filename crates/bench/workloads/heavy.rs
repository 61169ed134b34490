//! Keeps rustc busy in both its front end and LLVM.

use std::collections::{BTreeMap, BinaryHeap, HashMap, VecDeque};

fn exercise<T: Clone + Ord + std::hash::Hash + std::fmt::Debug + Default>() -> String {
    let mut items = vec![T::default(); std::env::args().count()];
    items.sort();
    let mut tree: BTreeMap<T, VecDeque<T>> = items.iter().map(|item| (item.clone(), items.clone().into())).collect();
    let map: HashMap<T, BinaryHeap<T>> = items.iter().map(|item| (item.clone(), items.clone().into())).collect();
    tree.retain(|key, _| map.contains_key(key));
    format!("{tree:?}{map:?}")
}

fn main() {
    println!("{}{}{}", exercise::<u8>(), exercise::<String>(), exercise::<(u32, Vec<u16>)>());
    println!("{}{}{}", exercise::<u128>(), exercise::<Option<String>>(), exercise::<[u64; 3]>());
}
