//! Frames that are unusual, malformed or out of place.

use crate::support::wire::{BODY, HEADER, HEARTBEAT, METHOD, NO_PROPERTIES};
use crate::support::*;

/// Sends `frames` on a new connection and returns how that was closed. Nothing of them may reach
/// the queue `inbox`, and its consumer on another connection must carry on.
#[track_caller]
fn answer_to(broker: &Endpoint, frames: &[Vec<u8>]) -> Closed {
    let mut bystander = broker.connect();
    bystander.call(transient_queue("inbox"));
    bystander.call(consume_no_ack("inbox"));

    let mut offender = broker.connect();
    offender.send_bytes(&frames.concat());
    let closed = offender.closed();

    bystander.publish(to_queue("inbox", "still here"));
    assert_eq!(bystander.deliveries(1), ["still here"]);
    bystander.close();
    closed
}

fn publish() -> Vec<u8> {
    wire::method(1, to_queue("inbox", "").method)
}

fn header(body_size: usize) -> Vec<u8> {
    wire::header(1, body_size, NO_PROPERTIES)
}

fn body(bytes: &[u8]) -> Vec<u8> {
    wire::frame(BODY, 1, bytes)
}

#[test]
fn bad_frame_end_gets_501() {
    on_any_broker(|broker| {
        let mut frame = wire::method(1, prefetch(1));
        *frame.last_mut().unwrap() = 0;
        assert_eq!(answer_to(broker, &[frame]), Closed::Connection(501));
    });
}

#[test]
fn unknown_frame_type_gets_501() {
    on_any_broker(|broker| {
        assert_eq!(answer_to(broker, &[wire::frame(9, 1, b"what")]), Closed::Connection(501));
    });
}

#[test]
fn truncated_arguments_get_501() {
    on_any_broker(|broker| {
        let payload = wire::method_payload(transient_queue("cut-short"));
        let frame = wire::frame(METHOD, 1, &payload[..10]);
        assert_eq!(answer_to(broker, &[frame]), Closed::Connection(501));
    });
}

#[test]
fn frame_over_frame_max_gets_501() {
    on_any_broker(|broker| {
        let oversized = vec![0; 129 * KIB];
        let frames = [publish(), header(oversized.len()), body(&oversized)];
        assert_eq!(answer_to(broker, &frames), Closed::Connection(501));
    });
}

#[test]
fn content_interrupted_on_its_channel_gets_505() {
    on_any_broker(|broker| {
        for frames in [
            &[publish(), wire::method(1, prefetch(1))][..],
            &[publish(), body(b"early")],
            &[publish(), header(4), header(4)],
            &[publish(), header(4), body(b"ha"), publish()],
        ] {
            assert_eq!(answer_to(broker, frames), Closed::Connection(505));
        }
    });
}

#[test]
fn content_without_a_publish_gets_505() {
    on_any_broker(|broker| {
        for stray in [header(0), body(b"stray")] {
            assert_eq!(answer_to(broker, &[stray]), Closed::Connection(505));
        }
    });
}

#[test]
fn header_of_another_class_gets_505() {
    on_any_broker(|broker| {
        let of_class_queue = wire::frame(HEADER, 1, &[&[0, 50][..], &[0; 12]].concat());
        assert_eq!(answer_to(broker, &[publish(), of_class_queue]), Closed::Connection(505));
    });
}

#[test]
fn heartbeat_on_a_channel_gets_505() {
    on_any_broker(|broker| {
        assert_eq!(answer_to(broker, &[wire::frame(HEARTBEAT, 1, &[])]), Closed::Connection(505));
    });
}

#[test]
fn channel_in_the_wrong_state_gets_504() {
    on_any_broker(|broker| {
        let unopened = wire::method(2, prefetch(1));
        let opened_twice = wire::method(1, channel::Open {});
        let on_channel_zero = wire::method(0, prefetch(1));
        for frame in [unopened, opened_twice, on_channel_zero] {
            assert_eq!(answer_to(broker, &[frame]), Closed::Connection(504));
        }
    });
}

