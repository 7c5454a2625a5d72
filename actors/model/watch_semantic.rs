//! Decides when a classifier is asked about a watch's evidence, and which episodes its answers raise. Its opinion never
//! changes the watch's state.

use std::time::Duration;

use jiff::Timestamp;

use crate::{EpisodeKind, SemanticMode, SemanticReview, WatchRecord, WatchStatus, text::digest};

/// How many bytes of evidence the classifier is shown.
pub const WINDOW: usize = 12 << 10;
/// The least time between two reviews of one watch.
const LEAST_TIME_BETWEEN_REVIEWS: Duration = Duration::from_secs(30);
/// The most reviews of one watch in a day.
const DAILY_FOR_A_WATCH: u32 = 200;
/// The most reviews of all of a project's watches in a day.
const DAILY_FOR_A_PROJECT: u32 = 2000;

/// The probability from which an answer counts as a yes. This and the other thresholds have not been calibrated.
const LIKELY: f64 = 0.85;
/// The probability that the classifier has enough context, below which a review raises nothing.
const ENOUGH_CONTEXT: f64 = 0.75;
/// Below this probability a concern is over, and may be raised anew.
const UNLIKELY: f64 = 0.5;
/// Something that the classifier is asked about.
struct Concern {
    /// The question's key among the classifier's answers.
    question: &'static str,
    /// The episode that a yes raises.
    kind: EpisodeKind,
    /// The probability from which the answer counts as a yes.
    threshold: f64,
    /// How the summary of that episode begins.
    summary: &'static str,
}

const CONCERNS: [Concern; 4] = [
    Concern {
        question: "blocker",
        kind: EpisodeKind::Blocker,
        threshold: LIKELY,
        summary: "it seems to be blocked",
    },
    Concern {
        question: "decision",
        kind: EpisodeKind::Decision,
        threshold: LIKELY,
        summary: "it seems to need a decision",
    },
    Concern {
        question: "repeating",
        kind: EpisodeKind::Repeating,
        threshold: 0.9,
        summary: "it seems to repeat itself",
    },
    Concern {
        question: "claimConflict",
        kind: EpisodeKind::ClaimConflict,
        threshold: LIKELY,
        summary: "it seems to claim what its evidence denies",
    },
];

/// Says why no more reviews may be asked for today, given how many the watch and the project have had.
pub fn over_budget(of_the_watch: u32, of_the_project: u32) -> Option<String> {
    let budgets = [
        ("watch", of_the_watch, DAILY_FOR_A_WATCH),
        ("project", of_the_project, DAILY_FOR_A_PROJECT),
    ];
    let spent = budgets.into_iter().find(|(_, used, most)| used >= most);
    spent.map(|(whose, _, most)| format!("the {whose} has made its {most} requests of the day (UTC)"))
}

/// The probability of yes that the review gave to a question, or 0 if it gave none.
fn score(review: &SemanticReview, question: &str) -> f64 {
    review.answers.get(question).copied().unwrap_or(0.0)
}

/// Whether the review raises the concern that this question asks about. Progress excuses repeating.
fn raises(review: &SemanticReview, question: &str, threshold: f64) -> bool {
    let is_excused = question == "repeating" && score(review, "progress") >= LIKELY;
    score(review, "context") >= ENOUGH_CONTEXT && score(review, question) >= threshold && !is_excused
}

/// The concerns of a watch's latest review for which it has no episode, as in shadow mode. They are only shown.
pub fn shadow_judgements(watch: &WatchStatus) -> Vec<&'static str> {
    let mut judgements = Vec::new();
    for Concern {
        question,
        kind,
        threshold,
        summary,
    } in CONCERNS
    {
        let is_raised = watch
            .semantic
            .as_ref()
            .is_some_and(|review| raises(review, question, threshold));
        if is_raised && watch.result.is_none() && watch.episodes.iter().all(|episode| episode.kind != kind) {
            judgements.push(summary);
        }
    }
    judgements
}

impl WatchRecord {
    /// When the classifier should see this evidence, if it should.
    pub fn review_due(&self, evidence: &str) -> Option<Timestamp> {
        let is_wanted = self.spec.semantic_mode != SemanticMode::Off && self.is_live() && !evidence.trim().is_empty();
        let at = self
            .status
            .semantic
            .as_ref()
            .map_or(self.status.created_at, |last| last.at + LEAST_TIME_BETWEEN_REVIEWS);
        (is_wanted && digest(evidence) != self.reviewed).then_some(at)
    }

    /// Records the classifier's review, and in active mode raises episodes for its concerns. `evidence` is the digest
    /// of what was to be reviewed.
    pub fn take_review(&mut self, review: &SemanticReview, evidence: u64) {
        self.status.semantic = Some(review.clone());
        // Only an answered review marks the evidence as reviewed. A blocked log never changes, so a failed review would
        // otherwise never be made again.
        if review.unavailable.is_none() {
            self.reviewed = evidence;
        }
        let yes = |question: &str| score(review, question);
        if self.spec.semantic_mode != SemanticMode::Active || !self.is_live() || yes("context") < ENOUGH_CONTEXT {
            return;
        }
        for Concern {
            question,
            kind,
            threshold,
            summary,
        } in CONCERNS
        {
            if raises(review, question, threshold) {
                self.set_condition(
                    kind,
                    Some(format!("{summary}: a classifier's opinion, at {:.2}", yes(question))),
                    review.at,
                );
            } else if yes(question) < UNLIKELY {
                self.set_condition(kind, None, review.at);
            }
        }
    }
}
