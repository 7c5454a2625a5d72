//! The meter against simulated providers, on a virtual clock.

use std::{collections::BTreeMap, time::Duration};

use serde_json::{Value, json};

use super::{
    messages::{Answer, CallEnd, Caller, Lane, Ticket},
    meter::{Decision, Meter},
    retry_state::{NextTry, RetryState},
    window::Window,
};
use crate::{model::Moment, settings::layered};

const SECOND: Duration = Duration::from_secs(1);

fn lane(model: &str, throttle: Value) -> Lane {
    Lane {
        model: model.into(),
        config: layered([&json!({"throttle": throttle})]).unwrap().throttle,
    }
}

fn at(seconds: f64) -> Moment {
    Moment::default() + Duration::from_secs_f64(seconds)
}

fn turns(turns: u32) -> Caller {
    Caller {
        turns,
        ..Caller::default()
    }
}

#[derive(Default)]
struct Tally {
    /// When each successful call began.
    calls: Vec<f64>,
    failed: usize,
    gave_up: Vec<f64>,
    outages_noticed: Vec<f64>,
    peak: usize,
    reasons: Vec<String>,
}

impl Tally {
    fn between(&self, from: f64, to: f64) -> f64 {
        self.calls.iter().filter(|at| (from..to).contains(*at)).count() as f64 / (to - from)
    }

    fn failed_share(&self) -> f64 {
        self.failed as f64 / (self.failed + self.calls.len()) as f64
    }
}

/// Forty callers who always have another call to make. `provider` gets the time and the calls that it is serving.
fn simulate(throttle: Value, seconds: f64, latency: f64, mut provider: impl FnMut(f64, usize) -> CallEnd) -> Tally {
    simulate_callers(40, throttle, seconds, latency, |_, time, serving| {
        provider(time, serving)
    })
}

/// Each caller waits out its own refusals before it asks again, as a worker does. Its number is its ticket.
fn simulate_callers(
    count: Ticket,
    throttle: Value,
    seconds: f64,
    latency: f64,
    mut provider: impl FnMut(Ticket, f64, usize) -> CallEnd,
) -> Tally {
    enum Step {
        Ask,
        Admit,
        End(CallEnd),
    }
    let lane = lane("p/m", throttle);
    let mut random = fastrand::Rng::with_seed(1);
    let mut meter = Meter::new(random.fork());
    let mut tally = Tally::default();
    let mut agenda: BTreeMap<(Moment, Ticket), Step> = BTreeMap::new();
    let mut now = at(0.0);
    let mut serving = 0;
    let mut refusals = vec![RetryState::default(); count as usize];
    for ticket in 0..count {
        meter.ask(ticket, lane.clone(), turns(0), now);
    }
    while now < at(seconds) {
        let time = (now - at(0.0)).as_secs_f64();
        for decision in meter.decide(now) {
            match decision {
                Decision::Window { decision, .. } => tally.reasons.push(decision.reason),
                Decision::KeepsFailing(_) => tally.outages_noticed.push(time),
                Decision::Answer(ticket, Answer::GaveUp) => {
                    tally.gave_up.push(time);
                    meter.ended(ticket, CallEnd::Neutral, now);
                }
                Decision::Answer(ticket, Answer::Granted) => match provider(ticket, time, serving) {
                    CallEnd::Succeeded => {
                        serving += 1;
                        tally.peak = tally.peak.max(serving);
                        tally.calls.push(time);
                        agenda.insert((at(time + latency * 0.05), ticket), Step::Admit);
                        agenda.insert(
                            (at(time + latency * (0.7 + 0.6 * random.f64())), ticket),
                            Step::End(CallEnd::Succeeded),
                        );
                    }
                    failure => {
                        tally.failed += 1;
                        agenda.insert((at(time + 0.02), ticket), Step::End(failure));
                    }
                },
            }
        }
        let Some(next) = agenda
            .keys()
            .next()
            .map(|(at, _)| *at)
            .into_iter()
            .chain(meter.deadline(now))
            .min()
        else {
            break;
        };
        now = next;
        let due = agenda
            .first_entry()
            .filter(|entry| entry.key().0 == now)
            .map(|entry| entry.remove_entry());
        let Some(((_, ticket), step)) = due else { continue };
        let refusals = &mut refusals[ticket as usize];
        match step {
            Step::Admit => meter.admitted(ticket),
            Step::End(end) => {
                serving -= usize::from(end == CallEnd::Succeeded);
                meter.ended(ticket, end, now);
                refusals.note(end, random.f64(), now);
                agenda.insert((now, ticket), Step::Ask);
            }
            Step::Ask => match refusals.next_try(lane.config.give_up_after.0, now) {
                NextTry::Now => meter.ask(
                    ticket,
                    lane.clone(),
                    Caller {
                        failing_since: refusals.failing_since,
                        ..turns(0)
                    },
                    now,
                ),
                NextTry::WaitUntil(then) => drop(agenda.insert((then, ticket), Step::Ask)),
                NextTry::GiveUp => tally.gave_up.push((now - at(0.0)).as_secs_f64()),
            },
        }
    }
    tally
}

