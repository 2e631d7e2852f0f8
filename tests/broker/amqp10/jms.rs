//! What JMS's destinations are to the rest of the broker, and what a crash leaves of them.

use std::time::{SystemTime, UNIX_EPOCH};

use fe2o3_amqp_types::messaging::{DistributionMode, TerminusDurability, TerminusExpiryPolicy};

use super::kit::*;

fn durable_subscription() -> Attach {
    let source = Source {
        address: Some("prices.>".into()),
        durable: TerminusDurability::UnsettledState,
        expiry_policy: TerminusExpiryPolicy::Never,
        capabilities: Some(Array(vec!["topic".into()])),
        ..Source::default()
    };
    Attach { name: "all".into(), ..receiving(source) }
}

#[test]
fn queue_that_a_plain_name_made_can_be_declared_plainly_in_0_9_1() {
    on_leveret(|broker| {
        let mut client = broker.connect10();
        let publisher = client.publisher("jobs");
        client.publish(publisher, &plain("first"));
        let mut old = broker.connect();

        assert_eq!(old.call(durable_queue("jobs")).message_count, 1);

        old.call(delete_queue("jobs"));
        assert_eq!(client.publish(publisher, &plain("made again")), ACCEPTED);
        assert_eq!(old.drain("jobs"), ["made again"]);
    });
}

#[test]
fn durable_subscription_hears_amq_topic_and_survives_a_kill() {
    on_leveret(|broker| {
        broker.connect10().attach(durable_subscription());
        broker.connect().publish_confirmed([to("amq.topic", "prices.eu.oil", "80").persistent()]);

        kill_and_reshard(broker);

        assert_eq!(broker.api().list("queues", "name"), ["jms.durable.a story.all"]);
        let mut client = broker.connect10();
        let (consumer, _) = client.attach(durable_subscription());
        client.grant(consumer, 0, 1, false);
        assert_eq!(client.texts(consumer, 1), ["80"]);
        assert_eq!(broker.connect10().refusal(durable_subscription()), "amqp:resource-locked");
    });
}

#[test]
fn delayed_message_survives_a_kill() {
    on_leveret(|broker| {
        let due = SystemTime::now().duration_since(UNIX_EPOCH).unwrap().as_millis() as i64 + 700;
        let annotations = section(0x72, map([(symbol("x-opt-delivery-time"), Field::Long(due))]));
        let mut client = broker.connect10();
        let publisher = client.publisher("jobs");
        let payload = encode([described(0x70, [Field::Bool(true)]), annotations, data("later")]);
        assert_eq!(client.publish(publisher, &payload), ACCEPTED);

        kill_and_reshard(broker);

        let mut client = broker.connect10();
        let consumer = client.consume("jobs", 1);
        assert_eq!(
            client.receive(consumer).annotation("x-opt-delivery-time"),
            Some(Field::Long(due))
        );
        assert_eq!(broker.api().list("queues", "name"), ["jobs"]);
    });
}

#[test]
fn what_was_out_at_a_kill_counts_as_having_failed() {
    on_leveret(|broker| {
        broker.fill("jobs", ["a"]);
        let mut client = broker.connect10();
        let consumer = client.consume("jobs", 1);
        client.receive(consumer);

        kill_and_reshard(broker);

        let mut client = broker.connect10();
        let consumer = client.consume("jobs", 1);
        assert_eq!(client.receive(consumer).history(), (false, 1));
    });
}

#[test]
fn browser_reads_a_backlog_from_the_disk_and_takes_nothing() {
    with_each_backlog(|broker, count| {
        broker.fill("jobs", (0..count).map(|number| format!("{number:1000}")));
        crash(broker);
        let mut client = broker.connect10();
        let distribution_mode = Some(DistributionMode::Copy);
        let (browser, _) = client.attach(receiving(Source {
            address: Some("jobs".into()),
            distribution_mode,
            ..Source::default()
        }));

        client.grant(browser, 0, 10_000, true);

        assert!(
            (0..count).all(|number| client.receive(browser).text() == format!("{number:1000}"))
        );
        assert_eq!(client.flow_of(browser).delivery_count, Some(10_000));
        assert_eq!(u64::from(broker.connect().ready("jobs")), count);
    });
}
