//! Well-formed methods with arbitrary arguments. Names come from short lists, so that they meet.

use arbitrary::{Result, Unstructured};
use leveret::amqp091::frame::{BASIC_PUBLISH, MethodId};

use crate::rig::wire::{self, long, short};

/// Each method that a client may send, with a letter of `field` for each argument.
const METHODS: [(MethodId, &str); 32] = [
    ((10, 11), "tmlk"),
    ((10, 31), "hwh"),
    ((10, 40), "vkb"),
    ((10, 50), "0k00"),
    ((10, 51), ""),
    ((20, 10), "k"),
    ((20, 20), "b"),
    ((20, 40), "0k00"),
    ((20, 41), ""),
    ((30, 10), "kb"),
    ((40, 10), "0eybt"),
    ((40, 20), "0eb"),
    ((40, 30), "0eekbt"),
    ((40, 40), "0eekbt"),
    ((50, 10), "0qbQ"),
    ((50, 20), "0qekbt"),
    ((50, 30), "0qb"),
    ((50, 40), "0qb"),
    ((50, 50), "0qekt"),
    ((60, 10), "00hb"),
    ((60, 20), "0qkbt"),
    ((60, 30), "kb"),
    ((60, 70), "0qb"),
    ((60, 80), "db"),
    ((60, 90), "db"),
    ((60, 100), "b"),
    ((60, 110), "b"),
    ((60, 120), "db"),
    ((85, 10), "b"),
    ((90, 10), ""),
    ((90, 20), ""),
    ((90, 30), ""),
];

/// The properties, in the order of their flags.
const PROPERTIES: &str = "kkHpbkqnkdkukk";

/// In each list, a space ends a word.
const QUEUES: &str = "a b c d  amq.rabbitmq.reply-to";
const EXCHANGES: &str = " x y amq.direct amq.fanout amq.topic amq.headers";
const KEYS: &str = "a b c d  1 a.b * # a.# #.*.#";
const TYPES: &str =
    "direct fanout topic headers x-consistent-hash x-modulus-hash x-delayed-message";
const MEMBERS: &str = "a b  count queue reason exchange routing-keys time rejected expired";

/// A table's keys, each with the texts that suit it or else with a type letter.
type Vocabulary = &'static [(&'static str, &'static str)];

const QUEUE_ARGUMENTS: Vocabulary = &[
    ("x-queue-type", "quorum stream classic"),
    ("x-message-ttl", "l"),
    ("x-expires", "l"),
    ("x-dead-letter-exchange", EXCHANGES),
    ("x-dead-letter-routing-key", KEYS),
    ("x-max-length", "l"),
    ("x-max-length-bytes", "l"),
    ("x-overflow", "drop-head reject-publish reject-publish-dlx"),
    ("x-max-priority", "l"),
    ("x-single-active-consumer", "t"),
    ("x-delivery-limit", "l"),
    ("x-delayed-retry-type", "all failed returned"),
    ("x-delayed-retry-min", "l"),
    ("x-delayed-retry-max", "l"),
    ("x-message-deduplication", "t"),
    ("x-cache-ttl", "l"),
    ("x-cache-size", "l"),
    ("x-message-groups", "t"),
    ("x-max-age", "1s 7D 99999999999999Y"),
    ("x-stream-max-segment-size-bytes", "l"),
];

/// For exchanges, bindings, consumers and logins.
const OTHER_ARGUMENTS: Vocabulary = &[
    ("a", KEYS),
    ("x-match", "all any all-with-x any-with-x"),
    ("alternate-exchange", EXCHANGES),
    ("x-delayed-type", TYPES),
    ("hash-header", KEYS),
    ("hash-property", "message_id correlation_id timestamp"),
    ("x-priority", "l"),
    ("x-stream-offset", "first last next 1s"),
    ("x-stream-filter", KEYS),
    ("x-stream-match-unfiltered", "t"),
    ("LOGIN", "guest"),
    ("PASSWORD", "guest"),
];

const HEADERS: Vocabulary = &[
    ("a", KEYS),
    ("CC", "A"),
    ("BCC", "A"),
    ("x-death", "A"),
    ("x-delay", "l"),
    ("x-delivery-count", "l"),
    ("x-deduplication-header", KEYS),
    ("x-group-id", KEYS),
    ("x-stream-filter-value", KEYS),
];

/// A queue with arguments, and perhaps a consumer that a stream would take too.
pub fn subscription(input: &mut Unstructured) -> Result<Vec<u8>> {
    let name = *input.choose(&["c", "d"])?;
    let declare = wire::durable_queue_with(name, &entries(QUEUE_ARGUMENTS, input)?);
    let prefetch = wire::method(1, (60, 10), &[&[0; 5], &[input.int_in_range(1..=9)?, 0]]);
    let mut frames = vec![declare, wire::bind("amq.fanout", "", name), prefetch];
    frames.extend(input.arbitrary::<bool>()?.then(|| wire::consume(name, false)));
    Ok(frames.concat())
}

pub fn any(channel: u16, input: &mut Unstructured) -> Result<Vec<u8>> {
    let (id, letters) = *input.choose(&METHODS)?;
    let channel = if id.0 == 10 { 0 } else { channel };
    Ok(wire::method(channel, id, &[&fields(letters.chars(), input)?]))
}

