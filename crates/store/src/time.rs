//! Times as people type them.

use std::time::SystemTime;

use jiff::civil::{Date, DateTime, Time};
use jiff::tz::TimeZone;
use jiff::{Span, Timestamp, Zoned};

const FORMS: &str = "write it like 1h, 03:12, yesterday 03:12, 2026-12-25 03:12, \
                     2026-12-25T03:12:00Z or @1798168320";

/// A range of time, either end of which may be open.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct TimeRange {
    /// Its start.
    pub since: Option<SystemTime>,
    /// Its end.
    pub until: Option<SystemTime>,
}

/// Reads the two ends of a range. A time of day alone is its latest occurrence, but for an end, its
/// first after the start.
pub fn parse_range(since: Option<&str>, until: Option<&str>) -> Result<TimeRange, String> {
    range_at(since, until, &Zoned::now())
}

fn range_at(since: Option<&str>, until: Option<&str>, now: &Zoned) -> Result<TimeRange, String> {
    let start = Parser { now, after: None }.parse_end(since)?;
    let end = Parser { now, after: start }.parse_end(until)?;
    let not_before_1970 = |time: Timestamp| SystemTime::from(time.max(Timestamp::UNIX_EPOCH));
    let range = TimeRange {
        since: start.map(not_before_1970),
        until: end.map(not_before_1970),
    };
    if let Some(since) = range.since
        && let Some(until) = range.until
        && since >= until
    {
        return Err(format!(
            "the range starts at {}, which is not before its end, {}",
            format_time(since),
            format_time(until)
        ));
    }
    Ok(range)
}

/// Reads one end of a range.
struct Parser<'a> {
    now: &'a Zoned,
    /// The start of the range, if it is the end that is read.
    after: Option<Timestamp>,
}

impl Parser<'_> {
    fn parse_end(&self, text: Option<&str>) -> Result<Option<Timestamp>, String> {
        let Some(text) = text else {
            return Ok(None);
        };
        match self.parse(text.trim()) {
            Some(time) => Ok(Some(time)),
            None => Err(format!("cannot read the time `{text}`; {FORMS}")),
        }
    }

    fn parse(&self, text: &str) -> Option<Timestamp> {
        if text == "now" {
            return Some(self.now.timestamp());
        }
        if let Some(seconds) = text.strip_prefix('@') {
            return parse_seconds_since_1970(seconds);
        }
        if let Some(time) = text.strip_suffix(" UTC") {
            return Some(TimeZone::UTC.to_zoned(time.parse().ok()?).ok()?.timestamp());
        }
        if let Some(time) = self.with_local_abbreviation(text) {
            return Some(time);
        }
        if let Some(rest) = text.strip_prefix("today") {
            return self.on_day(self.now.date(), rest.trim());
        }
        if let Some(rest) = text.strip_prefix("yesterday") {
            return self.on_day(self.now.date().yesterday().ok()?, rest.trim());
        }
        if let Some(time) = parse_time_of_day(text) {
            return self.nearest(time);
        }
        if let Ok(time) = text.parse::<Timestamp>() {
            return Some(time);
        }
        if let Ok(time) = text.parse::<DateTime>() {
            return self.local(time);
        }
        let ago: Span = text.strip_prefix("now").unwrap_or(text).parse().ok()?;
        Some(self.now.checked_sub(ago.abs()).ok()?.timestamp())
    }

    fn local(&self, time: DateTime) -> Option<Timestamp> {
        let zoned = time.to_zoned(self.now.time_zone().clone()).ok()?;
        Some(zoned.timestamp())
    }

    /// Reads a time as [`format_time`] writes it, such as `2026-12-25 03:12:00 CET`.
    fn with_local_abbreviation(&self, text: &str) -> Option<Timestamp> {
        let (time, abbreviation) = text.rsplit_once(' ')?;
        let time = self.local(time.parse().ok()?)?;
        let zone = self.now.time_zone().to_offset_info(time);
        (zone.abbreviation() == abbreviation).then_some(time)
    }

    /// With no time of day, it is the day's start.
    fn on_day(&self, day: Date, time: &str) -> Option<Timestamp> {
        let time = match time {
            "" => Time::midnight(),
            _ => parse_time_of_day(time)?,
        };
        self.local(day.to_datetime(time))
    }

    /// When the local clock first shows this time after the range's start, or else last showed it.
    fn nearest(&self, time: Time) -> Option<Timestamp> {
        let reference = self.after.unwrap_or(self.now.timestamp());
        let day = reference.to_zoned(self.now.time_zone().clone()).date();
        let days = [day.yesterday().ok(), Some(day), day.tomorrow().ok()];
        let mut times = days
            .into_iter()
            .filter_map(|day| self.local(day?.to_datetime(time)));
        match self.after {
            Some(start) => times.find(|&time| time > start),
            None => times.rfind(|&time| time <= reference),
        }
    }
}

