//! What a model call cost: the provider's own figures, and an estimate from sizes for what it did not report.

use crate::{
    adapters::pi::RequestSize,
    model::{Usage, Weight, text::digest},
    throttle::Caller,
};

const BYTES_PER_TOKEN: u64 = 4;
const TOKENS_PER_IMAGE: u64 = 1200;

/// How a model call has ended, as far as that decides what it costs.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum CallOutcome {
    Answered,
    /// The reply had begun, and broke off.
    Cut,
    /// The provider answered with an error.
    Refused,
    /// pi was stopped, or died, or aborted it.
    Abandoned,
}

/// Follows the size of each model call, so that its cost can be estimated if the provider reports none.
#[derive(Debug, Default)]
pub(super) struct Estimator {
    open: Option<OpenCall>,
    /// The tokens of the last reported prompt if the provider cached it, or else 0. The next prompt starts with it.
    cached: u64,
    /// The bytes of the last cached prompt.
    cached_bytes: u64,
    /// Whether the provider leaves cached tokens out of its limit on tokens.
    limit_skips_cached_tokens: bool,
}

/// A model call that has been asked for, and has not ended.
#[derive(Debug)]
struct OpenCall {
    request: RequestSize,
    /// Whether the provider has taken the call.
    admitted: bool,
    /// How many bytes of the reply have come.
    written: u64,
}

impl Estimator {
    /// Opens a call that pi has asked to make.
    pub(super) fn asked(&mut self, request: RequestSize) {
        self.limit_skips_cached_tokens = request.limit_skips_cached_tokens();
        self.open = Some(OpenCall {
            request,
            admitted: false,
            written: 0,
        });
    }

    /// What the throttle is to know of the open call. `prefix` stands for what it shares with other jobs' calls.
    pub(super) fn caller(&self, prefix: u64) -> Caller {
        let Some(OpenCall { request, .. }) = &self.open else {
            return Caller::default();
        };
        let tokens = |bytes: u64| bytes as f64 / BYTES_PER_TOKEN as f64;
        // A smaller request has been compacted, and starts differently.
        let in_cache = if self.cached_bytes <= request.bytes {
            self.cached_bytes
        } else {
            0
        };
        let is_cached = request.is_marked || request.has_key || request.prices.cache_read > 0.0;
        // These are the bytes that will not count against the limit: the job's own last prompt, and the shared start.
        let (own, shared) = match (self.limit_skips_cached_tokens, is_cached) {
            (true, true) => (in_cache, request.shared_bytes.saturating_sub(in_cache)),
            (true, false) => (in_cache, 0),
            (false, _) => (0, 0),
        };
        Caller {
            tokens: tokens(request.bytes - own) + (request.images * TOKENS_PER_IMAGE) as f64,
            shared_tokens: tokens(shared),
            prefix: (is_cached && request.shared_bytes > 0).then_some(prefix),
            endpoint: digest(&request.endpoint),
            ..Caller::default()
        }
    }

    /// What a call that reported this has taken of a limit on tokens.
    pub(super) fn weight(&self, reported: Usage) -> Option<Weight> {
        let mut input = reported.input + reported.cache_write;
        if !self.limit_skips_cached_tokens {
            input += reported.cache_read;
        }
        (input + reported.output > 0).then_some(Weight {
            input: input as f64,
            output: reported.output as f64,
        })
    }

    /// Notes that the provider has taken the call, and that the model has written this many bytes more.
    pub(super) fn received(&mut self, bytes: usize) {
        if let Some(call) = &mut self.open {
            call.admitted = true;
            call.written += bytes as u64;
        }
    }

