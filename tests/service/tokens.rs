//! Named tokens: their file, their databases, their rates and their quotas.

use crate::support::{Answer, Folder, Served, eventually, lookups};
use gpir::{Client, Layout, Remote, RemoteOptions, Service, ServiceOptions};
use serde_json::json;
use std::time::{Duration, SystemTime};

pub const ACME: &str = "secret-of-acme-0123";
pub const BIRCH: &str = "secret-of-birch-456";
const THIRD: &str = "secret-of-a-third-7";

/// A client's calls with one token.
pub struct Customer<'a>(pub &'a Served, pub &'a str);

impl Customer<'_> {
    pub fn call(&self, path: &str, body: Option<&[u8]>) -> Answer {
        self.0.call(path, &[("Authorization", &format!("Bearer {}", self.1))], body)
    }

    fn status(&self) -> u16 {
        self.call("/v1/databases", None).status
    }

    fn join(&self) -> Client {
        let info = self.call("/v1/info", None).json();
        let layout = hex::decode(info["layout"].as_str().unwrap()).unwrap();
        let client = Client::new(&Layout::from_bytes(&layout).unwrap()).unwrap();
        self.call("/v1/keys", Some(client.keys())).ok();
        client
    }

    fn ask(&self, client: &Client, count: u64) -> Answer {
        self.call("/v1/query", Some(&lookups(client, 0..count).1))
    }

    /// Asserts that the metrics have each of these lines, after the prefix `gpir_`.
    #[track_caller]
    pub fn sees_metrics(&self, lines: &[&str]) {
        let text = String::from_utf8(self.call("/metrics", None).ok()).unwrap();
        assert!(!text.contains("secret-of"));
        for line in lines {
            assert!(text.contains(&format!("\ngpir_{line}\n")), "no {line} in {text}");
        }
    }
}

/// Quotas start again at midnight, so a test of one waits if that is near.
pub fn avoid_midnight() {
    let left = 86_400 - SystemTime::UNIX_EPOCH.elapsed().unwrap().as_secs() % 86_400;
    if left < 60 {
        std::thread::sleep(Duration::from_secs(left + 1));
    }
}

#[test]
fn a_token_sees_only_its_own_databases_and_no_metrics() {
    let folder = Folder::new();
    folder.build("other", "new", 10);
    folder.write("tokens", format!("name,token,databases\nacme,{ACME},db;typo\nb,{BIRCH},*\n"));
    let mut command = folder.command("db other --tokens tokens --log-clients");
    let served = folder.spawn(command.env("GPIR_TOKEN", THIRD));
    let [acme, birch, third] = [ACME, BIRCH, THIRD].map(|token| Customer(&served, token));
    served.get("/healthz").ok();
    served.get("/db/v1/info").refused(401, "unauthorized", "token");
    assert_eq!(third.status(), 401);

    let listed = |customer: &Customer| {
        customer.call("/v1/databases", None).json()["databases"].as_array().unwrap().len()
    };
    assert_eq!([listed(&acme), listed(&birch)], [1, 2]);
    acme.call("/db/v1/info", None).ok();
    birch.call("/other/v1/info", None).ok();
    for (route, body) in [("info", None), ("keys", Some(&[][..])), ("query", Some(&[]))] {
        let [hidden, absent] =
            ["other", "absent"].map(|name| acme.call(&format!("/{name}/v1/{route}"), body));
        hidden.refused(404, "not-found", "the server has \"db\"\n");
        assert_eq!(hidden.text(), absent.text());
    }
    acme.call("/v1/info", None).refused(404, "not-found", "no database at the root");
    birch.call("/metrics", None).refused(403, "forbidden", "operator");

    let log = served.log();
    assert!(log.contains("name a database that is not served: \"acme\"\n"), "{log}");
    assert!(log.contains("token=\"acme\"") && !log.contains("secret-of"), "{log}");
}

#[test]
fn the_root_is_hidden_from_a_token_that_may_not_use_it() {
    let folder = Folder::new();
    folder.write("tokens", format!("name,token,databases\nacme,{ACME},other\n"));
    let served = folder.serve("db --tokens tokens");
    let acme = Customer(&served, ACME);
    acme.call("/v1/info", None).refused(404, "not-found", "the server has none");
    assert_eq!(acme.call("/v1/databases", None).json(), json!({"databases": [], "root": null}));
}

