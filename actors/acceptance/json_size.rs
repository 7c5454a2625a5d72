//! Measures JSON that comes from outside and is going to be stored.

use std::io;

use serde::Serialize;

/// The deepest nesting that is allowed. serde_json writes any depth but reads only 127 levels, and the records that
/// hold such a value need the rest.
pub(crate) const DEEPEST_JSON: usize = 64;

/// How many lists and objects lie inside one another. It scans the text, so no depth is too great for it.
pub(crate) fn json_depth(json: &str) -> usize {
    let mut bytes = json.bytes();
    let mut in_string = false;
    let mut depth = 0_usize;
    let mut deepest = 0;
    while let Some(byte) = bytes.next() {
        match byte {
            b'"' => in_string = !in_string,
            b'\\' => {
                // The escaped byte may be a quote, which ends no string.
                bytes.next();
            }
            b'[' | b'{' if !in_string => depth += 1,
            b']' | b'}' if !in_string => depth = depth.saturating_sub(1),
            _ => {}
        }
        deepest = deepest.max(depth);
    }
    deepest
}

/// The length of the value as compact JSON, found without building the text.
pub(crate) fn json_length(value: &impl Serialize) -> u64 {
    struct Counter(u64);

    impl io::Write for Counter {
        fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
            self.0 += bytes.len() as u64;
            Ok(bytes.len())
        }

        fn flush(&mut self) -> io::Result<()> {
            Ok(())
        }
    }

    let mut counter = Counter(0);
    let _ = serde_json::to_writer(&mut counter, value);
    counter.0
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn brackets_in_strings_add_no_depth() {
        assert_eq!(
            [r#"1"#, r#"[[], {"a": []}, []]"#, r#"["[[\"[", "\\", []]"#].map(json_depth),
            [0, 3, 2]
        );
    }
}
