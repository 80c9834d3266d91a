//! The shipped configuration, run by Debian's nginx over two replicas.

use crate::support::*;
use gpir::{Remote, RemoteOptions, Request};
use std::fs;
use std::net::{TcpListener, TcpStream};
use std::os::unix::fs::{MetadataExt, chown};
use std::os::unix::process::CommandExt;
use std::path::Path;
use std::process::{Child, Command};

const CONFIG: &str = include_str!("../../deploy/nginx.conf");
const NOBODY: u32 = 65_534;

struct Nginx {
    child: Child,
    url: String,
    options: RemoteOptions,
    home: Sandbox,
}

impl Nginx {
    /// Starts nginx with the shipped configuration. Only ports and paths are changed, and it never
    /// runs as root.
    fn start(replicas: [&str; 2]) -> Self {
        Self::with_config(replicas, CONFIG.into())
    }

    fn with_config(replicas: [&str; 2], mut config: String) -> Self {
        let home = Sandbox::new();
        home.certify();
        let address = TcpListener::bind("127.0.0.1:0").unwrap().local_addr().unwrap();
        let (folder, listen) = (home.path("").display().to_string(), format!("listen {address}"));
        let paths = ["/run/", "/var/log/nginx/", "/var/lib/nginx/", "/etc/gpir/"];
        let ports = [
            ("listen 443", &*listen),
            ("127.0.0.1:8477", replicas[0]),
            ("127.0.0.1:8478", replicas[1]),
        ];
        for (shipped, ours) in paths.map(|path| (path, &*folder)).into_iter().chain(ports) {
            assert!(config.contains(shipped), "{shipped}");
            config = config.replace(shipped, ours);
        }
        fs::write(home.path("nginx.conf"), config).unwrap();

        // Debian keeps nginx off an ordinary user's PATH.
        let debian = Some("/usr/sbin/nginx").filter(|path| Path::new(path).exists());
        let mut command = Command::new(debian.unwrap_or("nginx"));
        command.args(["-g", "daemon off;", "-e", "stderr", "-c"]).arg(home.path("nginx.conf"));
        command.stderr(fs::File::create(home.path("stderr.log")).unwrap());
        if home.path("").metadata().unwrap().uid() == 0 {
            for name in ["", "nginx.conf", "cert.pem", "key.pem"] {
                chown(home.path(name), Some(NOBODY), Some(NOBODY)).unwrap();
            }
            command.uid(NOBODY).gid(NOBODY);
        }
        let mut child = command.spawn().expect("nginx is missing; scripts/test installs it");
        wait_for("nginx", || {
            let ended = child.try_wait().unwrap().is_some();
            assert!(!ended, "{}", fs::read_to_string(home.path("stderr.log")).unwrap());
            TcpStream::connect(address).is_ok()
        });
        let mut options = RemoteOptions::default();
        options.ca_cert = Some(home.path("ca.pem"));
        Self { child, url: format!("https://{address}"), options, home }
    }

    fn log(&self, name: &str) -> String {
        fs::read_to_string(self.home.path(name)).unwrap()
    }
}

impl Drop for Nginx {
    fn drop(&mut self) {
        // SIGKILL would leave its workers behind.
        signal(&self.child, "TERM");
        self.child.wait().unwrap();
    }
}

/// Two replicas of the database `db`, and nginx in front of them.
fn start_replicas(sandbox: &Sandbox, preset: &str) -> (Vec<Replica>, Nginx) {
    let flags = "--backend cpu --max-batch 4 --trusted-proxy 127.0.0.1 --query-rate 0 --key-rate 0";
    let replicas = [(); 2].map(|()| sandbox.serve(&format!("db --preset {preset} {flags}")));
    let nginx = Nginx::start(replicas.each_ref().map(Replica::address));
    (replicas.into(), nginx)
}

fn uploads(replica: &Replica) -> usize {
    replica.metric("gpir_key_uploads_total") as usize
}

