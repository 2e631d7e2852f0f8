//! Users, their passwords and their limits.

use super::kit::*;

/// Hashes of "Häschen" with the salt `90 8D C6 0A`, by algorithm.
const HASHES: [(&str, &str); 3] = [
    ("rabbit_password_hashing_sha256", "kI3GCtqmIp2sJdVnJilsLUxSC7LeZfto/CmZeWLucPyst7GS"),
    (
        "rabbit_password_hashing_sha512",
        "kI3GCmmKccykznoVDIkcmCPLSu0tq4n4ZwGjksFRbuyRLaKOW8Ayr7YxSy9S4sAkQkKdZe3hKElQBw/t/nVHHpBnMjw=",
    ),
    ("rabbit_password_hashing_md5", "kI3GCmpT/m8yze1wE9F8aVydYfQ="),
];

const DENIED: Option<Closed> = Some(Closed::Connection(403));

#[test]
fn user_is_made_read_and_deleted() {
    on_any_broker(|broker| {
        let api = broker.api();
        let ann = broker.add_user("änn/1", "monitoring, policymaker");

        let found = api.read(&ann.path("users"));
        assert_has(&found, json!({"name": ann.name, "tags": ["monitoring", "policymaker"]}));
        assert_eq!(found["hashing_algorithm"], "rabbit_password_hashing_sha256");
        assert!(found["password_hash"].is_string() && !found.to_string().contains(PASSWORD));
        assert!(api.list("users/without-permissions", "name").contains(&ann.name));
        assert_has(&ann.api().read("whoami"), json!({"name": ann.name, "tags": found["tags"]}));

        api.delete(&ann.path("users")).is(204);
        api.delete(&ann.path("users")).is(404);
        api.get(&ann.path("users")).is(404);
    });
}

#[test]
fn user_without_tags_or_with_a_bad_hash_is_refused() {
    on_any_broker(|broker| {
        let (api, path) = (broker.api(), format!("users/{}", broker.own("ann")));
        api.put(&path, json!({"password": PASSWORD})).refuses(400, &["tags"]);
        api.put(&path, json!({"password_hash": "not base64!", "tags": ""})).is(400);
        api.get(&path).is(404);
    });
}

#[test]
fn each_of_rabbitmqs_hashes_admits_its_password() {
    on_any_broker(|broker| {
        let ann = broker.admit("ann", "", EVERYTHING);
        for (algorithm, hash) in HASHES {
            let user = json!({"password_hash": hash, "hashing_algorithm": algorithm, "tags": ["management"]});
            broker.api().put(&ann.path("users"), user.clone()).is(204);

            assert!(broker.log_in_as(&ann.name, "Häschen").is_ok(), "{algorithm}");
            broker.api().as_user(&ann.name, "Häschen").read("whoami");
            assert_has(&broker.api().read(&ann.path("users")), user);
        }
    });
}

#[test]
fn equal_passwords_get_different_hashes() {
    on_any_broker(|broker| {
        let hash = |name| {
            broker.api().read(&broker.add_user(name, "").path("users"))["password_hash"].clone()
        };
        assert_ne!(hash("ann"), hash("bob"));
    });
}

#[test]
fn empty_hash_admits_nobody() {
    on_any_broker(|broker| {
        let ann = broker.admit("ann", "", EVERYTHING);
        broker.api().set(&ann.path("users"), json!({"password_hash": "", "tags": "management"}));
        assert_eq!(broker.log_in_as(&ann.name, "").err(), DENIED);
        broker.api().as_user(&ann.name, "").get("whoami").is(401);
    });
}

#[test]
fn user_may_be_made_without_a_password() {
    on_any_broker(|broker| {
        let name = broker.own("ann");
        broker.api().put(&format!("users/{name}"), json!({"tags": ""})).is(201);
        assert_eq!(broker.log_in_as(&name, "").err(), DENIED);
    });
}

#[test]
fn new_password_replaces_the_old_and_spares_connections_and_permissions() {
    on_any_broker(|broker| {
        let ann = broker.admit("ann", "management", EVERYTHING);
        let mut client = ann.connect();
        ann.api().read("whoami");

        broker.api().set(&ann.path("users"), json!({"password": "a:b", "tags": "management"}));

        assert_eq!(ann.log_in().err(), DENIED);
        ann.api().get("whoami").is(401);
        broker.api().as_user(&ann.name, "a:b").read("whoami");
        assert!(broker.log_in_as(&ann.name, "a:b").is_ok());
        client.call(durable_queue("jobs"));
    });
}

