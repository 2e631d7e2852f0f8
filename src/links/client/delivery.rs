//! From a delivery's frames to a message.

use bytes::Bytes;

use super::{Client, Event, Failure, MAIN, MALFORMED};
use crate::amqp091::frame::{ContentHeader, Frame, FrameType, whole_content};
use crate::config::MESSAGE_SIZE_MAX;
use crate::front::ReadBuffers;
use crate::message::{Message, Parts, Properties, Reader, Traits};

#[derive(Debug)]
pub struct Delivery {
    pub tag: u64,
    pub redelivered: bool,
    pub message: Message,
}

/// A delivery that did not come in one piece: its route, then its properties, then its body.
#[derive(Debug)]
pub(super) struct Pieces {
    tag: u64,
    redelivered: bool,
    bytes: Vec<u8>,
    route_len: usize,
    /// The length of its properties and of the whole, once its header has come.
    lens: Option<(usize, usize)>,
}

impl Client {
    /// A message whose frames all lie in `rest` is taken from there without a copy.
    pub(super) fn begin_delivery(
        &mut self,
        mut arguments: Reader<'_>,
        (input, rest): (&Bytes, &mut &[u8]),
        frame_max: usize,
        buffers: &ReadBuffers,
    ) -> Result<Option<Event>, Failure> {
        let (tag, redelivered, route) = read_method(&mut arguments).ok_or(MALFORMED)?;
        let Some((header, body)) = whole_content(rest, MAIN, frame_max) else {
            let (bytes, route_len) = (route.to_vec(), route.len());
            self.pieces = Some(Pieces { tag, redelivered, bytes, route_len, lens: None });
            return Ok(None);
        };
        let parts = Parts { traits: Traits::default(), route, properties: check(header)?, body };
        let message = buffers.message(input, parts);
        Ok(Some(Event::Delivered(Delivery { tag, redelivered, message })))
    }

    pub(super) fn add_piece(&mut self, frame: Frame<'_>) -> Result<Option<Event>, Failure> {
        let mut pieces = self.pieces.take().filter(|_| frame.channel == MAIN).ok_or(MALFORMED)?;
        let (properties_len, len) = match (pieces.lens, frame.kind) {
            (None, FrameType::Header) => {
                let header = ContentHeader::parse(frame.payload)?;
                pieces.bytes.extend_from_slice(check(header)?);
                (header.properties.len(), pieces.bytes.len() + header.body_size as usize)
            }
            (Some(lens), FrameType::Body) if pieces.bytes.len() + frame.payload.len() <= lens.1 => {
                pieces.bytes.extend_from_slice(frame.payload);
                lens
            }
            _ => return Err(MALFORMED.into()),
        };
        if pieces.bytes.len() < len {
            self.pieces = Some(Pieces { lens: Some((properties_len, len)), ..pieces });
            return Ok(None);
        }
        let Pieces { tag, redelivered, bytes, route_len, .. } = pieces;
        let message = Message::joined(bytes, route_len, properties_len, Traits::default());
        Ok(Some(Event::Delivered(Delivery { tag, redelivered, message })))
    }
}

fn read_method<'a>(arguments: &mut Reader<'a>) -> Option<(u64, bool, &'a [u8])> {
    arguments.short()?;
    let (tag, redelivered, start) = (arguments.u64()?, arguments.u8()? & 1 != 0, *arguments);
    arguments.short().and(arguments.short())?;
    Some((tag, redelivered, arguments.since(start)))
}

/// Returns the properties. The rest is for the target to judge.
fn check(header: ContentHeader<'_>) -> Result<&[u8], Failure> {
    match Properties::parse(header.properties) {
        _ if header.body_size > MESSAGE_SIZE_MAX as u64 => Err("a message is too large".into()),
        Some(_) => Ok(header.properties),
        None => Err(MALFORMED.into()),
    }
}
