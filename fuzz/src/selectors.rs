//! Any text is a selector or is refused at a place within it, and none is both true and false.

use arbitrary::Unstructured;
use leveret::message::Selector;
use leveret::message::amqp10::{Sections, Stamp};

use crate::values;

const TOKENS: &str = "a n x \"x-cc\" JMSType JMSPriority JMSTimestamp JMSXGroupID 'a' '%_' '\\' 0 2 \
    9223372036854775807 1e308 TRUE NULL AND OR NOT BETWEEN IN LIKE ESCAPE IS = <> < >= + - * / ( ) ,";

pub fn run(input: &[u8]) {
    let (text, rest) =
        input.split_at(input.iter().position(|byte| *byte == 0).unwrap_or(input.len()));
    let payload = values::message(&mut Unstructured::new(rest)).unwrap_or_default();
    let sections = Sections::parse(&payload, 8).or_else(|_| Sections::parse(&[], 8));
    let message = sections.expect("no sections make a message").to_message(Stamp::default());
    let tokens: Vec<_> = TOKENS.split(' ').collect();
    let words: Vec<_> = text.iter().map(|byte| tokens[usize::from(*byte) % tokens.len()]).collect();

    for text in [String::from_utf8_lossy(text).into(), words.join(" ")] {
        match (Selector::parse(&text), Selector::parse(&format!("NOT ({text})"))) {
            (Err(bad), _) => assert!((1..=text.chars().count() + 1).contains(&bad.position)),
            (Ok(Some(it)), Ok(Some(opposite))) => {
                assert!(!(it.matches(&message) && opposite.matches(&message)))
            }
            _ => {}
        }
    }
}
