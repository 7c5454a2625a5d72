//! Keeps the text of held-out tests from the model.

use crate::{
    acceptance::CommandRun,
    findings::{Fault, Faults},
    model::text::some_of,
};

/// The run with nothing of its output but the names of the failed tests, and the rules that findings break. A test's
/// parameters are cut from its name, since they would give its text away.
pub(crate) fn without_their_text(mut run: CommandRun) -> CommandRun {
    let mut faults = Vec::new();
    for fault in run.reading.faults.iter() {
        faults.push(match fault.clone() {
            // Go names a subtest `TestName/case`.
            Fault::Test(name) if name.starts_with("Test") => {
                Fault::Test(name.split('/').next().unwrap_or_default().to_owned())
            }
            Fault::Test(name) => Fault::Test(name.split(['[', '(']).next().unwrap_or_default().trim().to_owned()),
            Fault::Finding { file, rule, .. } => Fault::Finding {
                file,
                rule,
                message: "withheld".into(),
            },
            Fault::Unread => Fault::Unread,
        });
    }
    run.reading.faults = Faults::of(faults);
    run.check.output.clear();
    if !run.check.passed {
        let named = run.reading.faults.iter().filter(|fault| **fault != Fault::Unread);
        let names = some_of(std::collections::BTreeSet::from_iter(named));
        run.check.detail += " with the held-out tests, whose text and output are withheld";
        if !names.is_empty() {
            run.check.detail += &format!(": {names}");
        }
    }
    run
}
