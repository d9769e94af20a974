//! Durations and sizes on the command line.

use std::time::Duration;

/// `500ms`, `1.5s`, `2m`, `1h`. A bare number is seconds.
pub fn parse_duration(text: &str) -> Result<Duration, String> {
    let ns = scale(text, |unit| match unit {
        "ns" => Some(1),
        "us" => Some(1_000),
        "ms" => Some(1_000_000),
        "" | "s" => Some(1_000_000_000),
        "m" | "min" => Some(60_000_000_000),
        "h" => Some(3_600_000_000_000),
        _ => None,
    });
    ns.map(Duration::from_nanos)
        .ok_or_else(|| "expected a duration such as 500ms, 10s, 2m or 1h".into())
}

/// The time between summaries.
pub fn parse_interval(text: &str) -> Result<Duration, String> {
    let interval = parse_duration(text)?;
    if interval < Duration::from_millis(1) {
        return Err("an interval must be at least 1ms; try 100ms or 1s".into());
    }
    Ok(interval)
}

/// `4096`, `512K`, `64M`, `1.5G`, in powers of 1024.
pub fn parse_size(text: &str) -> Result<u64, String> {
    let bytes = scale(text, |unit| match unit {
        "" | "b" => Some(1),
        "k" | "kb" | "kib" => Some(1 << 10),
        "m" | "mb" | "mib" => Some(1 << 20),
        "g" | "gb" | "gib" => Some(1 << 30),
        _ => None,
    });
    bytes.ok_or_else(|| "expected a size such as 512K, 64M or 1G".into())
}

/// A decimal number times its unit, without a float's rounding.
fn scale(text: &str, factor_of: impl Fn(&str) -> Option<u64>) -> Option<u64> {
    let text = text.trim().to_ascii_lowercase();
    let unit = text.trim_start_matches(|c: char| c.is_ascii_digit() || c == '.');
    let number = &text[..text.len() - unit.len()];
    let (whole, fraction) = number.split_once('.').unwrap_or((number, ""));
    let digits: u128 = format!("{whole}{fraction}").parse().ok()?;
    let divisor = 10u128.checked_pow(fraction.len().try_into().ok()?)?;
    let product = digits.checked_mul(factor_of(unit.trim_start())?.into())?;
    (product / divisor).try_into().ok()
}

#[cfg(test)]
mod tests {
    use std::time::Duration;

    use super::{parse_duration, parse_interval, parse_size};

    #[test]
    fn durations() {
        for (text, ms) in [
            ("500ms", 500),
            ("2", 2000),
            (".1", 100),
            ("1.5m", 90_000),
            ("0", 0),
        ] {
            assert_eq!(parse_duration(text), Ok(Duration::from_millis(ms)));
        }
        for text in [
            "",
            "s",
            ".",
            "-1s",
            "1.2.3",
            "1e3",
            "nan",
            "5 days",
            "9999999999h",
        ] {
            assert!(parse_duration(text).is_err(), "{text}");
        }
        assert!(parse_interval("0").is_err());
    }

    #[test]
    fn sizes() {
        for (text, bytes) in [("4096", 4096), ("512K", 512 << 10), ("1.5g", 3 << 29)] {
            assert_eq!(parse_size(text), Ok(bytes));
        }
        for text in ["", "M", "-1", "1T", "99999999999999G"] {
            assert!(parse_size(text).is_err(), "{text}");
        }
    }
}
