//! Times, money and counts, as the pages write them.

use std::time::Duration;

use crate::model::Span;

/// A length of time, less exact the longer it is.
pub(crate) fn duration(ms: i64) -> String {
    let rounded = |unit: u64| Span(Duration::from_secs(ms.unsigned_abs() / 1000 / unit * unit)).to_string();
    match ms {
        ..=0 => "0s".into(),
        1..1000 => format!("{ms}ms"),
        1000..60_000 => format!("{}s", (ms / 100) as f64 / 10.0),
        60_000..3_600_000 => rounded(1),
        _ => rounded(60),
    }
}

pub(crate) fn dollars(cost: f64) -> String {
    if cost >= 1.0 {
        format!("${cost:.2}")
    } else {
        format!("${cost:.3}")
    }
}
