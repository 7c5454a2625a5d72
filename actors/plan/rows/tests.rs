//! Lists as people and their tools save them, from the file to the jobs.

use std::io::{Cursor, Write};

use serde_json::{Value, json};

use crate::{
    plan::{ExpandedPlan, Plan},
    settings::Settings,
};

fn expand(name: &str, content: impl AsRef<[u8]>, mut plan: Value) -> Result<ExpandedPlan, String> {
    let project = tempfile::tempdir().unwrap();
    std::fs::write(project.path().join(name), content).unwrap();
    plan["matrix"] = json!(name);
    let plan = Plan::from_json(plan.to_string().as_bytes()).unwrap();
    plan.expand(&Settings::new(project.path()).unwrap())
        .map_err(|error| error.message)
}

/// Each job's prompt, with what it waits for after a `<`. A refusal is its message.
fn outline(expanded: Result<ExpandedPlan, String>) -> String {
    let jobs = match expanded {
        Ok(plan) => plan.jobs,
        Err(message) => return message,
    };
    let lines = jobs
        .into_iter()
        .map(|job| [vec![job.prompt], job.after].concat().join("<"));
    lines.collect::<Vec<_>>().join("|")
}

fn jobs(name: &str, content: impl AsRef<[u8]>, prompt: &str) -> String {
    outline(expand(name, content, json!({"promptTemplate": prompt})))
}

fn jobs_where(name: &str, content: &str, prompt: &str, condition: &str) -> String {
    outline(expand(
        name,
        content,
        json!({"promptTemplate": prompt, "where": [condition]}),
    ))
}

#[track_caller]
fn has(text: String, part: &str) {
    assert!(text.contains(part), "{text}");
}

