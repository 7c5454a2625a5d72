//! The doctor's look at the sandbox, and at Node, pi and the model, each started as it would be for a worker.

use tokio_util::sync::CancellationToken;

use crate::{
    adapters::{
        git::root_of,
        pi::{Invocation, OLDEST_NODE, OLDEST_PI, PI_VERSION, preflight, sweep_after_preflight},
        process::{self, Launcher},
        prompts::Prompts,
        sandbox::Sandbox,
    },
    confinement::{Confinement, MachineSurvey},
    model::{
        Config, Error, Finding, IoContext, Result, SandboxConfig, Severity, Subject,
        text::{one_line, version},
    },
    settings::Settings,
    worker::Executor,
};

/// The advice for a Node or a pi that is missing or too old.
const INSTALL: &str = "run `pi-actors doctor --install`, and put the folder that it names first on PATH";

/// Checks Node, pi, the models and the sandbox.
pub(super) async fn examine(settings: &Settings) -> Result<Vec<Finding>> {
    let (mut settings, _scratch) = with_scratch_state(settings)?;
    let sandbox = sandbox(&settings);
    if sandbox.severity == Severity::Problem {
        // The sandbox is turned off, so that the rest can still be checked.
        settings.config.sandbox = SandboxConfig {
            enabled: false,
            network: crate::model::NetworkAccess::Whole,
            ..settings.config.sandbox
        };
    }

    let config = &settings.config;
    let workers = Trial::new(&settings, config)?;
    Prompts::read(workers.executor.prompts_dir.as_deref())?;
    let mut node = workers.node().await;
    let pi = workers.pi().await;
    let mut models = Vec::new();
    if pi.severity != Severity::Problem {
        models.push(workers.model(Subject::Model, "worker.model").await);
    }
    if models.iter().any(|model| model.severity != Severity::Problem) {
        // pi may be a program that brings its own Node.
        if node.severity != Severity::Ok {
            node = Finding::ok(Subject::Node, "pi runs, whatever `node` on PATH is");
        }
        if config.manager.enabled && config.manager.model.is_some() {
            let manager_config = config.for_manager();
            models.push(
                Trial::new(&settings, &manager_config)?
                    .model(Subject::Manager, "manager.model")
                    .await,
            );
        }
    }

    sweep_after_preflight(&workers.launcher).await;
    workers.confinement.tidy();
    Ok([node, pi].into_iter().chain(models).chain([sandbox]).collect())
}

/// A copy of the settings with a temporary state folder. The worker extension has to be written somewhere, and the real
/// state folder may be what is broken.
pub(super) fn with_scratch_state(settings: &Settings) -> Result<(Settings, tempfile::TempDir)> {
    let mut settings = settings.clone();
    let scratch = tempfile::tempdir().cannot("write in", &std::env::temp_dir())?;
    settings.config.state_dir = scratch.path().to_owned();
    Ok((settings, scratch))
}

/// Checks that the sandbox can confine jobs, both in trees and in place.
pub(super) fn sandbox(settings: &Settings) -> Finding {
    let problem = |fault: Error| Finding::problem(Subject::Sandbox, fault.message, "until then, no job can start");
    let survey = settings
        .refuse_the_home_folder(&settings.project)
        .and_then(|()| MachineSurvey::survey(settings, &settings.config, Vec::new()));
    let executor = match survey.and_then(|found| Executor::new(settings, &found, &settings.config, [].into())) {
        Ok(executor) => executor,
        Err(fault) => return problem(fault),
    };
    let Some(rules) = &executor.sandbox else {
        let found = "it is off, so jobs can write and read all that you can";
        return Finding::warning(Subject::Sandbox, found, "leave sandbox.enabled out of your settings");
    };
    let check = |checkouts| rules.check(checkouts, executor.scratch(&settings.state_dir().0, None));
    let checkout = root_of(&settings.project).unwrap_or(&settings.project).to_owned();
    let Sandbox { mechanism, lacks, .. } = rules.sandbox();
    let gaps: String = rules.sandbox().gaps().iter().map(|gap| format!("\n- {gap}")).collect();
    let gaps = if gaps.is_empty() {
        gaps
    } else {
        format!(". It cannot do all that namespaces do:{gaps}")
    };

    match (check(Some(vec![checkout])), check(None)) {
        (Ok(()), _) => Finding::ok(Subject::Sandbox, format!("{mechanism}{gaps}")),
        (Err(_), Ok(())) if !settings.config.worker.in_place => {
            let why = lacks
                .as_ref()
                .map(|lacks| format!(", since {lacks}"))
                .unwrap_or_default();
            Finding::ok(
                Subject::Sandbox,
                format!("{mechanism}{why}; jobs' trees are copies, and --in-place is refused{gaps}"),
            )
        }
        (Err(fault), Ok(())) | (Err(_), Err(fault)) => problem(fault),
    }
}

