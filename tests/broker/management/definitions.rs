//! Exporting and importing definitions.

use std::fs;

use tempfile::TempDir;

use super::kit::*;

/// Exported by RabbitMQ 4.2.5. A user's password is its name and `-secret`, but for `guest`.
const EXPORT: &str = include_str!("rabbitmq-4.2.json");

const SECTIONS: [&str; 9] = [
    "users",
    "vhosts",
    "permissions",
    "topic_permissions",
    "parameters",
    "policies",
    "queues",
    "exchanges",
    "bindings",
];

fn export() -> Value {
    serde_json::from_str(EXPORT).unwrap()
}

/// Checks that the broker exports every entry of the file, and no other.
#[track_caller]
fn assert_imported(api: &Api) {
    let (found, expected) = (api.read("definitions"), export());
    for section in SECTIONS {
        let [found, expected] = [&found, &expected].map(|it| it[section].as_array().unwrap());
        assert_eq!(found.len(), expected.len(), "{section}: {found:?}");
        for entry in expected {
            assert!(found.iter().any(|it| has(it, entry)), "{entry} is not among {found:?}");
        }
    }
    assert_eq!(api.read("global-parameters/region")["value"], json!({"name": "north"}));
}

/// The setting that imports `contents` at start-up, from a file in `directory`.
fn importing(directory: &TempDir, contents: impl AsRef<[u8]>) -> String {
    let file = directory.path().join("definitions.json");
    fs::write(&file, contents).unwrap();
    format!("definitions.file={}", file.display())
}

#[test]
fn rabbitmqs_export_is_imported_whole_and_works_after_a_kill() {
    on_leveret(|broker| {
        broker.api().send("POST", "definitions", EXPORT).is(204);
        kill_and_reshard(broker);

        assert_imported(&broker.api());
        let shop = broker.at("shop");
        let mut client = shop.log_in_as("shop-app", "shop-app-secret").unwrap();
        client.publish_confirmed([to("events", "order.paid", "a").header("paid", true)]);
        assert_eq!(client.drain("orders"), ["a"]);
        assert_eq!(client.refusal(get("payments")), REFUSED);
        assert_eq!(client.publish_refusal(to("events", "refund", "b")), REFUSED);
        assert_eq!(shop.api().browse("payments"), ["a"]);
        let governed = json!({"policy": "bounded", "operator_policy": "cap"});
        assert_has(&shop.api().read("queues/VHOST/orders"), governed);
    });
}

#[test]
fn own_export_makes_the_same_broker_again() {
    only_leveret(|| {
        let (first, second) = (Broker::start(4, &[]), Broker::start(1, &[]));
        first.api().send("POST", "definitions", EXPORT).is(204);

        second.api().post("definitions", first.api().read("definitions")).is(204);

        assert_imported(&second.api());
    });
}

#[test]
fn file_is_read_however_it_was_saved() {
    let spaced = EXPORT.replace("\": ", "\"\t :  ").replace('\n', " \n\n");
    let escaped = EXPORT.replace("注文", r"\u6ce8\u6587").replace('/', r"\/");
    let windows = format!("\u{feff}{}", EXPORT.replace('\n', "\r\n"));
    only_leveret(|| {
        for contents in [spaced, escaped, windows, export().to_string()] {
            let directory = TempDir::new().unwrap();
            let broker = Broker::start(1, &[&importing(&directory, &contents)]);
            assert_imported(&broker.api());
            broker.api().send("POST", "definitions", contents).is(204);
        }
    });
}

#[test]
fn export_of_rabbitmq_3_is_imported() {
    on_leveret(|broker| {
        let api = broker.api();
        let mirrored = json!({"ha-mode": "all", "ha-sync-mode": "automatic", "max-length": 1});
        let hash = &export()["users"][3]["password_hash"];
        api.post("definitions", json!({
            "rabbit_version": "3.8.9",
            "users": [{"name": "ops", "password_hash": hash, "tags": "monitoring,management"}],
            "vhosts": [{"name": "/"}],
            "parameters": [],
            "policies": [{"vhost": "/", "name": "ha", "pattern": "", "definition": mirrored}],
            "queues": [{"vhost": "/", "name": "jobs", "durable": true, "auto_delete": false, "arguments": []}],
        })).is(204);

        api.as_user("ops", "ops-secret").read("nodes");
        broker.fill("jobs", ["a", "b"]);
        assert_eq!(api.browse("jobs"), ["b"]);
    });
}

#[test]
fn one_vhost_is_copied_into_another() {
    on_any_broker(|broker| {
        let mut client = broker.connect();
        client.call(durable_exchange("events", "topic"));
        client.call(typed_queue("quorum", "jobs", []));
        client.call(bind("events", "#", "jobs"));
        client.call(exclusive_queue("mine"));
        client.call(bind("events", "#", "mine"));
        broker.govern(json!({"max-length": 5}));
        let copy = broker.add_vhost("copy").api();

        let exported = broker.api().read("definitions/VHOST");
        copy.post("definitions/VHOST", exported.clone()).is(204);

        assert_has(
            &exported,
            json!({
                "users": null,
                "queues": [{"name": "jobs", "vhost": null}],
                "exchanges": [{"name": "events"}],
                "bindings": [{"destination": "jobs"}],
                "policies": [{"name": "rule"}],
            }),
        );
        let copied = copy.read("definitions/VHOST");
        for section in ["queues", "exchanges", "bindings", "policies"] {
            assert_eq!(copied[section], exported[section]);
        }
        copy.post("definitions/nowhere", exported).is(404);
    });
}

