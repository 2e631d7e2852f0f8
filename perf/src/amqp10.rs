//! Just enough of a client of AMQP 1.0 for a load on one link. It blocks, and shares no code with
//! the brokers that it measures.

use std::io::{Read, Write};
use std::net::{SocketAddr, TcpStream};
use std::time::Duration;

use anyhow::{Context, Result, bail, ensure};

pub struct Link {
    socket: TcpStream,
    /// Whole frames waiting to be written.
    outgoing: Vec<u8>,
    input: Vec<u8>,
    unread: std::ops::Range<usize>,
}

pub enum Event<'a> {
    /// The sender may send until its delivery count is this.
    Credit(u32),
    /// How many publishes were accepted.
    Accepted(u32),
    Delivery {
        id: u32,
        payload: &'a [u8],
    },
    Other,
}

const FLOW: u8 = 0x13;
const TRANSFER: u8 = 0x14;
const DISPOSITION: u8 = 0x15;
const ACCEPTED: &[u8] = b"\0\x53\x24\x45";
const NULL: &[u8] = b"\x40";
const ZERO: &[u8] = b"\x43";
const WINDOW: &[u8] = b"\x70\x7f\xff\xff\xff";
const PATIENCE: Duration = Duration::from_secs(20);

impl Link {
    /// Logs in as `guest`, and attaches to a queue as its receiver or as its sender.
    pub fn attach(
        broker: SocketAddr,
        queue: &str,
        receives: bool,
        presettled: bool,
    ) -> Result<Self> {
        let socket = TcpStream::connect(broker)?;
        socket.set_nodelay(true)?;
        socket.set_read_timeout(Some(PATIENCE))?;
        let outgoing = b"AMQP\x03\x01\0\0".into();
        let mut link = Self { socket, outgoing, input: vec![0; 1 << 20], unread: 0..0 };
        link.frame(1, 0x41, &[&sized(0xa3, b"PLAIN"), &sized(0xa0, b"\0guest\0guest")], &[]);
        link.flush()?;
        link.await_frame(0x44)?;

        link.outgoing.extend(b"AMQP\0\x01\0\0");
        link.frame(0, 0x10, &[&sized(0xa1, b"leveret-perf")], &[]);
        link.frame(0, 0x11, &[NULL, ZERO, WINDOW, WINDOW], &[]);
        let address = sized(0xa1, format!("/queues/{queue}").as_bytes());
        let [source, target] = [(0x28, receives), (0x29, !receives)].map(|(code, is_queue)| {
            let mut terminus = Vec::new();
            put_list(&mut terminus, code, &[if is_queue { &address } else { NULL }]);
            terminus
        });
        let (name, role, mode) = (sized(0xa1, b"load"), flag(receives), [0x50, presettled.into()]);
        link.frame(
            0,
            0x12,
            &[&name, ZERO, role, &mode, NULL, &source, &target, NULL, NULL, ZERO],
            &[],
        );
        link.flush()?;
        link.await_frame(0x12)?;
        Ok(link)
    }

    /// Returns the body, for the caller to fill in.
    pub fn publish(
        &mut self,
        id: u32,
        settled: bool,
        durable: bool,
        body_bytes: usize,
    ) -> &mut [u8] {
        let (id, [a, b, c, d]) = (uint(id), (body_bytes as u32).to_be_bytes());
        let tag = [0xa0, 4, id[1], id[2], id[3], id[4]];
        let sections =
            [0, 0x53, 0x70, 0xc0, 2, 1, flag(durable)[0], 0, 0x53, 0x75, 0xb0, a, b, c, d];
        let start = self.frame(0, TRANSFER, &[ZERO, &id, &tag, ZERO, flag(settled)], &sections);
        let body = self.outgoing.len();
        self.outgoing.resize(body + body_bytes, 0);
        self.end_frame(start);
        &mut self.outgoing[body..]
    }

    /// Every delivery takes one frame, so `received` counts both.
    pub fn grant(&mut self, received: u32, credit: u32) {
        let received = uint(received);
        self.frame(
            0,
            FLOW,
            &[&received, WINDOW, ZERO, WINDOW, ZERO, &received, &uint(credit)],
            &[],
        );
    }

    pub fn accept(&mut self, first: u32, last: u32) {
        self.frame(
            0,
            DISPOSITION,
            &[flag(true), &uint(first), &uint(last), flag(true), ACCEPTED],
            &[],
        );
    }

    pub fn flush(&mut self) -> Result<()> {
        self.socket.write_all(&self.outgoing).context("cannot write to the broker")?;
        self.outgoing.clear();
        Ok(())
    }

