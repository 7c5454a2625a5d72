//! Rewrites YAML as JSON in which every value is as it was typed, and on the line where it was typed.
//!
//! Serde would turn `3.10` into a number, and cannot tell that a comment has cut a text short.

use std::{collections::HashMap, ops::Range};

use serde_saphyr::granit_parser::{Event, Parser, Span};

use super::source::{LARGEST, LineFault};

/// A list or a mapping that has begun and not yet ended.
struct Collection {
    is_a_mapping: bool,
    /// How many nodes it has so far. In a mapping, keys and values count alike.
    nodes: usize,
    /// The parser's number for its anchor, or 0 if it has none.
    anchor: usize,
    /// Where it starts in the JSON.
    start: usize,
    /// Where the mapping's latest key is in the YAML.
    key: Option<Span>,
}

/// Writes the JSON while the YAML's events are read.
#[derive(Default)]
struct Writer {
    json: String,
    /// How many line breaks the JSON has so far.
    line_breaks: usize,
    /// The collections that have not ended, innermost last.
    open: Vec<Collection>,
    /// The keys that lead to the current value.
    keys: Vec<String>,
    /// Where each anchor's node is in the JSON.
    anchored: HashMap<usize, Range<usize>>,
    /// How much the aliases have copied. It is limited, since nested aliases grow exponentially.
    copied_bytes: u64,
}

/// Returns a JSON document for each YAML document. `is_prose` gets the keys that lead to a text, and says whether
/// the text is refused if a comment seems to have cut it short.
pub(crate) fn to_json(yaml: &str, is_prose: impl Fn(&[String]) -> bool) -> Result<String, LineFault> {
    let mut writer = Writer::default();
    for event in Parser::new_from_str(yaml) {
        let (event, span) = event.map_err(|error| LineFault::new(error.marker().line(), error.info()))?;
        match event {
            Event::Scalar { value, anchor_id, .. } if writer.expects_a_key() => writer.key(&value, anchor_id, span),
            Event::Scalar {
                value,
                style,
                anchor_id,
                ..
            } => {
                let is_null = style.is_omitted() || style.is_plain() && ["", "~", "null"].contains(&&*value);
                let is_a_literal = style.is_plain()
                    && (["true", "false"].contains(&&*value) || value.parse::<serde_json::Number>().is_ok());
                if style.is_plain() && !is_a_literal && is_prose(&writer.keys) {
                    let key = writer.open.last().and_then(|collection| collection.key);
                    refuse_if_cut_short(yaml, key, (!style.is_omitted()).then_some(span))?;
                }
                if is_null && writer.open.is_empty() {
                    continue;
                }
                // A value that is left out has the position of whatever follows it.
                let start = writer.begin_node((!is_null).then_some(span));
                if is_null {
                    writer.json.push_str("null");
                } else if is_a_literal {
                    writer.json.push_str(&value);
                } else {
                    writer.json.push_str(&serde_json::Value::from(value).to_string());
                }
                writer.end_node(anchor_id, start);
            }
            Event::SequenceStart { .. } | Event::MappingStart { .. } | Event::Alias { .. }
                if writer.expects_a_key() =>
            {
                let cause = "a key must be text; in YAML, text that starts with `{` or `[` needs quotes";
                return Err(LineFault::new(span.start.line(), cause));
            }
            Event::SequenceStart { anchor_id, .. } => writer.begin_collection(false, anchor_id, span),
            Event::MappingStart { anchor_id, .. } => writer.begin_collection(true, anchor_id, span),
            Event::SequenceEnd { .. } | Event::MappingEnd { .. } => writer.end_collection(),
            Event::Alias { anchor_id, .. } => writer.copy(anchor_id, span)?,
            _ => {}
        }
    }
    Ok(writer.json)
}

impl Writer {
    fn expects_a_key(&self) -> bool {
        self.open
            .last()
            .is_some_and(|collection| collection.is_a_mapping && collection.nodes % 2 == 0)
    }

    /// Writes the separator and the line breaks that go before a node, and returns where the node starts.
    fn begin_node(&mut self, span: Option<Span>) -> usize {
        match self.open.last() {
            Some(collection) if collection.nodes == 0 => {}
            Some(collection) if collection.is_a_mapping && collection.nodes % 2 == 1 => self.json.push(':'),
            Some(_) => self.json.push(','),
            None => self.json.push(' '),
        }
        while span.is_some_and(|span| self.line_breaks + 1 < span.start.line()) {
            self.json.push('\n');
            self.line_breaks += 1;
        }
        self.json.len()
    }

    /// Counts the node that has just been written, and remembers its place if it has an anchor.
    fn end_node(&mut self, anchor: usize, start: usize) {
        if anchor != 0 {
            self.anchored.insert(anchor, start..self.json.len());
        }
        if let Some(collection) = self.open.last_mut() {
            collection.nodes += 1;
            if collection.is_a_mapping && collection.nodes % 2 == 0 {
                self.keys.pop();
            }
        }
    }

