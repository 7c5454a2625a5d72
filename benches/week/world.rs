//! Three projects under one `serve`. The first has its issues on a stand-in for GitHub, and the others in files.

use std::{
    collections::{BTreeMap, BTreeSet},
    fs,
    path::Path,
    thread::sleep,
    time::Duration,
};

use serde_json::{Value, json};

use crate::{
    github_server::GitHub,
    support::{Project, Running, until},
};

pub(crate) const MAX_WORKERS: usize = 4;
const WORKER: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/benches/week/worker.sh");
const MEMBERS: [&str; 2] = ["second", "third"];

pub(crate) struct World {
    project: Project,
    github: GitHub,
    /// The ids of the issues of each member.
    listed: [Vec<String>; 2],
    opened: usize,
}

pub(crate) struct Tally {
    pub run_twice: usize,
    pub wrong_comments: usize,
    pub wrong_requests: usize,
    pub untold: usize,
    pub nightly_runs: usize,
}

impl World {
    pub(crate) fn new() -> Self {
        let mut project = Project::new();
        let github = GitHub::start(&mut project);
        github.repository().is_merged = true;
        github.repository().issues_on_a_page = 100;
        for folder in ["project", MEMBERS[0], MEMBERS[1]] {
            project.file(&format!("{folder}/issue.toml"), "promptTemplate = '{{title}}'");
        }
        let world = Self {
            project,
            github,
            listed: Default::default(),
            opened: 0,
        };
        world.write_lists(0);
        world.configure(Some(1.0), "1s");
        world
    }

    pub(crate) fn serve(&self) -> Running {
        self.project.serve(&[])
    }

    /// Writes the settings of all three, with this daily budget and this time between listings.
    pub(crate) fn configure(&self, daily_budget: Option<f64>, every: &str) {
        let shared = format!("worker.command = [{WORKER:?}]\nmanager.enabled = false\nserve.keep = '5s'\n");
        let tracker = format!("[[serve.trackers]]\nplan = 'issue.toml'\nevery = '{every}'\n");
        let cap = daily_budget.map_or(json!("none"), |dollars| json!(dollars));
        let home = format!(
            "{shared}maxWorkers = {MAX_WORKERS}\nserve.dailyBudget = {cap}\nserve.projects = ['../second', '../third']\n\
             notify.command = 'test ! -e ~/outage && cat >> ~/chat'\n{tracker}label = 'agent'\npublish = true\n"
        );
        self.replace("project/pi-actors.toml", &home);
        for member in MEMBERS {
            let commands = "command = 'test ! -e ~/outage && cat ../$(basename $PWD).jsonl'\n\
                            report = 'test ! -e ~/outage && cat >> ~/reports'\n";
            let nightly = fs::read_to_string(self.project.home.join("schedule")).unwrap_or_default();
            let nightly = if member == MEMBERS[0] { &nightly } else { "" };
            self.replace(
                &format!("{member}/pi-actors.toml"),
                &format!("{shared}{tracker}{commands}{nightly}"),
            );
        }
    }

    /// A schedule with a new timetable runs at once, which stands in for the night's coming.
    pub(crate) fn order_the_nightly_run(&self, day: usize) {
        self.replace("second/nightly.toml", "[[jobs]]\nid = 'nightly'\nprompt = 'Tidy up.'");
        let schedule = format!("[[serve.schedules]]\nplan = 'nightly.toml'\nevery = '{day}d'\n");
        self.replace("schedule", &schedule);
        let settings = fs::read_to_string(self.project.home.join("second/pi-actors.toml")).unwrap();
        let others = settings.split("[[serve.schedules]]").next().unwrap();
        self.replace("second/pi-actors.toml", &format!("{others}{schedule}"));
    }

    pub(crate) fn open_issues_up_to(&mut self, count: usize) {
        for number in self.opened..count {
            match number % 3 {
                2 => _ = self.github.repository().open_issue("maintainer", "Mend it", ""),
                member => self.listed[member].push(format!("T-{number}")),
            }
        }
        self.opened = count;
        self.write_lists(0);
    }

    /// Makes the members' tracker and the chat fail or work. As the outage begins, GitHub loses an answer too.
    pub(crate) fn set_outage(&self, is_down: bool) {
        if is_down {
            self.project.file("outage", "");
            self.github.repository().loses_an_answer = true;
        } else {
            fs::remove_file(self.project.home.join("outage")).unwrap();
        }
    }

    /// Takes the first issue of each list off it for two listings, and puts it back.
    pub(crate) fn relabel(&self) {
        let has_ended = self.github.first_comment(1).contains("success");
        let labels = has_ended.then(|| std::mem::replace(&mut self.github.repository().issues[0]["labels"], json!([])));
        let ended = self.ended_in_the_members();
        self.write_lists(self.listed.iter().all(|ids| ended.contains(&ids[0])).into());
        sleep(Duration::from_secs(3));
        self.write_lists(0);
        if let Some(labels) = labels {
            self.github.repository().issues[0]["labels"] = labels;
        }
    }