fn admit_if(room: bool) -> CallEnd {
    if room {
        CallEnd::Succeeded
    } else {
        CallEnd::RateLimited(Some(SECOND))
    }
}

/// Refills at `rate` a second up to `burst`; each call takes what `cost` says.
fn bucket(rate: f64, burst: f64, mut cost: impl FnMut() -> f64) -> impl FnMut(f64, usize) -> CallEnd {
    let mut level = burst;
    let mut filled_at = 0.0;
    move |time, _| {
        level = (level + (time - filled_at) * rate).min(burst);
        filled_at = time;
        let cost = cost();
        let room = level >= cost;
        level -= if room { cost } else { 0.0 };
        admit_if(room)
    }
}

#[test]
fn an_unknown_concurrency_limit_is_found_and_kept_full() {
    for limit in [3, 8, 25] {
        let tally = simulate(json!({}), 300.0, 1.0, |_, serving| admit_if(serving < limit));
        assert!(
            tally.between(0.0, 300.0) > 0.9 * limit as f64,
            "{limit}: {}",
            tally.between(0.0, 300.0)
        );
        assert!(tally.failed_share() < 0.05, "{limit}: {}", tally.failed_share());
    }
}

#[test]
fn a_probe_that_gets_in_by_luck_costs_no_hold() {
    let mut random = fastrand::Rng::with_seed(3);
    let tally = simulate(json!({}), 300.0, 1.0, |_, serving| {
        admit_if(serving < 8 + usize::from(random.f64() < 0.3))
    });
    let holds = tally
        .reasons
        .iter()
        .filter(|reason| reason.starts_with("holding"))
        .count();
    assert!(
        holds <= 2 && tally.between(0.0, 300.0) > 7.8,
        "{holds}: {}",
        tally.between(0.0, 300.0)
    );
}

#[test]
fn a_call_that_a_probe_has_overtaken_costs_no_hold_and_no_place() {
    let mut window = Window::new(lane("p/m", json!({})).config);
    window.adopt(3, at(0.0));
    window.grow();
    window.grow();
    for ticket in 1..=5 {
        window.grant(ticket, at(10.0));
    }
    for (ticket, limit) in [(2, 4), (1, 3)] {
        assert!(window.probe_failed(ticket, SECOND, at(10.1)).is_some());
        assert_eq!(window.limit(), limit);
    }
    // The provider was known to take the three that are left, so no probe explains a third refusal.
    assert_eq!(window.probe_failed(5, SECOND, at(10.1)), None);
}

