//! The first administrator, secrets, and web pages on other origins.

use std::io::Write;
use std::net::TcpStream;
use std::os::unix::fs::PermissionsExt;
use std::path::Path;
use std::{fs, thread};

use base64::prelude::{BASE64_STANDARD, Engine};
use tempfile::TempDir;

use super::kit::*;

const ADMIN: &[&str] = &["access.admin_user=keeper", "access.admin_password=burrow-key"];

fn holds(path: &Path, secret: &str) -> bool {
    match fs::read_dir(path) {
        Ok(entries) => entries.flatten().any(|entry| holds(&entry.path(), secret)),
        Err(_) => String::from_utf8_lossy(&fs::read(path).unwrap_or_default()).contains(secret),
    }
}

#[test]
fn first_administrator_comes_from_settings_in_place_of_guest() {
    on_leveret_with(ADMIN, |broker| {
        let api = broker.api().as_user("keeper", "burrow-key");
        assert_has(&api.read("users"), json!([{"name": "keeper", "tags": ["administrator"]}]));
        broker.log_in_as("keeper", "burrow-key").unwrap().call(durable_queue("jobs"));
        assert_eq!(broker.log_in(Login::default()).err(), Some(Closed::Connection(403)));
    });
}

#[test]
fn settings_do_not_undo_a_later_change_of_password() {
    on_leveret_with(ADMIN, |broker| {
        let changed = json!({"password": PASSWORD, "tags": "administrator"});
        broker.api().as_user("keeper", "burrow-key").set("users/keeper", changed);
        kill_and_reshard(broker);
        broker.api().as_user("keeper", PASSWORD).read("whoami");
    });
}

#[test]
fn password_from_the_environment_may_be_all_digits() {
    only_leveret(|| {
        let directory = TempDir::new_in(env!("CARGO_TARGET_TMPDIR")).unwrap();
        let mut command = serve(directory.path());
        command.env("LEVERET_SHARDS", "1").env("LEVERET_ACCESS_ADMIN_USER", "true");
        let mut process = Process::spawn(command.env("LEVERET_ACCESS_ADMIN_PASSWORD", "12345"));
        process.endpoint().api().as_user("true", "12345").read("whoami");
    });
}

#[test]
fn administrator_without_a_password_stops_the_start() {
    only_leveret(|| {
        let directory = TempDir::new().unwrap();
        assert_refused(serve(directory.path()).args(["--set", ADMIN[0]]), &["admin_password"]);
    });
}

#[test]
fn failed_logins_are_logged_and_no_secret_is_logged_or_stored() {
    only_leveret(|| {
        let mut broker = Broker::start(2, &[ADMIN, SMALL_LOG].concat());
        let api = broker.api().as_user("keeper", "burrow-key");
        let endpoint = broker.at("/");
        api.set("users/ann", json!({"password": "second-key", "tags": ""}));
        let hash = api.read("users/ann")["password_hash"].as_str().unwrap().to_owned();
        api.put("users/bob", json!({"password": "third-key"})).is(400);

        thread::scope(|scope| {
            scope.spawn(|| assert!(endpoint.log_in_as("ann", "wrong-key").is_err()));
            scope.spawn(|| api.as_user("keeper", "wrong-key").get("whoami").is(401));
            // A password, typed where the name belongs.
            api.as_user("wrong-key", "").get("whoami").is(401);
        });
        broker.stop();

        let log = broker.process.stderr();
        let refusals: Vec<_> = log.lines().filter(|line| line.contains("login refused")).collect();
        assert_eq!(refusals.len(), 3);
        for user in ["ann", "keeper"] {
            assert!(refusals.iter().any(|line| line.contains(user) && line.contains("127.0.0.1")));
        }
        assert!(
            !log.contains(&hash) && !log.contains(&BASE64_STANDARD.encode("keeper:burrow-key"))
        );
        for secret in ["burrow-key", "second-key", "third-key", "wrong-key"] {
            assert!(!log.contains(secret) && !holds(broker.data_dir(), secret), "{secret}");
        }
    });
}

