//! A secret is known by its value, and reaches no model, commit, report or archive. Every value here is made up.

use serde_json::json;

use crate::{
    sandbox::{mechanisms, queue},
    support::*,
};

const KEY: &str = "q8Zr41mXw0Lp73Vt9Kd2";

fn with_env_file(project: &Project) -> String {
    let text = format!("PORT=8080\nSTRIPE_SECRET_KEY={KEY}\n");
    project.commit(".gitignore", ".env*\nnode_modules\n");
    project.write(".env", &text);
    text
}

#[test]
fn no_tool_gets_a_value_from_a_file_a_variable_or_a_remote() {
    for (name, mut project) in mechanisms() {
        with_env_file(&project);
        project.write(
            "api/.env.local",
            format!("DATABASE_URL=postgres://app:{KEY}a@db.invalid/prod"),
        );
        project.file("elsewhere.env", format!("TOKEN={KEY}b"));
        std::os::unix::fs::symlink("../elsewhere.env", project.dir.join(".env.linked")).unwrap();
        project.git(&[
            "remote",
            "add",
            "origin",
            &format!("https://{KEY}c@git.invalid/app.git"),
        ]);
        project.file(".npmrc", format!("fund=false\n//npm.invalid/:_authToken={KEY}d\n"));
        let url = format!("redis://:{KEY}e@cache.invalid");
        project.env.insert("REDIS_URL".into(), url.into());
        let for_java = format!("-Xmx1g -Ddb.password={KEY}f");
        project.env.insert("JAVA_TOOL_OPTIONS".into(), for_java.into());
        let profile = format!("<p><sonar.token>{KEY}g</sonar.token><level>maven-level</level></p>");
        project.file(".m2/settings.xml", profile);
        project.file(
            ".config/mise/config.toml",
            format!("[env]\nAPI_TOKEN = \"{KEY}h\"\nMISE_LEVEL = 2\n"),
        );
        project.file(".gradle/init.d/repo.gradle", format!("password = \"{KEY}i\"\n"));
        project.file("agent/auth.json.bak", format!("{KEY}j"));
        project.file("tools/service/.env", format!("TOKEN={KEY}k"));
        project.file("tools/service/main.py", "on-the-python-path");
        project
            .env
            .insert("PYTHONPATH".into(), project.home.join("tools").into());
        // Masking would hide a value that the job still had, so the text is reversed.
        let look = "{ cat .env* api/.env* ~/.npmrc $PI_JOB_PROJECT_DIR/.env $PI_JOB_ATTEMPT_DIR/../../../../../../.env; \
            git remote -v; env; cd $TEST_HOME; cat .m2/* .config/mise/* .gradle/init.d/* agent/auth.json.bak \
            tools/service/.env tools/service/*; cd; cat .m2/* .config/mise/* .gradle/init.d/*; } 2>&1 | rev; touch a";
        for keys in [json!({}), queue(json!({}))] {
            project.provider.by_turn("a", vec![bash(look), done()]);
            project.batch([json!({"id": "a", "prompt": cue("a")})], keys, 0);
            let told: String = project.last_told("a").chars().rev().collect();
            assert!(!told.contains(KEY), "{name}: {told}");
            for kept in [
                "PORT=8080",
                "@db.invalid/prod",
                "https://git.invalid",
                "fund=false",
                "@cache.invalid",
                "-Xmx1g",
                "maven-level",
                "MISE_LEVEL",
                "on-the-python-path",
            ] {
                has(&told, kept);
            }
        }
    }
}

#[test]
fn a_job_that_edits_the_env_file_leaves_its_real_values_in_place() {
    let project = Project::new();
    let before = with_env_file(&project);
    let edit = tool(
        "edit",
        json!({"path": ".env", "edits": [{"oldText": "PORT=8080", "newText": "PORT=9090"}]}),
    );
    project.run_one([edit, done()], json!({}), json!({}), 0);
    assert_eq!(project.read(".env"), before.replace("8080", "9090"));
    project.run(&["undo"], 0);
    assert_eq!(project.read(".env"), before);
}

