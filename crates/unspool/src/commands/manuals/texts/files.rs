//! The pages of the commands that work on programs' files.

use crate::commands::manuals::page::Page;

pub(super) const SYMBOLIZE: Page = Page {
    command: "symbolize",
    description: &[
        "Gives names and lines to a profile that was recorded with `--no-symbols`, so that a \
         program can run stripped and be named where its symbols are. It finds each file by its \
         build id or by a hash of its code: at its path, in `--debug-dir`, in `/usr/lib/debug`, \
         or through debuginfod. It reads the files of either architecture on either.",
        "Given a log instead, it names the frames that `unspool dump` or unspool's library has \
         printed with a build id but no name, and leaves all else as it is.",
    ],
    examples: &[
        (
            "Record where the program runs, and name where it was built",
            "unspool record --no-symbols -o raw.pb.gz -- ./app\n\
             unspool symbolize raw.pb.gz --debug-dir build/ -o app.html",
        ),
        (
            "Name the crashes in a service's log",
            "journalctl -u app | unspool symbolize - --debug-dir build/",
        ),
    ],
    see_also: &[
        "unspool(1)",
        "unspool-record(1)",
        "unspool-embed(1)",
        "debuginfod(8)",
    ],
    docs: &["symbols.md", "debuginfod.md", "library.md"],
    ..Page::EMPTY
};

pub(super) const EMBED: Page = Page {
    command: "embed",
    description: &[
        "Writes a file's unwind table, functions, inlined calls and lines into one section, \
         `.unspool`, which survives `strip`. A stripped program then still has whole, named \
         stacks, in profiles and in its own backtraces, at a small part of the size of its DWARF.",
        "No code or data moves, and the build id stays. The section has no types, variables or \
         source text. A failure leaves the file as it was. If you sign the file, do so \
         afterwards.",
    ],
    examples: &[
        (
            "Replace a program's debug information with the section",
            "unspool embed --strip target/release/app",
        ),
        (
            "Take the names from a separate debug file, and write a copy",
            "unspool embed app --debug-dir symbols/ -o dist/app",
        ),
    ],
    see_also: &["unspool(1)", "unspool-inspect(1)", "strip(1)"],
    docs: &["embedding.md", "library.md"],
    ..Page::EMPTY
};

pub(super) const INSPECT: Page = Page {
    command: "inspect",
    description: &[
        "Compiles a file's unwind information as a recording would, and shows which sources it \
         has, how large the table is, and how many of its rules are unsupported, invalid or \
         deduced from instructions. Use it to learn why stacks are cut in some file. It reads the \
         files of either architecture on either.",
    ],
    examples: &[
        (
            "See what unwind information a program has",
            "unspool inspect ./app",
        ),
        (
            "List the rule for each range of addresses",
            "unspool inspect --rows ./app",
        ),
    ],
    see_also: &["unspool(1)", "unspool-embed(1)", "readelf(1)"],
    docs: &["recording.md", "accuracy.md", "architecture.md"],
    ..Page::EMPTY
};
