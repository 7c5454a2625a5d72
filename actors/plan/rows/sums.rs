//! Tells a spreadsheet's rows of sums from its data. A label is not enough, since a vendor may be called Total.

use super::record::Record;
use crate::model::text::some_of;

/// The words that label a row of sums, in several languages.
const LABELS: [&str; 19] = [
    "total",
    "totals",
    "subtotal",
    "sum",
    "sums",
    "summe",
    "gesamt",
    "gesamtergebnis",
    "zwischensumme",
    "ergebnis",
    "totaal",
    "totale",
    "somme",
    "suma",
    "razem",
    "итого",
    "合计",
    "总计",
    "合計",
];

/// Each column's sum over some rows. `1.234` can be read in two ways, so there is a sum for each decimal mark.
#[derive(Default)]
struct Sums {
    columns: Vec<[f64; 2]>,
    /// How many rows have been added up.
    rows: usize,
}

impl Sums {
    fn add(&mut self, row: &Record) {
        self.rows += 1;
        if self.columns.len() < row.cells.len() {
            self.columns.resize(row.cells.len(), [0.0; 2]);
        }
        for (sums, cell) in self.columns.iter_mut().zip(&row.cells) {
            if let Some(readings) = number(cell) {
                sums[0] += readings[0];
                sums[1] += readings[1];
            }
        }
    }

    /// Whether one of the row's numbers is the sum of its column.
    fn are_in(&self, row: &Record) -> bool {
        self.columns.iter().zip(&row.cells).any(|(sums, cell)| {
            let is_the_sum = |readings: [f64; 2], mark: usize| {
                sums[mark] != 0.0 && (readings[mark] - sums[mark]).abs() < 0.011 + sums[mark].abs() * 1e-9
            };
            number(cell).is_some_and(|readings| is_the_sum(readings, 0) || is_the_sum(readings, 1))
        })
    }
}

/// Removes the rows of sums, and returns notes on them.
pub(super) fn remove(rows: &mut Vec<Record>) -> Vec<String> {
    let Some(last_line) = rows.last().map(|row| row.line) else {
        return Vec::new();
    };
    let mut all = Sums::default();
    let mut group = Sums::default();
    let mut removed = Vec::new();
    let mut notes = Vec::new();
    let mut cells_above = Vec::new();
    rows.retain(|row| {
        let is_last = row.line == last_line;
        let mut texts = row
            .filled()
            .filter(|cell| number(cell).is_none() && !is_a_sum_formula(cell));
        let label = texts.next();
        let has_more_text = texts.any(|text| text != "-");
        let is_labelled = label.is_some_and(|label| names_a_sum(label, &cells_above)) && !has_more_text;
        let is_unlabelled = label.is_none() && is_last && row.cells[0].trim().is_empty() && all.rows > 1;
        let adds_up = || all.are_in(row) || group.are_in(row) || row.filled().any(is_a_sum_formula);
        // Under columns of text, the last row has a count or nothing beside its label.
        let only_counts = || {
            let mut others = row.filled().filter(|cell| Some(*cell) != label);
            let is_bare = label.is_some_and(|label| is_a_label(label.trim_end_matches(':')));
            is_last && is_bare && row.cells.len() > 1 && others.all(|cell| cell.parse() == Ok(all.rows))
        };
        if all.rows > 0 && ((is_labelled || is_unlabelled) && adds_up() || is_labelled && only_counts()) {
            removed.push(row.line);
            group = Sums::default();
            return false;
        }
        if is_labelled && is_last && label.is_some_and(is_a_label) && row.filled().count() > 1 {
            notes.push(format!(
                "line {last_line} is a job, since its numbers are not the sums of the rows above"
            ));
        }
        all.add(row);
        group.add(row);
        cells_above.clone_from(&row.cells);
        true
    });
    if !removed.is_empty() {
        notes.push(format!("a row of sums is left out, on line {}", some_of(removed)));
    }
    notes
}

fn is_a_label(word: &str) -> bool {
    LABELS.contains(&word.to_lowercase().as_str())
}

/// Whether a short text is the label of a sum, such as `Total (EUR)`, `Grand total:`, or `East Total` below a row with
/// the cell `East`. `Fix cart total` and `Sum the orders` are tasks.
fn names_a_sum(text: &str, cells_above: &[String]) -> bool {
    const QUALIFIERS: [&str; 9] = [
        "grand",
        "overall",
        "sub",
        "net",
        "running",
        "for",
        "of",
        "all",
        "général",
    ];
    let before_brackets = text.split('(').next().unwrap_or_default();
    let words: Vec<_> = before_brackets
        .split([' ', ':'])
        .filter(|word| !word.is_empty())
        .collect();
    let mut others = words.clone();
    others.retain(|word| !is_a_label(word) && !QUALIFIERS.contains(&word.to_lowercase().as_str()));
    let names_the_group = cells_above.iter().any(|cell| cell.trim() == others.join(" "));
    let is_a_total_of_something = words.len() == 2 && words[0].eq_ignore_ascii_case("total");
    let has_only_a_sums_words = others.is_empty() || names_the_group || is_a_total_of_something;
    text.len() <= 40 && words.iter().any(|word| is_a_label(word)) && has_only_a_sums_words
}

fn is_a_sum_formula(cell: &str) -> bool {
    cell.starts_with("=SUM") || cell.starts_with("=SUBTOTAL(")
}

/// Reads a cell's number in two ways: with a point as the decimal mark, and with a comma. Signs of currency are passed
/// over.
fn number(cell: &str) -> Option<[f64; 2]> {
    let bare = cell.trim_matches(|c: char| c.is_whitespace() || "$€£¥%".contains(c));
    let is_a_part = |c: char| c.is_ascii_digit() || c.is_whitespace() || ".,'’-+$€£¥".contains(c);
    if bare.len() > 40 || !bare.chars().all(is_a_part) {
        return None;
    }
    let read = |decimal_mark: char| {
        let kept = bare
            .chars()
            .filter(|c| c.is_ascii_digit() || *c == '-' || *c == decimal_mark);
        let digits: String = kept.map(|c| if c == decimal_mark { '.' } else { c }).collect();
        digits.parse::<f64>().ok()
    };
    let with_point = read('.');
    let with_comma = read(',');
    Some([with_point.or(with_comma)?, with_comma.or(with_point)?])
}