    fn key(&mut self, key: &str, anchor: usize, span: Span) {
        let start = self.begin_node(Some(span));
        self.json.push_str(&serde_json::Value::from(key).to_string());
        self.keys.push(key.to_owned());
        if let Some(mapping) = self.open.last_mut() {
            mapping.key = Some(span);
        }
        self.end_node(anchor, start);
    }

    fn begin_collection(&mut self, is_a_mapping: bool, anchor: usize, span: Span) {
        let start = self.begin_node(Some(span));
        self.json.push(if is_a_mapping { '{' } else { '[' });
        self.open.push(Collection {
            is_a_mapping,
            nodes: 0,
            anchor,
            start,
            key: None,
        });
    }

    fn end_collection(&mut self) {
        if let Some(collection) = self.open.pop() {
            self.json.push(if collection.is_a_mapping { '}' } else { ']' });
            self.end_node(collection.anchor, collection.start);
        }
    }

    /// Writes a copy of the node that an alias names.
    fn copy(&mut self, anchor: usize, span: Span) -> Result<(), LineFault> {
        let refusal = |cause: String| LineFault::new(span.start.line(), cause);
        let original = self.anchored.get(&anchor).cloned();
        let original = original.ok_or_else(|| refusal("an alias cannot be inside what it names".into()))?;
        self.copied_bytes += original.len() as u64;
        if self.copied_bytes > LARGEST.0 {
            return Err(refusal(format!("its aliases expand past the limit of {LARGEST}")));
        }
        let copy = self.json[original].replace('\n', "");
        let start = self.begin_node(Some(span));
        self.json.push_str(&copy);
        self.end_node(0, start);
        Ok(())
    }
}

/// Refuses a plain value that is followed by a `#` which reads as more of its text, as in `Fix issue #12`. An
/// ordinary comment has a space after its `#`. `value` is `None` if the comment has taken all of it.
fn refuse_if_cut_short(yaml: &str, key: Option<Span>, value: Option<Span>) -> Result<(), LineFault> {
    let Some(before) = value.or(key) else { return Ok(()) };
    let rest = &yaml[before.end.byte_offset().unwrap_or(yaml.len())..];
    let rest = rest.strip_prefix(':').unwrap_or(rest).trim_start_matches([' ', '\t']);
    let mut line = before.end.line();
    let mut comment = rest.strip_prefix('#');
    // A text that goes on in the next line is indented further than its key.
    if let (Some(next_line), Some(key), Some(_)) = (rest.strip_prefix('\n'), key, value) {
        let unindented = next_line.trim_start_matches(' ');
        if next_line.len() - unindented.len() > key.start.col() {
            comment = unindented.strip_prefix('#');
            line += 1;
        }
    }
    let reads_as_text = |comment: &str| {
        comment.starts_with(|c: char| !c.is_whitespace())
            || comment
                .trim_start_matches(' ')
                .starts_with(|c: char| c.is_ascii_digit())
    };
    if comment.is_some_and(reads_as_text) {
        let cause = "in YAML ` #` starts a comment, so the text would end there; put the text in quotes";
        return Err(LineFault::new(line, cause));
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn values_keep_their_spelling_and_their_lines() {
        let yaml = "# A note\n- &first {v: 3.10, hex: 0x1F, word: no}\n\n- none:\n  again: *first\n";
        let first = r#"{"v":3.10,"hex":"0x1F","word":"no"}"#;
        let expected = format!(" \n[{first},\n\n{{\"none\":null,\n\"again\":{first}}}]");
        assert_eq!(to_json(yaml, |_| true).unwrap(), expected);
    }

    #[test]
    fn a_text_that_a_comment_cuts_short_is_refused_with_its_line() {
        let cut = [
            ("a: Fix #12\n", 1),
            ("a: Port to C# and fix #12\n", 1),
            ("a: Fix issue # 12\n", 1),
            ("a: Add a ## Usage section\n", 1),
            ("a: é\nb: #12 crashes\nc: x\n", 2),
            ("a: Fix\n  issue #12\n", 2),
            ("a: Fix issue\n  #12 first\n", 2),
        ];
        for (yaml, line) in cut {
            assert_eq!(to_json(yaml, |_| true).unwrap_err().line, line, "{yaml}");
        }
        let whole = "a: 'Fix #13'\nb: Port to C#\nc: Go # a comment\n#d: off\ne: 4 #four\nf: |\n  Fix #14\n";
        assert!(to_json(whole, |_| true).unwrap().contains("Fix #14"));
    }

    #[test]
    fn aliases_cannot_multiply_a_small_file_past_the_limit() {
        let mut yaml = format!("a0: &a0 {}\n", "x".repeat(100_000));
        for level in 1..9 {
            yaml += &format!("a{level}: &a{level} [{}]\n", format!("*a{},", level - 1).repeat(10));
        }
        assert!(to_json(&yaml, |_| true).unwrap_err().cause.contains("aliases expand"));
    }
}
