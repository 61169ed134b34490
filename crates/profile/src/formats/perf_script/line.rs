//! The three kinds of line: a sample's heading, one of its frames, and that frame's place in the source.

pub(super) struct Heading<'a> {
    pub(super) thread: &'a str,
    /// perf prints only the tid, unless it is asked for both.
    pub(super) pid: Option<u32>,
    pub(super) tid: u32,
    pub(super) microseconds: u64,
    pub(super) period: Option<u64>,
    pub(super) event: &'a str,
    /// Without a call chain, the one frame follows on the same line.
    pub(super) rest: &'a str,
}

/// The last word of `text`, and what precedes it.
fn split_last_word(text: &str) -> (&str, &str) {
    let text = text.trim_end();
    text.rsplit_once([' ', '\t']).unwrap_or(("", text))
}

fn split_first_word(text: &str) -> (&str, &str) {
    let text = text.trim_start();
    text.split_once([' ', '\t']).unwrap_or((text, ""))
}

impl<'a> Heading<'a> {
    /// A thread's name may hold anything, so the line is read outwards from its time.
    pub(super) fn parse(line: &'a str) -> Option<Self> {
        // A name has at most 15 bytes, so few colons can come before the time's.
        let mut colons = line.match_indices(':').take(16);
        colons.find_map(|(at, _)| Self::around_time(&line[..at], &line[at + 1..]))
    }

    fn around_time(before: &'a str, after: &'a str) -> Option<Self> {
        let (before, time) = split_last_word(before);
        let seconds: f64 = time.parse().ok().filter(|_| time.contains('.'))?;
        let (mut before, mut ids) = split_last_word(before);
        let is_cpu = ids.starts_with('[') && ids.ends_with(']');
        if is_cpu {
            (before, ids) = split_last_word(before);
        }
        // A task that has all but exited has the id -1.
        let id = |text: &str| Some(text.parse::<i32>().ok()?.max(0).cast_unsigned());
        let (pid, tid) = match ids.split_once('/') {
            Some((pid, tid)) => (Some(id(pid)?), id(tid)?),
            None => (None, id(ids)?),
        };
        let (first, after_period) = split_first_word(after);
        let period = first.parse().ok();
        let (event, rest) = split_first_word(if period.is_some() {
            after_period
        } else {
            after
        });
        Some(Self {
            thread: before.trim(),
            pid,
            tid,
            microseconds: (seconds * 1e6).round() as u64,
            period,
            event: event.strip_suffix(':')?,
            rest,
        })
    }
}

pub(super) struct FrameLine<'a> {
    pub(super) address: u64,
    pub(super) function: Option<&'a str>,
    /// It is empty if perf has not said.
    pub(super) path: &'a str,
    pub(super) is_inlined: bool,
    pub(super) source: Option<(&'a str, u32)>,
}

impl<'a> FrameLine<'a> {
    pub(super) fn parse(line: &'a str) -> Option<Self> {
        let (address, rest) = split_first_word(line);
        let address = u64::from_str_radix(address, 16).ok()?;
        let rest = rest.trim();
        // A function's name may have parentheses, and so may a path.
        let path_at = rest
            .rfind(" (/")
            .or(rest.rfind(" (["))
            .or(rest.rfind(" (inlined)"));
        let (symbol, path) = match path_at.filter(|_| rest.ends_with(')')) {
            Some(at) => (&rest[..at], &rest[at + " (".len()..rest.len() - 1]),
            None => (rest, ""),
        };
        let function = symbol.rsplit_once("+0x").map_or(symbol, |(name, _)| name);
        let is_inlined = path == "inlined";
        Some(Self {
            address,
            function: Some(function).filter(|name| !["", "[unknown]"].contains(name)),
            path: if is_inlined { "" } else { path },
            is_inlined,
            source: None,
        })
    }

    /// Takes the line that `-F +srcline` prints below this one.
    pub(super) fn add_source(&mut self, line: &'a str) {
        let place = line.trim();
        self.is_inlined |= place.ends_with(" (inlined)");
        if let Some((file, number)) = place.trim_end_matches(" (inlined)").rsplit_once(':')
            && let Ok(number @ 1..) = number.parse()
        {
            self.source = Some((file, number));
        }
    }
}
