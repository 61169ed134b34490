//! The pages of the commands that look at running programs.

use crate::commands::manuals::page::Page;

pub(super) const RECORD: Page = Page {
    command: "record",
    description: &[
        "Samples the call stacks of a target, prints its hottest functions, and writes \
         `profile.html` for a browser and `profile.pb.gz` for `unspool report` and `unspool \
         diff`. The recording ends when the target does, after the time that `-d` gives, or at \
         Ctrl-C. Each way gives a profile.",
        "By default it measures CPU time. For a program that is slow but not busy, `--wall` adds \
         the time that threads wait, and `--off-cpu` shows that alone. `--heap` measures \
         allocations, and each `-e` counts an event as a measure of its own.",
        "A wait has the label `waker`, for the thread that ended it. A sample has the `trace_id` \
         and `span_id` of OpenTelemetry's thread context, and Go's pprof labels. `unspool report \
         --where` and the viewer choose by any of them.",
        "With root, stacks are walked in the kernel, and have its frames and all of an \
         interpreter's. `--sudo` gives root to the profiler alone: a command still runs as you, \
         in your environment, and the outputs belong to you. Without privilege, the top 64 KiB of \
         each stack is copied and walked in user space.",
        "Functions are named from symbols. Source lines and inlined functions need debug \
         information, so build with `-g`. The outputs are meant to be safe to send: unless \
         `--with-source` is given, they hold no source text, and of a command's arguments only \
         those that name files.",
    ],
    examples: &[
        (
            "Profile a command until it exits",
            "unspool record -- ./app input.txt",
        ),
        (
            "Profile a script with all its frames, in your virtual environment",
            "unspool record --sudo -- python3 app.py",
        ),
        (
            "Profile every process called nginx, and their children, for 30 seconds",
            "unspool record --sudo -p nginx -d 30s",
        ),
        (
            "Profile a service for a minute, after ten seconds of warm-up",
            "sudo unspool record --unit api --delay 10s -d 1m -o api.html",
        ),
        (
            "Draw a flame graph of the whole machine",
            "sudo unspool record -a -d 10s -o machine.svg",
        ),
        (
            "Find where a slow program waits",
            "unspool record --sudo --wall -- ./app",
        ),
        (
            "Find what allocates memory, and what leaks",
            "unspool record --heap -- ./app",
        ),
        (
            "Find who calls a function of a library",
            "unspool record --sudo -e uprobe:libssl:SSL_write -- ./app",
        ),
        (
            "Find who writes and who syncs, in one profile",
            "unspool record --sudo -e tracepoint:syscalls:sys_enter_write -e kprobe:vfs_fsync_range -- ./app",
        ),
        (
            "Find what sets off Python's garbage collector",
            "unspool record --sudo -e usdt:python3:python:gc__start -- python3 app.py",
        ),
    ],
    statuses: &[
        (
            "0",
            "The profile was written, and the command, if there was one, succeeded or was stopped \
             by `-d`.",
        ),
        ("1", "The recording failed."),
        ("126, 127", "The command cannot be run, or does not exist."),
        (
            "other",
            "The command's own status, or 128 plus the number of the signal that killed it.",
        ),
    ],
    see_also: &[
        "unspool(1)",
        "unspool-report(1)",
        "unspool-diff(1)",
        "unspool-top(1)",
        "unspool-doctor(1)",
    ],
    docs: &[
        "recording.md",
        "waits-and-events.md",
        "labels.md",
        "heap.md",
        "runtimes.md",
    ],
    ..Page::EMPTY
};

pub(super) const TOP: Page = Page {
    command: "top",
    description: &[
        "Shows the functions that have used most CPU time of late, and the callers of the one \
         that is selected. It takes the targets of `unspool record`, and writes no file. Leaving \
         the view sends SIGTERM to a command that it has started.",
        "Up and Down, or `j` and `k`, select a function, and Enter its most frequent caller. `s` \
         sorts by self or by total. `/` filters by name, and Escape clears that. Space pauses, \
         `r` starts afresh, and `q` quits.",
    ],
    examples: &[
        ("Watch the whole machine", "unspool top --sudo -a"),
        (
            "Watch the last minute of a container",
            "sudo unspool top --container shop --window 1m",
        ),
        ("Run a command, and watch it", "unspool top -- ./app"),
    ],
    see_also: &[
        "unspool(1)",
        "unspool-record(1)",
        "unspool-dump(1)",
        "top(1)",
    ],
    docs: &["recording.md"],
    ..Page::EMPTY
};

pub(super) const DUMP: Page = Page {
    command: "dump",
    description: &[
        "Prints the stack of every thread of a hung or busy process, with its native frames and \
         those of its runtime. Threads with the same state and stack are one group, and rare \
         groups come first. Go's parked goroutines follow the threads.",
        "The process carries on. A thread is stopped at most for a copy of its stack, one thread \
         at a time, so the stacks are not all of the same moment.",
        "Given a command, it runs that under ptrace. When a signal is about to kill the command, \
         it prints the threads to standard error, and then lets the signal take its course.",
    ],
    examples: &[
        ("See where a hung process is", "unspool dump --sudo -p 4211"),
        (
            "Show all of a server's workers in one flame graph",
            "unspool dump --sudo -p nginx -o workers.html",
        ),
        (
            "Get the stacks of a program when it crashes",
            "unspool dump -- ./app input.txt",
        ),
        ("Give the stacks to a script", "unspool dump -p 4211 --json"),
    ],
    statuses: &[
        ("0", "The stacks were printed, or the command succeeded."),
        ("1", "The process could not be read."),
        (
            "other",
            "The command's own status, or 128 plus the number of the signal that killed it.",
        ),
    ],
    see_also: &[
        "unspool(1)",
        "unspool-record(1)",
        "unspool-symbolize(1)",
        "ptrace(2)",
    ],
    docs: &["dump.md"],
    ..Page::EMPTY
};
