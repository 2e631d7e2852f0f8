//! Clients say anything at all in AMQP 1.0 to real shards.

use std::time::Duration;

use arbitrary::{Result, Unstructured};
use leveret::amqp10::frame::{Frame, PROTOCOL_HEADER, Performative, SASL_HEADER};
use leveret::front::Shortage;
use leveret::message::amqp10::{Put, code};

use crate::methods::bytes;
use crate::rig::{Rig, wire};
use crate::values::{self, ADDRESSES, Bytes, compound, described, encoded, null, string, symbol};

const STEPS_MAX: usize = 100;
const SOURCE: u64 = 0x28;
const TARGET: u64 = 0x29;
const COORDINATOR: u64 = 0x30;
const CAPABILITIES: [&str; 7] =
    ["", "queue", "topic", "temporary-topic", "shared", "global", "rabbitmq:volatile-queue"];
const FILTERS: [&str; 4] = [
    "apache.org:selector-filter:string",
    "apache.org:no-local-filter:list",
    "rabbitmq:stream-offset-spec",
    "rabbitmq:stream-filter",
];

pub fn run(input: &[u8]) {
    let input = &mut Unstructured::new(input);
    let shards = input.int_in_range(1..=2).unwrap_or(1);
    let mut rig = Rig::start(Default::default(), shards, crate::config()).unwrap();
    let old = rig.connect();
    rig.send(old, &[wire::durable_queue("a"), wire::durable_queue("b")].concat());
    let mut peers = ["one", "two"].map(|name| connect(&mut rig, name));
    let mut unsent = Vec::new();
    for _ in 0..STEPS_MAX {
        if input.is_empty() || step(&mut rig, &mut peers, &mut unsent, input).is_err() {
            break;
        }
    }
    rig.send(peers[0], &unsent);
    rig.shards.iter_mut().for_each(|shard| shard.set_shortage(None));
    peers.into_iter().for_each(|peer| rig.hang_up(peer));
    rig.peers[1..].iter().for_each(|peer| check(&peer.received));
    crate::assert_serves_a_newcomer(&mut rig);
}

fn step(
    rig: &mut Rig,
    peers: &mut [usize; 2],
    unsent: &mut Bytes,
    input: &mut Unstructured,
) -> Result<()> {
    let choice = input.int_in_range(0..=23)?;
    if choice < 16 {
        let channel = u16::from(input.ratio(1, 8)?);
        unsent.extend(frame(0, channel, &performative(choice, input)?));
        return Ok(());
    } else if choice == 16 && !unsent.is_empty() {
        let at = unsent.len() - input.int_in_range(1..=unsent.len().min(255))?;
        unsent[at] = input.arbitrary()?;
        return Ok(());
    }
    rig.send(peers[0], &std::mem::take(unsent));
    match choice {
        17 => peers.reverse(),
        18 => rig.wait(Duration::from_millis(1 << input.int_in_range(0..=22)?)),
        19 => rig.peers[peers[0]].is_deaf ^= true,
        20 => {
            let shortage = input.arbitrary::<bool>()?.then_some(Shortage::Memory);
            rig.shards.iter_mut().for_each(|shard| shard.set_shortage(shortage));
        }
        21 => {
            // The next client stops anywhere in the handshake, and what follows goes on from there.
            rig.hang_up(peers[0]);
            let said = 6 - input.int_in_range(0..=5)?;
            *unsent = handshake(input.choose(&["one", "two"])?)[..said].concat();
            peers[0] = rig.dial();
        }
        _ => {}
    }
    Ok(())
}

fn performative(choice: u8, input: &mut Unstructured) -> Result<Bytes> {
    let small = |input: &mut Unstructured| Ok(uint(input.int_in_range(0..=3)?));
    let flag = |input: &mut Unstructured| Ok(vec![0x42 - u8::from(input.ratio(1, 3)?)]);
    let (handle, mut payload) = (small(input)?, Vec::new());
    let (code, mut fields) = match choice {
        0..=3 => (code::ATTACH, attach(handle, input)?),
        4..=6 => {
            let window = uint(*input.choose(&[1000, 0, 2])?);
            let (count, credit, drain, echo) =
                (small(input)?, small(input)?, flag(input)?, flag(input)?);
            (
                code::FLOW,
                vec![null(), window, uint(0), uint(0), handle, count, credit, null(), drain, echo],
            )
        }
        7..=10 => {
            payload = match input.int_in_range(0..=5)? {
                0 => value(described(code::DECLARE, &[])),
                1 => value(described(code::DISCHARGE, &[transaction(input)?, flag(input)?])),
                2 => {
                    let to = string(input.choose(&ADDRESSES)?);
                    let properties = [null(), null(), to, values::any(0, input)?];
                    [described(code::PROPERTIES, &properties), value(values::map(2, input)?)]
                        .concat()
                }
                _ => values::message(input)?,
            };
            let (settled, more) = (flag(input)?, vec![0x42 - u8::from(input.ratio(1, 8)?)]);
            (
                code::TRANSFER,
                vec![handle, small(input)?, null(), uint(0), settled, more, null(), state(input)?],
            )
        }
        11 | 12 => (
            code::DISPOSITION,
            vec![vec![0x41], handle, small(input)?, flag(input)?, state(input)?],
        ),
        13 => (code::DETACH, vec![handle, flag(input)?]),
        14 if input.arbitrary()? => return Ok(begin()),
        14 => (*input.choose(&[code::END, code::END, code::CLOSE, code::SASL_INIT])?, vec![]),
        _ => return Ok(bytes(input)?.into()),
    };
    if input.ratio(1, 8)? {
        let at = input.int_in_range(0..=13)?;
        fields.resize(fields.len().max(at + 1), null());
        fields[at] = values::any(3, input)?;
    }
    Ok([described(code, &fields), payload].concat())
}

