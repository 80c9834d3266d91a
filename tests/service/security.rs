//! The token, TLS, and what the log holds.

use crate::support::{Folder, Served, key_id, pipe_of};
use std::fs;
use ureq::tls::{Certificate, RootCerts, TlsConfig};

fn status(served: &Served, authorization: &str) -> u16 {
    served.call("/v1/info", &[("Authorization", authorization)], None).status
}

#[test]
fn a_token_guards_all_but_health_and_is_reread() {
    let folder = Folder::new();
    folder.write("token", "\u{feff}sesame\r\n");
    let served = folder.spawn(folder.command("db --token-file token").env("GPIR_TOKEN", "other"));
    served.get("/healthz").ok();
    for path in ["/v1/info", "/db/v1/info", "/metrics", "/nowhere"] {
        served.get(path).refused(401, "unauthorized", "token");
    }
    let upload = served.post("/v1/keys", &vec![0; 3_000_000]);
    assert_eq!((upload.status, upload.header("www-authenticate")), (401, "Bearer"));
    for wrong in
        ["sesame", "Bearer", "Bearer sesam", "Bearer sesame!", "Basic  sesame", "Bearer other"]
    {
        assert_eq!(status(&served, wrong), 401, "{wrong}");
    }
    assert_eq!([status(&served, "Bearer sesame"), status(&served, "bearer sesame")], [200; 2]);

    folder.write("token", "\n");
    served.reload("reload failed, keeping the old token");
    assert_eq!([status(&served, "Bearer sesame"), status(&served, "Bearer ")], [200, 401]);
    folder.write("token", "barley");
    served.reload("reloaded");
    assert_eq!([status(&served, "Bearer sesame"), status(&served, "Bearer barley")], [401, 200]);
    assert!(!served.log().contains("sesame") && !served.log().contains("barley"));
}

#[test]
fn a_token_file_that_has_become_a_folder_fails_the_reload() {
    let folder = Folder::new();
    folder.write("token", "sesame");
    let served = folder.serve("db --token-file token");
    fs::remove_file(folder.path("token")).unwrap();
    fs::create_dir(folder.path("token")).unwrap();
    served.reload("reload failed, keeping the old token");
    assert_eq!([status(&served, "Bearer sesame"), status(&served, "Bearer x")], [200, 401]);
}

#[test]
#[cfg_attr(not(unix), ignore = "needs /dev/stdin")]
fn tokens_from_a_pipe_outlive_a_reload() {
    let (folder, token) = (Folder::new(), "0123456789abcdef0123456789abcdef");
    for (flag, text) in
        [("--token-file", token.into()), ("--tokens", format!("name,token\nacme,{token}\n"))]
    {
        let mut command = folder.command(&format!("db {flag} /dev/stdin"));
        let served = folder.spawn(command.stdin(pipe_of(text)));
        served.reload("reloaded");
        assert_eq!(status(&served, &format!("Bearer {token}")), 200, "{flag}");
        assert_eq!(status(&served, "Bearer x"), 401, "{flag}");
    }
}

#[test]
fn a_token_comes_from_the_environment_and_must_be_usable() {
    let folder = Folder::new();
    let served = folder.spawn(folder.command("db").env("GPIR_TOKEN", "sesame"));
    assert_eq!([status(&served, "Bearer sesame"), status(&served, "Bearer x")], [200, 401]);
    for (token, message) in [("\u{feff}\r\n", "is empty"), ("a\nb\n", "must be one line")] {
        folder.write("token", token);
        folder.refuses("db --token-file token", message);
    }
}

/// Writes a new certificate and its key, and gives a client that trusts that one alone.
fn certify(folder: &Folder, key_file: &str) -> TlsConfig {
    let made = rcgen::generate_simple_self_signed(["127.0.0.1".into()]).unwrap();
    folder.write("cert", made.cert.pem());
    folder.write(key_file, made.signing_key.serialize_pem());
    let root = Certificate::from_der(made.cert.der()).to_owned();
    #[allow(deprecated, reason = "ring has no post-quantum key exchange, but builds anywhere")]
    let provider = rustls::crypto::ring::default_provider();
    let config = TlsConfig::builder().unversioned_rustls_crypto_provider(provider.into());
    config.root_certs(RootCerts::new_with_certs(&[root])).build()
}

fn reaches(served: &Served, tls: &TlsConfig) -> bool {
    served.try_call(tls.clone(), "/v1/info", &[], None).is_ok_and(|answer| answer.status == 200)
}

#[test]
#[cfg_attr(not(unix), ignore = "needs /dev/stdin")]
fn a_private_key_from_a_pipe_outlives_a_reload() {
    let folder = Folder::new();
    let tls = certify(&folder, "key");
    let key = pipe_of(fs::read(folder.path("key")).unwrap());
    let served = folder.spawn(folder.command("db --tls-cert cert --tls-key /dev/stdin").stdin(key));
    served.reload("reloaded");
    assert!(reaches(&served, &tls));
}

#[test]
fn tls_serves_and_its_certificate_is_reread() {
    let folder = Folder::new();
    let first = certify(&folder, "key");
    let mut served = folder.serve("db --tls-cert cert --tls-key key");
    assert!(served.url.starts_with("https://") && reaches(&served, &first));

    certify(&folder, "mislaid");
    served.reload("reload failed, keeping the old certificate");
    assert!(reaches(&served, &first));
    let second = certify(&folder, "key");
    served.reload("reloaded");
    assert!(reaches(&served, &second) && !reaches(&served, &first));

    served.url = served.url.replace("https", "http");
    assert!(!reaches(&served, &second));
}

#[test]
fn the_log_names_clients_only_when_asked() {
    let folder = Folder::new();
    for (flag, asked) in [("", false), ("--log-clients", true)] {
        let mut served = folder.serve(&format!("db --trusted-proxy 127.0.0.1 {flag}"));
        let client = served.join("");
        served.ask(&client).ok();
        served.call("/v1/query", &[("X-Forwarded-For", "192.0.2.7")], Some(b"junk"));
        let metrics = served.get("/metrics").text();
        served.signal("INT");
        assert_eq!(served.exit_code(), Some(0));
        for private in ["127.0.0.1", "192.0.2.7", &key_id(&client)[..12]] {
            assert_eq!(served.log().contains(private), asked, "{private} in {}", served.log());
            assert!(!metrics.contains(private));
        }
        assert!(!served.log().contains("beyond loopback"));
    }
}