    /// Waits for more input.
    pub fn read(&mut self) -> Result<()> {
        self.input.copy_within(self.unread.clone(), 0);
        let kept = self.unread.len();
        let added =
            self.socket.read(&mut self.input[kept..]).context("cannot read from the broker")?;
        ensure!(added > 0, "the broker dropped a connection");
        self.unread = 0..kept + added;
        Ok(())
    }

    /// The next of what has been read.
    pub fn next_event(&mut self) -> Result<Option<Event<'_>>> {
        let Some((code, mut body)) = self.next_frame()? else { return Ok(None) };
        let (fields, payload) = (take(&mut body).context("a malformed frame")?, body);
        let mut fields = fields.get(1..).unwrap_or_default();
        let mut numbers = std::iter::from_fn(|| take_number(&mut fields));
        Ok(Some(match code {
            FLOW => match (numbers.nth(5).flatten(), numbers.next().flatten()) {
                (Some(count), Some(credit)) => Event::Credit(count.wrapping_add(credit)),
                _ => Event::Other,
            },
            TRANSFER => Event::Delivery {
                id: numbers.nth(1).flatten().context("a delivery without an id")?,
                payload,
            },
            DISPOSITION => {
                let first = numbers.nth(1).flatten().context("a disposition without an id")?;
                let count = numbers.next().flatten().unwrap_or(first).wrapping_sub(first) + 1;
                numbers.next();
                ensure!(fields.starts_with(&ACCEPTED[..3]), "a publish was not accepted");
                Event::Accepted(count)
            }
            _ => Event::Other,
        }))
    }

    fn await_frame(&mut self, wanted: u8) -> Result<()> {
        loop {
            match self.next_frame()? {
                Some((code, _)) if code == wanted => return Ok(()),
                Some(_) => {}
                None => self.read()?,
            }
        }
    }

    /// Its descriptor, and what follows that. A protocol header is passed over like an empty frame.
    fn next_frame(&mut self) -> Result<Option<(u8, &[u8])>> {
        let input = &self.input[self.unread.clone()];
        let size = match input.first_chunk() {
            Some(b"AMQP") => 8,
            size => size.map_or(8, |size| u32::from_be_bytes(*size).max(8) as usize),
        };
        let Some(frame) = input.get(..size) else { return Ok(None) };
        self.unread.start += size;
        match &frame[8..] {
            [0, 0x53, 0x16..=0x18, why @ ..] => {
                bail!("the broker ended the link: {}", why.escape_ascii())
            }
            [0, 0x53, code, body @ ..] => Ok(Some((*code, body))),
            _ => Ok(Some((0, NULL))),
        }
    }

    /// Returns where it starts.
    fn frame(&mut self, kind: u8, code: u8, fields: &[&[u8]], payload: &[u8]) -> usize {
        let start = self.outgoing.len();
        self.outgoing.extend([0, 0, 0, 0, 2, kind, 0, 0]);
        put_list(&mut self.outgoing, code, fields);
        self.outgoing.extend(payload);
        self.end_frame(start);
        start
    }

    fn end_frame(&mut self, start: usize) {
        let size = (self.outgoing.len() - start) as u32;
        self.outgoing[start..start + 4].copy_from_slice(&size.to_be_bytes());
    }
}

fn put_list(out: &mut Vec<u8>, code: u8, fields: &[&[u8]]) {
    let size = 1 + fields.iter().map(|field| field.len()).sum::<usize>();
    out.extend([0, 0x53, code, 0xc0, size as u8, fields.len() as u8]);
    fields.iter().for_each(|field| out.extend_from_slice(field));
}

fn sized(format: u8, bytes: &[u8]) -> Vec<u8> {
    [&[format, bytes.len() as u8], bytes].concat()
}

fn uint(number: u32) -> [u8; 5] {
    let [a, b, c, d] = number.to_be_bytes();
    [0x70, a, b, c, d]
}

fn flag(flag: bool) -> &'static [u8] {
    if flag { b"\x41" } else { b"\x42" }
}

/// Takes a value off the front, and gives its bytes. Those of a list begin with one byte of count.
fn take<'a>(input: &mut &'a [u8]) -> Option<&'a [u8]> {
    let format = *input.split_off_first()?;
    let len = match format >> 4 {
        0x4 => 0,
        width @ 0x5..=0x9 => 1 << (width - 5),
        0xa | 0xc | 0xe => (*input.split_off_first()?).into(),
        _ => u32::from_be_bytes(input.split_off(..4)?.try_into().ok()?) as usize,
    };
    input.split_off(..len)?.get(if format == 0xd0 { 3 } else { 0 }..)
}

/// Takes a field off the front, and gives `Some(None)` for a null.
fn take_number(fields: &mut &[u8]) -> Option<Option<u32>> {
    let (is_null, bytes) = (fields.starts_with(NULL), take(fields)?);
    Some((!is_null).then(|| bytes.iter().fold(0, |high, low| high << 8 | u32::from(*low))))
}
