//! A link's side of a socket, or of a pipe to a connection of this broker. It only holds bytes.

use crate::amqp091::frame::Frame;
use crate::base::{ChannelId, Time};
use crate::front::{
    Connection, ConnectionReport, Context, Input, Output, Profile, Run, Security, Socket,
};
use crate::mail::Notice;

#[derive(Debug)]
pub struct Wire {
    /// The link to stir when something happens.
    link: usize,
    pub(super) input: Input,
    pub(super) output: Output,
    /// The link has yet to look at the input.
    pub(super) has_news: bool,
    /// Bytes since the link last looked.
    pub(super) sent: usize,
    pub(super) is_closed: bool,
}

impl Wire {
    pub(super) fn new(link: usize, frame_max: usize) -> Self {
        let (input, output) = (Input::default(), Output::new(frame_max));
        Self { link, input, output, has_news: false, sent: 0, is_closed: false }
    }
}

/// The link keeps its clocks and ends it, and no mail is addressed to it.
impl Connection for Wire {
    fn socket(&self) -> Socket {
        match (self.is_closed, self.has_news) {
            (true, _) => Socket::Close,
            (_, true) => Socket::Wait,
            _ => Socket::Read,
        }
    }

    fn output(&self) -> &Output {
        &self.output
    }

    fn read(&mut self, cx: &mut Context, read: &mut dyn FnMut(&mut [u8]) -> usize) {
        if self.input.fill(&mut cx.buffers, Frame::size, read) > 0 {
            self.has_news = true;
            cx.stirred_links.insert(self.link);
        }
    }

    fn wrote(&mut self, len: usize, cx: &mut Context) {
        self.output.advance(len);
        self.sent = self.sent.saturating_add(len);
        if self.output.is_empty() {
            cx.stirred_links.insert(self.link);
        }
    }

    fn vanish(&mut self, cx: &mut Context) {
        cx.stirred_links.insert(self.link);
    }

    fn is_stalled(&self) -> bool {
        false
    }

    fn resume(&mut self, _: &mut Context) -> bool {
        false
    }

    fn end_turn(&mut self, _: &mut Context) -> Time {
        Time::NEVER
    }

    fn profile(&self) -> Option<&Profile> {
        None
    }

    fn report(&self) -> Option<ConnectionReport> {
        None
    }

    fn secure(&mut self, _: Security) {}

    fn deliver(&mut self, _: &mut Run<'_>, _: &mut Context) {
        unreachable!("a wire has no consumers");
    }

    fn notice(&mut self, _: ChannelId, _: Notice, _: &mut Context) {}

    fn tick(&mut self, _: &mut Context) {}

    fn review(&mut self, _: &mut Context) {}

    fn force_close(&mut self, _: &str, _: &mut Context) {}

    fn shut_down(&mut self, _: &mut Context) {}
}