#[test]
fn change_of_tags_alone_keeps_the_password() {
    on_leveret(|broker| {
        let ann = broker.add_user("ann", "");
        broker.api().set(&ann.path("users"), json!({"tags": "monitoring"}));
        assert_eq!(ann.api().read("whoami")["tags"], json!(["monitoring"]));
    });
}

#[test]
fn deleting_a_user_closes_its_connections_and_takes_its_permissions() {
    on_any_broker(|broker| {
        let ann = broker.admit("ann", "", EVERYTHING);
        let (mut bystander, mut clients) = (broker.connect(), [ann.connect(), ann.connect()]);
        broker.api().await_has(
            &ann.path("connections/username"),
            json!([{"user": ann.name}, {"user": ann.name}]),
        );

        broker.api().delete(&ann.path("users")).is(204);

        for client in &mut clients {
            assert_eq!(client.closed(), Closed::Connection(320));
        }
        bystander.round_trip();
        assert_eq!(broker.add_user("ann", "").log_in().err(), Some(Closed::Connection(530)));
    });
}

#[test]
fn users_are_deleted_in_bulk() {
    on_any_broker(|broker| {
        let [ann, bob, cat] = ["ann", "bob", "cat"].map(|name| broker.add_user(name, "").name);
        broker.api().post("users/bulk-delete", json!({"users": [ann, bob]})).is(204);
        let left = broker.api().list("users", "name");
        assert_eq!([ann, bob, cat].map(|name| left.contains(&name)), [false, false, true]);
    });
}

#[test]
fn user_id_must_be_the_users_unless_it_is_an_impersonator() {
    on_any_broker(|broker| {
        let signed = |name: &str| to_queue("jobs", "a").with(|it| it.with_user_id(name.into()));
        let ann = broker.admit("ann", "", EVERYTHING);
        let mut client = ann.connect();
        client.publish_confirmed([signed(&ann.name)]);
        assert_eq!(client.publish_refusal(signed("guest")), Closed::Channel(406));

        let bob = broker.admit("bob", "impersonator", EVERYTHING);
        bob.connect().publish_confirmed([signed("guest")]);
    });
}

#[test]
fn connection_limit_follows_the_user() {
    on_any_broker(|broker| {
        let (api, ann) = (broker.api(), broker.admit("ann", "", EVERYTHING));
        let limit = format!("{}/max-connections", ann.path("user-limits"));
        api.put(&limit, json!({"value": 1})).is(204);
        let first = ann.connect();

        eventually("she is at her limit", || ann.log_in().err() == Some(Closed::Connection(530)));
        broker.connect();
        let listed = json!([{"user": ann.name, "value": {"max-connections": 1}}]);
        assert_eq!(api.read(&ann.path("user-limits")), listed);

        first.close();
        eventually("there is room", || ann.log_in().is_ok());
        api.delete(&limit).is(204);
        let _both = (ann.connect(), ann.connect());
    });
}

#[test]
fn channel_limit_counts_all_of_a_users_connections() {
    on_any_broker(|broker| {
        let (api, ann) = (broker.api(), broker.admit("ann", "", EVERYTHING));
        api.set(&format!("{}/max-channels", ann.path("user-limits")), json!({"value": 2}));
        let (mut first, mut second) = (ann.connect(), ann.connect());
        api.await_has("vhosts/VHOST/channels", json!([{"number": 1}, {"number": 1}]));

        assert_eq!(second.on(2).refusal(channel::Open {}), Closed::Connection(530));

        first.round_trip();
        drop(second);
        api.await_has("vhosts/VHOST/channels", json!([{"number": 1}]));
        first.open_channel(2).close_channel();
        api.await_has("vhosts/VHOST/channels", json!([{"number": 1}]));
        first.open_channel(3);
    });
}

#[test]
fn users_and_all_that_is_theirs_survive_a_kill_and_guest_stays_deleted() {
    on_leveret(|broker| {
        let ann = broker.admit("ann", "administrator", ["^a", "^b", "^c"]);
        let topics = json!({"exchange": "amq.topic", "write": "^x", "read": "^y"});
        broker.api().set("topic-permissions/VHOST/ann", topics);
        broker.api().set("user-limits/ann/max-channels", json!({"value": 4}));
        broker.api().delete("users/guest").is(204);
        let areas = ["users", "permissions", "topic-permissions", "user-limits"];
        let before = areas.map(|area| ann.api().read(area));

        kill_and_reshard(broker);

        let api = broker.api().as_user("ann", PASSWORD);
        assert_eq!(areas.map(|area| api.read(area)), before);
        assert_eq!(api.list("users", "name"), ["ann"]);
    });
}