    pub(crate) fn day_spend(&self) -> f64 {
        self.project.json(&["list"], 0)["daySpend"]["spent"].as_f64().unwrap()
    }

    pub(crate) fn until_spent(&self, dollars: f64) {
        self.until_with_progress("the day's budget was spent", || self.day_spend() >= dollars);
    }

    /// Waits until every issue has its outcome, every notification has arrived, and `keep` has removed every batch.
    pub(crate) fn until_all_is_done(&self, issues: usize) {
        self.until_with_progress("every issue had ended", || {
            let on_github = self.github.repository().issues.len();
            let commented = (1..=on_github).filter(|issue| self.github.first_comment(*issue).contains("success"));
            commented.count() + self.ended_in_the_members().len() == issues
        });
        until("every batch had been removed", || {
            let is_empty = |folder| self.project.json(&["list", "-C", folder], 0)["batches"] == json!([]);
            let is_told = self.project.json(&["status", "--all"], 0)["troubles"] == json!([]);
            is_told && [".", "../second", "../third"].into_iter().all(is_empty)
        });
    }

    /// Waits for as long as calls keep being made.
    fn until_with_progress(&self, what: &str, condition: impl Fn() -> bool) {
        while !condition() {
            let calls = self.lines("notes/calls").len();
            until(what, || condition() || self.lines("notes/calls").len() > calls);
        }
    }

    pub(crate) fn state_mebibytes(&self) -> f64 {
        let mut bytes = 0;
        for folder in ["project/.pi", "second/.pi", "third/.pi", ".local/state"] {
            for entry in walkdir::WalkDir::new(self.project.home.join(folder))
                .into_iter()
                .flatten()
            {
                bytes += entry.metadata().map_or(0, |file| file.len());
            }
        }
        bytes as f64 / f64::from(1 << 20)
    }

    pub(crate) fn tally(&self) -> Tally {
        let mut batches_of_jobs = BTreeMap::<String, BTreeSet<String>>::new();
        for line in self.lines("notes/calls") {
            // The report's path is `BATCH/attempts/JOB/ATTEMPT/FILE`.
            let (job, report) = line.split_once(' ').unwrap();
            let batch = Path::new(report).ancestors().nth(4).unwrap().file_name().unwrap();
            let batches = batches_of_jobs.entry(job.to_owned()).or_default();
            batches.insert(batch.to_string_lossy().into_owned());
        }
        let mut told = self.documents("chat");
        told.retain(|event| event["type"] == "batch_finished");
        let is_told = |batch: &&String| told.iter().any(|event| event["batchId"] == **batch);
        let untold = batches_of_jobs
            .values()
            .flatten()
            .filter(|batch| !is_told(batch))
            .count();
        let nightly_runs = batches_of_jobs.remove("nightly").unwrap_or_default().len();
        let repository = self.github.repository();
        let requests_of = |issue: &Value| {
            let branch = format!("pi-actors/issue-{}", issue["number"]);
            repository
                .pull_requests
                .iter()
                .filter(|it| it["headRefName"] == branch)
                .count()
        };
        let comments_of = |issue: &Value| issue["comments"].as_array().unwrap().len();
        Tally {
            run_twice: batches_of_jobs.values().filter(|batches| batches.len() > 1).count(),
            wrong_comments: repository.issues.iter().filter(|issue| comments_of(issue) != 1).count(),
            wrong_requests: repository.issues.iter().filter(|issue| requests_of(issue) != 1).count(),
            untold,
            nightly_runs,
        }
    }

    fn ended_in_the_members(&self) -> BTreeSet<String> {
        let mut reports = self.documents("reports");
        reports.retain(|report| report["status"] == "success");
        reports.iter().map(|it| it["id"].as_str().unwrap().to_owned()).collect()
    }

    fn write_lists(&self, left_out: usize) {
        for (member, ids) in MEMBERS.iter().zip(&self.listed) {
            let lines = ids
                .iter()
                .skip(left_out)
                .map(|id| format!("{}\n", json!({"id": id, "title": "Mend it"})));
            self.replace(&format!("{member}.jsonl"), &String::from_iter(lines));
        }
    }

    /// Writes a file of the home folder in one step.
    fn replace(&self, name: &str, text: &str) {
        fs::rename(self.project.file("next", text), self.project.home.join(name)).unwrap();
    }

    fn lines(&self, name: &str) -> Vec<String> {
        let text = fs::read_to_string(self.project.home.join(name)).unwrap_or_default();
        text.lines().map(str::to_owned).collect()
    }

    fn documents(&self, name: &str) -> Vec<Value> {
        let lines = self.lines(name);
        lines
            .iter()
            .filter_map(|line| serde_json::from_str(line).ok())
            .collect()
    }
}
