//! TLS and an API key, through a gateway that demands both.

use crate::{cluster::*, server::free_address};

const GATEWAY: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/temporal/gateway.mjs");
const CERTIFICATES: &str = "
new='openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -days 2'
$new -subj /CN=authority -keyout ca.key -out ca.pem
for name in server client; do
  $new -subj /CN=$name -keyout $name.key -out $name.pem -CA ca.pem -CAkey ca.key \
    -addext basicConstraints=CA:FALSE -addext subjectAltName=DNS:$name.test
done";

#[test]
fn a_job_lands_through_mutual_tls_with_an_api_key_that_it_never_sees() {
    let mut cluster = Cluster::new().with_shell_jobs();
    let made = cluster
        .program("sh")
        .args(["-ec", CERTIFICATES])
        .current_dir(&cluster.home)
        .output()
        .unwrap();
    assert!(made.status.success(), "{made:?}");
    let address = free_address();
    let mut gateway = cluster.program("node");
    let gateway = gateway.args([GATEWAY, &address, &cluster.server.address, "open-sesame"]);
    let mut gateway = gateway.current_dir(&cluster.home).spawn().unwrap();
    cluster.until_at("listening");
    let secured = format!(
        "{address}'\ntlsCa = '../ca.pem'\ntlsCert = '../client.pem'\ntlsKey = '../client.key'\n\
         tlsServerName = 'server.test'\napiKeyEnv = 'TEMPORAL_KEY"
    );
    cluster.commit(
        "pi-actors.toml",
        &cluster
            .read("pi-actors.toml")
            .replace(&cluster.server.address, &secured),
    );
    let job = cluster.sh("a", "echo a$TEMPORAL_KEY > a.txt");
    let plan = cluster.queue([job], json!({}));

    cluster.project.env.insert("TEMPORAL_KEY".into(), "stale".into());
    has(cluster.refusal(&["run", &plan]), "does not let us in");
    cluster.project.env.insert("TEMPORAL_KEY".into(), "open-sesame".into());
    has(
        cluster.refusal(&["run", &plan, "--set", "temporal.tlsServerName=other.test"]),
        "certificate",
    );

    let _worker = cluster.worker("one", 1);
    cluster.run(&["run", &plan], 0);
    cluster.assert_landed_once(&["a"]);
    let stored = cluster
        .program("grep")
        .args(["-r", "open-sesame", ".pi", "../one/.pi"])
        .output()
        .unwrap();
    assert_eq!(stored.status.code(), Some(1), "{stored:?}");
    gateway.kill().and_then(|()| gateway.wait()).unwrap();
}
