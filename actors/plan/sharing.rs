//! Finds the prefixes that a plan's prompts have in common, so that a provider can cache them.
//!
//! A provider caches a prompt up to a mark, and a prompt gets one mark. So where one prefix extends another, the one
//! that saves more wins.

use crate::model::{JobSpec, SharedPrefix};

/// The fewest bytes in a prefix that is worth a mark.
const SHORTEST: usize = 200;
/// The most prefixes that are kept, since each attempt compares its prompt with all of them.
const MOST: usize = 64;

/// The prompts that share one prefix. They are neighbours in the prompts' sorted order.
struct PrefixGroup<'a> {
    /// The prefix that the prompts share.
    start: &'a str,
    /// How many tries read the prefix, over all the jobs that have it.
    readers: usize,
    /// The best of the longer prefixes among these prompts, each with the bytes that it saves.
    starts: Vec<(&'a str, usize)>,
}

impl<'a> PrefixGroup<'a> {
    /// Chooses between this prefix and the longer ones below it, by which saves more bytes.
    fn best(mut self) -> Self {
        let start = at_a_break(self.start);
        let saved = if start.len() >= SHORTEST {
            start.len() * (self.readers - 1)
        } else {
            0
        };
        if saved > self.starts.iter().map(|(_, saved)| saved).sum() {
            self.starts = vec![(start, saved)];
        }
        self
    }

    /// Takes in the prompts that share a longer prefix.
    fn take_in(&mut self, child: Self) {
        let child = child.best();
        self.readers += child.readers;
        self.starts.extend(child.starts);
    }
}

/// The prefixes worth caching, and how many bytes of prompts they save from being read afresh.
pub(super) fn shared_starts(jobs: &[JobSpec]) -> (Vec<SharedPrefix>, u64) {
    let long = jobs.iter().filter(|job| job.prompt.len() >= SHORTEST);
    let starts = best_starts(long.map(|job| (job.prompt.as_str(), job.best_of.0.into())).collect());
    (
        starts.iter().map(|(start, _)| SharedPrefix::of(start)).collect(),
        starts.iter().map(|(_, saved)| *saved as u64).sum(),
    )
}

/// The prefix for jobs that are still to be made from a template: its text up to the first placeholder.
pub(super) fn of_template(template: &str) -> Option<SharedPrefix> {
    let start = at_a_break(template.split("{{").next()?.trim_end_matches('\\'));
    (start.len() >= SHORTEST).then(|| SharedPrefix::of(start))
}

/// Chooses the prefixes that save the most, each with the bytes that it saves. Each prompt comes with its number of
/// tries.
fn best_starts(mut prompts: Vec<(&str, usize)>) -> Vec<(&str, usize)> {
    prompts.sort_unstable();
    let mut open = vec![PrefixGroup {
        start: "",
        readers: 1,
        starts: Vec::new(),
    }];
    for (prompt, readers) in prompts.into_iter().chain([("", 1)]) {
        let last = open.last().map_or("", |group| group.start);
        let agreed = last
            .bytes()
            .zip(prompt.bytes())
            .take_while(|(one, other)| one == other)
            .count();
        let agreed = &prompt[..prompt.floor_char_boundary(agreed)];
        while let Some(child) = open.pop_if(|group| group.start.len() > agreed.len()) {
            if open.last().is_none_or(|parent| parent.start.len() < agreed.len()) {
                open.push(PrefixGroup {
                    start: agreed,
                    readers: 0,
                    starts: Vec::new(),
                });
            }
            open.last_mut().expect("the empty start stays").take_in(child);
        }
        match open.last_mut().filter(|group| group.start == prompt) {
            Some(same) => same.readers += readers,
            None => open.push(PrefixGroup {
                start: prompt,
                readers,
                starts: Vec::new(),
            }),
        }
    }
    let mut starts = open.swap_remove(0).starts;
    starts.sort_by_key(|(_, saved)| std::cmp::Reverse(*saved));
    starts.truncate(MOST);
    starts
}

/// Cuts the text at the end of a line if one is near, or else at the end of a word, since a provider may put a break
/// between two blocks.
fn at_a_break(text: &str) -> &str {
    let near = text.floor_char_boundary(text.len().saturating_sub(SHORTEST));
    let end = text[near..].rfind('\n').or(text[near..].rfind(' '));
    end.map_or(text, |end| &text[..=near + end])
}

#[cfg(test)]
mod tests {
    use super::*;

    fn found(prompts: &[(String, usize)]) -> Vec<(usize, usize)> {
        let starts = best_starts(
            prompts
                .iter()
                .map(|(prompt, tries)| (prompt.as_str(), *tries))
                .collect(),
        );
        starts.into_iter().map(|(start, saved)| (start.len(), saved)).collect()
    }

    #[test]
    fn the_start_that_saves_most_is_taken() {
        let line = |mark: &str, length: usize| mark.repeat(length - 1) + "\n";
        let prompt = |head: usize, mark: &str, body: usize, job: usize| {
            (format!("{}{}do é{job}", line("h", head), line(mark, body)), 1)
        };
        let two_templates =
            |head, body| [("a", 1), ("a", 2), ("b", 3), ("b", 4)].map(|(mark, job)| prompt(head, mark, body, job));
        assert_eq!(found(&two_templates(300, 5000)), [(5300, 5300), (5300, 5300)]);
        assert_eq!(found(&two_templates(5000, 300)), [(5000, 15_000)]);
        assert_eq!(found(&[(line("a", 900), 3), (line("b", 900), 1)]), [(900, 1800)]);
        assert_eq!(found(&[(line("a", 900), 1), (line("a", 900), 1)]), [(900, 900)]);
        assert_eq!(found(&[]), []);
    }
}
