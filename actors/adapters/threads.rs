//! Spreads blocking work on a large project's files over the machine's cores.

use std::{panic, thread};

use crate::model::Result;

/// The fewest items that are worth a thread of their own.
const SMALLEST_PART: usize = 2048;

/// Runs the two functions at the same time, and returns both results.
pub fn both<A: Send, B>(first: impl FnOnce() -> A + Send, second: impl FnOnce() -> B) -> (A, B) {
    thread::scope(|scope| {
        let first = scope.spawn(first);
        let second = second();
        (result_of(first), second)
    })
}

/// Splits the items into at most one part for each core, and works on all parts at the same time. Returns their results
/// in order, or the first error.
pub fn in_parts<Item: Sync, Done: Send>(
    items: &[Item],
    work: impl Fn(&[Item]) -> Result<Done> + Sync,
) -> Result<Vec<Done>> {
    if items.len() <= SMALLEST_PART {
        return Ok(vec![work(items)?]);
    }
    let cores = thread::available_parallelism().map_or(1, usize::from);
    let size = items.len().div_ceil(cores).max(SMALLEST_PART);
    thread::scope(|scope| {
        let mut threads = Vec::new();
        for part in items.chunks(size) {
            threads.push(scope.spawn(|| work(part)));
        }
        threads.into_iter().map(result_of).collect()
    })
}

/// Waits for the thread, and passes on its result or its panic.
fn result_of<T>(thread: thread::ScopedJoinHandle<'_, T>) -> T {
    thread.join().unwrap_or_else(|cause| panic::resume_unwind(cause))
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::model::ErrorCode;

    #[test]
    fn every_item_is_worked_on_once_and_the_results_keep_their_order() {
        for count in [0, 1, SMALLEST_PART, SMALLEST_PART + 1, 5 * SMALLEST_PART + 3] {
            let items: Vec<_> = (0..count).collect();
            assert_eq!(in_parts(&items, |part| Ok(part.to_vec())).unwrap().concat(), items);
        }
    }

    #[test]
    fn an_error_in_the_last_part_is_returned() {
        let items: Vec<_> = (0..=4 * SMALLEST_PART).collect();
        let result = in_parts(&items, |part| match part.last() == items.last() {
            true => Err(ErrorCode::Io.because("the disk is full")),
            false => Ok(()),
        });
        assert_eq!(result.unwrap_err().message, "the disk is full");
    }
}