/// A whole message, perhaps several times over.
pub fn publish(channel: u16, input: &mut Unstructured) -> Result<Vec<u8>> {
    let method = wire::method(channel, BASIC_PUBLISH, &[&fields("0ekb".chars(), input)?]);
    let flags = input.arbitrary::<u16>()? & !3;
    let present = PROPERTIES.chars().enumerate().filter(|(index, _)| flags << index >= 0x8000);
    let properties = fields(present.map(|(_, letter)| letter), input)?;
    let properties = [&flags.to_be_bytes()[..], &properties].concat();
    let shapes = [(1, 1), (0, 1), (1, 3), (100, 70), (3000, 8), (20_000, 2), (140_000, 1)];
    let (size, times) = *input.choose(&shapes)?;
    Ok([method, wire::content(channel, &properties, &vec![7; size])].concat().repeat(times))
}

pub fn bytes<'a>(input: &mut Unstructured<'a>) -> Result<&'a [u8]> {
    let len = input.arbitrary::<u8>()?;
    input.bytes(input.len().min(len.into()))
}

fn fields(letters: impl Iterator<Item = char>, input: &mut Unstructured) -> Result<Vec<u8>> {
    Ok(letters.map(|letter| field(letter, input)).collect::<Result<Vec<_>>>()?.concat())
}

fn field(letter: char, input: &mut Unstructured) -> Result<Vec<u8>> {
    Ok(match letter {
        '0' => vec![0, 0],
        'b' => vec![input.arbitrary()?],
        'p' => vec![2 - input.int_in_range(0..=2)?],
        'h' => (number(input)? as u16).to_be_bytes().into(),
        'w' => (number(input)? as u32).to_be_bytes().into(),
        'd' => number(input)?.to_be_bytes().into(),
        'n' => short(number(input)?.to_string()),
        'q' => short(word(QUEUES, input)?),
        'e' => short(word(EXCHANGES, input)?),
        'k' => short(word(KEYS, input)?),
        'y' => short(word(TYPES, input)?),
        'u' => short(word("guest", input)?),
        'v' => short(word("/", input)?),
        'm' => short(word("PLAIN AMQPLAIN", input)?),
        'l' if input.arbitrary()? => long(&entries(OTHER_ARGUMENTS, input)?),
        'l' => long(&word("\0guest\0guest", input)?),
        't' => long(&entries(OTHER_ARGUMENTS, input)?),
        'Q' => long(&entries(QUEUE_ARGUMENTS, input)?),
        'H' => long(&entries(HEADERS, input)?),
        _ => unreachable!("no field is written {letter:?}"),
    })
}

/// One of the list, or else any bytes, or else the longest there can be.
fn word(list: &str, input: &mut Unstructured) -> Result<Vec<u8>> {
    let index = input.choose_index(list.split(' ').count() + 2)?;
    Ok(match list.split(' ').chain(["é".repeat(127).as_str()]).nth(index) {
        Some(word) => word.into(),
        None => bytes(input)?.into(),
    })
}

/// Mostly small, or next to a power of two.
pub fn number(input: &mut Unstructured) -> Result<u64> {
    Ok(match input.arbitrary::<u8>()? {
        small @ 0..120 => u64::from(small % 40),
        power @ 120..185 => ((1u128 << (power - 120)) - 1) as u64,
        power @ 185..249 => 1 << (power - 185),
        _ => input.arbitrary()?,
    })
}

fn entries(vocabulary: Vocabulary, input: &mut Unstructured) -> Result<Vec<u8>> {
    let mut entries = Vec::new();
    for _ in 0..input.int_in_range(0..=5)? {
        let (key, suited) = *input.choose(vocabulary)?;
        entries.extend(short(key));
        entries.extend(match suited.as_bytes() {
            _ if input.arbitrary::<u8>()? >= 230 => any_value(input, 1)?,
            [letter] => value(*letter, input, 1)?,
            _ => [vec![b'S'], long(&word(suited, input)?)].concat(),
        });
    }
    Ok(entries)
}

fn any_value(input: &mut Unstructured, depth: usize) -> Result<Vec<u8>> {
    let letter = *input.choose(if depth < 80 { &b"SlFAtbBsuIifdDTxV"[..] } else { b"V" })?;
    value(letter, input, depth)
}

fn value(letter: u8, input: &mut Unstructured, depth: usize) -> Result<Vec<u8>> {
    let mut sized = |len: usize| Ok(number(input)?.to_be_bytes()[8 - len..].to_vec());
    let value = match letter {
        b'V' => Vec::new(),
        b't' | b'b' | b'B' => sized(1)?,
        b's' | b'u' => sized(2)?,
        b'I' | b'i' | b'f' => sized(4)?,
        b'D' => sized(5)?,
        b'l' | b'd' | b'T' => sized(8)?,
        b'S' | b'x' => long(&word(MEMBERS, input)?),
        _ => {
            let mut members = Vec::new();
            for _ in 0..input.int_in_range(0..=3)? {
                if letter == b'F' {
                    members.extend(short(word(MEMBERS, input)?));
                }
                members.extend(any_value(input, depth + 1)?);
            }
            long(&members)
        }
    };
    Ok([vec![letter], value].concat())
}