#[test]
fn unknown_user_and_wrong_password_get_the_same_answer() {
    only_leveret(|| {
        let broker = Broker::start(1, &[]);
        let answer = |user| broker.api().as_user(user, "wrong").get("whoami").is(401).body;
        assert_eq!(answer("guest"), answer("nobody"));
    });
}

#[test]
fn data_directory_is_private() {
    only_leveret(|| {
        let parent = TempDir::new_in(env!("CARGO_TARGET_TMPDIR")).unwrap();
        let (new, old) = (parent.path().join("new"), parent.path().join("old"));
        fs::create_dir(&old).unwrap();
        fs::set_permissions(&old, fs::Permissions::from_mode(0o755)).unwrap();

        for directory in [new, old] {
            Process::spawn(serve(&directory).args(["--shards", "1"])).endpoint();
            assert_eq!(fs::metadata(&directory).unwrap().permissions().mode() & 0o077, 0);
        }
    });
}

#[test]
fn page_on_another_origin_cannot_use_the_browsers_credentials() {
    on_leveret(|broker| {
        broker.fill("jobs", ["a"]);
        let api = broker.api();
        for page in [
            api.with("Origin", "https://elsewhere.example"),
            api.with("Origin", "http://127.0.0.1:1"),
            api.with("Origin", &format!("http://{}.example", broker.http)),
            api.with("Origin", "null"),
            api.with("Sec-Fetch-Site", "cross-site"),
            api.with("Sec-Fetch-Site", "same-site"),
        ] {
            let form = page.with("Content-Type", "text/plain");
            for reply in [
                form.post("queues/VHOST/jobs/get", taking(1, "ack_requeue_false")),
                page.delete("queues/VHOST/jobs"),
                page.get("definitions"),
            ] {
                assert_eq!(reply.header("Access-Control-Allow-Origin"), None);
                reply.is(403);
            }
        }
        assert_eq!(api.browse("jobs"), ["a"]);
    });
}

#[test]
fn brokers_own_page_may_use_the_api() {
    on_leveret(|broker| {
        let page = broker.api().with("Origin", &format!("http://{}", broker.http));
        page.put("queues/VHOST/a", json!({})).is(201);
        page.with("Sec-Fetch-Site", "same-origin").put("queues/VHOST/b", json!({})).is(201);
        broker.api().with("Sec-Fetch-Site", "none").read("overview");
    });
}

#[test]
fn guest_is_refused_under_a_name_that_is_not_the_loopbacks() {
    on_leveret(|broker| {
        let port = broker.http.port();
        let ann = broker.add_user("ann", "management").api();
        for host in ["localhost", "127.0.0.1", "[::1]"] {
            broker.api().with("Host", &format!("{host}:{port}")).read("whoami");
        }
        let rebound = format!("localhost.example:{port}");
        broker.api().with("Host", &rebound).get("whoami").is(401);
        ann.with("Host", &rebound).read("whoami");
    });
}

#[test]
fn only_a_payload_may_make_a_body_large() {
    on_leveret(|broker| {
        let (api, bulk) = (broker.api(), json!({"filler": vec![0; 200 * KIB]}));
        broker.fill("jobs", NOTHING);
        let publish = |letter| api.post("exchanges/VHOST/amq.default/publish", letter);
        let mut padded = letter("jobs", "a");
        padded["properties"] = json!({"headers": bulk});

        api.put("queues/VHOST/wide", json!({"arguments": bulk})).refuses(400, &["262144 bytes"]);
        publish(padded).refuses(400, &["262144 bytes"]);
        publish(letter("jobs", &"x".repeat(4 * MIB))).is(200);
    });
}

#[test]
fn stuck_connections_do_not_shut_the_port() {
    on_leveret(|broker| {
        let stick = |_| {
            let mut socket = TcpStream::connect(broker.http).unwrap();
            let guest = "Authorization: Basic Z3Vlc3Q6Z3Vlc3Q=";
            write!(socket, "PUT /api/vhosts/v HTTP/1.1\r\n{guest}\r\nContent-Length: 9\r\n\r\n")
                .unwrap();
            socket
        };
        let _stuck: Vec<_> = (0..300).map(stick).collect();
        broker.api().get("whoami").is(200);
    });
}