#[test]
fn no_reload_resets_a_quota() {
    avoid_midnight();
    let folder = Folder::new();
    let write = |rows: String| folder.write("tokens", format!("name,token,daily_quota\n{rows}"));
    write(format!("acme,{ACME},3\n"));
    folder.write("operator", "sesame");
    let served = folder.serve("db --tokens tokens --token-file operator");
    let [acme, birch, operator] = [ACME, BIRCH, "sesame"].map(|token| Customer(&served, token));
    let client = acme.join();
    acme.call("/v1/query", Some(b"junk")).refused(400, "malformed", "query");
    acme.ask(&client, 2).ok();
    acme.ask(&client, 2).refused(403, "quota-spent", "has 1 left, and this request needs 2");
    acme.ask(&client, 1).ok();
    operator.ask(&client, 1).ok();
    let is_spent = |customer: &Customer| {
        let cause = "daily quota of 3 lookups is spent; it starts again at 00:00 UTC";
        customer.ask(&client, 1).refused(403, "quota-spent", cause);
    };
    is_spent(&acme);
    operator.sees_metrics(&[
        r#"token_lookups_total{token="acme"} 3"#,
        r#"token_queries_total{token="acme"} 3"#,
        r#"token_errors_total{token="acme",code="quota-spent"} 2"#,
        r#"token_quota_used{token="acme"} 3"#,
        r#"token_daily_quota{token="acme"} 3"#,
    ]);

    let reload = |rows: String| {
        write(rows);
        served.reload("reloaded");
    };
    reload(String::new());
    assert_eq!(acme.status(), 401);
    reload(format!("acme,{ACME},3\nacme,{BIRCH},3\n"));
    is_spent(&acme);
    is_spent(&birch);
    reload(format!("renamed,{ACME},3\n"));
    is_spent(&acme);
    reload(format!("renamed,{ACME},4\n"));
    acme.ask(&client, 1).ok();

    // A client is told at once, and does not ask again.
    let mut options = RemoteOptions::default();
    options.token = Some(ACME.into());
    let error = Remote::connect(&served.url, &options).unwrap().get(0).unwrap_err();
    assert!(error.status() == Some(403) && error.to_string().contains("quota"), "{error}");
    operator.sees_metrics(&[r#"token_errors_total{token="renamed",code="quota-spent"} 2"#]);
}

#[test]
fn each_token_has_its_own_rate_which_a_reload_does_not_refill() {
    let folder = Folder::new();
    folder.write("tokens", format!("name,token,rate\nacme,{ACME},0.001\nbirch,{BIRCH},\n"));
    let served = folder.serve("db --tokens tokens");
    let [acme, birch] = [ACME, BIRCH].map(|token| Customer(&served, token));
    let client = acme.join();
    acme.ask(&client, 1).ok();
    served.reload("reloaded");
    acme.ask(&client, 1).refused(429, "rate-limited", "this token");
    (0..2).for_each(|_| drop(birch.ask(&client, 1).ok()));
    folder.write("tokens", format!("name,token,rate\nacme,{ACME},100\n"));
    served.reload("reloaded");
    acme.ask(&client, 1).ok();
}

#[test]
fn watching_adds_and_revokes_tokens_and_a_bad_file_keeps_the_old_ones() {
    let folder = Folder::new();
    folder.write("tokens", format!("name,token\nacme,{ACME}\n"));
    folder.write("operator", "sesame");
    let served = folder.serve("db --tokens tokens --token-file operator --watch");
    let [acme, birch, operator] = [ACME, BIRCH, "sesame"].map(|token| Customer(&served, token));
    folder.write("tokens", format!("name,token\nbirch,{BIRCH}\nthird,short\n"));
    eventually(|| served.log().contains("reload failed, keeping the old tokens"));
    assert_eq!([acme.status(), birch.status()], [200, 401]);
    operator.sees_metrics(&["tokens 1", "tokens_reload_failed 1"]);

    folder.write("tokens", format!("name,token\nbirch,{BIRCH}\n\"a \"\"3\"\"\",{THIRD}\n"));
    eventually(|| birch.status() == 200);
    assert_eq!(acme.status(), 401);
    let quoted = r#"token_lookups_total{token="a \"3\""} 0"#;
    operator.sees_metrics(&["tokens 2", "tokens_reload_failed 0", quoted]);
}

#[test]
fn a_file_as_people_save_it_gives_the_same_tokens() {
    let folder = Folder::new();
    let clean = "name,token,rate,daily_quota,databases\nacme,SECRET,0.5,10,db\n";
    let variants = [
        format!("\u{feff}{}", clean.replace('\n', "\r\n")),
        clean.replace(',', ";").trim_end().into(),
        clean.replace(',', "\t").replace('\n', "\r"),
        clean.replace(',', "  ,  ").replace('\n', ",,\n\n"),
        format!("Our customers\n\n{clean}  # gone,{BIRCH},,,*\n"),
        format!("# One a line, with rate, quota, databases, and so on\n#b,{BIRCH},,,*\n{clean}"),
        "Databases,Daily Quota,NAME,Token,Note\n\"x, db\",10,acme,\"SECRET\",paid\n".into(),
    ];
    let variants = variants.map(|text| text.replace("SECRET", ACME));
    let utf16 = variants[0].encode_utf16().flat_map(u16::to_le_bytes).collect();
    folder.write("tokens", "name,token");
    folder.write("operator", "sesame");
    let served = folder.serve("db --tokens tokens --token-file operator");
    let [acme, birch, operator] = [ACME, BIRCH, "sesame"].map(|token| Customer(&served, token));
    for variant in variants.map(String::into_bytes).into_iter().chain([utf16]) {
        folder.write("tokens", &variant);
        served.reload("reload");
        operator.sees_metrics(&["tokens_reload_failed 0", r#"token_daily_quota{token="acme"} 10"#]);
        acme.call("/v1/info", None).ok();
        assert_eq!(birch.status(), 401);
    }
}

#[test]
fn an_error_in_the_file_names_its_line_and_cause_and_no_secret() {
    let folder = Folder::new();
    let mut options = ServiceOptions::default();
    options.listen.set_port(0);
    options.tokens = Some(folder.path("tokens"));
    let check = |text: &str, cause: &str| {
        folder.write("tokens", text.replace("SECRET", ACME).replace("OTHER", BIRCH));
        let error = Service::open(&[folder.path("db")], &options).unwrap_err().to_string();
        assert!(error.contains(cause), "{error:?} lacks {cause:?}");
        assert!(!error.contains("secret-of") && !error.contains("--"), "{error}");
    };
    check("\n", "the file is empty");
    check("acme,SECRET\n", "line 1: it must be a header");
    check("name,token,qouta\n", "line 1: column 3 of the header");
    check("name,token,rate,rate\n", "line 1: column 4 of the header is repeated");
    check(&"#".repeat(17 << 20), "16 MiB");
    for (rows, cause) in [
        ("acme,SECRET,1000", "line 2: it has 3 fields"),
        ("acme,SECRET,,1,000,*", "line 2: its field 6 has no column"),
        ("SECRET,acme,,,*", "line 2: its token must have 16"),
        ("acme,SECRET\u{200b},,,*", "line 2: its token must be printable ASCII"),
        ("acme,\"SECRET,,,*", "line 2: a quote opens here"),
        (",SECRET,,,*", "line 2: its name"),
        ("acme,SECRET,OTHER,,*", "line 2: its rate"),
        ("acme,SECRET,0,,*", "leave it empty for no limit"),
        ("acme,SECRET,1.500,,*", "may separate thousands"),
        ("acme,SECRET,,1.000,*", "line 2: its daily_quota"),
        ("acme,SECRET,,0,*", "line 2: its daily_quota"),
        ("acme,SECRET,,,", "write * for all"),
        ("acme,SECRET,,,*.gpir", "no folder or pattern"),
        ("acme,SECRET,,,a.gpir b.gpir", "a semicolon between"),
        ("a,SECRET,,,*\n\nb,SECRET,,,*", "line 4: its token is on line 2 too"),
        ("a,SECRET,,,*\na,OTHER,,5,*", "line 3: its name is on line 2 too, with other limits"),
    ] {
        check(&format!("name,token,rate,daily_quota,databases\n{rows}\n"), cause);
    }
    folder.write("tokens", "name,token");
    folder.refuses("db --tokens tokens --web .", "anyone could read");
    folder.refuses("db --tokens absent", "cannot read \"absent\"");
}