#[test]
fn every_lookup_is_right_through_rolling_reloads_and_a_killed_replica() {
    const CLIENTS: usize = 4;
    let sandbox = Sandbox::new();
    sandbox.build("db", "old", 3000);
    let (mut replicas, nginx) = start_replicas(&sandbox, "compact");

    let crowd = Crowd::start(&nginx.url, &nginx.options, CLIENTS as u64, |_| false);
    assert_eq!(crowd.next_tags(), ["old"; CLIENTS]);

    sandbox.build("db", "newer", 5000);
    replicas[0].reload();
    let moved = crowd.next_tags().iter().filter(|&tag| tag == "newer").count();
    assert_eq!(moved, uploads(&replicas[0]));
    replicas[1].reload();
    assert_eq!(crowd.next_tags(), ["newer"; CLIENTS]);
    // With affinity, no client has had to upload twice.
    assert_eq!(replicas.iter().map(uploads).sum::<usize>(), CLIENTS);

    replicas.sort_by_key(uploads);
    drop(replicas.pop());
    assert_eq!(crowd.next_tags(), ["newer"; CLIENTS]);
    assert!(uploads(&replicas[0]) >= CLIENTS);
    crowd.finish();

    assert!(
        nginx.log("access.log").contains("upstream=502, "),
        "no request went to the next replica"
    );
    for log in ["access.log", "error.log", "stderr.log"].map(|name| nginx.log(name)) {
        let has_key_id = log.split(|c: char| !c.is_ascii_hexdigit()).any(|word| word.len() >= 64);
        assert!(!log.contains("127.0.0.1") && !has_key_id, "{log}");
    }
}

#[test]
fn key_ids_spread_over_the_replicas_and_each_keeps_to_one_on_every_route() {
    let mocks = [(); 2].map(|()| Mock::new(|_| http(200, info(&layout("line", 1)))));
    let nginx = Nginx::start(mocks.each_ref().map(|mock| &mock.url["http://".len()..]));
    let remote = Remote::connect(&nginx.url, &nginx.options).unwrap();
    let mut request = Request::query(&gpir::Client::new(remote.layout()).unwrap(), &[]);
    mocks.iter().for_each(|mock| drop(mock.take()));

    for id in 0..64u8 {
        request.key_id = blake3::hash(&[id]).to_string();
        for path in ["/v1/info", "/v1/keys", "/db/v1/query"] {
            request.path = path;
            assert_eq!(remote.send(&request).unwrap().status, 200);
        }
    }
    for seen in mocks.each_ref().map(Mock::take) {
        let runs = seen.chunk_by(|x, y| x.headers["gpir-key-id"] == y.headers["gpir-key-id"]);
        assert!(!seen.is_empty() && runs.into_iter().all(|run| run.len() == 3));
        assert!(seen.iter().all(|seen| seen.headers["x-forwarded-for"] == "127.0.0.1"));
    }

    request.body =
        Some(vec![0; database("line", 1).layout(Some(gpir::Preset::Paper)).unwrap().key_bytes()]);
    assert_eq!(remote.send(&request).unwrap().status, 200);
    (request.path, request.body) = ("/metrics", None);
    assert_eq!(remote.send(&request).unwrap().status, 404);
}

#[test]
fn stateless_lookups_are_right_through_rolling_reloads_and_a_killed_replica() {
    const CLIENTS: usize = 4;
    let sandbox = Sandbox::new();
    sandbox.build("db", "old", 3000);
    let (mut replicas, nginx) = start_replicas(&sandbox, "scan");
    let crowd = Crowd::start(&nginx.url, &nginx.options, CLIENTS as u64, |_| false);
    assert_eq!(crowd.next_tags(), ["old"; CLIENTS]);

    sandbox.build("db", "newer", 5000);
    replicas[0].reload();
    // While the replicas differ, no client goes back and forth between them.
    let tags = crowd.next_tags();
    (0..4).for_each(|_| assert_eq!(crowd.next_tags(), tags));
    replicas[1].reload();
    assert_eq!(crowd.next_tags(), ["newer"; CLIENTS]);

    replicas.sort_by_key(|replica| replica.metric("gpir_queries_total") as u64);
    drop(replicas.pop());
    assert_eq!(crowd.next_tags(), ["newer"; CLIENTS]);
    crowd.finish();
    assert_eq!(uploads(&replicas[0]), 0);
}