#[test]
fn import_adds_to_what_is_there_and_may_be_repeated() {
    on_any_broker(|broker| {
        broker.fill("jobs", ["a"]);
        broker.fill("unnamed", NOTHING);
        let api = broker.api();
        let queue = |name| json!({"vhost": broker.vhost, "name": name, "durable": true, "auto_delete": false, "arguments": {}});

        for _ in 0..2 {
            api.post("definitions", json!({"queues": [queue("jobs"), queue("new")]})).is(204);
        }

        assert_eq!(api.list("queues/VHOST", "name"), ["jobs", "new", "unnamed"]);
        assert_eq!(broker.connect().drain("jobs"), ["a"]);
    });
}

#[test]
fn bad_entry_is_named_and_nothing_changes() {
    let faults = [
        ("/users/3/password_hash", json!("not base64!"), "users[3] (ops)"),
        ("/users/3/hashing_algorithm", json!("rot13"), "users[3] (ops)"),
        ("/vhosts/2/metadata/default_queue_type", json!("heap"), "vhosts[2] (billing)"),
        ("/permissions/5/read", json!("("), "permissions[5]"),
        ("/permissions/5/user", json!("nobody"), "permissions[5]"),
        ("/topic_permissions/0/vhost", json!("nowhere"), "topic_permissions[0]"),
        ("/parameters/1/value/max-queues", json!("many"), "parameters[1] (limits)"),
        ("/policies/0/definition/max-length", json!(-1), "policies[0] (bounded)"),
        ("/queues/1/arguments/x-delivery-limit", json!("few"), "queues[1] (payments)"),
        ("/queues/4/vhost", json!("nowhere"), "queues[4] (invoices)"),
        ("/queues/4/durable", json!([]), "queues[4] (invoices)"),
        ("/queues/4/name", json!(null), "queues[4]"),
        ("/exchanges/2/type", json!("sideways"), "exchanges[2] (unrouted)"),
        ("/bindings/0/arguments/x-match", json!("some"), "bindings[0]"),
        ("/bindings/2/destination", json!("missing"), "bindings[2]"),
        ("/bindings", json!("none"), "bindings"),
    ];
    on_leveret(|broker| {
        let before = broker.api().read("definitions");

        for (pointer, value, place) in &faults {
            println!("with {value} at {pointer}");
            let mut bad = export();
            *bad.pointer_mut(pointer).unwrap() = value.clone();
            broker.api().post("definitions", bad).refuses(400, &[place]);
        }
        let unfinished = EXPORT.replacen("\"users\": [", "\"users\": [,", 1);
        broker.api().send("POST", "definitions", unfinished).refuses(400, &["line 9"]);

        assert_eq!(broker.api().read("definitions"), before);
        kill_and_reshard(broker);
        assert_eq!(broker.api().read("definitions"), before);
    });
}

#[test]
fn file_is_imported_at_each_start() {
    let directory = TempDir::new().unwrap();
    on_leveret_with(&[&importing(&directory, EXPORT)], |broker| {
        let shop = broker.at("shop");
        shop.connect().put("orders", &["a"]);
        shop.api().delete("queues/VHOST/payments").is(204);
        shop.api().delete("users/ops").is(204);

        kill_and_reshard(broker);

        assert_imported(&broker.api());
        assert_eq!(broker.at("shop").api().browse("orders"), ["a"]);
    });
}

#[test]
fn file_with_its_own_users_leaves_no_guest() {
    let mut definitions = export();
    definitions["users"].as_array_mut().unwrap().retain(|user| user["name"] != "guest");
    definitions["permissions"].as_array_mut().unwrap().retain(|it| it["user"] != "guest");
    let directory = TempDir::new().unwrap();
    on_leveret_with(&[&importing(&directory, definitions.to_string())], |broker| {
        broker.api().as_user("ops", "ops-secret").get("users/guest").is(404);
    });
}

#[test]
fn bad_or_missing_file_stops_the_start() {
    only_leveret(|| {
        let directory = TempDir::new().unwrap();
        let setting = importing(&directory, EXPORT.replace("\"fanout\"", "\"sideways\""));
        let refusal = || {
            let mut process = Process::spawn(
                serve(&directory.path().join("data")).args(["--shards", "1", "--set", &setting]),
            );
            assert!(process.exit_status().code().is_some_and(|code| code != 0));
            assert_eq!(process.stdout(), "");
            process.stderr()
        };

        let said = refusal();
        assert!(said.contains("definitions.json") && said.contains("exchanges[2] (unrouted)"));
        fs::remove_file(directory.path().join("definitions.json")).unwrap();
        assert!(refusal().contains("definitions.json"));
    });
}

#[test]
fn vhost_that_is_over_its_limit_is_restored_with_its_metadata() {
    on_leveret(|broker| {
        let (api, copy) = (broker.api(), broker.add_vhost("copy").api());
        ["a", "b"].into_iter().for_each(|queue| broker.fill(queue, NOTHING));
        api.set("vhost-limits/VHOST/max-queues", json!({"value": 1}));
        let mut export = api.read("definitions/VHOST");
        let event = json!({"source": "amq.rabbitmq.event", "destination": "a", "destination_type": "queue"});
        export["bindings"] = json!([event]);

        copy.post("definitions/VHOST", export).is(204);

        assert_eq!(copy.list("queues/VHOST", "name"), ["a", "b"]);
        assert_eq!(copy.read("vhost-limits/VHOST")[0]["value"], json!({"max-queues": 1}));
        assert_eq!(copy.read("vhosts/VHOST")["description"], "Default virtual host");
    });
}

#[test]
fn hash_of_the_wrong_length_is_refused() {
    on_leveret(|broker| {
        let users = json!({"users": [{"name": "ann", "password_hash": "AAAA", "tags": ""}]});
        broker.api().post("definitions", users).refuses(400, &["users[0] (ann)", "length"]);
    });
}
