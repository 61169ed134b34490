//! The pages of the commands that read profiles.

use crate::commands::manuals::page::Page;

pub(super) const REPORT: Page = Page {
    command: "report",
    description: &[
        "Lists where a profile's cost is: by function, by source line and by thread. A function's \
         self cost is that of the samples taken in it, and its total includes its callees. \
         `--tree`, `--callers` and `--annotate` answer narrower questions, and `-o` converts the \
         profile instead.",
        "The format of an input is told by its content. Besides unspool's own files, it may be \
         any tool's pprof or folded text, `perf.data`, the text of `perf script`, V8's \
         `.cpuprofile`, or speedscope's JSON. `perf.data` needs the programs that were recorded \
         to be on this machine. Several inputs are added up, if they measure the same thing.",
        "Filters apply first, to a conversion too, and shares are of what they keep. Source text \
         is shown from files on this disk that have not changed since the recording.",
    ],
    examples: &[
        (
            "List the hottest functions and lines",
            "unspool report profile.pb.gz",
        ),
        (
            "See who calls a function, and then which of its lines and instructions cost most",
            "unspool report profile.pb.gz --callers parse\n\
             unspool report profile.pb.gz --annotate parse",
        ),
        (
            "Show the call tree of the worker threads, without the interpreter's own frames",
            "unspool report profile.pb.gz --tree --where 'thread=worker*' --fold-runtime",
        ),
        (
            "List the memory that was never freed",
            "unspool report heap.pb.gz --sample-type inuse_space",
        ),
        (
            "Draw a flame graph of what perf has recorded",
            "perf record --call-graph dwarf -- ./app\n\
             unspool report perf.data -o app.html",
        ),
        (
            "Add up the profiles of Node's workers",
            "unspool report *.cpuprofile -o all.pb.gz",
        ),
    ],
    see_also: &[
        "unspool(1)",
        "unspool-record(1)",
        "unspool-diff(1)",
        "unspool-serve(1)",
        "perf-script(1)",
    ],
    docs: &["reports.md", "formats.md"],
    ..Page::EMPTY
};

pub(super) const DIFF: Page = Page {
    command: "diff",
    description: &[
        "Compares two profiles, in any formats that `unspool report` reads, and lists the \
         functions whose own cost has grown or fallen most. Two recordings of one program always \
         differ, so a change that chance would explain is left out as noise.",
        "Two commands that ran to their end are compared as recorded. Stretches of time, as from \
         `-p` or `unspool query`, are compared per second, and so are other tools' recordings: \
         give `--normalize none` if those are of whole runs. The heading says which way was used.",
        "Functions are matched by name, whether they were inlined or called. Record both sides on \
         one machine, one after the other, since a slower machine looks like a slower program.",
    ],
    examples: &[
        (
            "See what grew, also as a flame graph",
            "unspool diff before.pb.gz after.pb.gz -o diff.html",
        ),
        (
            "Fail a CI job if something grew by more than 5% of the total",
            "unspool diff main.pb.gz branch.pb.gz --threshold 5",
        ),
        (
            "Compare the requests for one route",
            "unspool diff before.pb.gz after.pb.gz --where route=/cart",
        ),
        (
            "Compare as many runs on each side, for less noise",
            "unspool report main-*.pb.gz -o before.pb.gz\n\
             unspool report branch-*.pb.gz -o after.pb.gz\n\
             unspool diff before.pb.gz after.pb.gz",
        ),
        (
            "Compare two whole runs that perf has recorded",
            "unspool diff perf.data.old perf.data --normalize none",
        ),
    ],
    statuses: &[
        ("0", "Nothing is over the threshold, or none was given."),
        (
            "1",
            "The total, or a function's own cost, grew beyond noise and by more than the \
             threshold.",
        ),
        (
            "2",
            "An error; or nothing is over the threshold but that proves nothing, as when only one \
             of the runs crashed.",
        ),
    ],
    see_also: &[
        "unspool(1)",
        "unspool-record(1)",
        "unspool-report(1)",
        "unspool-query(1)",
    ],
    docs: &["reports.md"],
    ..Page::EMPTY
};