/// Reads `3:12` or `03:12:05`.
fn parse_time_of_day(text: &str) -> Option<Time> {
    // jiff would also take a whole date and time, and give its time of day.
    if text.contains('-') {
        return None;
    }
    let (hours, rest) = text.split_once(':')?;
    match hours.len() {
        1 => format!("0{hours}:{rest}").parse().ok(),
        _ => text.parse().ok(),
    }
}

fn parse_seconds_since_1970(text: &str) -> Option<Timestamp> {
    let seconds: f64 = text.parse().ok()?;
    if !seconds.is_finite() {
        return None;
    }
    Timestamp::from_microsecond((seconds * 1e6).round() as i64).ok()
}

/// In the local time zone, to the second.
pub fn format_time(time: SystemTime) -> String {
    match Zoned::try_from(time) {
        Ok(time) => time.strftime("%Y-%m-%d %H:%M:%S %Z").to_string(),
        Err(_) => "?".into(),
    }
}

#[cfg(test)]
mod tests {
    use jiff::tz::offset;

    use super::*;

    fn range(since: Option<&str>, until: Option<&str>) -> Result<[String; 2], String> {
        let now = "2026-12-25T01:15:00Z"
            .parse::<Timestamp>()
            .unwrap()
            .to_zoned(TimeZone::fixed(offset(2)));
        let range = range_at(since, until, &now)?;
        Ok([range.since, range.until].map(|end| match end {
            Some(end) => Timestamp::try_from(end).unwrap().to_string(),
            None => String::new(),
        }))
    }

    #[test]
    fn each_form_gives_its_moment_at_a_quarter_past_three_two_hours_east_of_greenwich() {
        for (text, moment) in [
            ("now", "2026-12-25T01:15:00Z"),
            ("1h", "2026-12-25T00:15:00Z"),
            ("1h30m ago", "2026-12-24T23:45:00Z"),
            ("-90s", "2026-12-25T01:13:30Z"),
            ("now-7d", "2026-12-18T01:15:00Z"),
            ("3:12", "2026-12-25T01:12:00Z"),
            ("03:20:05", "2026-12-24T01:20:05Z"),
            ("today", "2026-12-24T22:00:00Z"),
            ("yesterday 03:12", "2026-12-24T01:12:00Z"),
            ("2026-12-01", "2026-11-30T22:00:00Z"),
            ("2026-12-01 03:12", "2026-12-01T01:12:00Z"),
            ("2026-12-01T03:12:00-05:00", "2026-12-01T08:12:00Z"),
            ("2026-12-01 03:12:00 UTC", "2026-12-01T03:12:00Z"),
            ("2026-12-01 03:12:00 +02", "2026-12-01T01:12:00Z"),
            ("@1000000000.5", "2001-09-09T01:46:40.5Z"),
        ] {
            assert_eq!(range(Some(text), None).unwrap()[0], moment, "{text}");
        }
    }

    #[test]
    fn an_end_by_the_clock_follows_its_start() {
        assert_eq!(
            range(Some("03:12"), Some("03:20")).unwrap(),
            ["2026-12-25T01:12:00Z", "2026-12-25T01:20:00Z"]
        );
        assert_eq!(
            range(Some("23:00"), Some("01:00")).unwrap(),
            ["2026-12-24T21:00:00Z", "2026-12-24T23:00:00Z"]
        );
    }

    #[test]
    fn nonsense_and_a_backward_range_are_refused() {
        for text in [
            "",
            "soon",
            "25:00",
            "12",
            "@nan",
            "99999999999999d",
            "2026-13-01",
        ] {
            assert!(
                range(Some(text), None)
                    .unwrap_err()
                    .contains("write it like"),
                "{text}"
            );
        }
        assert!(
            range(Some("1h"), Some("2h"))
                .unwrap_err()
                .contains("not before its end")
        );
    }
}