#[test]
fn body_longer_than_declared_is_refused_at_once() {
    on_leveret(|broker| {
        let closed = answer_to(broker, &[publish(), header(2), body(b"too long")]);
        assert!(matches!(closed, Closed::Connection(501 | 505)), "{closed:?}");
    });
}

#[test]
fn unknown_method_is_refused_with_a_reason() {
    on_leveret(|broker| {
        let closed = answer_to(broker, &[wire::frame(METHOD, 1, &[0, 60, 0, 250])]);
        assert!(matches!(closed, Closed::Connection(501 | 503 | 540)), "{closed:?}");
    });
}

#[test]
fn truncated_properties_never_reach_a_consumer() {
    on_any_broker(|broker| {
        let content_type_cut_short = wire::header(1, 0, b"\x80\x00\x09text");
        let closed = answer_to(broker, &[publish(), content_type_cut_short]);
        assert!(matches!(closed, Closed::Connection(_)), "{closed:?}");
    });
}

#[test]
fn frames_may_arrive_a_byte_at_a_time() {
    on_any_broker(|broker| {
        let mut client = broker.connect();
        client.call(transient_queue("inbox"));

        for byte in [publish(), header(6), body(b"slo"), body(b"wly")].concat() {
            client.send_bytes(&[byte]);
        }

        assert_eq!(client.drain("inbox"), ["slowly"]);
    });
}

#[test]
fn content_may_interleave_with_other_channels_and_heartbeats() {
    on_any_broker(|broker| {
        let mut client = broker.connect();
        client.call(transient_queue("one"));
        client.open_channel(2).call(transient_queue("two"));
        let one = to_queue("one", "first").frames(1, client.frame_max);
        let two = to_queue("two", "second").frames(2, client.frame_max);

        for (one, two) in one.into_iter().zip(two) {
            client.send_bytes(&[one, wire::frame(HEARTBEAT, 0, &[]), two].concat());
        }

        assert_eq!(client.on(1).drain("one"), ["first"]);
        assert_eq!(client.on(2).drain("two"), ["second"]);
    });
}

#[test]
fn deliveries_are_cut_to_the_consumers_frame_max() {
    on_any_broker(|broker| {
        broker.fill("big", [numbered_body(1, 300 * KIB)]);
        let mut client =
            broker.log_in(Login { frame_max: Some(8192), ..Login::default() }).unwrap();

        client.call(consume("big"));

        // The client checks the size of every frame that it reads.
        assert_eq!(number_of(&client.delivery().body), 1);
    });
}

#[test]
fn randomly_damaged_conversations_disturb_nobody_else() {
    on_leveret(|broker| {
        broker.fill("safe", ["untouched"]);
        let arguments = table([("x-match", text("any")), ("colour", texts(&["red"]))]);
        let message = to("amq.headers", "", "body").headers(arguments.clone()).persistent();
        let conversation = [
            wire::method(1, transient_queue("inbox")),
            wire::method(1, queue::Bind { arguments, ..bind("amq.headers", "", "inbox") }),
            wire::method(1, consume("inbox")),
            message.frames(1, 4096).concat(),
            wire::method(1, ack(1)),
        ];

        let mut random = fastrand::Rng::with_seed(1);
        for _ in 0..300 {
            let mut bytes = conversation.concat();
            let at = random.usize(..bytes.len());
            bytes[at] = random.u8(..);
            broker.connect().send_bytes(&bytes);
        }

        assert_eq!(broker.connect().drain("safe"), ["untouched"]);
    });
}

#[test]
fn zero_byte_in_a_name_that_would_be_echoed_is_refused() {
    on_leveret(|broker| {
        broker.fill("jobs", NOTHING);
        for (frame, closed) in [
            (wire::method(1, purge("a~b")), Closed::Channel(404)),
            (wire::method(1, durable_queue("a~b")), Closed::Connection(501)),
            (wire::method(1, consume_as("a~b", "jobs")), Closed::Connection(501)),
            (wire::method(1, cancel("a~b")), Closed::Connection(501)),
        ] {
            let frame = frame.into_iter().map(|byte| if byte == b'~' { 0 } else { byte });
            let mut client = broker.connect();
            client.send_bytes(&frame.collect::<Vec<_>>());
            assert_eq!(client.closed(), closed);
        }
    });
}
