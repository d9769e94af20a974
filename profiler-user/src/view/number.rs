//! Numbers for people.

use super::text;
use crate::model::summary::columns::{Column, Value};

pub const NOT_COUNTED: &str = "not counted";

/// Every digit, in threes: `1,234,567`.
pub fn exact(number: u64) -> String {
    let digits = number.to_string();
    let mut grouped = String::with_capacity(digits.len() * 4 / 3);
    for (place, digit) in digits.chars().enumerate() {
        if place != 0 && (digits.len() - place).is_multiple_of(3) {
            grouped.push(',');
        }
        grouped.push(digit);
    }
    grouped
}

/// Three digits and a decimal prefix: `1.23M`. Only zero is shown as 0.
pub fn scaled(mut number: f64) -> String {
    if number == 0.0 {
        return "0".into();
    }
    let mut prefixes = ["k", "M", "G", "T", "P", "E"].into_iter();
    let mut prefix = "";
    while number >= 999.5
        && let Some(next) = prefixes.next()
    {
        (number, prefix) = (number / 1000.0, next);
    }
    let decimals = match number {
        _ if prefix.is_empty() && number.fract() == 0.0 => 0,
        ..9.995 => 2,
        ..99.95 => 1,
        _ => 0,
    };
    format!("{}{prefix}", fixed(number, decimals))
}

/// `+1.23k`, `-4`, `0`.
pub fn signed(number: f64) -> String {
    let sign = match number {
        0.0 => "",
        ..0.0 => "-",
        _ => "+",
    };
    format!("{sign}{}", scaled(number.abs()))
}

/// To so many decimals, where a small number does not pass for zero.
fn fixed(number: f64, decimals: usize) -> String {
    let least = 0.1f64.powi(decimals as i32);
    if number > 0.0 && number < least / 2.0 {
        format!("<{least:.decimals$}")
    } else {
        format!("{number:.decimals$}")
    }
}

/// `1,234.56`, rounded up so that a task that ran never shows no time.
pub fn milliseconds(ns: u64) -> String {
    let hundredths = ns.div_ceil(10_000);
    format!("{}.{:02}", exact(hundredths / 100), hundredths % 100)
}

/// A column's value in a table.
pub fn cell(column: Column, value: Value<'_>) -> String {
    match (column, value) {
        (_, Value::Text(name)) => text::terminal(name).into_owned(),
        (Column::Count(_), Value::Unmeasured) => NOT_COUNTED.into(),
        (_, Value::Unmeasured | Value::Absent) => "-".into(),
        (_, Value::Exact(id)) if column.is_label() => id.to_string(),
        (Column::CpuTime, Value::Exact(ns)) => milliseconds(ns),
        (_, Value::Exact(count)) => exact(count),
        (Column::Rate(_), Value::Real(rate)) => format!("{}/s", scaled(rate)),
        (Column::Ratio(..), Value::Real(ratio)) => format!("{}%", fixed(ratio * 100.0, 1)),
        (Column::CpuShare, Value::Real(percent)) => fixed(percent, 1),
        (_, Value::Real(number)) => fixed(number, 2),
    }
}

#[cfg(test)]
mod tests {
    use super::{exact, milliseconds, scaled};

    #[test]
    fn exact_keeps_every_digit() {
        assert_eq!(exact(0), "0");
        assert_eq!(exact(999), "999");
        assert_eq!(exact(1000), "1,000");
        assert_eq!(exact(u64::MAX), "18,446,744,073,709,551,615");
    }

    #[test]
    fn scaled_has_three_digits_and_no_false_zero() {
        let cases = [
            (0.0, "0"),
            (0.001, "<0.01"),
            (7.0, "7"),
            (12.34, "12.3"),
            (999.6, "1.00k"),
            (99_960.0, "100k"),
            (1.234e9, "1.23G"),
            (u64::MAX as f64, "18.4E"),
        ];
        for (number, text) in cases {
            assert_eq!(scaled(number), text);
        }
        assert_eq!(milliseconds(1), "0.01");
        assert_eq!(milliseconds(1_234_560_000), "1,234.56");
    }
}