#[test]
fn few_calls_are_refused_when_permits_take_time_to_travel() {
    // On other hosts, a call that holds a permit is for part of that time not at the provider.
    for share_travelling in [0.05, 0.1, 0.2] {
        let mut random = fastrand::Rng::with_seed(4);
        let tally = simulate(json!({}), 300.0, 1.0, |_, serving| {
            let at_the_provider = (0..serving).filter(|_| random.f64() >= share_travelling).count();
            admit_if(at_the_provider < 8)
        });
        let refused = tally.failed_share();
        let rate = tally.between(0.0, 300.0);
        assert!(refused < 0.025 && rate > 7.5, "{share_travelling}: {refused}, {rate}");
    }
}

#[test]
fn a_provider_that_refuses_all_just_after_the_window_grew_is_left_alone() {
    let mut last_refusal = 0.0;
    simulate(json!({}), 60.0, 1.0, |time, serving| match time {
        ..10.0 => admit_if(serving < 4),
        ..20.0 => CallEnd::Succeeded,
        _ => {
            last_refusal = time;
            CallEnd::RateLimited(Some(SECOND * 100))
        }
    });
    assert!((20.0..20.5).contains(&last_refusal), "{last_refusal}");
}

#[test]
fn with_no_limit_every_caller_is_soon_served() {
    assert_eq!(simulate(json!({}), 5.0, 10.0, |_, _| CallEnd::Succeeded).peak, 40);
}

#[test]
fn the_window_follows_capacity_down_and_back_within_seconds() {
    let capacity = |time: f64| if (60.0..120.0).contains(&time) { 2 } else { 16 };
    let tally = simulate(json!({}), 180.0, 1.0, |time, serving| {
        admit_if(serving < capacity(time))
    });
    assert!(tally.between(70.0, 120.0) > 1.7, "{}", tally.between(70.0, 120.0));
    assert!(tally.between(132.0, 150.0) > 13.5, "{}", tally.between(132.0, 150.0));
}

#[test]
fn after_a_short_spell_of_refusals_the_provider_gets_its_whole_window_at_once() {
    // With calls this quick, most of the window is refused before the first refusal is back.
    for start in [30.0, 30.3, 30.7, 31.1, 32.0] {
        let tally = simulate(json!({}), 40.0, 0.03, |time, serving| {
            if (start..start + 3.0).contains(&time) {
                CallEnd::RateLimited(Some(SECOND * 3))
            } else {
                admit_if(serving < 8)
            }
        });
        let before = tally.between(start - 5.0, start);
        let after = tally.between(start + 3.1, start + 5.1);
        assert!(after > 0.95 * before, "{start}: {before}, then {after}");
    }
}

#[test]
fn a_spell_of_refusals_from_a_provider_with_no_limit_leaves_the_window_wide() {
    let tally = simulate_callers(8, json!({}), 40.0, 0.03, |_, time, _| match time {
        30.0..33.0 => CallEnd::RateLimited(Some(SECOND * 3)),
        _ => CallEnd::Succeeded,
    });
    let after = tally.between(33.5, 35.5);
    assert!(after > 0.95 * tally.between(25.0, 30.0), "{after}");
}

#[test]
fn failed_probes_cost_no_hold_once_a_limit_on_the_rate_has_gone() {
    let mut slow = bucket(1.0, 1.0, || 1.0);
    let tally = simulate(json!({}), 300.0, 0.5, |time, serving| match time {
        ..30.0 => slow(time, serving),
        _ => admit_if(serving < 8),
    });
    assert!(tally.reasons.iter().any(|reason| reason.contains("ms apart")));
    let mut latest = tally.reasons.iter().rev().take(20);
    assert!(
        latest.all(|reason| !reason.starts_with("holding")),
        "{:?}",
        tally.reasons
    );
}

#[test]
fn no_call_within_a_raised_minimum_is_a_probe() {
    let mut window = Window::new(lane("p/m", json!({})).config);
    window.adopt(2, at(0.0));
    window.config = lane("p/m", json!({"minConcurrency": 6})).config;
    for ticket in 1..=6 {
        window.grant(ticket, at(10.0));
    }
    assert_eq!(window.probe_failed(6, SECOND, at(10.1)), None);
}

