//! Times as people type them.

use std::time::SystemTime;

use jiff::civil::{DateTime, Time};
use jiff::tz::TimeZone;
use jiff::{Span, Timestamp, ToSpan, Zoned};

const FORMS: &str = "write it like 1h, 03:12, yesterday 03:12, 2026-12-25 03:12, 2026-12-25T03:12:00Z or @1798168320";

/// The two ends of a range. A time of day alone is its latest occurrence, but for an end, its first
/// after the start.
pub fn parse_range(
    since: Option<&str>,
    until: Option<&str>,
) -> Result<[Option<SystemTime>; 2], String> {
    range_at(since, until, &Zoned::now())
}

fn range_at(
    since: Option<&str>,
    until: Option<&str>,
    now: &Zoned,
) -> Result<[Option<SystemTime>; 2], String> {
    let parse = |text: Option<&str>, after| {
        text.map(|text| {
            parse(text.trim(), now, after)
                .ok_or_else(|| format!("cannot read the time `{text}`; {FORMS}"))
        })
        .transpose()
    };
    let since = parse(since, None)?;
    let ends = [since, parse(until, since)?]
        .map(|end| end.map(|end| end.max(Timestamp::UNIX_EPOCH).into()));
    match ends {
        [Some(since), Some(until)] if since >= until => Err(format!(
            "the range starts at {}, which is not before its end, {}",
            format_time(since),
            format_time(until)
        )),
        ends => Ok(ends),
    }
}

fn parse(text: &str, now: &Zoned, after: Option<Timestamp>) -> Option<Timestamp> {
    let local = |time: DateTime| Some(time.to_zoned(now.time_zone().clone()).ok()?.timestamp());
    let time_of_day = |text: &str| {
        let padding = if text.find(':')? == 1 { "0" } else { "" };
        format!("{padding}{text}")
            .parse::<Time>()
            .ok()
            .filter(|_| !text.contains('-'))
    };
    // As `format_time` writes it.
    if let Some(time) = text.strip_suffix(" UTC") {
        return Some(TimeZone::UTC.to_zoned(time.parse().ok()?).ok()?.timestamp());
    }
    let as_written = text
        .rsplit_once(' ')
        .and_then(|(time, zone)| Some((local(time.parse().ok()?)?, zone)));
    if let Some((time, _)) = as_written
        .filter(|&(time, zone)| now.time_zone().to_offset_info(time).abbreviation() == zone)
    {
        return Some(time);
    }
    for (word, back) in [("today", 0), ("yesterday", 1)] {
        if let Some(rest) = text.strip_prefix(word).map(str::trim) {
            let time = if rest.is_empty() {
                Time::midnight()
            } else {
                time_of_day(rest)?
            };
            return local(now.date().checked_sub(back.days()).ok()?.to_datetime(time));
        }
    }
    if let Some(time) = time_of_day(text) {
        let day = after.map_or(now.date(), |after| {
            after.to_zoned(now.time_zone().clone()).date()
        });
        let mut near = [-1, 0, 1]
            .into_iter()
            .filter_map(|days| local(day.checked_add(days.days()).ok()?.to_datetime(time)));
        return after.map_or(
            near.clone().rfind(|&time| time <= now.timestamp()),
            |after| near.find(|&time| time > after),
        );
    }
    if let Some(seconds) = text.strip_prefix('@') {
        return Timestamp::from_microsecond(
            (seconds
                .parse::<f64>()
                .ok()
                .filter(|number| number.is_finite())?
                * 1e6)
                .round() as i64,
        )
        .ok();
    }
    let ago = || {
        Some(
            now.checked_sub(
                text.strip_prefix("now")
                    .unwrap_or(text)
                    .parse::<Span>()
                    .ok()?
                    .abs(),
            )
            .ok()?
            .timestamp(),
        )
    };
    (text == "now")
        .then(|| now.timestamp())
        .or_else(|| text.parse().ok())
        .or_else(|| local(text.parse().ok()?))
        .or_else(ago)
}

/// In the local time zone, to the second.
pub fn format_time(time: SystemTime) -> String {
    Zoned::try_from(time).map_or_else(
        |_| "?".into(),
        |time| time.strftime("%Y-%m-%d %H:%M:%S %Z").to_string(),
    )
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
        Ok(range_at(since, until, &now)?.map(|end| {
            end.map_or(String::new(), |end| {
                Timestamp::try_from(end).unwrap().to_string()
            })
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
