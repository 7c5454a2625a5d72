//! The syntax of `{{key}}` templates, which plans and prompts share.

/// A part of a template: literal text, or the key of a placeholder.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Piece<'a> {
    Text(&'a str),
    Key(&'a str),
}

/// Splits a template into text and placeholders. `None` if a `{{` is never closed.
pub fn pieces(mut template: &str) -> Option<Vec<Piece<'_>>> {
    let mut pieces = Vec::new();
    while let Some(open) = template.find("{{") {
        if let Some(before) = template[..open].strip_suffix('\\') {
            pieces.extend([Piece::Text(before), Piece::Text("{{")]);
            template = &template[open + 2..];
            continue;
        }
        // In `{{{key}}}` the outer braces are text.
        let inside = template[open..].trim_start_matches('{');
        let (key, rest) = inside.split_once("}}")?;
        pieces.extend([
            Piece::Text(&template[..template.len() - inside.len() - 2]),
            Piece::Key(key.trim()),
        ]);
        template = rest;
    }
    pieces.push(Piece::Text(template));
    pieces.retain(|piece| *piece != Piece::Text(""));
    Some(pieces)
}
