//! Refuses `failsBefore` and `heldOut` where they cannot work, and hides the held-out folders from every job.

use crate::{
    adapters::files,
    input::{locate::KeyPath, source::Fault},
    model::{Config, Contract, JobSpec},
    settings::Settings,
};

/// Checks each contract's `failsBefore` and `heldOut`, and adds the held-out folders to `sandbox.hide`. `of_found_rows`
/// is the contract's template for the jobs that are still to be made, from found rows or from findings.
pub(super) fn check(
    settings: &Settings,
    config: &mut Config,
    is_queue: bool,
    jobs: &[JobSpec],
    of_found_rows: Option<&Contract>,
) -> Result<(), Fault> {
    let template = of_found_rows.map(|contract| contract.clone().over(&config.acceptance_defaults));
    let mut hidden = std::collections::BTreeSet::new();
    for contract in jobs.iter().map(|job| &job.acceptance).chain(&template) {
        let refuse = |key: &str, cause: &str| Err(Fault(KeyPath::default(), format!("{key} {cause}")));
        let fails_before = contract.fails_before == Some(true);
        let has_commands = !contract.commands.is_empty();
        if fails_before && config.worker.in_place {
            return refuse(
                "failsBefore",
                "needs a tree of the job's own, so it cannot be used in place",
            );
        }
        if fails_before && !has_commands && (!is_queue || config.queue.checks.is_empty()) {
            return refuse(
                "failsBefore",
                "needs a command that runs the tests; add one to `commands`, or give --check",
            );
        }
        let Some(written) = &contract.held_out else { continue };
        let folder = files::real(&settings.path(written.trim()));
        let checkout = settings.checkout_for(&settings.project);
        let cause = if !has_commands {
            "needs a command that runs its tests; add one to `commands`, or give --check".to_owned()
        } else if config.worker.in_place {
            "needs a tree of the job's own, so it cannot be used in place".to_owned()
        } else if contract.skip_if_met == Some(true) {
            "cannot be used with skipIfMet, which would run its tests before the model".to_owned()
        } else if !config.sandbox.enabled {
            "needs the sandbox, which is what hides it from the model".to_owned()
        } else if is_queue && config.temporal.address.is_some() {
            "lies on this machine, so it cannot be used on other hosts".to_owned()
        } else if !folder.is_dir() {
            format!("must be a folder, and {} is none", folder.display())
        } else if folder.starts_with(&checkout) || checkout.starts_with(&folder) {
            format!(
                "must lie outside the project, since every job has a copy of that: {}",
                folder.display()
            )
        } else {
            hidden.insert(folder.to_string_lossy().into_owned());
            continue;
        };
        return refuse("heldOut", &cause);
    }
    config.sandbox.hide.extend(hidden);
    Ok(())
}