#[test]
fn every_way_to_save_a_list_gives_the_same_row() {
    let saved = [
        ("a.csv", "id,code\none,007"),
        ("a.csv", "\u{feff}ID;Code\r\none;007\r\n"),
        ("a.csv", "sep=|\nid|code\none|007\n"),
        ("a.csv", " id , code ,,\n,,,\none ,007,,\n,,,\n\n"),
        ("a.csv", "\"id\",\"code\"\r\"one\",\"007\"\r"),
        ("a.csv", "id, code\none, 007\n"),
        ("a.csv", "Codes, by id\n\nid;code;Price, net\none;007;1,5\nSumme;;1,5\n"),
        ("a.csv", ",id,code\n0,one,007\n"),
        ("a.tsv", "\"id\"\t\"code\"\n\"one\"\t\"007\"\n"),
        ("a.json", r#"[{"id": "one", "vars": {"code": "007"}}]"#),
        ("a.yaml", "base: &base {code: 007}\nrows:\n  - id: one\n    <<: *base\n"),
        ("piped", "id\tcode\none\t007\n"),
        ("piped", "- id: one\n  code: 007\n"),
        ("piped", "{\"id\": \"one\", \"code\": \"007\", \"links\": [{}]}\n"),
    ];
    for (name, text) in saved {
        assert_eq!(jobs(name, text, "{{id}}:{{code}}"), "one:007", "{text:?}");
    }
}

#[test]
fn a_fault_has_its_line() {
    let faults = [
        ("a.csv", "a,b\n1,2\n\n3,4,5\n", ":4: the row has 3 cells"),
        ("a.csv", "a,b\n1,\"2\n3,4\n", ":2: a quote is never closed"),
        ("a.csv", "a,,b\n1,2,3\n", ":2: column 2"),
        ("a.csv", "a,b\n", ":1: it has no rows"),
        (
            "a.csv",
            "id,a,after\nx,1,\ny,2,z\n",
            ":3: after: `z` names no other job",
        ),
        ("a.jsonl", "{}\n\n[1]\n", ":3: expected an object"),
        ("a.yaml", "- a: x\n- a: Fix #12\n", ":2: in YAML"),
    ];
    for (name, text, words) in faults {
        has(jobs(name, text, "{{a}}"), words);
    }
    has(jobs("a.csv", b"a\nM\xfcller\n", "{{a}}"), "line 2 is not valid UTF-8");
    has(
        jobs("a.csv", "Vendor\nAcme\n", "Audit {{name}}"),
        "the row has no `name`",
    );
}

#[test]
fn only_a_row_that_adds_up_is_a_row_of_sums() {
    assert_eq!(
        jobs("a.csv", "a,n\nx,\"1,000\"\ny,5\nGrand total:,\"1,005\"\n", "{{a}}"),
        "x|y"
    );
    assert_eq!(jobs("a.csv", "a,n\nx,1\ny,5\n,6\n", "{{a}}"), "x|y");
    assert_eq!(jobs("a.csv", "a,n\nShell,10\nTotal,7\n", "{{a}}"), "Shell|Total");
    assert_eq!(
        jobs("a.csv", "id,a\n1,x\n2,y\n3,Fix cart total\n", "{{a}}"),
        "x|y|Fix cart total"
    );
    assert_eq!(
        jobs("a.csv", "a,n\nEast,3\nEast Total,3\nFix the total,3\n", "{{a}}"),
        "East|Fix the total"
    );
}

#[test]
fn quotes_in_a_tsv_are_text_unless_a_spreadsheet_wrote_them() {
    assert_eq!(
        jobs("a.tsv", "a\tb\n\"Open\t2\nFits 5\"\t3\n", "{{a}}"),
        "\"Open|Fits 5\""
    );
    assert_eq!(
        jobs("a.tsv", "a\tb\n\"two\nlines, 5\"\"\"\t3\n", "{{a}}"),
        "two\nlines, 5\""
    );
}

#[test]
fn where_reads_repeated_columns_and_objects() {
    let tracker = "Summary,Labels,Labels\nCrash,ui,bug\nTidy,ui,\n";
    assert_eq!(jobs_where("a.csv", tracker, "{{summary}}", "labels!=bug"), "Tidy");
    has(
        jobs_where("a.csv", tracker, "{{summary}}", "label=x"),
        "did you mean `Labels`",
    );
    let issues = r#"[{"n": 3.10, "author": {"login": "a"}, "labels": [{"name": "bug"}]}, {"n": 2, "labels": []}]"#;
    assert_eq!(
        jobs("a.json", issues, "{{n}},{{author.login}},{{labels.name}}"),
        "3.10,a,bug|2,,"
    );
    assert_eq!(jobs_where("a.json", issues, "{{n}}", "labels=bug"), "3.10");
}

#[test]
fn task_files_keep_their_order_and_what_is_left_out_counts_as_done() {
    let tagged = r#"{"master": {"metadata": {}, "tasks": [
        {"id": 1, "status": "done", "dependencies": []},
        {"id": 2, "status": "pending", "dependencies": [1], "subtasks": [{"id": 1}]},
        {"id": 3, "status": "pending", "dependencies": [1, 2]}]}}"#;
    assert_eq!(jobs_where("a.json", tagged, "{{id}}", "status=pending"), "2|3<2");
    let linked = r#"{"id": "a"}
        {"id": "b", "dependencies": [{"depends_on_id": "a", "type": "related"}]}
        {"id": "c", "dependencies": [{"depends_on_id": "b", "type": "blocks"}]}"#;
    assert_eq!(jobs("a.jsonl", linked, "{{id}}"), "a|b|c<b");
    assert_eq!(jobs("a.md", "- [ ] T001 A\n- [ ] T002 B\n", "{{id}}"), "T001|T002<T001");
    let phased = "## Setup\n- [x] T1 Done\n- [ ] T2 [P] A\n- [ ] T3 [P] B\n## Core\n- [ ] T4 C\n";
    assert_eq!(
        jobs("a.md", phased, "{{section}} {{id}}"),
        "Setup T2|Setup T3|Core T4<T2<T3"
    );
    assert_eq!(
        jobs("a.csv", "before,after\na,b\n", "{{before}} to {{after}}"),
        "a to b"
    );
}

#[test]
fn a_checklist_loses_no_item_to_a_no_break_space_or_a_slip() {
    assert_eq!(jobs("a.md", "-\u{a0}[\u{a0}]\u{a0}A\n- [ ] B\n", "{{task}}"), "A|B");
    for slip in ["-[ ] B", "- [] B", "- [ ]B", "\u{1b}[32m- [ ] B"] {
        has(
            jobs("a.md", format!("- [ ] A\n{slip}\n"), "{{task}}"),
            "a.md:2: this is no item",
        );
    }
    assert_eq!(
        jobs("a.md", "- [ ] A\n\nSo:\n```\n-[ ] B\n```\n- [](link)\n", "{{task}}"),
        "A"
    );
}

#[test]
fn an_id_stays_as_typed_and_can_be_waited_for() {
    let id = super::job_id("@types/node");
    let rows = "id,after\n@types/node,\nACME 12,@types/node\n";
    assert_eq!(jobs("a.csv", rows, "{{id}}"), format!("@types/node|ACME 12<{id}"));
}