#[test]
fn request_buckets_are_used_with_few_rejections() {
    for (rate, latency) in [(5.0, 1.0), (1.0, 0.1), (0.5, 8.0)] {
        let tally = simulate(json!({}), 900.0, latency, bucket(rate, 10.0, || 1.0));
        assert!(
            tally.between(60.0, 900.0) > 0.9 * rate,
            "{rate}: {}",
            tally.between(60.0, 900.0)
        );
        assert!(tally.failed_share() < 0.2, "{rate}: {}", tally.failed_share());
    }
}

#[test]
fn a_token_bucket_is_used_with_few_rejections() {
    let mut random = fastrand::Rng::with_seed(2);
    let tally = simulate(
        json!({}),
        600.0,
        2.0,
        bucket(10_000.0, 100_000.0, || f64::from(random.u32(500..3500))),
    );
    assert!(tally.between(60.0, 600.0) > 4.5, "{}", tally.between(60.0, 600.0));
    assert!(tally.failed_share() < 0.15, "{}", tally.failed_share());
}

#[test]
fn a_known_rate_is_never_rejected() {
    let tally = simulate(
        json!({"requestsPerMinute": 120}),
        100.0,
        1.0,
        bucket(2.001, 1.0, || 1.0),
    );
    assert_eq!((tally.failed, tally.calls.len()), (0, 200));
}

#[test]
fn the_bounds_hold_whatever_the_provider_does() {
    assert_eq!(
        simulate(json!({"maxConcurrency": 3}), 60.0, 1.0, |_, _| CallEnd::Succeeded).peak,
        3
    );
    let stubborn = simulate(json!({"minConcurrency": 6}), 0.5, 1.0, |_, _| {
        CallEnd::RateLimited(Some(SECOND / 5))
    });
    assert!(
        stubborn.failed >= 12 && stubborn.failed.is_multiple_of(6),
        "{}",
        stubborn.failed
    );
}

#[test]
fn an_outage_is_backed_off_from_and_recovered_from() {
    let down = |time: f64| (30.0..150.0).contains(&time);
    let tally = simulate(json!({"maxConcurrency": 8}), 200.0, 1.0, |time, _| {
        if down(time) {
            CallEnd::RateLimited(None)
        } else {
            CallEnd::Succeeded
        }
    });
    assert!(tally.failed < 40, "{}", tally.failed);
    assert!(tally.between(175.0, 200.0) > 7.0, "{}", tally.between(175.0, 200.0));
    assert!(tally.gave_up.is_empty());
}

#[test]
fn a_provider_that_is_down_gets_few_calls_and_its_whole_window_back_at_once() {
    let tally = simulate(json!({}), 200.0, 2.0, |time, serving| match time {
        60.0..180.0 => CallEnd::Transient(None),
        _ => admit_if(serving < 8),
    });
    assert!(tally.failed < 90, "{}", tally.failed);
    assert!(
        matches!(tally.outages_noticed[..], [60.0..64.0, ..]),
        "{:?}",
        tally.outages_noticed
    );
    assert!(tally.between(186.0, 200.0) > 3.7, "{}", tally.between(186.0, 200.0));
}

#[test]
fn a_request_that_always_gets_a_server_error_is_no_outage() {
    let answer = |caller, time, _| {
        if caller == 0 && time > 1.0 {
            CallEnd::Transient(None)
        } else {
            CallEnd::Succeeded
        }
    };
    let tally = simulate_callers(4, json!({}), 60.0, 0.01, answer);
    assert!(
        tally.failed > 100 && tally.outages_noticed.is_empty(),
        "{:?}",
        tally.outages_noticed
    );
}

