//! What each tag opens of the API.

use super::kit::*;

#[test]
fn request_without_credentials_is_challenged() {
    on_any_broker(|broker| {
        let reply = broker.api().without("Authorization").get("overview").is(401);
        assert!(reply.header("WWW-Authenticate").is_some_and(|it| it.starts_with("Basic realm=")));
    });
}

#[test]
fn malformed_credentials_are_refused() {
    on_leveret(|broker| {
        for credentials in ["Basic", "Basic !!!", "Basic Z3Vlc3Q=", "Bearer guest"] {
            broker.api().with("Authorization", credentials).get("overview").is(401);
        }
    });
}

#[test]
fn each_tag_reads_its_own_areas() {
    let tags = ["", "management", "policymaker", "monitoring", "administrator"];
    let areas = [
        ("overview", [401, 200, 200, 200, 200]),
        ("whoami", [401, 200, 200, 200, 200]),
        ("vhosts", [401, 200, 200, 200, 200]),
        ("queues/VHOST", [401, 200, 200, 200, 200]),
        ("connections", [401, 200, 200, 200, 200]),
        ("policies/VHOST", [401, 200, 200, 200, 200]),
        ("nodes", [401, 401, 401, 200, 200]),
        ("operator-policies/VHOST", [401, 200, 200, 200, 200]),
        ("vhost-limits/VHOST", [401, 200, 200, 200, 200]),
        ("parameters", [401, 401, 200, 401, 200]),
        ("global-parameters", [401, 401, 200, 401, 200]),
        ("users", [401, 401, 401, 401, 200]),
        ("users/guest", [401, 401, 401, 401, 200]),
        ("permissions", [401, 401, 401, 401, 200]),
        ("topic-permissions", [401, 401, 401, 401, 200]),
        ("vhosts/VHOST/permissions", [401, 401, 401, 401, 200]),
        ("definitions", [401, 401, 401, 401, 200]),
    ];
    on_any_broker(|broker| {
        let users = tags.map(|tag| broker.admit(&format!("is-{tag}"), tag, EVERYTHING).api());
        for (area, expected) in areas {
            assert_eq!(users.each_ref().map(|api| api.get(area).status), expected, "{area}");
        }
    });
}

#[test]
fn only_an_administrator_changes_access() {
    on_any_broker(|broker| {
        let ann = broker.admit("ann", "management,policymaker,monitoring", EVERYTHING);
        let (api, limit) = (ann.api(), json!({"value": 1}));
        let policy = json!({"pattern": "", "definition": {"max-length": 1}});
        let patterns = json!({"exchange": "", "configure": ".*", "write": ".*", "read": ".*"});

        api.put("policies/VHOST/rule", policy.clone()).is(201);

        api.put("operator-policies/VHOST/rule", policy).is(401);
        api.put(&ann.path("users"), json!({"password": "x", "tags": "administrator"})).is(401);
        api.post("users/bulk-delete", json!({"users": [ann.name]})).is(401);
        api.put(&ann.path("permissions/VHOST"), patterns.clone()).is(401);
        api.put(&ann.path("topic-permissions/VHOST"), patterns).is(401);
        api.put(&format!("{}/max-channels", ann.path("user-limits")), limit.clone()).is(401);
        api.put("vhost-limits/VHOST/max-queues", limit).is(401);
        api.put(&format!("vhosts/{}", broker.own("new")), json!({})).is(401);
        api.delete("vhosts/VHOST").is(401);
        api.post("definitions", json!({})).is(401);
    });
}

#[test]
fn policymaker_cannot_lift_limits_through_parameters_or_definitions() {
    on_leveret(|broker| {
        let api = broker.admit("ann", "policymaker", EVERYTHING).api();
        let cap = json!({"pattern": "", "definition": {"max-length": 1}});
        broker.api().set("operator-policies/VHOST/cap", cap.clone());
        broker.api().set("vhost-limits/VHOST/max-queues", json!({"value": 1}));
        let before = broker.api().read("definitions");

        let limits = json!({"max-queues": 9});
        let parameter = json!({"component": "vhost-limits", "name": "limits", "value": limits});
        let replies = [
            api.put("parameters/vhost-limits/VHOST/limits", json!({"value": limits})),
            api.put("parameters/operator_policy/VHOST/other", json!({"value": cap})),
            api.delete("parameters/vhost-limits/VHOST/limits"),
            api.delete("parameters/operator_policy/VHOST/cap"),
            api.delete("operator-policies/VHOST/cap"),
            api.post("definitions/VHOST", json!({"parameters": [parameter]})),
        ];

        assert!(replies.iter().all(|reply| (400..500).contains(&reply.status)));
        assert_eq!(broker.api().read("definitions"), before);
    });
}

