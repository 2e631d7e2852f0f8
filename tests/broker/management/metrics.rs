//! `/metrics`, under RabbitMQ's names.

use super::kit::*;

/// What RabbitMQ's Grafana overview dashboard queries, each after `rabbitmq_`.
const DASHBOARD: &str = "identity_info build_info erlang_uptime_seconds
    process_resident_memory_bytes resident_memory_limit_bytes process_open_fds process_max_fds
    disk_space_available_bytes disk_space_available_limit_bytes
    connections connections_opened_total connections_closed_total
    channels channels_opened_total channels_closed_total
    queues queues_declared_total queues_created_total queues_deleted_total
    queue_messages_ready queue_messages_unacked global_publishers global_consumers
    message_size_bytes_bucket message_size_bytes_count message_size_bytes_sum
    global_messages_received_total global_messages_received_confirm_total
    global_messages_routed_total global_messages_confirmed_total
    global_messages_unroutable_dropped_total global_messages_unroutable_returned_total
    global_messages_delivered_total global_messages_redelivered_total
    global_messages_delivered_consume_auto_ack_total
    global_messages_delivered_consume_manual_ack_total
    global_messages_delivered_get_auto_ack_total global_messages_delivered_get_manual_ack_total
    global_messages_get_empty_total global_messages_acknowledged_total";

/// The page as a scraper without credentials gets it.
fn scrape(broker: &Endpoint) -> String {
    broker.api().without("Authorization").get("/metrics").is(200).body
}

/// The sum of a metric's samples, if it has any.
fn total(page: &str, name: &str) -> Option<f64> {
    let rests = page.lines().filter_map(|line| line.strip_prefix("rabbitmq_")?.strip_prefix(name));
    let samples = rests.filter(|rest| rest.starts_with([' ', '{']));
    samples.map(|sample| sample.rsplit(' ').next().unwrap().parse().unwrap()).reduce(|a, b| a + b)
}

#[test]
fn idle_broker_has_all_that_the_dashboard_queries() {
    on_leveret(|broker| {
        let page = scrape(broker);
        let missing = DASHBOARD.split_whitespace().filter(|name| total(&page, name).is_none());
        assert_eq!(missing.collect::<Vec<_>>(), NOTHING);

        let identity =
            page.lines().find(|line| line.starts_with("rabbitmq_identity_info{")).unwrap();
        for label in ["rabbitmq_node=", "rabbitmq_cluster=", "rabbitmq_endpoint="] {
            assert!(identity.contains(label), "{identity}");
        }
    });
}

#[test]
fn counters_count_what_happened_and_outlive_their_queue_and_connection() {
    on_leveret(|broker| {
        let mut client = broker.connect();
        client.call(durable_queue("jobs"));
        client.call(durable_queue("jobs"));
        client.put("jobs", &["a", "b", "c", "d"]);
        client.publish_confirmed([to_queue("none", "e"), to_queue("none", "f").mandatory()]);
        let tag = client.fetch("jobs").delivery_tag;
        client.send(requeue(tag));
        client.start_consumer(1, consume("jobs"));
        let tag = client.delivery().delivery_tag;
        client.send(ack(tag));
        client.delivery();
        assert_eq!(client.drain("jobs"), ["c", "d"]);
        client.put("jobs", &["g"]);
        let await_totals = |expected: &[(&str, u32)]| {
            for &(name, count) in expected {
                let what = format!("{name} is {count}");
                eventually(&what, || total(&scrape(broker), name) == Some(count.into()));
            }
        };

        await_totals(&[
            ("connections", 1),
            ("channels", 1),
            ("queues", 1),
            ("global_consumers", 1),
            ("queue_messages_ready", 1),
            ("queue_messages_unacked", 1),
        ]);
        client.send(delete_queue("jobs"));
        eventually("it is gone", || broker.api().get("queues/VHOST/jobs").status == 404);
        drop(client);
        await_totals(&[
            ("connections", 0),
            ("global_consumers", 0),
            ("queue_messages_ready", 0),
            ("queue_messages_unacked", 0),
            ("channels_opened_total", 1),
            ("channels_closed_total", 1),
            ("queues_declared_total", 2),
            ("queues_created_total", 1),
            ("queues_deleted_total", 1),
            ("global_messages_received_total", 7),
            ("global_messages_received_confirm_total", 7),
            ("global_messages_confirmed_total", 7),
            ("global_messages_routed_total", 5),
            ("global_messages_unroutable_dropped_total", 1),
            ("global_messages_unroutable_returned_total", 1),
            ("global_messages_delivered_total", 5),
            ("global_messages_delivered_consume_manual_ack_total", 2),
            ("global_messages_delivered_get_manual_ack_total", 1),
            ("global_messages_delivered_get_auto_ack_total", 2),
            ("global_messages_get_empty_total", 1),
            ("global_messages_redelivered_total", 1),
            ("global_messages_acknowledged_total", 1),
        ]);
    });
}

#[test]
fn sizes_fall_into_rabbitmqs_buckets() {
    on_leveret(|broker| {
        broker.fill("jobs", [vec![0; 100], vec![0; 101]]);
        broker.fill("jobs", [vec![0; 200_000]]);

        let page = scrape(broker);

        let up_to = |bound| total(&page, &format!("message_size_bytes_bucket{{le=\"{bound}\"}}"));
        assert_eq!(["100", "1000", "100000", "+Inf"].map(up_to), [1.0, 2.0, 2.0, 3.0].map(Some));
        assert_eq!(total(&page, "message_size_bytes_sum"), Some(200_201.0));
    });
}

#[test]
fn cluster_name_cannot_break_the_page() {
    on_leveret(|broker| {
        broker.api().set("cluster-name", json!({"name": "a\"b\\c\nd"}));
        assert!(scrape(broker).contains(r#"rabbitmq_cluster="a\"b\\c\nd""#));
    });
}
