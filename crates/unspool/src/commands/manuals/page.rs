//! What a command's manual says beyond its options.

/// In its sentences, what stands between backticks is to be typed as it is.
pub(super) struct Page {
    pub(super) command: &'static str,
    /// One for each paragraph.
    pub(super) description: &'static [&'static str],
    /// What each does, and its lines for a shell.
    pub(super) examples: &'static [(&'static str, &'static str)],
    /// Each status and its meaning, where they are not just those of every command.
    pub(super) statuses: &'static [(&'static str, &'static str)],
    /// Each variable and its effect.
    pub(super) environment: &'static [(&'static str, &'static str)],
    /// Other man pages, such as `perf(1)`.
    pub(super) see_also: &'static [&'static str],
    /// The files under `docs/` that have more.
    pub(super) docs: &'static [&'static str],
}

impl Page {
    pub(super) const EMPTY: Self = Self {
        command: "",
        description: &[],
        examples: &[],
        statuses: &[],
        environment: &[],
        see_also: &[],
        docs: &[],
    };

    /// Puts the description and the examples under `--help`. `-h` stays as it is.
    pub(super) fn add_to_help(&self, command: clap::Command) -> clap::Command {
        let about = command.get_about().map(ToString::to_string);
        let mut paragraphs = Vec::from_iter(about.as_deref());
        paragraphs.extend(self.description);

        let heading = command.get_styles().get_header();
        let mut examples = format!("{heading}Examples:{heading:#}");
        for (purpose, lines) in self.examples {
            examples += &format!("\n  {purpose}:\n");
            for line in lines.lines() {
                examples += &format!("      {line}\n");
            }
        }
        command
            .long_about(paragraphs.join("\n\n"))
            .after_long_help(examples)
    }
}
