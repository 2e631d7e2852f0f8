//! Whatever is taken for an AMQP 1.0 message converts to a sound one of 0-9-1, and back.

use arbitrary::Unstructured;
use leveret::message::amqp10::{History, Sections, Stamp};
use leveret::message::{Message, Properties};

use crate::values;

const DEPTH_MAX: usize = 4;

pub fn run(input: &[u8]) {
    check(input);
    values::message(&mut Unstructured::new(input)).iter().for_each(|payload| check(payload));
}

fn check(payload: &[u8]) {
    let Ok(sections) = Sections::parse(payload, DEPTH_MAX) else { return };
    let message = sections.to_message(Stamp { key: "key", now_millis: 1, ..Stamp::default() });
    let shown = message.shown();
    let properties = Properties::parse(shown.parts().properties).expect("they parse");
    assert!(properties.envelope().is_none() && shown.body() == message.body());
    assert_eq!(properties.headers().check(DEPTH_MAX), Ok(()));

    let [own, converted] = [&message, &shown].map(sent);
    assert!(own.ends_with(sections.sealed) && payload.ends_with(sections.sealed));
    for payload in [own, converted] {
        let again = Sections::parse(&payload, DEPTH_MAX).expect("what is sent is well formed");
        assert!(again.to_message(Stamp::default()).body() == message.body());
    }
}

fn sent(message: &Message) -> Vec<u8> {
    let mut payload = Vec::new();
    let rest = message.write_amqp10(History { redelivered: true, offset: Some(1) }, &mut payload);
    [&payload, rest].concat()
}
