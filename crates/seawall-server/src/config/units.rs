//! Durations and sizes, as people write them.

use std::time::Duration;

const SECOND: f64 = 1e9;
const NANOSECONDS: &[(&str, f64)] = &[
    ("ms", 1e6),
    ("s", SECOND),
    ("m", 60.0 * SECOND),
    ("h", 3600.0 * SECOND),
    ("d", 86_400.0 * SECOND),
];

const KIB: f64 = 1024.0;
const BYTES: &[(&str, f64)] = &[
    ("b", 1.0),
    ("kb", 1e3),
    ("mb", 1e6),
    ("gb", 1e9),
    ("kib", KIB),
    ("mib", KIB * KIB),
    ("gib", KIB * KIB * KIB),
];

pub(super) fn duration(text: &str) -> Result<Duration, String> {
    let nanoseconds = quantity(text, NANOSECONDS).ok_or(
        "this is not a duration; write a number and a unit, like \"500ms\", \"30s\" or \"5m\"",
    )?;
    if nanoseconds > 36_500.0 * 86_400.0 * SECOND {
        return Err("this is more than 100 years; write a shorter duration".into());
    }
    Ok(Duration::from_nanos(nanoseconds.round() as u64))
}

pub(super) fn size(text: &str) -> Result<usize, String> {
    let bytes =
        quantity(&text.to_ascii_lowercase(), BYTES).filter(|bytes| *bytes < isize::MAX as f64);
    Ok(bytes.ok_or(
        "this is not a size; write a number and a unit, like \"512KiB\", \"128MiB\" or \"2GB\"",
    )? as usize)
}

fn quantity(text: &str, units: &[(&str, f64)]) -> Option<f64> {
    let text = text.trim();
    let (number, unit) = text
        .split_at(text.find(|character: char| !character.is_ascii_digit() && character != '.')?);
    let (_, scale) = units.iter().find(|(name, _)| *name == unit.trim_start())?;
    Some(number.parse::<f64>().ok()? * scale)
}
