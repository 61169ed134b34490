//! A length of time, as a flag gives it and as a message shows it.

use std::time::Duration;

use jiff::{SignedDuration, Span, SpanRelativeTo, Unit};

// A length has no date to count months and years from, so they have their average lengths.
const SECONDS_PER_MONTH: f64 = 30.44 * 86_400.0;
const SECONDS_PER_YEAR: f64 = 365.25 * 86_400.0;

/// Reads `30`, which is seconds, or numbers with units, such as `1.5s`, `1h30m` or `2 weeks`.
pub(crate) fn parse(text: &str) -> Result<Duration, String> {
    let explain = |cause: &str| format!("{cause}; write it like 30, 1.5s, 500ms or 2m");
    let seconds = match text.parse() {
        Ok(seconds) => seconds,
        Err(_) => sum_of_terms(text).map_err(|cause| explain(&cause))?,
    };
    match Duration::try_from_secs_f64(seconds) {
        Ok(Duration::ZERO) => Err(explain("it is zero")),
        Ok(duration) => Ok(duration),
        Err(_) => Err(explain("it is out of range")),
    }
}

/// In seconds. jiff is given only the units, since in a whole span it refuses fractions of days, as
/// in `1.5d`, and terms that are out of order.
fn sum_of_terms(text: &str) -> Result<f64, String> {
    let mut seconds = 0.0;
    let mut rest = text.trim();
    loop {
        let (number, after) = split_while(rest, |letter| letter.is_ascii_digit() || letter == '.');
        let (unit, after) = split_while(after.trim_start(), char::is_alphabetic);
        let number: f64 = number.parse().map_err(|_| "it lacks a number")?;
        if unit.is_empty() {
            return Err(format!("{number} lacks a unit"));
        }
        seconds += number * seconds_in(unit).ok_or(format!("{unit} is not a unit of time"))?;
        rest = after.trim_start();
        if rest.is_empty() {
            return Ok(seconds);
        }
    }
}

fn split_while(text: &str, belongs: impl Fn(char) -> bool) -> (&str, &str) {
    text.split_at(text.find(|letter| !belongs(letter)).unwrap_or(text.len()))
}

fn seconds_in(unit: &str) -> Option<f64> {
    // `M` is a month, as in systemd.time(7).
    let unit = if unit == "M" { "month" } else { unit };
    let one: Span = format!("1{unit}").parse().ok()?;
    if one.get_years() == 1 {
        Some(SECONDS_PER_YEAR)
    } else if one.get_months() == 1 {
        Some(SECONDS_PER_MONTH)
    } else {
        one.total((Unit::Second, SpanRelativeTo::days_are_24_hours()))
            .ok()
    }
}

/// `1h 30m`, `1s 500ms`
pub(crate) fn show(duration: Duration) -> String {
    format!(
        "{:#}",
        SignedDuration::try_from(duration).unwrap_or(SignedDuration::MAX)
    )
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_spelling_has_its_length() {
        const DAY: u64 = 86_400_000;
        for (text, milliseconds) in [
            ("30", 30_000),
            ("0.25", 250),
            ("1.5s", 1_500),
            ("100ms", 100),
            ("500ms", 500),
            ("2000us", 2),
            ("2000µs", 2),
            ("3000000ns", 3),
            ("10sec", 10_000),
            ("2m", 120_000),
            ("5min", 300_000),
            ("1h30m", 5_400_000),
            ("1h 30m", 5_400_000),
            ("30m1h", 5_400_000),
            ("1.5h", 5_400_000),
            ("1 hour", 3_600_000),
            ("2hours 1minute", 7_260_000),
            ("7d", 7 * DAY),
            ("1.5d", 3 * DAY / 2),
            ("2weeks", 14 * DAY),
            ("1M", 2_630_016_000),
            ("6months", 6 * 2_630_016_000),
            ("1y", 31_557_600_000),
        ] {
            assert_eq!(
                parse(text),
                Ok(Duration::from_millis(milliseconds)),
                "{text}"
            );
        }
    }

    #[test]
    fn what_is_not_a_positive_length_is_refused() {
        for text in [
            "", "0", "0s", "-1", "-1s", "nan", "1e99", "s", "1h30", "1x", "1h ago",
        ] {
            assert!(parse(text).unwrap_err().contains("write it like"), "{text}");
        }
    }

    #[test]
    fn a_length_is_shown_in_whole_units() {
        assert_eq!(show(Duration::from_millis(1500)), "1s 500ms");
        assert_eq!(show(Duration::from_secs(5400)), "1h 30m");
    }
}