fn attach(handle: Bytes, input: &mut Unstructured) -> Result<Vec<Bytes>> {
    let (is_receiver, is_durable): (bool, bool) = input.arbitrary()?;
    let address = if input.ratio(1, 8)? { null() } else { string(input.choose(&ADDRESSES)?) };
    let expiry = symbol(if is_durable { "never" } else { "link-detach" });
    let dynamic = vec![0x42 - u8::from(input.ratio(1, 8)?)];
    let mut node = vec![address, uint(is_durable.into()), expiry, uint(0), dynamic, null()];
    if is_receiver {
        let filter = [vec![0], symbol(input.choose(&FILTERS)?), values::any(1, input)?].concat();
        let filters =
            if input.arbitrary()? { compound(0xd1, &[symbol("f"), filter]) } else { null() };
        node.extend([
            symbol(input.choose(&["move", "move", "copy"])?),
            filters,
            outcome(input)?,
            null(),
        ]);
    }
    node.push(symbol(input.choose(&CAPABILITIES)?));
    let ends = match (is_receiver, input.ratio(1, 6)?) {
        (true, false) => [described(SOURCE, &node), null()],
        (true, true) => [null(), null()],
        (false, false) => [null(), described(TARGET, &node)],
        (false, true) => [null(), described(COORDINATOR, &[])],
    };
    let (role, mode) = (vec![0x42 - u8::from(is_receiver)], vec![0x50, input.int_in_range(0..=2)?]);
    Ok([string("link"), handle, role, mode, null()].into_iter().chain(ends).collect())
}

fn state(input: &mut Unstructured) -> Result<Bytes> {
    match input.ratio(1, 3)? {
        true => Ok(described(code::TRANSACTIONAL_STATE, &[transaction(input)?, outcome(input)?])),
        false => outcome(input),
    }
}

fn outcome(input: &mut Unstructured) -> Result<Bytes> {
    Ok(match input.int_in_range(code::RECEIVED..=code::MODIFIED)? {
        code::RECEIVED => null(),
        code::MODIFIED => described(code::MODIFIED, &[vec![0x41], null(), values::map(0, input)?]),
        other => described(other, &[]),
    })
}

/// One of the first that the first session declares.
fn transaction(input: &mut Unstructured) -> Result<Bytes> {
    let id = [0, 1, 0, 0, 0, 0, 0, input.int_in_range(1..=2)?];
    Ok(encoded(|out| out.binary(&id)))
}

fn connect(rig: &mut Rig, name: &str) -> usize {
    let peer = rig.dial();
    rig.send(peer, &handshake(name).concat());
    assert!(rig.is_open(peer));
    peer
}

fn handshake(name: &str) -> [Bytes; 6] {
    let mut open = vec![null(); 9];
    (open[0], open[2], open[8]) =
        (string(name), uint(4096), symbol("sole-connection-for-container"));
    [
        SASL_HEADER.into(),
        frame(1, 0, &described(code::SASL_INIT, &[symbol("ANONYMOUS")])),
        PROTOCOL_HEADER.into(),
        frame(0, 0, &described(code::OPEN, &open)),
        frame(0, 0, &begin()),
        frame(0, 1, &begin()),
    ]
}

fn begin() -> Bytes {
    described(code::BEGIN, &[null(), uint(0), uint(1000), uint(1000)])
}

fn frame(kind: u8, channel: u16, body: &[u8]) -> Bytes {
    [&(8 + body.len() as u32).to_be_bytes()[..], &[2, kind], &channel.to_be_bytes(), body].concat()
}

fn uint(number: u32) -> Bytes {
    encoded(|out| out.uint(number))
}

fn value(body: Bytes) -> Bytes {
    encoded(|out| out.descriptor(code::VALUE).raw(&body))
}

/// The broker has written only headers and whole frames that are well formed.
fn check(mut received: &[u8]) {
    while received.starts_with(SASL_HEADER) || received.starts_with(PROTOCOL_HEADER) {
        received = &received[SASL_HEADER.len()..];
        while !received.starts_with(b"AMQP")
            && let Some(Frame { body, .. }) = Frame::read(&mut received, usize::MAX).unwrap()
        {
            assert!(body.is_empty() || Performative::read(body).unwrap().list.is_list());
        }
        assert!(received.is_empty() || received.starts_with(b"AMQP"));
    }
}
