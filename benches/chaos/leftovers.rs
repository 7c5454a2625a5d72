//! Looks for processes that outlive their supervisor, by an environment variable of the harness's own.

use std::{
    collections::BTreeMap,
    thread::sleep,
    time::{Duration, Instant},
};

use crate::{
    support::Project,
    tally::{Fault, Tally},
};

/// What tools and checks leave running. It may outlive a SIGKILL, until the next `resume`.
pub(crate) const BACKGROUND: &str = "sleep 900";
/// The name of the file that keeps tools running.
pub(crate) const HOLD: &str = "hold-tools";
const AFTER_A_KILL: Duration = Duration::from_secs(3);

pub(crate) fn check_after_kill(project: &Project, killed_at: Instant, tally: &mut Tally) {
    loop {
        let late = killed_at.elapsed() >= AFTER_A_KILL;
        let mut left = project.processes();
        left.retain(|_, command| command != BACKGROUND);
        if late || left.is_empty() {
            return count(left, "3 s after a kill", tally);
        }
        sleep(Duration::from_millis(25));
    }
}

/// A supervisor that exits by itself leaves nothing. One that was stopped early may not have got to sweeping what
/// it `inherited`.
pub(crate) fn check_after_exit(project: &Project, inherited: &BTreeMap<i32, String>, tally: &mut Tally) {
    let mut left = project.processes();
    left.retain(|pid, _| !inherited.contains_key(pid));
    count(left, "after an orderly exit", tally);
}

fn count(left: BTreeMap<i32, String>, when: &str, tally: &mut Tally) {
    for (pid, command) in left {
        tally.fault(Fault::LeftoverProcess, pid, format!("`{command}` ran {when}"));
    }
}
