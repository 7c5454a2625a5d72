//! The examples at the end of each command's `--help`.

use clap::Command;

/// The examples. Each is shown under the command that it starts with.
const EXAMPLES: &[&str] = &[
    "run plan.toml --dry-run",
    "run plan.toml -j 8 --set budget.cost=20 --junit results.xml",
    "run --each 'src/*.rs' --prompt 'Document {{path}}' --check 'cargo check' --branch documented",
    "run plan.toml --protect tests/ --detach",
    "run --prompt 'Fix the crash on empty input' --check pytest --fails-before",
    "run plan.toml --branch typed --branch-check 'mypy src' --allow suppressions",
    "run --each 'src/*.py' --prompt 'Add tests for {{path}}' --maximize ./coverage.sh --branch covered",
    "fix -- mypy src",
    "fix --autofix 'ruff check --fix' --branch-check pytest -- ruff check .",
    "trust",
    "run plan.toml --model cheap/model --escalate strong/model --fallback other/model",
    "run plan.toml --branch fixed --best-of 3 --review 'No test is weakened'",
    "run --rows vendors.csv --prompt 'Audit {{name}}' --schema answer.json --pilot 5",
    "results --explode findings",
    "results --format md",
    "diff parser",
    "diff --stat",
    "revise parser store 'Keep the old names as aliases'",
    "reject parser",
    "reject src/a.py src/b.py --why 'These change the public API'",
    "queue sync",
    "publish --draft",
    "export batch.tar",
    "import batch.tar",
    "resume",
    "resume --set budget.cost=50",
    "rerun failed",
    "rerun selected parser store --print > again.json",
    "list --json",
    "status",
    "status --all",
    "status --batch 20260105-0930 --json",
    "wait --batch 20260105-0930",
    "top",
    "top --batch 20260105-0930",
    "web",
    "web --port 7700",
    "demo --web",
    "report",
    "report --output night.html --junit night.xml",
    "show parser",
    "show parser --attempt 1",
    "logs parser -f",
    "answer parser 'Use the second one'",
    "answer parser 2",
    "accept parser store",
    "steer parser 'Leave the tests alone'",
    "steer --all 'Keep the public API'",
    "cancel parser",
    "attach parser",
    "queue pause",
    "queue retry parser",
    "queue retry --kind provider_transient",
    "queue add more.toml",
    "queue amend plan.toml",
    "queue parallel 4",
    "queue budget --cost 100",
    "undo",
    "undo parser",
    "apply parser store",
    "clean --dry-run",
    "clean --force --batch 20260105-0930",
    "serve --detach",
    "shutdown --drain",
    "worker -j 8 --name build-1",
    "extension install",
    "extension path",
    "demo",
    "init",
    "init -C ../other-project",
    "doctor",
    "doctor --install --json",
    "schema plan > plan.schema.json",
    "schema settings",
    "completions bash > ~/.local/share/bash-completion/completions/pi-actors",
    "completions fish > ~/.config/fish/completions/pi-actors.fish",
];

pub(crate) fn with_examples(command: Command) -> Command {
    let own = EXAMPLES
        .iter()
        .filter(|example| example.split(' ').next() == Some(command.get_name()));
    let lines: String = own.map(|example| format!("\n  pi-actors {example}")).collect();
    if lines.is_empty() {
        command
    } else {
        command.after_help(format!("Examples:{lines}"))
    }
}

#[cfg(test)]
mod tests {
    use clap::{CommandFactory, Parser};

    use super::EXAMPLES;
    use crate::args::Args;

    #[test]
    fn every_example_parses() {
        for example in EXAMPLES {
            let parts = example.split(" > ").next().unwrap().split('\'').enumerate();
            let words = parts.flat_map(|(at, part)| {
                if at % 2 == 1 {
                    vec![part]
                } else {
                    part.split_whitespace().collect()
                }
            });
            Args::try_parse_from(["pi-actors"].into_iter().chain(words))
                .unwrap_or_else(|why| panic!("{example}: {why}"));
        }
    }

    #[test]
    fn every_command_has_an_example() {
        for command in Args::command()
            .get_subcommands()
            .filter(|command| !command.is_hide_set())
        {
            assert!(
                command.get_after_help().is_some(),
                "`{}` needs a line in EXAMPLES",
                command.get_name()
            );
        }
    }
}
