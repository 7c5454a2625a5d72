//! The web page in Chromium, on a large batch with a large diff and a long transcript.

use serde::Deserialize;
use serde_json::json;

use crate::{
    Options,
    support::{Project, STAND_IN, artifact, waiting},
    table::Line,
};

const SLOTS: usize = 32;

/// What `tests/browser/measure.js` prints, in milliseconds.
#[derive(Deserialize)]
struct Times {
    home: u64,
    batch: u64,
    event: u64,
    diff: u64,
    transcript: u64,
    /// The longest time for which the page did not answer, while it showed the diff or the transcript.
    freeze: u64,
}

pub(crate) fn measure(options: &Options) -> Vec<Line> {
    let jobs = options.size(10_000, 20);
    let diff_bytes = options.size(5_000_000, 200_000);
    let transcript_bytes = options.size(50_000_000, 500_000);
    let times = run(jobs, diff_bytes, transcript_bytes);
    let line = |measure: String, ours: String, target, met| Line {
        measure,
        ours,
        peers: Vec::new(),
        target,
        met,
    };
    vec![
        line(
            format!("The web page on {jobs} jobs: the first view, and the batch's"),
            format!("**{} ms**, **{} ms**", times.home, times.batch),
            "≤ 1 s",
            times.home.max(times.batch) <= 1000,
        ),
        line(
            "From a job's end to the page".into(),
            format!("**{} ms**", times.event),
            "≤ 0.5 s",
            times.event <= 500,
        ),
        line(
            format!("The longest freeze on a diff of {diff_bytes} bytes and a transcript of {transcript_bytes}"),
            format!(
                "**{} ms**; they show after {} ms and {} ms",
                times.freeze, times.diff, times.transcript
            ),
            "≤ 0.2 s",
            times.freeze <= 200,
        ),
    ]
}

fn run(job_count: usize, diff_bytes: usize, transcript_bytes: usize) -> Times {
    let project = Project::new();
    let code = "total = total + price(item, 'EUR')  # One of many.";
    // The stand-in changes no file, so a wrapper writes the large one first.
    let wrapper =
        format!("[ \"$PI_JOB_ID\" != large ] || yes \"{code}\" | head -c {diff_bytes} > large.py\nexec {STAND_IN}");
    let wrapper = project.file("notes/worker.sh", wrapper);
    let mut jobs = vec![waiting("talker"), json!({"id": "large", "prompt": "Finish."})];
    jobs.extend((2..job_count).map(|number| json!({"id": format!("j{number}"), "prompt": "Finish."})));
    let keys =
        json!({"concurrency": SLOTS, "worker": {"command": ["sh", wrapper]}, "limits": {"providerSilence": "1h"}});
    let mut supervisor = project.start_batch(jobs, keys);
    let status = loop {
        std::thread::sleep(std::time::Duration::from_secs(2));
        assert!(
            supervisor.child.try_wait().unwrap().is_none(),
            "{:?}",
            supervisor.output()
        );
        let listed = project.json(&["list"], 0)["batches"][0].clone();
        assert!(listed["counts"]["error"].is_null(), "a job has failed: {listed}");
        if listed["counts"]["success"] == job_count - 1 {
            break listed;
        }
    };

    let entry = format!(
        "{}\n",
        json!({"message": {"role": "toolResult", "content": code.repeat(40)}})
    );
    let session = artifact(&status, "attempts/talker/attempt-1/session.jsonl");
    std::fs::write(session, entry.repeat(transcript_bytes / entry.len())).unwrap();
    let (_web, url) = project.start_page();
    let browser = project.start_browser("measure.js", &[&url, crate::support::binary().to_str().unwrap()]);
    serde_json::from_str(&browser.ends_with(0).0).unwrap()
}
