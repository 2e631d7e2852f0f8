//! `leveret migrate`, from another Leveret or from a RabbitMQ.

use std::collections::BTreeSet;
use std::process::Command;

use rustix::process::Signal;

use super::kit::*;

/// From the far broker's vhost.
fn migrate(pair: &Pair, options: &str) -> Command {
    let mut command = leveret();
    command
        .args(["migrate", "--formatter", "json", "-p", &pair.far.vhost])
        .args(options.split_whitespace());
    command
        .args(["--from", &format!("http://guest@{}", pair.far.http)])
        .env("LEVERET_CTL_FROM_PASSWORD", "guest");
    command.arg("--data-dir").arg(pair.near.process().data_dir());
    command
}

/// Returns its table, and what it said besides.
#[track_caller]
fn finish(mut process: Process, succeeds: bool) -> (Value, String) {
    assert_eq!(process.exit_status().success(), succeeds);
    (serde_json::from_str(&process.stdout()).unwrap_or_default(), process.stderr())
}

#[track_caller]
fn run(pair: &Pair, options: &str, succeeds: bool) -> (Value, String) {
    finish(Process::spawn(&mut migrate(pair, options)), succeeds)
}

fn new_home(pair: &Pair) -> Endpoint {
    pair.near.at(&pair.far.vhost)
}

#[test]
fn definitions_and_messages_come_over_and_a_second_run_brings_only_what_is_new() {
    with_leveret_near(|pair| {
        let (ann, mut old) = (pair.far.admit("ann", "", EVERYTHING), pair.far.connect());
        pair.far.set_policy("^jobs", json!({"max-length": 5000}));
        old.call(durable_exchange("orders", "topic"));
        for kind in ["classic", "quorum", "stream"] {
            old.call(typed_queue(kind, &format!("jobs/{kind} é"), []));
            old.call(bind("orders", "#", &format!("jobs/{kind} é")));
        }
        let signed = to("orders", "key", numbered_body(0, 16))
            .with(|it| it.with_user_id(ann.name.as_str().into()));
        ann.connect().publish_confirmed([signed.persistent()]);
        pair.far.send_numbers("orders", "key", 1..1200);
        let counts = |moved, here| {
            json!([
                {"queue": "jobs/classic é", "moved": moved, "left": 0, "here": here, "trouble": null},
                {"queue": "jobs/quorum é", "moved": moved, "left": 0, "here": here},
                {"queue": "jobs/stream é", "moved": moved, "here": here},
            ])
        };
        let by_name = |(mut table, _): (Value, String)| {
            table.as_array_mut().unwrap().sort_by_key(|row| row["queue"].to_string());
            table
        };

        assert_has(&by_name(run(pair, "--parallel 2", true)), counts(1200, 1200));
        pair.far.send_numbers("orders", "key", 1200..1210);
        assert_has(&by_name(run(pair, "", true)), counts(10, 1210));

        let home = new_home(pair);
        let mut new = home.log_in_as(&ann.name, PASSWORD).unwrap();
        let first = new.fetch("jobs/classic é");
        assert_eq!((first.exchange.as_str(), first.routing_key.as_str()), ("orders", "key"));
        assert_eq!(first.properties().user_id(), &Some(ann.name.as_str().into()));
        assert_eq!(new.numbers("jobs/quorum é"), Vec::from_iter(0..1210));
        assert_eq!(home.api().list("queues/VHOST", "policy"), ["rule"; 3]);
        assert_eq!(
            home.api().list("exchanges/VHOST/orders/bindings/source", "routing_key"),
            ["#"; 3]
        );
        assert_eq!(home.api().read("parameters"), json!([]));
    });
}

#[test]
fn a_dry_run_lists_what_would_not_carry_over_and_a_real_one_stops_for_it() {
    with_leveret_near(|pair| {
        pair.far.fill("jobs", ["a"]);
        pair.far.fill("secret", ["b"]);
        let mut old = pair.far.connect();
        old.call(exclusive_queue("own"));
        old.put("own", &["c"]);
        pair.far.api().set(
            "permissions/VHOST/guest",
            json!({"configure": ".*", "write": ".*", "read": "^jobs$"}),
        );
        let mut expected = vec![("\"secret\"", true), ("\"own\"", false)];
        if let Node::Rabbit(_) = pair.far {
            let upstream = json!({"uri": "amqps://far?verify=verify_none"});
            pair.far.set_parameter("federation-upstream", "lax", upstream);
            expected.insert(0, ("federation-upstream \"lax\"", true));
        }

        let (findings, _) = run(pair, "--dry-run", false);
        let (_, said) = run(pair, "", false);

        assert_eq!(findings.as_array().unwrap().len(), expected.len(), "{findings}");
        for (finding, (name, needs_partial)) in findings.as_array().unwrap().iter().zip(expected) {
            assert!(
                finding["not_carried_over"].as_str().unwrap().contains(name) && said.contains(name)
            );
            assert_eq!(finding["needs_partial"], needs_partial);
        }
        assert!(said.contains("--partial"));
        assert_eq!(pair.near.api().read("queues"), json!([]));
        assert_has(&run(pair, "--partial", true).0, json!([{"queue": "jobs", "moved": 1}]));
    });
}

