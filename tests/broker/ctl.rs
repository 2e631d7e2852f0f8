//! `leveret ctl` and `leveret completions`, as a script would run them.

use std::fs::{self, Permissions};
use std::io::{Write, pipe};
use std::os::unix::fs::PermissionsExt;
use std::process::Command;

use serde_json::{Value, json};
use tempfile::tempdir;

use crate::support::*;

fn on_a_broker(story: impl FnOnce(&Broker)) {
    only_leveret(|| story(&Broker::start(2, &[])));
}

/// Words are split at spaces.
fn ctl(line: &str) -> Command {
    let mut command = leveret();
    command.arg("ctl").args(line.split(' '));
    command
}

fn local(broker: &Broker, line: &str) -> Command {
    let mut command = ctl(line);
    command.arg("--data-dir").arg(broker.data_dir());
    command
}

#[track_caller]
fn printed(command: &mut Command) -> String {
    let output = command.output().unwrap();
    assert_eq!(String::from_utf8_lossy(&output.stderr), "", "{command:?}");
    assert!(output.status.success(), "{command:?}");
    String::from_utf8(output.stdout).unwrap()
}

#[track_caller]
fn run(broker: &Broker, line: &str) -> String {
    printed(&mut local(broker, line))
}

/// Runs each line, and checks what it prints against the lines that follow it.
#[track_caller]
fn script(broker: &Broker, script: &str) {
    for step in script.split("$ ").skip(1) {
        let mut lines = step.lines().map(str::trim).filter(|line| !line.is_empty());
        let command = lines.next().unwrap();
        let expected: String = lines.map(|line| line.replace(" | ", "\t") + "\n").collect();
        match expected.strip_prefix("error: ") {
            Some(words) => assert_refused(&mut local(broker, command), &[words.trim_end()]),
            None => assert_eq!(run(broker, command), expected, "{command}"),
        }
    }
}

#[track_caller]
fn run_json(broker: &Broker, line: &str) -> Value {
    serde_json::from_str(&run(broker, &format!("{line} --formatter json"))).unwrap()
}

fn piped(text: &str) -> std::io::PipeReader {
    let (reader, mut writer) = pipe().unwrap();
    writer.write_all(text.as_bytes()).unwrap();
    reader
}

fn log_in(broker: &Broker, user: &str, password: &str) -> Result<Client, Closed> {
    let response = format!("\0{user}\0{password}");
    broker.log_in(Login { response: response.as_bytes(), ..Login::default() })
}

#[test]
fn listings_have_rabbitmqctls_columns_and_layout() {
    on_a_broker(|broker| {
        broker.fill("jobs", ["a", "b", "c"]);
        let mut client = broker.connect();
        client.call(bind("amq.topic", "a.#", "jobs"));
        client.call(prefetch(1));
        client.call(consume_as("worker", "jobs"));
        client.delivery();

        script(
            broker,
            r#"
            $ list_queues
            name | messages
            jobs | 3
            $ -s -p / list_queues messages_ready,messages_unacknowledged consumers durable
            2 | 1 | 1 | true
            $ list_queues --formatter pretty_table messages name
            messages  name
            3         jobs
            $ list_queues --no-table-headers arguments
            [{"x-queue-type","classic"}]
            $ list_consumers -s queue_name consumer_tag ack_required prefetch_count
            jobs | worker | true | 1
            $ list_queues name colour
            error: no column "colour"
            $ list_queues -p nowhere
            error: not found: vhost "nowhere"
            "#,
        );
        assert_eq!(run_json(broker, "list_queues"), json!([{"name": "jobs", "messages": 3}]));
        assert!(run(broker, "list_exchanges").contains("\namq.topic\ttopic\n"));
        let binding = "\namq.topic\texchange\tjobs\tqueue\ta.#\t[]\n";
        assert!(run(broker, "list_bindings").contains(binding));
        assert!(run(broker, "list_channels").contains("\tguest\t1\t1\n"));
        let status = run_json(broker, "status");
        assert_eq!((&status["shards"], &status["queues"]), (&json!(2), &json!(1)));
        assert_eq!(status["leveret_version"], env!("CARGO_PKG_VERSION"));
    });
}

