//! More real tools in the sandbox with no settings, on a machine whose home folder they have never used. They need uv, Go,
//! Maven and Chromium on `PATH`, so they run only by hand: `.ci/test --ignore-default-filter more_toolchains`.

use std::{
    io::{BufRead, BufReader},
    net::IpAddr,
    process::{Child, Stdio},
};

use serde_json::json;

use crate::{
    sandbox::{mechanisms, queue},
    support::*,
    toolchains::inherit_network_settings,
};

/// Serves `~/served` at an address of this machine that is not the loopback's, so that only the proxy leads there.
struct Mirror {
    url: String,
    server: Child,
}

impl Mirror {
    fn start(project: &Project) -> Self {
        let interfaces = nix::ifaddrs::getifaddrs().unwrap();
        let mut addresses = interfaces.filter_map(|it| Some(IpAddr::V4(it.address?.as_sockaddr_in()?.ip())));
        let address = addresses.find(|address| !address.is_loopback()).expect("an interface");
        project.file("served/index.html", "hello");
        let mut python = project.program("python3");
        python.args(["-um", "http.server", "0", "-b", &address.to_string(), "-d", "../served"]);
        let mut server = python.stdout(Stdio::piped()).stderr(Stdio::null()).spawn().unwrap();
        let mut said = String::new();
        BufReader::new(server.stdout.as_mut().unwrap())
            .read_line(&mut said)
            .unwrap();
        let url = said.split(['(', ')']).nth(1).unwrap().trim_end_matches('/').to_owned();
        Self { url, server }
    }
}

impl Drop for Mirror {
    fn drop(&mut self) {
        let _ = self.server.kill().and_then(|()| self.server.wait());
    }
}

/// `prepare` runs outside the sandbox, with the mirror's URL as `$MIRROR`. The command must then pass in the model's shell
/// and as a check.
fn works(prepare: &str, command: &str) {
    for (name, mut project) in mechanisms() {
        inherit_network_settings(&mut project);
        let mirror = Mirror::start(&project);
        project.env.insert("MIRROR".into(), mirror.url.clone().into());
        let script = format!("{prepare}\ncd \"$TEST_HOME/project\"; git add -A; git commit -q --allow-empty -m Begin");
        let prepared = project.program("sh").args(["-ec", &script]).output().unwrap();
        assert!(prepared.status.success(), "{prepared:?}");
        let contract = accepting(json!({"requiredPaths": ["passed"], "commands": [command]}));
        let plan = project.plan(
            [project.job("a", [bash(&format!("{command} && touch passed")), done()], contract)],
            queue(json!({})),
        );
        let ran = project.command(&["run", &plan]).output().unwrap();
        assert!(ran.status.success(), "{name}: {ran:?}\n{}", project.last_told("a"));
    }
}

/// Has the mirror count as one of the user's.
const AS_A_MIRROR: &str = "echo \"channel_alias: $MIRROR\" > ~/.condarc";

#[test]
#[ignore = "needs uv, and fetches from PyPI"]
fn uv_and_uvx_work() {
    let prepare = "printf '[project]\\nname = \"a\"\\nversion = \"1\"\\ndependencies = [\"six\"]\\n' > pyproject.toml; echo .venv > .gitignore";
    works(
        prepare,
        "export UV_NATIVE_TLS=1; uv run python -c 'import six' && uvx pycowsay hello",
    );
}

#[test]
#[ignore = "fetches from npm"]
fn pnpm_fetches_the_version_that_the_project_pins() {
    let prepare = r#"echo '{"packageManager": "pnpm@10.12.1", "dependencies": {"is-number": "7.0.0"}}' > package.json
        echo node_modules > .gitignore"#;
    let pnpm = "npx --yes pnpm@10.13.1";
    works(
        prepare,
        &format!(
            "test $({pnpm} --version) = 10.12.1 && CI=1 {pnpm} install --no-frozen-lockfile && node -e 'require(`is-number`)'"
        ),
    );
}

#[test]
#[ignore = "needs Go"]
fn go_fetches_a_module_and_tests() {
    let prepare = r#"go env -w GOPROXY=$MIRROR GONOSUMDB=* GOFLAGS=-mod=mod
        printf 'module a\ngo 1.21\nrequire example.invalid/one v1.0.0\n' > go.mod
        printf 'package a\nimport ("testing"; "example.invalid/one")\nfunc TestOne(t *testing.T) { if one.N != 1 { t.Fail() } }\n' > a_test.go
        mkdir -p ~/served/example.invalid/one/@v ~/module/example.invalid/one@v1.0.0; cd ~/module
        echo 'module example.invalid/one' | tee example.invalid/one@v1.0.0/go.mod > ~/served/example.invalid/one/@v/v1.0.0.mod
        echo 'package one; const N = 1' > example.invalid/one@v1.0.0/one.go
        python3 -c 'import sys, zipfile; z = zipfile.ZipFile(sys.argv[1], "w"); [z.write(f) for f in sys.argv[2:]]; z.close()' \
            ~/served/example.invalid/one/@v/v1.0.0.zip example.invalid/*/*"#;
    works(prepare, "go test -vet=off ./...");
}

#[test]
#[ignore = "needs Maven"]
fn maven_fetches_from_the_users_mirror() {
    let prepare = r#"id='<groupId>g</groupId><artifactId>parent</artifactId><version>1</version>'
        mkdir -p ~/.m2 ~/served/g/parent/1
        echo "<settings><mirrors><mirror><id>m</id><mirrorOf>central</mirrorOf><url>$MIRROR</url></mirror></mirrors></settings>" > ~/.m2/settings.xml
        echo "<project><modelVersion>4.0.0</modelVersion>$id<packaging>pom</packaging></project>" > ~/served/g/parent/1/parent-1.pom
        echo "<project><modelVersion>4.0.0</modelVersion><parent>$id</parent><artifactId>a</artifactId></project>" > pom.xml"#;
    works(prepare, "mvn -B -q validate");
}

#[test]
#[ignore = "runs with the other tools"]
fn nodes_fetch_and_git_fetch_use_the_proxy() {
    let prepare =
        format!("{AS_A_MIRROR}; git clone -q --bare . ~/served/a.git; git -C ~/served/a.git update-server-info");
    works(
        &prepare,
        "node -e 'fetch(process.env.MIRROR).then((it) => assert(it.ok))' && git fetch $MIRROR/a.git main",
    );
}

#[test]
#[ignore = "needs Chromium"]
fn chromium_renders_a_page_of_the_jobs_own_server() {
    let flags = "--headless --no-sandbox --disable-gpu --disable-quic --no-first-run --disable-background-networking \
        --disable-component-update --disable-sync --user-data-dir=$(mktemp -d)";
    let serve = "python3 -m http.server $PI_JOB_PORT >/dev/null 2>&1 & until curl -s localhost:$PI_JOB_PORT; do sleep 0.1; done";
    works(
        "echo '<script>document.write(6 * 7)</script>' > index.html",
        &format!("{serve}; chromium {flags} --dump-dom http://localhost:$PI_JOB_PORT | grep 42"),
    );
}
