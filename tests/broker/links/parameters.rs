//! Links' definitions: what is refused, who may set and see them, and the tools that show them.

use std::io::Write;
use std::net::TcpListener;
use std::thread;

use super::kit::*;

fn on_a_broker(story: impl FnOnce(&mut Broker)) {
    only_leveret(|| story(&mut Broker::start(2, &[])));
}

fn shovel(more: Value) -> Value {
    merged(
        json!({"src-uri": "amqp://", "src-queue": "a", "dest-uri": "amqp://", "dest-queue": "b"}),
        more,
    )
}

#[test]
fn a_malformed_definition_is_refused_with_the_name_of_its_field() {
    on_a_broker(|broker| {
        let refuses = |component: &str, value: Value, field: &str| {
            let reply = broker
                .api()
                .put(&format!("parameters/{component}/VHOST/x"), json!({"value": value}));
            assert!(!reply.body.contains("s3cret"));
            reply.refuses(400, &[field]);
        };
        for (field, value) in [
            ("src-uri", json!(null)),
            ("src-uri", json!([])),
            ("dest-uri", json!("amqps://ann:s3cret@far?verify=verify_none")),
            ("src-exchange", json!("both")),
            ("dest-exchange", json!("both")),
            ("dest-queue", json!("q".repeat(256))),
            ("src-protocol", json!("amqp10")),
            ("ack-mode", json!("sometimes")),
            ("src-prefetch-count", json!(70_000)),
            ("reconnect-delay", json!(-1)),
            ("src-delete-after", json!("soon")),
            ("src-queue-args", json!("none")),
            ("dest-publish-properties", json!({"colour": "red"})),
            ("dest-publish-properties", json!({"priority": 300})),
            ("src-declarations", json!([{"queue.purge": {}}])),
            ("src-qeueu", json!("typo")),
        ] {
            refuses("shovel", shovel(json!({field: value})), field);
        }
        refuses(
            "shovel",
            shovel(json!({"dest-uri": "amqp://ann@", "dest-keep-route": true})),
            "dest-keep-route",
        );
        refuses("shovel", shovel(json!({"ack-mode": "no-ack", "delete-after": 5})), "delete-after");
        for (field, value) in [
            ("uri", json!(5)),
            ("max-hops", json!(-1)),
            ("queue-type", json!("stream")),
            ("hops", json!(1)),
        ] {
            refuses(
                "federation-upstream",
                merged(json!({"uri": "amqp://"}), json!({field: value})),
                field,
            );
            refuses("federation-upstream-set", json!([{"upstream": "up", field: value}]), field);
        }
        refuses("federation-upstream-set", json!([{}]), "upstream");
        for (definition, key) in [
            (json!({"federation-upstream": 5}), "federation-upstream"),
            (
                json!({"federation-upstream": "a", "federation-upstream-set": "b"}),
                "federation-upstream-set",
            ),
            (json!({"federation-upstream-pattern": "("}), "federation-upstream-pattern"),
            (json!({"shards-per-node": -1}), "shards-per-node"),
            (json!({"routing-key": "1"}), "routing-key"),
        ] {
            broker
                .api()
                .put("policies/VHOST/p", json!({"pattern": "", "definition": definition}))
                .refuses(400, &[key]);
        }
        assert_eq!(broker.api().read("parameters"), json!([]));
    });
}

#[test]
fn only_administrators_set_links_and_only_monitors_see_them() {
    on_a_broker(|broker| {
        broker.set_parameter("shovel", "s", shovel(json!({})));
        let [maker, monitor] =
            ["policymaker", "monitoring"].map(|tag| broker.admit(tag, tag, EVERYTHING).api());

        maker.put("parameters/shovel/VHOST/t", json!({"value": shovel(json!({}))})).is(401);
        maker.delete("shovels/vhost/VHOST/s").is(401);
        maker.get("shovels").is(401);
        maker.delete("shovels/vhost/VHOST/s/restart").is(204);
        monitor.delete("shovels/vhost/VHOST/s/restart").is(401);
        monitor.await_has("shovels", json!([{"state": "running"}]));
        broker.api().set("users/(broker)", json!({"password": PASSWORD, "tags": ""}));
        assert_eq!(broker.log_in_as("(broker)", PASSWORD).err(), Some(Closed::Connection(403)));
    });
}