#[test]
fn an_odd_name_is_reached_whole_and_printed_as_harmless_text() {
    on_a_broker(|broker| {
        let name = "../é?#%2F\t\x1b[2J\u{9b}\u{202e}";
        broker.fill(name, ["one\ntwo"]);

        let shown = r"../é?#%2F\t\u001b[2J\u009b\u202e";
        assert_eq!(run(broker, "list_queues -s"), format!("{shown}\t1\n"));
        assert!(run(broker, "list_queues --formatter json").contains(shown));
        assert_eq!(run(broker, &format!("list_messages -s {name} payload")), "one\\ntwo\n");
        let mut refused = local(broker, &format!("delete_queue --if-empty {name}"));
        assert!(!refused.output().unwrap().stderr.contains(&0x1b));
        run(broker, &format!("delete_queue {name}"));
        assert_eq!(run(broker, "list_queues -s"), "");
    });
}

#[test]
fn queues_are_paused_changed_purged_and_deleted() {
    on_a_broker(|broker| {
        broker.fill("jobs", ["a", "b", "c"]);
        assert_eq!(broker.connect().fetch("jobs").text(), "a");
        eventually("it is back", || run(broker, "list_queues -s messages_ready") == "3\n");

        assert!(
            run_json(broker, "list_queues oldest_message_age_ms")[0]["oldest_message_age_ms"]
                .is_u64()
        );
        for line in ["list_time_in_queue", "list_time_in_queue jobs"] {
            let buckets = run_json(broker, line);
            let counts = buckets.as_array().unwrap().iter().map(|b| b["count"].as_u64().unwrap());
            assert_eq!(counts.sum::<u64>(), 1);
        }
        script(
            broker,
            r#"
            $ pause_queue jobs
            $ list_queues -s state
            paused
            $ resume_queue jobs
            $ set_queue_arguments jobs {"x-max-length":2}
            $ list_queues -s state messages
            running | 2
            $ set_queue_arguments jobs {x}
            error: ARGUMENTS is not JSON
            $ delete_queue jobs --if-empty
            error: not empty
            $ purge_queue jobs
            $ delete_queue jobs --if-empty --if-unused
            $ purge_queue jobs
            error: not found: queue "jobs"
            "#,
        );
    });
}

#[test]
fn chosen_messages_are_listed_deleted_and_moved() {
    on_a_broker(|broker| {
        broker.fill("jobs", (0..1200).map(|number| format!("m{number}")));
        broker.fill("aside", NOTHING);
        let ids = run(broker, "list_messages -s jobs id --count 5000");
        let ids: Vec<_> = ids.lines().collect();
        assert_eq!(ids.len(), 1200);

        let (first, second, third) = (ids[0], ids[1], ids[2]);
        let steps = format!(
            "
            $ delete_messages jobs {first} {third}
            Deleted 2 messages
            $ move_messages -q jobs aside {second}
            $ list_messages -s aside payload
            m1
            $ list_messages -s jobs payload payload_bytes --offset 10 --count 1 --truncate 2
            m1 | 3
            $ list_messages -s jobs payload --selector JMSPriority=4 --count 1
            m3
            $ delete_messages jobs --all --selector JMSPriority=5
            Deleted 0 messages
            $ delete_messages jobs
            error: either
            $ delete_messages jobs {first} --all
            error: either
            "
        );
        script(broker, &steps);
        let moved = run_json(broker, "move_messages jobs aside --all");
        assert_eq!((&moved["result"], &moved["count"]), (&json!("ok"), &json!(1197)));
    });
}

#[test]
fn dead_letters_are_sent_back() {
    on_a_broker(|broker| {
        let policy = r#"{"dead-letter-exchange":"","dead-letter-routing-key":"dead"}"#;
        broker.fill("dead", ["stranger"]);
        broker.fill("jobs", ["a"]);
        run(broker, &format!("set_policy dead ^jobs$ {policy}"));
        let mut client = broker.connect();
        let tag = client.fetch("jobs").method.delivery_tag;
        client.send(discard(tag));
        eventually("it is a dead letter", || client.ready("dead") == 2);

        assert_eq!(
            run(broker, "redrive_messages dead --all"),
            "Sent back 1 message and skipped 1\n"
        );
        assert_eq!(client.drain("jobs"), ["a"]);
    });
}

