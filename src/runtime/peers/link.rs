//! One link: its framing, and the heartbeats that say whether the other node is alive.

use std::io;
use std::time::Duration;

use bytes::{Buf, Bytes, BytesMut};
use tokio::io::{AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt, BufWriter};
use tokio::sync::mpsc;
use tokio::time::{MissedTickBehavior, interval, timeout};

use super::{Inquiry, Link, Peers};
use crate::base::{NodeId, ShardId};
use crate::cluster::PeerEvent;
use crate::front::Shortage;
use crate::runtime::Shared;
use crate::runtime::mailbox::Envelope;

/// On the wire: its kind, its label, the length of its bytes, and those.
#[derive(Debug)]
pub struct Outgoing {
    kind: u8,
    label: u32,
    bytes: Vec<u8>,
}

/// Labelled with a shortage, a lot, and a ticket.
const HEARTBEAT: u8 = 0;
const PACKET: u8 = 1;
const QUESTION: u8 = 2;
const ANSWER: u8 = 3;
const HEADER_LEN: usize = 13;
const SHORTAGES: [Option<Shortage>; 3] = [None, Some(Shortage::Memory), Some(Shortage::Disk)];

const HEARTBEAT_INTERVAL: Duration = Duration::from_millis(100);
const SILENCE_MAX: Duration = Duration::from_secs(1);
const BUFFER_LEN: usize = 64 << 10;

impl Outgoing {
    pub fn packet(lot: u16, bytes: Vec<u8>) -> Self {
        Self { kind: PACKET, label: lot.into(), bytes }
    }

    pub fn question(ticket: u32, bytes: Vec<u8>) -> Self {
        Self { kind: QUESTION, label: ticket, bytes }
    }

    pub fn answer(ticket: u32, bytes: Vec<u8>) -> Self {
        Self { kind: ANSWER, label: ticket, bytes }
    }
}

/// Returns when the link is down.
pub async fn run(
    stream: impl AsyncRead + AsyncWrite,
    node: NodeId,
    peers: &Peers,
    shared: &Shared,
) {
    let ((reader, writer), (outgoing, to_write)) =
        (tokio::io::split(stream), mpsc::unbounded_channel());
    let (number, address) = {
        let mut state = peers.state();
        state.links_made += 1;
        let (number, shortage, askers) = (state.links_made, None, Default::default());
        state.links.insert(node, Link { number, outgoing, shortage, askers });
        (number, state.members.get(&node).map(|address| address.to_string()))
    };
    tracing::info!(node = node.0, address, "a peer is in reach");
    shared.send_to_all(|| Envelope::Peer(PeerEvent::Up(node, number)));
    let ended = tokio::select! {
        ended = read_all(reader, node, peers, shared) => ended,
        ended = write_all(writer, to_write, peers) => ended,
    };
    let reason = ended.err().map(|error| error.to_string());
    tracing::warn!(node = node.0, address, reason, "a peer is out of reach");
    peers.state().links.remove(&node);
    shared.send_to_all(|| Envelope::Peer(PeerEvent::Down(node)));
}

async fn read_all(
    mut reader: impl AsyncRead + Unpin,
    node: NodeId,
    peers: &Peers,
    shared: &Shared,
) -> io::Result<()> {
    let mut input = BytesMut::new();
    loop {
        while let Some((kind, label, bytes)) = take_frame(&mut input) {
            if kind == PACKET {
                let shard = ShardId((label as usize % shared.mailboxes.len()) as u16);
                shared.send(shard, Envelope::Peer(PeerEvent::Packet(node, bytes)));
            } else if let Some(link) = peers.state().links.get_mut(&node) {
                hear(link, kind, label, bytes, peers);
            }
        }
        input.reserve(BUFFER_LEN);
        let silence = |_| io::Error::other(format!("it has been silent for {SILENCE_MAX:?}"));
        match timeout(SILENCE_MAX, reader.read_buf(&mut input)).await.map_err(silence)? {
            Ok(1..) => {}
            // A process that exits says no farewell in TLS.
            Err(error) if error.kind() != io::ErrorKind::UnexpectedEof => return Err(error),
            _ => return Ok(()),
        }
    }
}

fn take_frame(input: &mut BytesMut) -> Option<(u8, u32, Bytes)> {
    let mut header = input.get(..HEADER_LEN)?;
    let (kind, label, len) = (header.get_u8(), header.get_u32(), header.get_u64() as usize);
    (input.len() - HEADER_LEN >= len).then(|| {
        input.advance(HEADER_LEN);
        (kind, label, input.split_to(len).freeze())
    })
}

fn hear(link: &mut Link, kind: u8, label: u32, bytes: Bytes, peers: &Peers) {
    match kind {
        HEARTBEAT => link.shortage = SHORTAGES.get(label as usize).copied().flatten(),
        QUESTION => {
            let outgoing = link.outgoing.clone();
            peers.inquiries.send(Inquiry { question: bytes, ticket: label, outgoing }).ok();
        }
        ANSWER => _ = link.askers.try_remove(label as usize).map(|asker| asker.send(bytes)),
        _ => {}
    }
}

async fn write_all(
    writer: impl AsyncWrite + Unpin,
    mut to_write: mpsc::UnboundedReceiver<Outgoing>,
    peers: &Peers,
) -> io::Result<()> {
    let (mut writer, mut heartbeats) =
        (BufWriter::with_capacity(BUFFER_LEN, writer), interval(HEARTBEAT_INTERVAL));
    heartbeats.set_missed_tick_behavior(MissedTickBehavior::Delay);
    loop {
        let Outgoing { kind, label, bytes } = tokio::select! {
            Some(outgoing) = to_write.recv() => outgoing,
            _ = heartbeats.tick() => {
                let own = peers.state().own_shortage;
                let label = SHORTAGES.iter().position(|it| *it == own).unwrap_or(0) as u32;
                Outgoing { kind: HEARTBEAT, label, bytes: Vec::new() }
            }
        };
        writer.write_u8(kind).await?;
        writer.write_u32(label).await?;
        writer.write_u64(bytes.len() as u64).await?;
        writer.write_all(&bytes).await?;
        if to_write.is_empty() {
            writer.flush().await?;
        }
    }
}
