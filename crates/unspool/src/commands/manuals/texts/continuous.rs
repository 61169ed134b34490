//! The pages of the agent, and of the commands that read its store.

use crate::commands::manuals::page::Page;

pub(super) const AGENT: Page = Page {
    command: "agent",
    description: &[
        "Samples at a low rate for as long as it runs, and closes a profile at each interval. It \
         keeps the profiles in a store for `unspool query` and `unspool serve`, or pushes them to \
         an OpenTelemetry collector, Pyroscope or Parca, or does both. With no target it samples \
         the whole machine.",
        "Each sample has labels that say where it came from, such as `executable`, `unit`, \
         `container` and `pod`. The store holds neither source text nor arguments, and drops its \
         oldest profiles to keep within `--max-age` and `--max-size`.",
        "SIGINT, SIGTERM and SIGHUP end it. The Debian package has the unit \
         `unspool-agent.service`, which takes its flags from `OPTIONS` in \
         `/etc/default/unspool-agent`.",
    ],
    examples: &[
        (
            "Profile the whole machine into a store",
            "sudo unspool agent --data /var/lib/unspool",
        ),
        (
            "Keep a month of some services, with their heaps",
            "sudo unspool agent --data DIR --where 'unit=web*' --heap --max-age 30d",
        ),
        (
            "Push to a collector, and serve the agent's own metrics",
            "sudo unspool agent --push otlp+grpc://collector:4317 --listen 7172",
        ),
    ],
    environment: &[(
        "OTEL_EXPORTER_OTLP_*",
        "Describe the collector for `--push otlp`.",
    )],
    see_also: &["unspool(1)", "unspool-query(1)", "unspool-serve(1)"],
    docs: &["agent.md", "push.md"],
    ..Page::EMPTY
};

pub(super) const QUERY: Page = Page {
    command: "query",
    description: &[
        "Adds up what `unspool agent` has stored for a range of time, and prints it as `unspool \
         report` would, or with `-o` writes it as a profile. It can run while the agent does, and \
         never changes the store.",
        "A time is a duration before now such as `1h`, a local time such as `03:12` or `yesterday \
         23:00`, or as RFC 3339 has it. An interval that overlaps the range counts whole. A query \
         that matches nothing says why, and still succeeds.",
    ],
    examples: &[
        (
            "See what the machine was doing last night",
            "unspool query --data DIR --since 03:10 --until 03:15",
        ),
        (
            "List the labels that there are to choose by",
            "unspool query --data DIR --since 1h --labels",
        ),
        (
            "Draw a flame graph of one service's last hour",
            "unspool query --data DIR --since 1h --where unit=api.service -o api.html",
        ),
        (
            "See what changed with a deployment at 14:00",
            "unspool query --data DIR --since 13:00 --until 14:00 -o before.pb.gz\n\
             unspool query --data DIR --since 14:00 -o after.pb.gz\n\
             unspool diff before.pb.gz after.pb.gz",
        ),
    ],
    see_also: &[
        "unspool(1)",
        "unspool-agent(1)",
        "unspool-serve(1)",
        "unspool-diff(1)",
    ],
    docs: &["agent.md"],
    ..Page::EMPTY
};

pub(super) const SERVE: Page = Page {
    command: "serve",
    description: &[
        "Serves a page until Ctrl-C. For the agent's store, the page charts cost over time by any \
         label: drag out a range to open its flame graph, or compare two. For a profile, it is \
         the flame graph itself, with source text from this disk.",
        "By default it listens on loopback, and answers only you and root. Any other address \
         needs a token. It speaks plain HTTP, so across a network that you do not trust, reach it \
         through `ssh -L` or a proxy.",
    ],
    examples: &[
        (
            "Browse the store at http://127.0.0.1:7171/",
            "sudo unspool serve --data /var/lib/unspool",
        ),
        (
            "Browse the sum of some profiles, on another port",
            "unspool serve run-*.pb.gz --listen 8080",
        ),
        (
            "Let others in who have a secret",
            "unspool serve --data DIR --listen 0.0.0.0:7171 --token-file token",
        ),
    ],
    environment: &[(
        "UNSPOOL_TOKEN",
        "The secret that every request must have, unless `--token-file` is given.",
    )],
    see_also: &[
        "unspool(1)",
        "unspool-agent(1)",
        "unspool-query(1)",
        "unspool-report(1)",
    ],
    docs: &["agent.md", "viewer.md"],
    ..Page::EMPTY
};