#[test]
fn delayed_messages_are_listed_and_cancelled() {
    on_a_broker(|broker| {
        let mut client = broker.connect();
        let arguments = table([("x-delayed-type", text("direct"))]);
        client.call(exchange::Declare {
            arguments,
            ..durable_exchange("later", "x-delayed-message")
        });
        let a_day = table([("x-delay", AMQPValue::LongInt(86_400_000))]);
        client.publish_confirmed(
            ["a", "b"].map(|body| to("later", "k", body).headers(a_day.clone())),
        );

        let waiting = run_json(broker, "list_delayed later");
        assert!(waiting[0]["due_in_ms"].is_u64());
        run(broker, &format!("cancel_delayed later {}", waiting[0]["id"].as_str().unwrap()));
        assert_eq!(run(broker, "list_delayed -s later payload"), "b\n");
    });
}

#[test]
fn connections_are_closed_by_pid_by_user_and_by_vhost() {
    on_a_broker(|broker| {
        let mut first = broker.connect();
        let listing = run(broker, "list_connections -q pid peer_port client_properties");
        let row = listing.lines().find(|row| row.contains(r#"[{"capabilities",[{"#)).unwrap();
        let cells: Vec<_> = row.split('\t').collect();
        assert!(cells[1].parse::<u16>().is_ok());
        printed(local(broker, "close_connection").args([cells[0], "time to go"]));
        assert_eq!(first.closed(), Closed::Connection(320));
        assert_eq!(first.inbox.reason, "CONNECTION_FORCED - time to go");

        script(broker, "$ add_vhost empty\n$ add_user ann pw\n$ set_permissions ann .* .* .*");
        let (mut ann, mut guest) = (log_in(broker, "ann", "pw").unwrap(), broker.connect());
        run(broker, "close_all_user_connections ann bye");
        assert_eq!(ann.closed(), Closed::Connection(320));
        run(broker, "close_all_connections -p empty bye");
        run(broker, "close_all_connections --global --limit 0 bye");
        guest.round_trip();
        run(broker, "close_all_connections --per-connection-delay 1 bye");
        assert_eq!(guest.closed(), Closed::Connection(320));
    });
}

#[test]
fn a_change_to_a_user_keeps_the_rest_of_them() {
    on_a_broker(|broker| {
        printed(local(broker, "add_user ann").stdin(piped("first\r\n")));
        script(
            broker,
            r#"
            $ add_user ann other
            error: already exists
            $ set_permissions ann .* .* .*
            $ set_user_limits ann {"max-channels":5}
            $ set_user_limits ann {"max-connections":7}
            $ set_user_tags ann monitoring impersonator
            $ authenticate_user ann first
            Success
            $ change_password ann second
            $ authenticate_user ann first
            error: not the password
            $ list_users
            user | tags
            ann | [monitoring, impersonator]
            guest | [administrator]
            $ clear_user_limits ann max-channels
            $ list_user_limits ann
            {"max-connections":7}
            $ clear_user_limits ann all
            $ list_user_limits -s --global
            $ change_password bob second
            error: not found
            $ change_password ann
            error: give the password
            "#,
        );
        assert!(log_in(broker, "ann", "second").is_ok());
        run(broker, "clear_password ann");
        assert!(log_in(broker, "ann", "second").is_err());
        script(broker, "$ delete_user ann\n$ list_users -s\nguest | [administrator]");
    });
}

#[test]
fn a_vhost_is_given_limits_permissions_and_policies() {
    on_a_broker(|broker| {
        script(
            broker,
            r#"
            $ add_vhost a/b --description shop --tags x,y --default-queue-type quorum
            $ add_vhost a/b
            $ set_vhost_limits -p a/b {"max-queues":5,"max-connections":9}
            $ set_vhost_limits -p a/b {"max-queues":6}
            $ list_vhost_limits -s --global
            a/b | {"max-queues":6}
            $ clear_vhost_limits -p a/b
            $ list_vhost_limits -p a/b
            {}
            $ add_user ann pw
            $ set_permissions_globally ann c w r
            $ clear_permissions ann
            $ clear_permissions ann
            $ clear_permissions bob
            error: not found
            $ list_user_permissions ann
            vhost | configure | write | read
            a/b | c | w | r
            $ list_permissions -s -p a/b
            ann | c | w | r
            $ set_topic_permissions -p a/b ann one w r
            $ set_topic_permissions -p a/b ann two w r
            $ clear_topic_permissions -p a/b ann one
            $ list_topic_permissions -s -p a/b
            ann | two | w | r
            $ clear_topic_permissions -p a/b ann
            $ list_user_topic_permissions -s ann
            $ set_policy -p a/b --priority -1 --apply-to queues short ^s {"max-length":1}
            $ set_operator_policy -p a/b cap . {"max-length":9}
            $ list_policies -p a/b
            vhost | name | pattern | apply-to | definition | priority
            a/b | short | ^s | queues | {"max-length":1} | -1
            $ list_operator_policies -s -p a/b
            a/b | cap | . | all | {"max-length":9} | 0
            $ set_policy odd . {"colour":1}
            error: colour
            $ clear_policy -p a/b short
            $ clear_operator_policy -p a/b cap
            $ set_parameter -p a/b vhost-limits limits {"max-queues":3}
            $ list_parameters -s -p a/b
            vhost-limits | limits | {"max-queues":3}
            $ list_parameters -s
            $ clear_parameter -p a/b vhost-limits limits
            $ set_global_parameter region "north"
            $ set_cluster_name warren
            "#,
        );
        let vhosts = run(broker, "list_vhosts name description tags default_queue_type");
        assert!(vhosts.contains("\na/b\tshop\t[x, y]\tquorum\n"));
        assert!(run(broker, "list_global_parameters").contains("\nregion\t\"north\"\n"));
        assert!(run(broker, "status").contains("\ncluster_name\twarren\n"));
        script(broker, "$ clear_global_parameter region\n$ delete_vhost a/b\n$ list_vhosts -s\n/");
    });
}

#[test]
fn definitions_go_to_a_private_file_and_into_another_broker() {
    on_a_broker(|broker| {
        broker.fill("jobs", NOTHING);
        run(broker, "add_user ann pw");
        let directory = tempdir().unwrap();
        let file = directory.path().join("definitions.json");
        fs::write(&file, "old".repeat(10_000)).unwrap();
        fs::set_permissions(&file, Permissions::from_mode(0o644)).unwrap();

        printed(local(broker, "export_definitions").arg(&file));

        assert_eq!(fs::metadata(&file).unwrap().permissions().mode() & 0o777, 0o600);
        on_a_broker(|other| {
            printed(local(other, "import_definitions").arg(&file));
            script(other, "$ authenticate_user -q ann pw\n$ add_vhost copy");
            let one_vhost = run(broker, "export_definitions -p / -");
            printed(local(other, "import_definitions -p copy").stdin(piped(&one_vhost)));
            script(other, "$ list_queues -s -p copy\njobs | 0\n$ import_definitions\nerror: empty");
        });
    });
}

#[test]
fn a_remote_broker_needs_a_login() {
    on_a_broker(|broker| {
        let remote = |line| ctl(&format!("--url http://{} --user guest {line}", broker.http));

        assert_eq!(printed(remote("list_vhosts -s").env("LEVERET_CTL_PASSWORD", "guest")), "/\n");
        assert_refused(&mut remote("list_vhosts --password wrong"), &["access refused"]);
        assert_refused(&mut remote("list_vhosts"), &["LEVERET_CTL_PASSWORD"]);
    });
}

#[test]
fn https_trusts_only_the_given_authority_and_its_names() {
    only_leveret(|| {
        let directory = tempdir().unwrap();
        let [own, other] = ["own", "other"].map(|name| {
            let made = rcgen::generate_simple_self_signed(["127.0.0.1".into()]).unwrap();
            let path = directory.path().join(name);
            fs::write(&path, made.cert.pem() + &made.signing_key.serialize_pem()).unwrap();
            path.display().to_string()
        });
        let settings = ["tls.certificate", "tls.key"].map(|key| format!("{key}={own}"));
        let mut broker =
            Broker::start(1, &[&settings[0], &settings[1], "http.tls_listen=127.0.0.1:0"]);
        let url = format!("https://{}", broker.process.announced("https"));
        let remote = |url: &str, variable, trusted| {
            let mut command = ctl("list_vhosts -s --user guest --password guest");
            command.env("LEVERET_CTL_URL", url).env(variable, trusted);
            command
        };

        assert_eq!(printed(&mut remote(&url, "LEVERET_CTL_CA_FILE", &own)), "/\n");
        assert_eq!(printed(&mut remote(&url, "SSL_CERT_FILE", &own)), "/\n");
        assert_refused(&mut remote(&url, "LEVERET_CTL_CA_FILE", &other), &["certificate"]);
        let misnamed = url.replace("127.0.0.1", "localhost");
        assert_refused(&mut remote(&misnamed, "LEVERET_CTL_CA_FILE", &own), &["not valid for"]);
    });
}

#[test]
fn a_node_name_is_checked_before_anything_is_done() {
    on_a_broker(|broker| {
        assert_refused(&mut local(broker, "-n other@place add_vhost a"), &["other@place"]);
        let status = run_json(broker, "status");
        let node = status["node"].as_str().unwrap();
        assert_eq!(run(broker, &format!("-n {node} list_vhosts -s")), "/\n");
    });
}

#[test]
fn await_startup_waits_for_a_broker_in_the_usual_directory() {
    only_leveret(|| {
        let here = tempdir().unwrap();
        let data_dir = here.path().join("leveret-data");
        let mut waiting = Process::spawn(ctl("await_startup").env("LEVERET_DATA_DIR", &data_dir));

        let _broker = Process::spawn(&mut serve(&data_dir));

        assert!(waiting.exit_status().success());
        assert_eq!(printed(ctl("ping").current_dir(&here)), "Ping succeeded\n");
    });
}

#[test]
fn what_cannot_work_is_refused_in_one_line() {
    let empty = tempdir().unwrap();
    let refused = |line, words| {
        let mut command = ctl(line);
        assert_refused(command.current_dir(&empty).env("LEVERET_DATA_DIR", "gone"), &[words]);
    };
    refused("status", "cannot reach a broker in gone");
    refused("await_startup -t 1", "no answer in 1s");
    refused("list_users -p /", "takes no --vhost");
    refused("delete_queue ", "empty name");
    refused("list_vhost_limits -p / --global", "not both");
    refused("set_policy p . {} --priority high", "whole number");
    refused("status --user ann", "need --url");
    refused("status --url http://127.0.0.1:0 --data-dir .", "not both");
    refused("status --url http://ann:pw@127.0.0.1:0", "no user or password");
    refused("status --url http://127.0.0.1:port", "HOST:PORT");
    refused("status --url http://127.0.0.1:0 --ca-file ca.pem", "https");
    refused("status --url https://127.0.0.1:0 --ca-file ca.pem", "cannot use \"ca.pem\"");
}

#[test]
fn a_reader_that_leaves_early_is_no_failure() {
    on_a_broker(|broker| {
        let mut completions = leveret();
        completions.args(["completions", "bash"]);
        for mut command in [local(broker, "list_exchanges"), completions] {
            let (_, writer) = pipe().unwrap();
            printed(command.stdout(writer));
        }
    });
}

#[test]
fn completions_know_the_verbs_and_their_options() {
    for shell in ["bash", "zsh", "fish"] {
        let script = printed(leveret().args(["completions", shell]));
        assert!(script.contains("redrive_messages") && script.contains("if-unused"), "{shell}");
    }
}
