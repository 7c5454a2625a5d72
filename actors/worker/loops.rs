//! Tells a model that goes round in circles from one that works, or waits for something.

use std::{collections::VecDeque, sync::LazyLock, time::Duration};

use regex::Regex;

/// The most calls in a cycle that is still noticed.
const LONGEST_CYCLE: usize = 4;
/// The shortest sleep that counts as waiting for something.
const SHORTEST_SLEEP: Duration = Duration::from_millis(200);
/// The shortest time that a command such as `wait` or `tail -f` must take to count as waiting.
const SHORTEST_WAIT: Duration = Duration::from_secs(1);

/// A tool call that has ended.
#[derive(Clone, Debug)]
pub(super) struct ToolCall {
    /// A digest of the call and its result together.
    pub signature: u64,
    pub summary: String,
    /// Whether the call mostly slept. A model that waits for something may repeat itself.
    pub is_polling: bool,
}

/// What is to be done about a model that repeats itself.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(super) enum Finding {
    /// Tell the model.
    Warn,
    /// End the run, for this reason.
    End(String),
}

/// Counts how often a model's latest tool calls have repeated.
#[derive(Debug, Default)]
pub(super) struct Loops {
    this_turn: Vec<ToolCall>,
    /// The last few calls, the latest first.
    recent: VecDeque<ToolCall>,
    /// For each length of cycle, how many calls running were the same as the one that far back.
    repeats_by_length: [usize; LONGEST_CYCLE],
    has_warned: bool,
}

impl Loops {
    pub(super) fn call_ended(&mut self, call: ToolCall) {
        self.this_turn.push(call);
    }

    /// Counts the turn's calls, and says whether to warn the model or end its run. The model is warned at half of
    /// `repeats`, and always has a turn in which to heed that.
    pub(super) fn turn_ended(&mut self, repeats: u32) -> Option<Finding> {
        let mut calls = std::mem::take(&mut self.this_turn);
        // The calls of one turn run at once, and end in any order.
        calls.sort_by_key(|call| call.signature);
        for call in calls {
            self.count(call);
        }
        let cycles = (1..=LONGEST_CYCLE).map(|length| (1 + self.repeats_by_length[length - 1] / length, length));
        let (rounds, length) = cycles.rev().max_by_key(|(rounds, _)| *rounds)?;
        let is_suspect = rounds >= (repeats as usize).div_ceil(2).max(2);
        let was_warned = self.has_warned;
        self.has_warned = is_suspect;
        if !was_warned && is_suspect {
            Some(Finding::Warn)
        } else if was_warned && rounds >= repeats as usize {
            Some(Finding::End(self.describe(rounds, length)))
        } else {
            None
        }
    }

    fn count(&mut self, call: ToolCall) {
        if call.is_polling {
            *self = Self::default();
            return;
        }
        for (back, repeats) in self.repeats_by_length.iter_mut().enumerate() {
            let earlier = self.recent.get(back);
            let is_a_repeat = earlier.is_some_and(|earlier| earlier.signature == call.signature);
            *repeats = if is_a_repeat { *repeats + 1 } else { 0 };
        }
        self.recent.push_front(call);
        self.recent.truncate(LONGEST_CYCLE);
    }

    /// Words the reason for ending a run that has made the same `length` calls `rounds` times over.
    fn describe(&self, rounds: usize, length: usize) -> String {
        let calls: Vec<_> = self
            .recent
            .iter()
            .take(length)
            .rev()
            .map(|call| call.summary.as_str())
            .collect();
        let what = match length {
            1 => "call with the same result".into(),
            _ => format!("{length} calls with the same results"),
        };
        format!(
            "it made the same {what} {rounds} times running: {}",
            calls.join(", then ")
        )
    }
}