    /// Ends the open call, and returns what to charge for it.
    pub(super) fn close(&mut self, reported: Usage, outcome: CallOutcome) -> Usage {
        let Some(OpenCall {
            request,
            admitted,
            written,
        }) = self.open.take()
        else {
            return reported;
        };
        let is_billed = match outcome {
            CallOutcome::Answered if reported.tokens > 0 => {
                let in_cache = reported.cache_read.saturating_add(reported.cache_write);
                if in_cache > 0 {
                    self.cached = in_cache.saturating_add(reported.input);
                    self.cached_bytes = request.bytes;
                } else {
                    self.cached = 0;
                    self.cached_bytes = 0;
                }
                return reported;
            }
            CallOutcome::Answered | CallOutcome::Cut => true,
            // A stream can open with a 200 and then refuse.
            CallOutcome::Refused => written > 0,
            CallOutcome::Abandoned => admitted,
        };
        if !is_billed {
            return reported;
        }
        // Some providers report the input as a stream begins, and the output only as it ends.
        let prompt = match reported.tokens > reported.output {
            true => 0,
            false => request.bytes.div_ceil(BYTES_PER_TOKEN) + request.images * TOKENS_PER_IMAGE,
        };
        let cache_read = prompt.min(self.cached);
        let output = written.div_ceil(BYTES_PER_TOKEN).saturating_sub(reported.output);
        let input = prompt - cache_read;
        let prices = request.prices;
        let tokens = prompt + output;
        let per_million =
            input as f64 * prices.input + output as f64 * prices.output + cache_read as f64 * prices.cache_read;
        let mut estimate = Usage::default();
        estimate.tokens = tokens;
        estimate.cost = per_million.max(0.0) / 1e6;
        estimate.input = input;
        estimate.output = output;
        estimate.cache_read = cache_read;
        estimate.estimated = tokens > 0;
        let mut usage = reported;
        usage += estimate;
        usage
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::{CallOutcome::*, *};

    /// A call with a prompt of 1,000 tokens. `written` is `None` if the provider never took it.
    fn charge(estimator: &mut Estimator, written: Option<usize>, reported: Usage, outcome: CallOutcome) -> Usage {
        let prices = json!({"input": 10, "output": 100, "cacheRead": 1});
        estimator.asked(serde_json::from_value(json!({"bytes": 4000, "prices": prices})).unwrap());
        if let Some(bytes) = written {
            estimator.received(bytes);
        }
        estimator.close(reported, outcome)
    }

    #[test]
    fn a_call_is_estimated_only_if_the_provider_took_it() {
        for (written, outcome, tokens, cost) in [
            (Some(400), Answered, 1100, 0.02),
            (Some(400), Cut, 1100, 0.02),
            (Some(400), Refused, 1100, 0.02),
            (Some(0), Abandoned, 1000, 0.01),
            (Some(0), Refused, 0, 0.0),
            (None, Refused, 0, 0.0),
            (None, Abandoned, 0, 0.0),
        ] {
            let usage = charge(&mut Estimator::default(), written, Usage::default(), outcome);
            assert_eq!(
                (usage.tokens, usage.cost, usage.estimated),
                (tokens, cost, tokens > 0),
                "{outcome:?}"
            );
        }
    }

    #[test]
    fn cached_tokens_count_against_openais_limit_and_not_against_groqs() {
        let mut reported = Usage::total(1000, 0.1);
        reported.input = 100;
        reported.cache_read = 900;
        for (provider, endpoint, counted, expected_next) in [
            ("openai", "https://api.openai.com/v1", 1000.0, 1100.0),
            ("groq", "", 100.0, 100.0),
            ("mine", "https://api.groq.com/openai/v1", 100.0, 100.0),
        ] {
            let request = |bytes: u64| {
                serde_json::from_value(json!({"bytes": bytes, "provider": provider, "endpoint": endpoint}))
            };
            let mut estimator = Estimator::default();
            estimator.asked(request(4000).unwrap());
            assert_eq!(estimator.weight(reported).unwrap().input, counted, "{provider}");
            estimator.close(reported, Answered);
            estimator.asked(request(4400).unwrap());
            assert_eq!(estimator.caller(0).tokens, expected_next, "{provider}");
        }
    }

    #[test]
    fn what_was_reported_is_kept_and_only_the_rest_is_estimated() {
        let mut reported = Usage::total(71, 0.5);
        reported.input = 70;
        reported.output = 1;
        assert_eq!(
            charge(&mut Estimator::default(), Some(400), reported, Answered),
            reported
        );
        let cut = charge(&mut Estimator::default(), Some(400), reported, Cut);
        assert_eq!((cut.tokens, cut.input, cut.output, cut.estimated), (170, 70, 100, true));
    }

    #[test]
    fn a_prompt_that_was_cached_is_priced_as_read_from_the_cache_and_charged_once() {
        let mut estimator = Estimator::default();
        let mut reported = Usage::total(900, 0.1);
        reported.cache_write = 900;
        charge(&mut estimator, Some(4), reported, Answered);
        let cut = charge(&mut estimator, Some(0), Usage::default(), Cut);
        assert_eq!((cut.input, cut.cache_read, cut.cost), (100, 900, 0.0019));
        assert_eq!(estimator.close(Usage::default(), Abandoned), Usage::default());
    }
}