/// Starts Node and pi as a worker would, to see whether they run.
struct Trial<'a> {
    config: &'a Config,
    executor: Executor,
    launcher: Launcher,
    confinement: Confinement,
}

impl<'a> Trial<'a> {
    fn new(settings: &Settings, config: &'a Config) -> Result<Self> {
        let variables = config
            .worker
            .env
            .iter()
            .filter_map(|(name, value)| Some((name.clone(), value.clone()?)));
        let survey = MachineSurvey::survey(settings, config, Vec::new())?;
        let executor = Executor::new(settings, &survey, config, variables.collect())?;
        let owner_folder = settings.state_dir().0;
        let (launcher, confinement) = executor.preflight_launcher(
            &settings.project,
            &owner_folder,
            &config.limits,
            &CancellationToken::new(),
        )?;
        Ok(Self {
            config,
            executor,
            launcher,
            confinement,
        })
    }

    /// The last line that the program prints for `--version`, or why it printed none.
    async fn version_of(&self, program: &[String]) -> Result<String, String> {
        let words = [program, &["--version".to_owned()]].concat();
        let ran = process::run(
            &self.launcher,
            &words,
            &[],
            self.config.limits.startup.0,
            &CancellationToken::new(),
        )
        .await;
        if ran.succeeded() {
            return Ok(one_line(ran.output.lines().next_back().unwrap_or_default(), 80));
        }
        let error_line = ran.output.lines().find(|line| line.contains("Error"));
        let output = one_line(error_line.unwrap_or(&ran.output), 300);
        let why = format!("`{}` {} {output}", words.join(" "), ran.ended);
        Err(why.trim_end().to_owned())
    }

    /// Checks that Node runs, and is new enough for pi.
    async fn node(&self) -> Finding {
        let [major, minor] = OLDEST_NODE;
        let mend = format!("install Node {major}.{minor} or later; or {INSTALL}");
        match self.version_of(&["node".to_owned()]).await {
            Ok(name) if version(&name)[..] >= OLDEST_NODE[..] => Finding::ok(Subject::Node, name),
            Ok(name) => Finding::problem(Subject::Node, format!("{name} is too old for pi"), mend),
            Err(why) => Finding::problem(Subject::Node, why, mend),
        }
    }

    /// Checks that pi runs, and is new enough for pi-actors.
    async fn pi(&self) -> Finding {
        let is_plain_pi = self.config.worker.command[0] == "pi" && self.executor.wrapper.is_empty();
        let mend = if is_plain_pi {
            INSTALL
        } else {
            "check worker.command and worker.wrapper"
        };
        let name = match self.version_of(&self.executor.command).await {
            Ok(name) => name,
            Err(why) => return Finding::problem(Subject::Pi, why, mend),
        };
        match (version(&name), version(PI_VERSION)) {
            (found, _) if found.is_empty() => Finding::warning(Subject::Pi, "it does not say its version", mend),
            (found, _) if found < version(OLDEST_PI) => {
                Finding::problem(Subject::Pi, format!("{name} is older than {OLDEST_PI}"), mend)
            }
            (found, tested) if found != tested => {
                Finding::ok(Subject::Pi, format!("{name}; pi-actors is tested with {PI_VERSION}"))
            }
            _ => Finding::ok(Subject::Pi, name),
        }
    }

    /// Checks that pi can use the model that the setting `key` chooses.
    async fn model(&self, subject: Subject, key: &str) -> Finding {
        let Config { worker, limits, .. } = self.config;
        let invocation = Invocation {
            model: worker.model.clone(),
            ..self.executor.invocation()
        };
        match preflight(&self.launcher, &invocation, limits.startup).await {
            Ok(model) => match self.config.refuse_a_cost_that_cannot_be_counted(&model) {
                Ok(()) => Finding::ok(subject, format!("{model}, for which pi has credentials")),
                Err(fault) => Finding::problem(subject, fault.message, "set budget.tokens"),
            },
            Err(fault) => Finding::problem(
                subject,
                fault.message,
                format!("`pi --list-models` shows the models that pi can use, and {key} chooses one"),
            ),
        }
    }
}
