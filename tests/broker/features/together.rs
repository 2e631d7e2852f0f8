//! Features at their edges, where one meets another or a queue comes to its end.

use super::kit::*;

fn full_morgue(client: &mut Client) {
    let limit = [("x-max-length", 1.into()), ("x-overflow", text("reject-publish"))];
    client.call(queue_with(MORGUE, limit));
    client.put(MORGUE, &["old"]);
}

/// Rejects all of `jobs`, with nothing waited for afterwards.
fn reject_all(client: &mut Client, count: u64) {
    client.publish_confirmed(numbered("jobs", 0..count).map(|(_, job)| job));
    client.call(consume_as("worker", "jobs"));
    (0..count).for_each(|_| drop(client.delivery()));
    client.send(basic::Nack { multiple: true, ..nack(count, false) });
}

#[test]
fn dead_letters_outlive_their_queue_however_it_ends() {
    type End = fn(Client);
    let endings: [(bool, bool, End); 3] = [
        (false, false, |mut client| {
            client.call(cancel("worker"));
            client.call(delete_queue("jobs"));
        }),
        (true, false, |mut client| client.close_channel()),
        (false, true, Client::close),
    ];
    for (auto_delete, exclusive, end) in endings {
        on_leveret(|broker| {
            let mut client = broker.connect();
            client.declare_with_morgue(queue::Declare {
                auto_delete,
                exclusive,
                ..durable_queue("jobs")
            });
            reject_all(&mut client, 3000);

            end(client);

            broker.connect().await_ready(MORGUE, 3000);
            eventually("the queue is gone", || !broker.connect().has_queue("jobs"));
        });
    }
}

#[test]
fn full_target_delays_no_delete_and_still_gets_its_letters() {
    on_leveret(|broker| {
        let mut client = broker.connect();
        full_morgue(&mut client);
        client.call(queue_with("jobs", dead_letters_to(MORGUE)));
        client.put("jobs", &["a", "b"]);
        (0..2).for_each(|_| client.discard_next("jobs"));

        client.call(delete_queue("jobs"));

        client.call(consume_no_ack(MORGUE));
        assert_eq!(client.deliveries(3), ["old", "a", "b"]);
    });
}

#[test]
fn letter_that_could_never_fit_is_dropped_and_holds_up_no_other() {
    on_leveret(|broker| {
        let mut client = broker.connect();
        let limit = [("x-max-length-bytes", 4.into()), ("x-overflow", text("reject-publish"))];
        client.call(queue_with(MORGUE, limit));
        client.call(queue_with("jobs", dead_letters_to(MORGUE)));
        client.put("jobs", &["too long", "fits"]);

        (0..2).for_each(|_| client.discard_next("jobs"));

        assert_eq!(client.await_message(MORGUE).text(), "fits");
        assert_eq!(broker.metric("leveret_dead_letters_dropped_total").iter().sum::<u64>(), 1);
    });
}

#[test]
fn dropped_heads_that_wait_for_room_stay_dead_across_kills() {
    on_leveret_with(SMALL_LOG, |broker| {
        let mut client = broker.connect();
        full_morgue(&mut client);
        let limit = [("x-max-length", 1.into())];
        client.call(queue_with("jobs", dead_letters_to(MORGUE).into_iter().chain(limit)));
        client.put("jobs", &["a", "b", "c"]);
        assert_eq!(client.drain("jobs"), ["c"]);
        client.close();

        let mut client = crash(broker);

        assert_eq!(client.ready("jobs"), 0);
        client.call(consume_no_ack(MORGUE));
        assert_eq!(client.deliveries(3), ["old", "a", "b"]);
    });
}

#[test]
fn dead_letter_that_comes_back_is_no_duplicate() {
    on_leveret(|broker| {
        let mut client = broker.connect();
        let (unique, ttl) = (("x-message-deduplication", true.into()), ("x-message-ttl", 1.into()));
        client.call(queue_with("jobs", dead_letters_to("wait").into_iter().chain([unique])));
        client.call(queue_with("wait", dead_letters_to("jobs").into_iter().chain([ttl])));
        client.publish_confirmed([to_queue("jobs", "a").id(1)]);

        client.discard_next("jobs");

        assert_eq!(client.await_message("jobs").deaths(), ["wait expired 1", "jobs rejected 1"]);
    });
}

#[test]
fn queue_with_a_message_that_waits_for_a_retry_is_not_empty() {
    on_leveret(|broker| {
        let mut client = broker.connect();
        let retry = [("x-delayed-retry-type", text("all")), ("x-delayed-retry-min", HOUR.into())];
        client.call(queue_with("jobs", retry));
        client.put("jobs", &["a"]);
        let tag = client.fetch("jobs").delivery_tag;
        client.send(requeue(tag));

        let delete = queue::Delete { if_empty: true, ..delete_queue("jobs") };
        assert_eq!(client.refusal(delete), Closed::Channel(406));
    });
}
