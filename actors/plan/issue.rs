//! Makes an issue the one row of a tracker's plan. The issue's text fills templates, and chooses no command, path or
//! setting.

use std::sync::Arc;

use serde::{Deserialize, Serialize};
use serde_json::json;

use super::{
    Plan,
    file::{Matrix, PlanFile},
    rows::{self, Row},
    template, typed,
    values::{Name, Var},
};
use crate::{
    adapters::files,
    input::{locate::KeyPath, source::Fault},
    model::{Destination, ErrorCode, Result},
    settings::{Settings, outside_paths_in_value},
};

/// The placeholders whose values a stranger may have written. A job's name can be made from the others.
const UNTRUSTED_KEYS: [&str; 4] = ["title", "body", "url", "name"];
/// The variables from which `gh` takes its token.
const TRACKER_TOKENS: [&str; 4] = [
    "GH_TOKEN",
    "GITHUB_TOKEN",
    "GH_ENTERPRISE_TOKEN",
    "GITHUB_ENTERPRISE_TOKEN",
];

/// An issue of any tracker.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub(crate) struct Issue {
    pub id: String,
    pub title: String,
    pub body: String,
    pub url: String,
}

impl Issue {
    /// An issue with which a plan is checked before any real one comes.
    pub(crate) fn sample() -> Self {
        Self {
            id: "1".into(),
            title: "title".into(),
            body: "body".into(),
            url: "url".into(),
        }
    }

    /// The issue's id, in a form that a job and a branch can have.
    pub(crate) fn job_id(&self) -> String {
        rows::job_id(&self.id)
    }
}

impl Plan {
    /// The plan with this issue as its row. Unless the plan sets `sandbox.network`, its jobs reach only `mirrors` and
    /// what `sandbox.allow` lists.
    pub(crate) fn for_issue(&self, issue: &Issue, settings: &Settings, mirrors: &[Destination]) -> Result<Self> {
        let mut file: PlanFile = self.source.parse()?;
        typed::restore(&mut file, &self.source)?;
        check_templates(&file).map_err(|fault| self.source.error(&fault))?;
        let config = self.config(settings)?;
        let mut secrets = config.worker.secrets.iter().chain(&config.worker.command_secrets);
        if let Some(token) = secrets.find(|name| TRACKER_TOKENS.contains(&name.as_str())) {
            let cause = format!("an issue's job may not have the tracker's token, so leave {token} out of its secrets");
            return Err(self.source.error(&Fault(KeyPath::of("worker"), cause)));
        }

        let mut plan = self.clone();
        if config.sandbox.enabled && file.tables().pointer("/sandbox/network").is_none() {
            let allowed = [&config.sandbox.allow, mirrors].concat();
            plan.serve_additions
                .tables
                .push(json!({"sandbox": {"network": false, "allow": allowed}}));
        }
        let entries: Vec<_> = file
            .jobs
            .iter()
            .map(|job| json!([job.prompt, job.acceptance]))
            .collect();
        let written = json!([
            file.prompt_template,
            file.acceptance_template,
            config.acceptance_defaults,
            entries
        ]);
        plan.serve_additions.paths_of_templates = Some(outside_paths_in_value(&written).into_iter().collect());

        let stem = self.origin.as_ref().and_then(|path| path.file_stem());
        let name = match &file.batch_name {
            Some(Name(name)) => name.clone(),
            None => stem.unwrap_or("issue".as_ref()).to_string_lossy().into_owned(),
        };
        file.batch_name = Some(Name(format!("{name}-{}", issue.job_id())));
        let vars = [("title", &issue.title), ("body", &issue.body), ("url", &issue.url)];
        file.matrix = Some(Matrix::Rows(vec![Row {
            id: Some(Name(issue.job_id())),
            vars: vars.map(|(key, text)| (key.to_owned(), Var::Text(text.clone()))).into(),
            ..Row::default()
        }]));
        plan.file = Arc::new(file);
        Ok(plan)
    }

    /// Refuses an issue whose text has put the path of a file into a command, since a command may read what it names.
    pub(crate) fn refuse_paths_from_the_issue(&self, settings: &Settings) -> Result<()> {
        let of_templates = self.serve_additions.paths_of_templates.as_deref().unwrap_or_default();
        let home = files::real(&settings.path("~"));
        let checkout = settings.checkout_for(&settings.project);
        for job in self.expand(settings)?.jobs {
            for written in outside_paths_in_value(&json!(Vec::from_iter(job.acceptance.all_commands()))) {
                let path = files::real(&settings.path(&written));
                let is_hidden = path.starts_with(&home) && !path.starts_with(&checkout) && path.exists();
                if is_hidden && !of_templates.contains(&written) {
                    let why = "the issue's text would put a path outside the project into a command";
                    return Err(ErrorCode::Plan.because(why));
                }
            }
        }
        Ok(())
    }
}