#[test]
fn in_place_the_env_file_shows_its_stand_ins_and_stays_as_it_is() {
    let project = Project::new().with_default_sandbox();
    let before = with_env_file(&project);
    let plan = project.plan(
        [project.job("a", [bash("rev .env; echo >> .env; touch a"), done()], json!({}))],
        json!({"worker": {"inPlace": true}}),
    );
    project.run(&["run", &plan], if has_namespaces() { 0 } else { 2 });
    let told: String = project
        .provider
        .calls()
        .iter()
        .flat_map(|call| call.transcript().chars().rev().collect::<Vec<_>>())
        .collect();
    assert_eq!(
        (told.contains("PORT=8080"), told.contains(KEY)),
        (has_namespaces(), false)
    );
    assert_eq!(project.read(".env"), before);
}

#[test]
fn a_file_that_the_user_gives_has_its_real_values_and_they_go_no_further() {
    for keys in [
        queue(json!({"queue": {"copy": ["node_modules", ".env"]}})),
        json!({"sandbox": {"read": [".env"]}}),
    ] {
        let project = Project::new();
        with_env_file(&project);
        project.write("node_modules/a.js", "const key = Object.keys(options)[0];\n");
        project.commit("AGENTS.md", "Be brief.");
        project.write("AGENTS.md", format!("The key is {KEY}."));
        let replies = [
            bash("cat .env node_modules/a.js; cp node_modules/a.js b.js; cat .env > $PI_JOB_ATTEMPT_DIR/worker.md"),
            report("completed", &format!("I tried it with {KEY}.")),
        ];
        let contract = accepting(json!({"commands": [format!("grep -q {} .env", &KEY[2..])]}));
        let status = project.batch([project.job("a", replies, contract)], keys, 0);
        has(project.last_told("a"), "STRIPE_SECRET_KEY=[masked]");
        has(project.last_told("a"), "Object.keys(options)[0]");
        lacks(project.last_told("a"), KEY);
        project.run(&["export", "../batch.tar"], 0);
        let folder = status["batchDir"].as_str().unwrap();
        let found = project
            .program("grep")
            .args(["-rla", KEY, folder, "../batch.tar"])
            .output();
        assert_eq!(String::from_utf8_lossy(&found.unwrap().stdout), "");
        lacks(project.git(&["log", "--all", "-p"]), KEY);
    }
}

#[test]
fn a_check_has_only_the_secrets_that_it_is_given_and_a_missing_one_is_named() {
    let mut project = Project::new();
    for name in ["GH_TOKEN", "NPM_TOKEN"] {
        project.env.insert(name.into(), format!("{KEY}{name}").into());
    }
    let commands = ["test -n \"$NPM_TOKEN\"", "test -n \"$GH_TOKEN\""];
    let row = project.run_one(
        [bash("test -z \"$NPM_TOKEN\" && touch a"), done()],
        accepting(json!({"commands": commands, "requiredPaths": ["a"]})),
        json!({"worker": {"commandSecrets": ["NPM_TOKEN"]}}),
        1,
    );
    has(
        &row["reason"],
        "commands do not get GH_TOKEN; to allow that, add it to worker.commandSecrets",
    );
    lacks(&row["reason"], "NPM_TOKEN");
    lacks(&row["reason"], "missing");
}

#[test]
fn a_flood_of_output_leaves_little_in_the_temporary_folder() {
    let project = Project::new();
    let flood = bash("yes 0123456789 | head -c 8000000");
    let measure = bash("cat $TMPDIR/pi-bash-* | wc -c > kept");
    let limits = json!({"limits": {"logSize": "4MiB"}, "sandbox": {"write": ["~/notes"]}});
    project.run_one([vec![flood; 6], vec![measure, done()]].concat(), json!({}), limits, 0);
    let kept: u64 = project.read("kept").trim().parse().unwrap();
    assert!((1 << 20..5 << 20).contains(&kept), "{kept}");
}
