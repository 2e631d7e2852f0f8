//! Quantities as people type and read them.

use std::time::Duration;

use anyhow::{Context, Result, ensure};

/// Parses a positive, finite number.
pub fn parse_positive(text: &str) -> Result<f64> {
    let number: f64 = text.parse()?;
    ensure!(number > 0.0 && number.is_finite(), "must be more than zero");
    Ok(number)
}

/// Parses a positive number of seconds.
pub fn parse_seconds(text: &str) -> Result<Duration> {
    let seconds = parse_positive(text)?;
    ensure!(seconds < 1e9, "is too long");
    Ok(Duration::from_secs_f64(seconds))
}

/// Parses a positive count, which may end in `k` or `M`.
pub fn parse_count(text: &str) -> Result<u64> {
    let (digits, scale) = match (text.strip_suffix('k'), text.strip_suffix('M')) {
        (Some(digits), _) => (digits, 1_000),
        (_, Some(digits)) => (digits, 1_000_000),
        _ => (text, 1),
    };
    let count = digits.parse::<u64>()?.checked_mul(scale).context("is too large")?;
    ensure!(count > 0, "must be more than zero");
    Ok(count)
}

pub fn rate(per_second: f64) -> String {
    scaled(per_second, &["/s", "k/s", "M/s"])
}

pub fn time(seconds: f64) -> String {
    scaled(seconds * 1e9, &[" ns", " µs", " ms", " s"])
}

pub fn bytes(bytes: f64) -> String {
    scaled(bytes, &[" B", " KB", " MB", " GB", " TB"])
}

/// Puts commas between the thousands.
pub fn grouped(count: u64) -> String {
    match count {
        ..1000 => count.to_string(),
        _ => format!("{},{:03}", grouped(count / 1000), count % 1000),
    }
}

/// Rounds to three significant digits, or to a whole number if that keeps more.
pub fn number(value: f64) -> String {
    let decimals = match value.abs() {
        99.95.. | 0.0 => 0,
        9.995.. => 1,
        _ => 2,
    };
    format!("{value:.decimals$}")
}

/// Each of `units` is a thousand times the one before.
fn scaled(value: f64, units: &[&str]) -> String {
    match units {
        [_, larger @ ..] if value.abs() >= 999.5 && !larger.is_empty() => {
            scaled(value / 1000.0, larger)
        }
        _ => format!("{}{}", number(value), units[0]),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn quantities_keep_three_digits() {
        assert_eq!(rate(0.0), "0/s");
        assert_eq!(rate(37_240.0), "37.2k/s");
        assert_eq!(rate(999_900.0), "1.00M/s");
        assert_eq!(time(0.000_045_6), "45.6 µs");
        assert_eq!(time(3800.0), "3800 s");
        assert_eq!(bytes(122e6), "122 MB");
        assert_eq!(grouped(45_000_070), "45,000,070");
    }

    #[test]
    fn counts_take_a_suffix() {
        assert_eq!(parse_count("100M").unwrap(), 100_000_000);
        assert_eq!(parse_count("5k").unwrap(), 5_000);
        assert!(parse_count("0").is_err() && parse_count("M").is_err());
    }

    #[test]
    fn spans_are_positive_and_finite() {
        assert_eq!(parse_seconds("0.5").unwrap(), Duration::from_millis(500));
        assert!(["0", "-1", "inf", "NaN", "1e30"].iter().all(|text| parse_seconds(text).is_err()));
    }
}
