//! Long names in a narrow column.

use std::collections::BTreeSet;

use proptest::prelude::*;
use proptest::test_runner::RngSeed;
use unicode_width::UnicodeWidthStr;
use unspool_profile::shortened;

#[test]
fn a_name_loses_its_arguments_before_any_of_itself() {
    for (name, short) in [
        ("fits<int>(char)", "fits<int>(char)"),
        (
            "std::vector<std::pair<int, std::basic_string<char>>>::push_back(int)",
            "std::vector<std::pair<…>>::push_back(int)",
        ),
        (
            "app::Stream<std::basic_string<char>>::operator<<(app::SomeRecord const&)",
            "app::Stream<…>::operator<<(…)",
        ),
        (
            "<app::Map<alloc::string::String, alloc::vec::Vec<u8>> as core::Drop>::drop",
            "<app::Map<…> as core::Drop>::drop",
        ),
        (
            "pkg.(*Tree[go.shape.struct { Key string; Value int }]).Insert",
            "pkg.(*Tree[…]).Insert",
        ),
        (
            "company::product::subsystem::component::detail::parse_header",
            "company::produ…ponent::detail::parse_header",
        ),
    ] {
        assert_eq!(shortened(&[name], 43), [short]);
    }
}

#[test]
fn names_that_would_look_alike_show_where_they_differ() {
    let name = |key| {
        format!(
            "store::Table<std::allocator<char>, store::{key}, std::less<void>, std::equal_to<void>>::find()"
        )
    };
    let short = shortened(&[&name("Apple"), &name("Pear"), &name("Apple")], 48);
    assert!(
        short[0].contains("find") && short[0].contains("Apple") && short[1].contains("Pear"),
        "{short:?}"
    );
    assert_eq!(short[0], short[2]);
}

proptest! {
    #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), cases: 1000, ..Default::default() })]

    #[test]
    fn any_names_fit_and_stay_distinct(
        parts in prop::collection::btree_set("(a|名|::|<|>|\\(|\\)|operator|, ){0,9}", 1..9),
        width in 16..60usize,
    ) {
        let filler = "x".repeat(30);
        let pairs = parts.iter().flat_map(|a| parts.iter().map(move |b| (a, b)));
        let names: Vec<_> = pairs.map(|(a, b)| format!("{filler}<{a}{filler}{b}>{filler}")).collect();
        let short = shortened(&Vec::from_iter(names.iter().map(String::as_str)), width);
        prop_assert!(short.iter().all(|name| name.width() <= width), "{short:?}");
        prop_assert_eq!(BTreeSet::from_iter(&short).len(), names.len());
    }
}