/// Whether a command that took this long spent most of that asleep, as far as its words show.
pub(super) fn is_polling(command: &str, took: Duration) -> bool {
    static SLEEP: LazyLock<Regex> =
        LazyLock::new(|| Regex::new(r"\bsleep[ (]+([0-9]*\.?[0-9]+)([mhd]?)").expect("a valid regex"));
    /// Waits whose length the words do not give.
    static WAIT: LazyLock<Regex> = LazyLock::new(|| {
        let source = r#"(?s)\bsleep[ (]+["$a-z]|\bdo\b.*\bsleep\b|(^|\s|--|inotify)(wait|watch)(\s|=|$)|\btail -[fF]"#;
        Regex::new(source).expect("a valid regex")
    });
    let seconds = |[amount, unit]: [&str; 2]| {
        let unit = match unit {
            "m" => 60.0,
            "h" => 3600.0,
            "d" => 86_400.0,
            _ => 1.0,
        };
        amount.parse().unwrap_or(0.0) * unit
    };
    let named: f64 = SLEEP
        .captures_iter(command)
        .map(|found| seconds(found.extract().1))
        .sum();
    let slept = named.min(took.as_secs_f64());
    // A sleep that was skipped or put in the background leaves the call far shorter than it.
    let mostly_slept = slept >= SHORTEST_SLEEP.as_secs_f64() && 2.0 * slept >= took.as_secs_f64().max(named);
    mostly_slept || took >= SHORTEST_WAIT && WAIT.is_match(command)
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Each word is a turn, each letter a call with its result, and `z` a sleep. Returns the turns, from 1, at which
    /// the model was warned, and the one at which it was ended.
    fn follow(turns: &str, repeats: u32) -> (Vec<usize>, Option<usize>) {
        let mut loops = Loops::default();
        let mut warned = Vec::new();
        for (calls, turn) in turns.split_whitespace().zip(1..) {
            for call in calls.chars() {
                loops.call_ended(ToolCall {
                    signature: call.into(),
                    summary: call.into(),
                    is_polling: call == 'z',
                });
            }
            match loops.turn_ended(repeats) {
                Some(Finding::Warn) => warned.push(turn),
                Some(Finding::End(_)) => return (warned, Some(turn)),
                None => {}
            }
        }
        (warned, None)
    }

    #[test]
    fn a_cycle_of_up_to_four_calls_is_warned_of_once_and_then_ended() {
        for (cycle, length) in [("a ", 1), ("a b ", 2), ("a a b ", 3), ("a b c d ", 4), ("ab ba ", 1)] {
            assert_eq!(
                follow(&cycle.repeat(20), 8),
                (vec![4 * length], Some(8 * length)),
                "{cycle}"
            );
        }
        assert_eq!(follow(&"a b c d e ".repeat(20), 8), (vec![], None));
    }

    #[test]
    fn no_limit_is_so_low_that_the_model_goes_unwarned() {
        assert_eq!(follow("a a a a", 2), (vec![2], Some(3)));
        assert_eq!(follow("aaaaaaaaa a", 8), (vec![1], Some(2)));
    }

    #[test]
    fn a_model_that_heeds_the_warning_starts_afresh() {
        assert_eq!(follow("a a b c c d", 3), (vec![2, 5], None));
    }

    #[test]
    fn a_cycle_with_a_sleep_in_it_is_polling() {
        assert_eq!(follow(&"z a ".repeat(50), 3), (vec![], None));
    }

    #[test]
    fn a_call_polls_if_it_mostly_sleeps() {
        for (command, seconds, polls) in [
            ("sleep 30; curl -s localhost/status", 31.0, true),
            ("sleep 2m && cat log", 120.0, true),
            ("python -c 'import time; time.sleep(0.5)'", 0.6, true),
            ("for i in 1 2 3 4; do sleep 5; done", 20.0, true),
            ("kubectl wait --for=condition=ready pod/a", 30.0, true),
            ("sleep 1; cargo test", 40.0, false),
            ("sleep 0.01; ls", 0.02, false),
            ("sleep 300 &", 0.3, false),
            ("grep wait notes", 0.1, false),
            ("cargo test", 40.0, false),
        ] {
            assert_eq!(
                is_polling(command, Duration::from_secs_f64(seconds)),
                polls,
                "{command}"
            );
        }
    }
}