#[test]
fn management_sees_only_its_own_vhosts_and_monitoring_sees_all() {
    on_any_broker(|broker| {
        let other = broker.add_vhost("other");
        broker.fill("ours", ["a"]);
        other.fill("theirs", ["b", "c"]);
        other.govern(json!({"max-length": 5}));
        let api = broker.admit("ann", "policymaker", EVERYTHING).api();

        assert_eq!(api.list("vhosts", "name"), [&*broker.vhost]);
        assert_eq!(api.list("queues", "name"), ["ours"]);
        assert_eq!(api.read("policies"), json!([]));
        for area in ["exchanges", "bindings"] {
            assert!(!api.list(area, "vhost").contains(&other.vhost));
        }
        for area in ["queues", "exchanges", "bindings", "policies"] {
            api.get(&format!("{area}/{}", other.vhost)).is(401);
        }
        api.get(&format!("queues/{}/theirs", other.vhost)).is(401);
        let totals = json!({"object_totals": {"queues": 1}, "queue_totals": {"messages": 1}});
        api.await_has("overview", totals);

        let monitor = broker.add_user("bob", "monitoring").api();
        assert!(monitor.list("vhosts", "name").contains(&other.vhost));
        monitor
            .post(&format!("queues/{}/theirs/get", other.vhost), taking(1, "ack_requeue_false"))
            .is(401);
    });
}

#[test]
fn management_sees_and_closes_only_its_own_connections() {
    on_any_broker(|broker| {
        let ann = broker.admit("ann", "management", EVERYTHING);
        let mut guest = broker.connect();
        let found = broker.api().await_has("vhosts/VHOST/connections", json!([{"user": "guest"}]));
        let guests = format!("connections/{}", encoded(&each(&found, "name")[0]));
        let mut hers = ann.connect();

        let found = ann.api().await_has("connections", json!([{"user": ann.name}]));
        ann.api().await_has("channels", json!([{"user": ann.name}]));
        ann.api().get(&guests).is(401);
        ann.api().delete(&guests).is(401);
        let monitor = broker.add_user("bob", "monitoring").api();
        monitor.read(&guests);
        monitor.delete(&guests).is(401);
        ann.api().delete(&format!("connections/{}", encoded(&each(&found, "name")[0]))).is(204);

        assert_eq!(hers.closed(), Closed::Connection(320));
        guest.round_trip();
    });
}

#[test]
fn api_needs_the_same_permissions_as_amqp() {
    on_any_broker(|broker| {
        broker.fill("jobs", ["a"]);
        let ann = broker.admit("ann", "administrator", ["", "", ""]);
        let (api, durable) = (ann.api(), json!({"durable": true, "type": "direct"}));
        let attempts = || {
            [
                api.put("exchanges/VHOST/new", durable.clone()),
                api.post("bindings/VHOST/e/amq.direct/q/jobs", json!({})),
                api.post("exchanges/VHOST/amq.default/publish", letter("jobs", "b")),
                api.post("queues/VHOST/jobs/get", taking(1, "ack_requeue_true")),
                api.delete("queues/VHOST/jobs/contents"),
                api.delete("queues/VHOST/jobs"),
                api.put("queues/VHOST/new", json!({"durable": true})),
            ]
            .map(|reply| reply.status)
        };

        assert!(attempts().iter().all(|status| [400, 401].contains(status)), "{:?}", attempts());
        assert_eq!(broker.connect().ready("jobs"), 1);
        ann.permit(EVERYTHING);
        assert_eq!(attempts(), [201, 201, 200, 200, 204, 204, 201]);
    });
}