#[test]
fn links_come_with_definitions_and_show_in_ctl_and_metrics() {
    on_a_broker(|first| {
        first.set_parameter("shovel", "s", shovel(json!({})));
        first.connect().call(durable_queue("fed"));
        first.federate_with("amqp:///absent", json!({}));
        let second = Broker::start(4, &[]);
        let ctl = |line: &str| {
            let output = leveret()
                .args(["ctl", "--data-dir"])
                .arg(second.data_dir())
                .args(line.split(' '))
                .output();
            String::from_utf8(output.unwrap().stdout).unwrap()
        };

        second.api().post("definitions", first.api().read("definitions")).is(204);

        second.await_shovel(json!({"state": "running", "src_queue": "a", "dest_uri": "amqp://"}));
        let id =
            second.await_links(json!([{"status": "error"}]))[0]["id"].as_str().unwrap().to_owned();
        assert_eq!(ctl("shovel_status -s name state"), "s\trunning\n");
        assert_eq!(ctl("federation_status -s --only-down id name"), format!("{id}\tfed\n"));
        let metrics = second.api().get("/metrics").body;
        assert!(metrics.contains("rabbitmq_shovel_dynamic{status=\"running\"} 1"));
        assert!(metrics.contains("rabbitmq_federation_links{status=\"error\"} 1"));
        for verb in
            [&format!("restart_federation_link {id}"), "restart_shovel s", "delete_shovel s"]
        {
            assert!(ctl(&format!("{verb} --formatter json")).contains("ok"), "{verb}");
        }
        assert_eq!(ctl("shovel_status -s"), "");
        let name =
            |broker: &Broker| broker.greet().1.server_properties.inner()["cluster_name"].clone();
        assert_ne!(name(first), name(&second));
    });
}

#[test]
fn a_server_that_talks_nonsense_fails_only_its_link() {
    on_a_broker(|broker| {
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let uri = format!("amqp://{}?connection_timeout=100", listener.local_addr().unwrap());
        let server = thread::spawn(move || {
            let mut random = fastrand::Rng::with_seed(1);
            let methods = [
                (10u16, 10u16),
                (10, 30),
                (10, 41),
                (20, 11),
                (20, 40),
                (50, 11),
                (60, 21),
                (60, 60),
                (60, 80),
            ];
            for mut socket in listener.incoming().flatten().take(150) {
                socket.write_all(&wire::method(0, connection::OpenOk {})).ok();
                for _ in 0..20 {
                    let (class, method) = methods[random.usize(..methods.len())];
                    let mut payload = [class.to_be_bytes(), method.to_be_bytes()].concat();
                    payload.extend((0..random.usize(..40)).map(|_| random.u8(..) & random.u8(..2)));
                    let kind =
                        [wire::METHOD, wire::METHOD, wire::HEADER, wire::BODY][random.usize(..4)];
                    socket.write_all(&wire::frame(kind, random.u16(..2), &payload)).ok();
                }
            }
        });

        broker.shovel([&uri, &uri], json!({"src-queue": "a", "reconnect-delay": 0.01}));

        server.join().unwrap();
        broker.await_shovel(json!({"state": "terminated"}));
        broker.connect().round_trip();
    });
}

#[test]
fn a_shovel_with_no_reconnect_delay_stays_down_until_it_is_restarted() {
    on_a_broker(|broker| {
        broker.set_parameter(
            "shovel",
            "s",
            shovel(json!({"reconnect-delay": 0, "src-predeclared": true})),
        );
        broker.await_shovel(json!({"state": "terminated"}));
        broker.fill("a", ["late"]);
        broker.api().await_has("connections", json!([]));

        broker.api().delete("shovels/vhost/VHOST/s/restart").is(204);

        broker.await_shovel(json!({"state": "running", "forwarded": 1}));
    });
}