/// Checks a tracker's plan. It needs a `promptTemplate` and no rows of its own, and must not let an issue choose a
/// folder, a path or a program.
fn check_templates(file: &PlanFile) -> Result<(), Fault> {
    let fault = |key, cause: String| Err(Fault(KeyPath::of(key), cause));
    if file.prompt_template.is_none() {
        return fault(
            "promptTemplate",
            "a tracker's plan needs one, such as \"{{title}} {{body}}\"".into(),
        );
    }
    if file.matrix.is_some() || !file.each.is_empty() {
        return fault(
            "matrix",
            "a tracker's plan gets its row from the issue, so it takes no `matrix` or `each`".into(),
        );
    }
    if let Some(key) = file.cwd_template.as_deref().and_then(untrusted_key) {
        return fault("cwdTemplate", format!("an issue's `{key}` may not choose a folder"));
    }
    let Some(contract) = &file.acceptance_template else {
        return Ok(());
    };
    let required = contract.required_paths.iter().map(|entry| &entry.path);
    let mut paths = required
        .chain(&contract.forbidden_paths)
        .chain(&contract.forbidden_write_paths)
        .chain(contract.allowed_write_paths.iter().flatten())
        .chain(contract.protected_paths.iter().flatten())
        .chain(&contract.held_out);
    if let Some(key) = paths.find_map(|path| untrusted_key(path)) {
        return fault(
            "acceptanceTemplate",
            format!("an issue's `{key}` may not choose a path"),
        );
    }
    for command in contract.all_commands() {
        for part in command.split([';', '|', '&', '(', '`', '\n']) {
            let part = part.trim_start_matches([' ', '\t', '"', '\'']);
            if !part.starts_with("{{") {
                continue;
            }
            let program = part.split_inclusive("}}").next();
            if let Some(key) = program.and_then(untrusted_key) {
                return fault(
                    "acceptanceTemplate",
                    format!("an issue's `{key}` may not choose a command"),
                );
            }
        }
    }
    Ok(())
}

/// The first placeholder of the template whose value a stranger may have written.
fn untrusted_key(template: &str) -> Option<&str> {
    let mut keys = template::keys(template).into_iter();
    keys.find(|key| UNTRUSTED_KEYS.contains(&key.to_lowercase().as_str()))
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::model::NetworkAccess;

    struct Home {
        folder: tempfile::TempDir,
        settings: Settings,
    }

    impl Home {
        fn new() -> Self {
            let folder = tempfile::tempdir().unwrap();
            std::fs::create_dir(folder.path().join("project")).unwrap();
            let settings = Settings::new(folder.path().join("project")).unwrap();
            let settings = settings.with_environment([("HOME", folder.path())]);
            Self { folder, settings }
        }

        fn plan(&self, keys: &str, body: &str) -> Result<Plan> {
            let issue = Issue {
                body: body.into(),
                ..Issue::sample()
            };
            let plan = Plan::from_toml(&format!("promptTemplate = 'Follow ~/style.md: {{{{body}}}}'\n{keys}"))?;
            let plan = plan.for_issue(&issue, &self.settings, &["mirror.example".parse().unwrap()])?;
            plan.refuse_paths_from_the_issue(&self.settings).map(|()| plan)
        }
    }

    #[test]
    fn an_issue_is_a_value_that_opens_no_path_and_gets_no_network() {
        let home = Home::new();
        let plan = home.plan("", "Read ~/diary.md {{title}}").unwrap();
        let expanded = plan.expand(&home.settings).unwrap();
        assert_eq!(expanded.jobs[0].prompt, "Follow ~/style.md: Read ~/diary.md {{title}}");
        assert_eq!(expanded.setup.paths_of_templates.unwrap(), ["~/style.md"]);
        let sandbox = expanded.setup.settings.sandbox;
        assert_eq!(sandbox.network, NetworkAccess::None);
        assert_eq!(json!(sandbox.allow), json!(["mirror.example"]));

        let open = home.plan("sandbox.network = 'public'", "").unwrap();
        let expanded = open.expand(&home.settings).unwrap();
        assert_eq!(expanded.setup.settings.sandbox.network, NetworkAccess::Public);
    }

    #[test]
    fn a_plan_that_lets_an_issue_choose_a_command_or_a_path_is_refused() {
        let home = Home::new();
        std::fs::write(home.folder.path().join("diary.md"), "").unwrap();
        for (keys, said) in [
            ("cwdTemplate = '{{title}}'", "choose a folder"),
            (
                "acceptanceTemplate.allowedWritePaths = ['src/{{body}}']",
                "choose a path",
            ),
            (
                "acceptanceTemplate.commands = ['cd src && {{body}}']",
                "choose a command",
            ),
            ("acceptanceTemplate.commands = ['sh -c {{body}}']", "as code"),
            (
                "acceptanceTemplate.commands = ['cat {{body}}']",
                "a path outside the project",
            ),
            ("worker.secrets = ['GH_TOKEN']", "the tracker's token"),
        ] {
            let refusal = home.plan(keys, "~/diary.md").unwrap_err();
            assert!(refusal.message.contains(said), "{keys}: {refusal}");
        }
        home.plan("acceptanceTemplate.commands = ['echo {{body}}']", "$(true)")
            .unwrap();
    }
}