#[test]
fn clients_with_no_id_spread_evenly_over_the_replicas() {
    const CLIENTS: usize = 200;
    let layout = database("line", 1).layout(Some(gpir::Preset::Scan)).unwrap();
    let info = format!(r#"{{"layout":"{}","mode":"auto"}}"#, hex::encode(layout.to_bytes()));
    let mocks = [info.clone(), info].map(|info| Mock::new(move |_| http(200, &info)));
    let nginx = Nginx::start(mocks.each_ref().map(|mock| &mock.url["http://".len()..]));
    let request = Request::query(&gpir::Client::stateless(&layout).unwrap(), &[]);

    // Each client fetches the layout, and then asks once. Taking the replicas in turn would give
    // one of them every query.
    for _ in 0..CLIENTS {
        let remote = Remote::connect(&nginx.url, &nginx.options).unwrap();
        assert_eq!(remote.send(&request).unwrap().status, 200);
    }
    for seen in mocks.each_ref().map(Mock::take) {
        assert!(seen.iter().all(|seen| !seen.headers.contains_key("gpir-key-id")));
        let queries = seen.iter().filter(|seen| seen.path.ends_with("/v1/query")).count();
        // The hash is as good as random, and this is more than five deviations below a half.
        assert!(queries >= CLIENTS / 4, "{queries} of {CLIENTS}");
        assert_eq!(seen.len(), 2 * queries);
    }
}

#[test]
fn with_the_documented_map_a_token_keeps_to_one_replica_however_its_header_is_spelt() {
    const TOKEN: &str = "0123456789abcdef";
    let sandbox = Sandbox::new();
    fs::write(sandbox.path("trees"), "ash\n").unwrap();
    fs::write(sandbox.path("tokens"), format!("name,token\nacme,{TOKEN}\n")).unwrap();
    sandbox.ok("keygen -o key");
    sandbox.ok("build trees --set -o db --oprf-key key");
    let flags = "db --backend cpu --oprf-key key --tokens tokens --log-clients";
    let replicas = [(); 2].map(|()| sandbox.serve(flags));
    let map = |text: &'static str| {
        let start = text.find("map $http_").unwrap();
        &text[start..=start + text[start..].find('}').unwrap()]
    };
    let documented = include_str!("../../docs/deploy.md").split("```nginx").nth(1).unwrap();
    let config = CONFIG.replace(map(CONFIG), map(documented));
    let mut nginx = Nginx::with_config(replicas.each_ref().map(Replica::address), config);

    nginx.options.token = Some(TOKEN.into());
    assert_eq!(
        Remote::connect(&nginx.url, &nginx.options).unwrap().lookup("ash").unwrap().len(),
        1
    );
    for (spaces, scheme) in (1..=16).zip(["Bearer", "bearer"].iter().cycle()) {
        let header = format!("Authorization: {scheme}{}{TOKEN}", " ".repeat(spaces));
        let mut curl = Command::new("curl");
        curl.args(["-f", "--noproxy", "*", "-H", &header, "--cacert"])
            .arg(nginx.home.path("ca.pem"));
        assert!(curl.arg(format!("{}/v1/info", nginx.url)).output().unwrap().status.success());
    }
    let mut requests = replicas.map(|replica| replica.log().matches("token=\"acme\"").count());
    requests.sort();
    assert_eq!(requests, [0, 19]);
}