#[test]
fn a_queue_that_cannot_move_is_named_with_the_reason_and_keeps_its_messages() {
    with_leveret_near(|pair| {
        pair.far.fill("jobs", ["a", "b"]);
        let mut owner = pair.far.connect();
        owner.start_consumer(1, basic::Consume { exclusive: true, ..consume("jobs") });

        let (table, _) = run(pair, "--patience 2", false);

        assert_has(&table, json!([{"moved": 0, "left": 2, "here": 0}]));
        assert!(table[0]["trouble"].as_str().unwrap().contains("exclusive use"), "{table}");
    });
}

#[test]
fn whatever_cuts_it_short_running_it_again_loses_nothing() {
    with_leveret_near(|pair| {
        const COUNT: u64 = 20_000;
        pair.far.connect().call(typed_queue("quorum", "jobs", []));
        pair.far.send_numbers("", "jobs", 0..COUNT);
        pair.cable.slow_down();
        let by_cable = format!("--from-amqp amqp://{}", pair.cable.address);
        for mishap in ["signal", "kill", "cut", "near", "far"] {
            let held = || {
                new_home(pair).api().get("queues/VHOST/jobs").json()["messages"]
                    .as_u64()
                    .unwrap_or(0)
            };
            let (before, process) = (held(), Process::spawn(&mut migrate(pair, &by_cable)));
            eventually("it is under way", || {
                held() > before.min(COUNT - 1) && process.stderr().contains("Copied")
            });
            match mishap {
                "signal" => process.signal(Signal::INT),
                "kill" => process.signal(Signal::KILL),
                "cut" => pair.cable.cut(),
                "near" => pair.near.crash(),
                _ => pair.crash_far(),
            }
        }

        assert_has(&run(pair, "", true).0, json!([{"left": 0}]));

        let numbers = new_home(pair).connect().numbers("jobs");
        assert!(BTreeSet::from_iter(numbers).into_iter().eq(0..COUNT));
    });
}

#[test]
fn it_can_follow_while_publishers_are_switched_over() {
    with_leveret_near(|pair| {
        pair.far.fill("jobs", ["early"]);
        let process = Process::spawn(&mut migrate(pair, "--follow"));
        new_home(pair).await_shovel(json!({"forwarded": 1}));

        pair.far.fill("jobs", ["late"]);
        new_home(pair).await_shovel(json!({"forwarded": 2}));
        process.signal(Signal::INT);

        assert_has(&finish(process, true).0, json!([{"moved": 2, "left": 0, "here": 2}]));
        assert_eq!(new_home(pair).connect().drain("jobs"), ["early", "late"]);
        assert_eq!(pair.near.api().read("shovels"), json!([]));
    });
}

#[test]
fn a_wrong_source_is_refused_without_showing_its_password() {
    only_leveret(|| {
        let broker = Broker::start(1, &[]);
        for (from, mention) in [
            (format!("amqp://guest:s3cret@{}", broker.amqp), "--from must be"),
            (format!("http://guest@{}", broker.http), "password"),
            (format!("http://guest:s3cret@{}", broker.http), "access refused"),
            (format!("http://guest:guest@{}", broker.http), "is to be moved to"),
        ] {
            let mut command = leveret();
            command.args(["migrate", "--from", &from, "--data-dir"]).arg(broker.data_dir());
            let (_, said) = finish(Process::spawn(&mut command), false);
            assert!(said.contains(mention) && !said.contains("s3cret"), "{said}");
        }
    });
}

#[test]
fn messages_stay_where_they_are_if_the_queue_here_would_drop_them() {
    with_leveret_near(|pair| {
        pair.far.connect().call(durable_queue("jobs"));
        pair.far.send_numbers("", "jobs", 0..50);
        pair.far.api().await_has("queues/VHOST/jobs", json!({"messages": 50}));
        run(pair, "--definitions-only", true);
        new_home(pair).set_policy("^jobs", json!({"max-length": 5}));

        let trouble = "the queue here would drop some, by its max-length";
        assert_has(&run(pair, "", false).0, json!([{"moved": 0, "left": 50, "trouble": trouble}]));
        new_home(pair).set_policy("^jobs", json!({"max-length": 50}));
        assert_has(&run(pair, "", true).0, json!([{"moved": 50, "here": 50}]));
    });
}
