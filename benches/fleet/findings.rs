//! `fix` on thousands of findings, with a linter and a worker that take almost no time of their own.

use serde_json::{Value, json};

use crate::{Options, meter, support::Project, table::Line, workload::stand_in};

const FINDINGS_IN_A_FILE: usize = 10;
/// Reports each line `bad`, in the words of tsc.
const LINT: &str = r"echo >> ~/notes/runs; ! grep -rn '^bad' src | sed -E 's/^([^:]*):([0-9]+):(.*)/\1(\2,1): error TS7000: \3/' | grep .";
const MEND: &str = r#"echo good > "$(grep -om1 '^src/[0-9]*.ts' "$PI_JOB_ATTEMPT_DIR/worker-prompt.md")""#;

struct Sample {
    supervisor_ms_per_job: f64,
    peak_mebibytes: f64,
    runs_per_job: f64,
}

pub(crate) fn measure(options: &Options) -> Vec<Line> {
    let few_files = options.size(100, 4);
    let many_files = options.size(1000, 12);
    let few = run(few_files);
    let many = run(many_files);
    let findings = many_files * FINDINGS_IN_A_FILE;
    let growth = many.supervisor_ms_per_job / few.supervisor_ms_per_job;
    vec![
        Line {
            measure: "`fix`: the supervisor's CPU time for each job".into(),
            ours: format!(
                "**{:.0} ms** with {findings} findings in {many_files} files",
                many.supervisor_ms_per_job
            ),
            peers: vec![format!("{:.0} ms with {few_files} files", few.supervisor_ms_per_job)],
            target: "At most twice as much for ten times the files",
            met: growth <= 2.0,
        },
        Line {
            measure: format!("`fix`: the supervisor's peak memory with {findings} findings"),
            ours: format!("**{:.1} MiB**", many.peak_mebibytes),
            peers: Vec::new(),
            target: "< 150 MiB",
            met: many.peak_mebibytes < 150.0,
        },
        Line {
            measure: "`fix`: runs of the command for each job that lands".into(),
            ours: format!("**{:.2}**", many.runs_per_job),
            peers: Vec::new(),
            target: "≤ 1.5",
            met: many.runs_per_job <= 1.5,
        },
    ]
}

fn run(files: usize) -> Sample {
    let project = Project::new();
    for file in 0..files {
        let lines: String = (0..FINDINGS_IN_A_FILE).map(|line| format!("bad {line}\n")).collect();
        project.write(&format!("src/{file}.ts"), lines);
    }
    project.git(&["add", "-A"]);
    project.git(&["commit", "-qm", "Many findings"]);
    let linter = format!("sh {}", project.file("notes/lint.sh", LINT));
    let keys = json!({"matrix": {"findings": linter}, "concurrency": 16, "manager": {"enabled": false}, "worker": {"command": stand_in(MEND)}});
    let run = meter::run_plan(&project, &project.plan([], keys));
    let status: Value = serde_json::from_str(&run.stdout).unwrap();
    assert_eq!(status["findings"]["before"], files * FINDINGS_IN_A_FILE);
    assert_eq!(status["findings"]["after"], 0, "{}", run.stderr);
    Sample {
        supervisor_ms_per_job: 1e3 * run.cpu_seconds / files as f64,
        peak_mebibytes: run.peak_mebibytes,
        runs_per_job: project.read(project.notes.join("runs")).lines().count() as f64 / files as f64,
    }
}
