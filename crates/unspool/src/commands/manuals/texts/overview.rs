//! The pages of unspool as a whole, and of the commands that set it up.

use crate::commands::manuals::page::Page;

pub(super) const UNSPOOL: Page = Page {
    command: "unspool",
    description: &[
        "unspool is a sampling profiler for Linux on x86-64 and arm64. It walks stacks by the \
         unwind information that programs already have, so they need neither frame pointers nor \
         rebuilding. Frames of Python, Java, Node, Ruby, PHP and Perl appear among the native \
         ones.",
        "`record` makes a profile, `report` reads it, and `diff` compares two. `top` and `dump` \
         show what is running now. `agent` profiles all the time, and `query` and `serve` look \
         back over what it has stored.",
        "As root, stacks are walked in the kernel and include its frames. Without privilege you \
         can still profile your own processes. `unspool doctor` tells what this machine allows.",
    ],
    examples: &[
        (
            "Profile a command, and list its hottest functions and lines",
            "unspool record -- ./app input.txt\n\
             unspool report profile.pb.gz",
        ),
        (
            "Draw a flame graph of a running server",
            "unspool record --sudo -p nginx -d 30s -o nginx.svg",
        ),
        (
            "Find what a change has made slower",
            "unspool diff before.pb.gz after.pb.gz",
        ),
        ("See where a hung process is", "unspool dump --sudo -p 4211"),
    ],
    statuses: &[
        ("0", "Success."),
        ("1", "An error, which standard error describes."),
        ("2", "The command line is wrong."),
        (
            "other",
            "A subcommand that runs your command passes that command's status on. `diff` has \
             statuses of its own.",
        ),
    ],
    environment: &[
        (
            "DEBUGINFOD_URLS",
            "Servers to ask for the debug files that this machine lacks.",
        ),
        (
            "UNSPOOL_NO_SOURCE",
            "If it is set and not empty, no source text is read or shown.",
        ),
    ],
    see_also: &["perf(1)", "perf_event_open(2)"],
    docs: &["recording.md", "reports.md", "runtimes.md", "platforms.md"],
};

pub(super) const DOCTOR: Page = Page {
    command: "doctor",
    description: &[
        "Tries each thing that a recording may need, such as sampling the kernel or loading BPF, \
         and prints `yes`, or `no` with the remedy. It ends by recording a child of its own. It \
         changes no setting.",
        "The answers depend on who asks, so run it the way that you will run `record`.",
    ],
    examples: &[
        (
            "See what you can profile without privilege",
            "unspool doctor",
        ),
        (
            "See whether root gets the kernel walker",
            "sudo unspool doctor",
        ),
    ],
    statuses: &[
        (
            "0",
            "The trial recording gave whole stacks, even if some answers were `no`.",
        ),
        ("1", "It did not."),
    ],
    see_also: &["unspool(1)", "unspool-record(1)", "capabilities(7)"],
    docs: &["platforms.md"],
    ..Page::EMPTY
};

pub(super) const MANUALS: Page = Page {
    command: "manuals",
    description: &[
        "Writes a man page for each command into `man/man1` under FOLDER, and completions for \
         bash, zsh and fish into the folders where Debian keeps those. The Debian package has \
         them already.",
    ],
    examples: &[
        (
            "Install them for yourself",
            "unspool manuals ~/.local/share",
        ),
        (
            "Install them for every user",
            "sudo unspool manuals /usr/local/share",
        ),
    ],
    see_also: &["unspool(1)", "man(1)"],
    docs: &["platforms.md"],
    ..Page::EMPTY
};
