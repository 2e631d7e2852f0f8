//! Link credit, session windows, draining, and messages of many frames.

use super::kit::*;

fn numbers(range: std::ops::Range<u32>) -> Vec<String> {
    range.map(|number| number.to_string()).collect()
}

#[test]
fn link_gets_no_more_than_its_credit() {
    on_any_broker(|broker| {
        broker.fill("jobs", numbers(0..10));
        let mut client = broker.connect10();
        let consumer = client.consume("/queues/jobs", 3);
        assert_eq!(client.texts(consumer, 3), numbers(0..3));

        // Credit counts from what the client knew, so this is two more.
        client.grant(consumer, 1, 4, false);

        assert_eq!(client.texts(consumer, 2), numbers(3..5));
        assert_eq!(broker.connect().ready("jobs"), 5);
    });
}

#[test]
fn drain_gives_all_that_there_is_and_then_uses_up_the_credit() {
    on_leveret(|broker| {
        // More than a queue hands out in one turn, or has on its way to one connection.
        broker.fill("jobs", (0..3000).map(|number| format!("{number:1000}")));
        let mut client = broker.connect10();
        let (consumer, _) = client.attach(receiving_from("/queues/jobs"));

        client.grant(consumer, 0, 5000, true);

        let flow = client.flow_of(consumer);
        assert_eq!((flow.delivery_count, flow.link_credit), (Some(5000), Some(0)));
        assert_eq!(client.unread_transfers(), 3000);
        broker.fill("jobs", ["later"]);
        assert_eq!(broker.connect().ready("jobs"), 1);
    });
}

#[test]
fn drain_with_a_selector_looks_through_the_whole_backlog() {
    with_each_backlog(|broker, count| {
        let mut publisher = broker.connect();
        publisher.call(durable_queue("jobs"));
        publisher.publish_confirmed(
            numbered("jobs", 0..count).map(|(n, it)| it.header("last", n == count - 1)),
        );
        let selector = section(0x468c_0000_0004, Field::String("last".into()));
        let filter = Some([("selector".into(), selector)].into_iter().collect());
        let mut client = broker.connect10();
        let (consumer, _) = client.attach(receiving(Source {
            address: Some("jobs".into()),
            filter,
            ..Source::default()
        }));

        client.grant(consumer, 0, 5, true);

        assert_eq!(client.flow_of(consumer).delivery_count, Some(5));
        assert_eq!(client.unread_transfers(), 1);
    });
}

#[test]
fn session_window_can_stop_a_message_between_frames() {
    on_leveret(|broker| {
        let body = "0123456789".repeat(300);
        broker.fill("jobs", [&body, "next"]);
        let mut client = Client10::log_in(broker, "PLAIN", "\0guest\0guest").unwrap();
        client.window = 2;
        let mut client = client.opened(Open { max_frame_size: 512.into(), ..open(broker) });
        let consumer = client.consume("/queues/jobs", 2);
        let mut whole = client.piece(consumer).0;
        whole.payload.extend(client.piece(consumer).0.payload);
        client.window = 0;
        assert_eq!(client.unread_transfers(), 0);

        client.window = 100;
        client.send(&client.flow());

        whole.payload.extend(client.receive(consumer).payload);
        assert_eq!(whole.text(), body);
        assert_eq!(client.texts(consumer, 1), ["next"]);
    });
}

#[test]
fn session_whose_window_is_shut_holds_up_no_other() {
    on_leveret(|broker| {
        let bodies = || (0..200).map(|number| numbered_body(number, 32 * KIB));
        broker.fill("stuck", bodies());
        broker.fill("jobs", bodies());
        let mut client = broker.connect10();
        client.window = 0;
        client.begin(1);
        client.consume("/queues/stuck", 200);
        client.window = 1000;
        client.begin(2);

        let consumer = client.consume("/queues/jobs", 200);

        (0..200).for_each(|id| assert_eq!(client.receive(consumer).id, id));
        assert!(broker.connect().ready("stuck") > 100);
        client.close();
        broker.connect().await_ready("stuck", 200);
    });
}

#[test]
fn transfers_of_two_links_interleave_and_an_aborted_one_is_dropped() {
    on_leveret(|broker| {
        broker.fill("jobs", NOTHING);
        let mut client = broker.connect10();
        let [first, second] = [(); 2].map(|()| client.publisher("/queues/jobs"));
        let (whole, aborted, payload) =
            (client.head(first), client.head(second), plain("in pieces"));
        let rest = Transfer { delivery_id: None, delivery_tag: None, ..whole.clone() };

        client.transfer(&Transfer { more: true, ..whole }, &payload[..7]);
        client.transfer(&Transfer { more: true, ..aborted.clone() }, &payload[..7]);
        client.transfer(&rest, &payload[7..]);
        client.transfer(&Transfer { aborted: true, ..aborted }, b"");

        assert_eq!(client.disposition(Role::Receiver).first, 0);
        assert_eq!(client.publish(second, &plain("after")), ACCEPTED);
        assert_eq!(broker.connect().drain("jobs"), ["in pieces", "after"]);
    });
}

#[test]
fn publisher_is_given_credit_and_window_for_as_long_as_it_sends() {
    on_leveret(|broker| {
        const COUNT: u32 = 40_000;
        broker.fill("jobs", NOTHING);
        let mut client = broker.connect10();
        let (publisher, _) = client.attach(sending_to(Some("/queues/jobs")));
        let (mut head, payload, mut limit) = (client.head(publisher), plain("x"), 0);
        head.settled = Some(true);

        for id in 0..COUNT {
            while id == limit {
                let flow = client.flow_of(publisher);
                assert!(flow.next_incoming_id.unwrap() + flow.incoming_window > id);
                limit = limit.max(flow.delivery_count.unwrap() + flow.link_credit.unwrap());
            }
            head.delivery_id = Some(id);
            client.transfer(&head, &payload);
        }

        broker.connect().await_ready("jobs", COUNT.into());
    });
}

#[test]
fn message_past_either_sides_size_limit_costs_its_link() {
    on_leveret_with(&["limits.message_size=4KiB"], |broker| {
        broker.fill("jobs", ["x".repeat(2000)]);
        let mut client = broker.connect10();
        let publisher = client.publisher("/queues/jobs");
        let head = Transfer { more: true, ..client.head(publisher) };
        (0..3).for_each(|_| client.transfer(&head, &[0; 3000]));
        assert_eq!(client.detached(publisher), "amqp:link:message-size-exceeded");

        let (consumer, _) = client
            .attach(Attach { max_message_size: Some(1000), ..receiving_from("/queues/jobs") });
        client.grant(consumer, 0, 1, false);

        assert_eq!(client.detached(consumer), "amqp:link:message-size-exceeded");
        broker.connect().await_ready("jobs", 1);
    });
}

#[test]
fn shortage_takes_a_publishers_credit_and_its_connection_goes_on_consuming() {
    on_leveret(|broker| {
        broker.fill("jobs", ["a"]);
        broker.stop();
        broker.settings = vec!["limits.disk_free=1000TiB".into()];
        broker.start_again();
        broker.api().await_has("nodes", json!([{"disk_free_alarm": true}]));
        let mut client = broker.connect10();
        let (publisher, _) = client.attach(sending_to(Some("/queues/jobs")));
        while client.flow_of(publisher).link_credit != Some(0) {}

        let consumer = client.consume("/queues/jobs", 1);
        let id = client.receive(consumer).id;
        client.settle(id, id, ACCEPTED);
        client.close();

        assert_eq!(broker.connect().ready("jobs"), 0);
    });
}