#[test]
fn a_request_that_always_gets_a_server_error_halves_the_window_once_though_others_meet_a_limit() {
    let answer = |caller, time, serving| match caller {
        0 if time > 10.0 => CallEnd::Transient(None),
        _ => admit_if(serving < 8),
    };
    let tally = simulate_callers(40, json!({}), 120.0, 1.0, answer);
    let cuts = tally
        .reasons
        .iter()
        .filter(|reason| reason.ends_with("transient errors"));
    assert_eq!(cuts.count(), 1);
    assert!(tally.between(20.0, 120.0) > 7.5, "{}", tally.between(20.0, 120.0));
}

#[test]
fn callers_give_up_once_nothing_has_succeeded_for_long_enough() {
    let tally = simulate(json!({"giveUpAfter": "60s"}), 100.0, 1.0, |_, _| {
        CallEnd::RateLimited(Some(SECOND * 3600))
    });
    assert_eq!(tally.gave_up.len(), 40);
    assert!(tally.gave_up.iter().all(|at| (60.0..61.0).contains(at)));
}

#[test]
fn a_request_that_always_fails_costs_the_others_little_and_is_given_up_alone() {
    let settings = || json!({"giveUpAfter": "100s"});
    let alone = simulate_callers(3, settings(), 120.0, 0.25, |_, _, _| CallEnd::Succeeded)
        .calls
        .len() as f64;
    for failure in [CallEnd::RateLimited(Some(SECOND * 2)), CallEnd::RateLimited(None)] {
        let answer = |caller, _, _| if caller == 0 { failure } else { CallEnd::Succeeded };
        let tally = simulate_callers(4, settings(), 120.0, 0.25, answer);
        assert!(
            tally.calls.len() as f64 > 0.95 * alone,
            "{failure:?}: {} of {alone}",
            tally.calls.len()
        );
        assert_eq!(
            tally
                .reasons
                .iter()
                .filter(|reason| reason.starts_with("holding"))
                .count(),
            1,
            "{failure:?}"
        );
        assert!(
            matches!(tally.gave_up[..], [100.0..101.0]),
            "{failure:?}: {:?}",
            tally.gave_up
        );
    }
}

#[test]
fn one_wave_of_transient_errors_cuts_the_window_once() {
    let tally = simulate(json!({}), 0.03, 1.0, |time, _| {
        if time == 0.0 {
            CallEnd::Transient(None)
        } else {
            CallEnd::Succeeded
        }
    });
    assert_eq!(
        (tally.failed, tally.reasons),
        (4, vec!["1 of the last 5 calls failed with transient errors".to_owned()])
    );
}

fn granted(meter: &mut Meter, now: Moment) -> Vec<Ticket> {
    let ticket = |decision| {
        if let Decision::Answer(ticket, Answer::Granted) = decision {
            Some(ticket)
        } else {
            None
        }
    };
    meter.decide(now).into_iter().filter_map(ticket).collect()
}

#[test]
fn retry_after_holds_every_model_of_that_provider_and_no_other() {
    let mut meter = Meter::new(fastrand::Rng::with_seed(1));
    meter.ask(0, lane("p/a", json!({})), turns(0), at(0.0));
    assert_eq!(granted(&mut meter, at(0.0)), [0]);
    meter.ended(0, CallEnd::RateLimited(Some(SECOND * 7)), at(0.0));
    meter.ask(1, lane("p/b", json!({})), turns(0), at(0.0));
    meter.ask(2, lane("q/a", json!({})), turns(0), at(0.0));
    assert_eq!(granted(&mut meter, at(6.9)), [2]);
    assert_eq!(granted(&mut meter, at(7.0)), [1]);
}

#[test]
fn fewer_turns_go_first_and_nobody_starves() {
    let mut meter = Meter::new(fastrand::Rng::with_seed(1));
    let lane = lane("p/a", json!({}));
    meter.ask(0, lane.clone(), turns(500), at(0.0));
    meter.ask(1, lane.clone(), turns(0), at(1.0));
    meter.ask(2, lane, turns(0), at(61.0));
    assert_eq!(granted(&mut meter, at(61.0)), [1, 0, 2]);
}