#[test]
fn a_checklists_item_has_its_details_and_not_the_items_under_it() {
    let text = "- [ ] Add `login`\n  - with a form\n  - [ ] Test it\n\n```\n- [ ] An example\n```\n";
    assert_eq!(jobs("a.md", text, "{{task}}"), "Add `login`\n- with a form|Test it");
}

fn archive(parts: &[(&str, &str)]) -> Vec<u8> {
    let mut archive = zip::ZipWriter::new(Cursor::new(Vec::new()));
    for (name, content) in parts {
        archive
            .start_file(*name, zip::write::SimpleFileOptions::default())
            .unwrap();
        archive.write_all(content.as_bytes()).unwrap();
    }
    archive.finish().unwrap().into_inner()
}

#[test]
fn a_workbook_gives_dates_and_results_and_refuses_a_formula_without_one() {
    let link = |kind: &str, target: &str| {
        let kinds = "http://schemas.openxmlformats.org/officeDocument/2006/relationships";
        format!(r#"<Relationships><Relationship Id="r1" Type="{kinds}/{kind}" Target="{target}"/></Relationships>"#)
    };
    let header = ["due", "n", "lost"].map(|name| format!(r#"<c t="inlineStr"><is><t>{name}</t></is></c>"#));
    let row = r#"<c s="1"><v>46082</v></c><c s="2"><f>3+0.1</f><v>3.1</v></c><c><f>B2</f><v></v></c>"#;
    let sheet = format!(
        "<worksheet><sheetData><row>{}</row><row>{row}</row></sheetData></worksheet>",
        header.concat()
    );
    let book = archive(&[
        ("_rels/.rels", &link("officeDocument", "xl/workbook.xml")),
        ("xl/_rels/workbook.xml.rels", &link("worksheet", "worksheets/a.xml")),
        (
            "xl/workbook.xml",
            r#"<workbook><sheets><sheet name="Work" r:id="r1"/></sheets></workbook>"#,
        ),
        (
            "xl/styles.xml",
            r#"<styleSheet><cellXfs><xf numFmtId="0"/><xf numFmtId="14"/><xf numFmtId="2"/></cellXfs></styleSheet>"#,
        ),
        ("xl/worksheets/a.xml", &sheet),
    ]);
    assert_eq!(jobs("a.xlsx", &book, "{{due}} {{n}}"), "2026-03-01 3.10");
    has(jobs("a.xlsx", &book, "{{lost}}"), "row 2: `lost` is a formula");
    has(
        outline(expand("a.xlsx", &book, json!({"sheet": "Wrok"}))),
        "It has: Work",
    );
}

#[test]
fn a_small_workbook_that_would_fill_the_memory_is_refused() {
    let cell = r#"<table:table-cell table:number-columns-repeated="99" office:value="1"/>"#;
    let content = format!(r#"<table:table-row table:number-rows-repeated="999999">{cell}"#);
    has(
        jobs("a.ods", archive(&[("content.xml", &content)]), "x"),
        "5,000,000 cells",
    );
    let mut book = archive(&[("xl/workbook.xml", "x")]);
    // The archive's directory has a part's unpacked size 24 bytes into its entry.
    let size = memchr::memmem::find(&book, b"PK\x01\x02").unwrap() + 24;
    book[size..size + 4].copy_from_slice(&(1_u32 << 30).to_le_bytes());
    has(jobs("a.xlsx", book, "x"), "unpacked, it is larger");
}

#[test]
fn a_plans_own_rows_keep_their_numbers_as_typed() {
    let plans = [
        (
            "p.toml",
            "promptTemplate = '{{v}} {{w}}'\n[[matrix]]\nvars = { v = 3.10, w = [1e3] }",
        ),
        (
            "p.yaml",
            "promptTemplate: '{{v}} {{w}}'\nmatrix:\n- vars: {v: 3.10, w: [1e3]}",
        ),
        (
            "p.json",
            r#"{"promptTemplate": "{{v}} {{w}}", "matrix": [{"vars": {"v": 3.10, "w": [1e3]}}]}"#,
        ),
    ];
    let project = tempfile::tempdir().unwrap();
    for (name, text) in plans {
        let path = project.path().join(name);
        std::fs::write(&path, text).unwrap();
        let expanded = Plan::from_file(path)
            .unwrap()
            .expand(&Settings::new(project.path()).unwrap());
        assert_eq!(expanded.unwrap().jobs[0].prompt, "3.10 1e3", "{name}");
    }
}
