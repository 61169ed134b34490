//! Perl, against its own `caller`.

use super::releases::assert_each;
use super::scripts::Script;

pub(crate) const PERL: Script = Script {
    name: "perl",
    extension: "pl",
    prefix: "main::",
    ways: 13,
    normalise: |stack, _| stack.into(),
};

const MADE: &str = "main::n*? (made)";

fn check_known(perl: &str) {
    let recording = PERL.check_known(perl);
    for order in [
        "_start;...;perl_run;<main> (known.pl);Shop::Cart::total (known.pl);main::spin (known.pl);...",
        "...;<main> (known.pl);...;Perl_sortsv_flags;...;main::by_weight (known.pl);...",
        // The eval has started a second loop, and the sort a third.
        "...;<main> (known.pl);...;Perl_call_sv;Shop::Cart::FETCH (known.pl);(eval) (known.pl);\
         Shop::Cart::sorted (known.pl);...;Perl_sortsv_flags;*;main::spin (known.pl);...",
        // This is through XS.
        "...;perl_run;<main> (known.pl);*{2,3};main::__ANON__ (known.pl);main::spin (known.pl);...",
    ] {
        assert!(recording.count(order) >= 10, "{order}: {recording}");
    }
}

#[test]
fn functions_files_and_lines_are_perls_own_in_callbacks_and_threads() {
    check_known("/usr/bin/perl");
}

#[test]
fn a_freed_sub_never_lends_its_name() {
    PERL.check_reuse("/usr/bin/perl", MADE);
}

#[test]
fn waits_the_heap_and_dumps_have_its_frames() {
    PERL.check_waits_heap_and_dump("/usr/bin/perl");
}

#[test]
#[ignore = "runs under make test-runtimes"]
fn every_runtime_of_perl_agrees() {
    assert_each("perl", &["5.32", "5.44"], |prefix| {
        let perl = format!("{prefix}/bin/perl");
        check_known(&perl);
        PERL.check_reuse(&perl, MADE);
        PERL.check_waits_heap_and_dump(&perl);
    });
}
