//! Requests to a queue. Each can be made twice, so one that a failover cuts short is made again.

use super::Proxy;
use crate::base::{ChannelId, Refusal, Time};
use crate::cluster::Cx;
use crate::cluster::wire::Call;
use crate::mail::{Answer, Ask, ConsumerId, Errand};
use crate::topology::{Command, Order};

#[derive(Debug)]
pub struct Asked {
    from: Option<ChannelId>,
    ask: Ask,
    /// When it began to wait for a session.
    since: Time,
}

impl Proxy {
    pub fn ask(&mut self, from: Option<ChannelId>, mut ask: Ask, cx: &mut Cx<'_>) {
        match ask {
            Ask::Errand(ref mut errand) if matches!(**errand, Errand::Commit(_)) => {
                let Errand::Commit(changes) = &mut **errand else { return };
                return self.commit(from, std::mem::take(changes), cx);
            }
            Ask::Consume(ref mut subscription) | Ask::ConsumeAmong(_, ref mut subscription) => {
                self.subscribe(subscription, cx)
            }
            Ask::Tune(consumer, ref mut terms) => {
                let is_news = self.tune(consumer, terms, cx);
                if !is_news && from.is_none() {
                    return;
                }
            }
            _ => {}
        }
        let is_moot = !self.is_open() && dies_with_its_session(&ask);
        let ticket = self.send_ask(from, ask, cx);
        if is_moot {
            self.answered(ticket, Ok(Answer::Done), cx);
        }
    }

    /// Asks that its acks be made durable, and says whether there were any that may not be.
    pub fn sync(&mut self, from: ChannelId, cx: &mut Cx<'_>) -> bool {
        let is_syncing =
            |it: &Asked| matches!(&it.ask, Ask::Errand(it) if matches!(**it, Errand::Sync));
        let needs_sync = std::mem::take(&mut self.has_acks) || self.asks.values().any(is_syncing);
        if needs_sync {
            self.ask(Some(from), Ask::Errand(Box::new(Errand::Sync)), cx);
        }
        needs_sync
    }

    pub(super) fn send_ask(&mut self, from: Option<ChannelId>, ask: Ask, cx: &mut Cx<'_>) -> u32 {
        // 0 is no ticket.
        self.last_ticket = self.last_ticket.checked_add(1).unwrap_or(1);
        if self.is_open() {
            self.call(Call::Ask(self.last_ticket, ask.clone()), cx);
        }
        self.asks.insert(self.last_ticket, Asked { from, ask, since: cx.now });
        self.last_ticket
    }

    pub(super) fn answered(
        &mut self,
        ticket: u32,
        mut answer: Result<Answer, Refusal>,
        cx: &mut Cx<'_>,
    ) {
        let Some(Asked { from, ask, .. }) = self.asks.remove(&ticket) else { return };
        match (&ask, &mut answer) {
            (Ask::Consume(it) | Ask::ConsumeAmong(_, it), answer) => {
                self.subscribed(it.id, answer, cx)
            }
            (Ask::Cancel { consumer, .. }, _) => self.unsubscribe(*consumer, cx),
            (_, Ok(Answer::Got { delivery, .. })) => self.adopt(delivery),
            (_, Ok(Answer::Withdrawn(all))) => all.iter_mut().for_each(|it| self.adopt(it)),
            _ => {}
        }
        cx.post.answer(from, answer);
    }

    /// The command goes from here, so that this node's topology has it before the channel hears.
    pub(super) fn deleting(&mut self, ticket: u32, messages: u32, cx: &mut Cx<'_>) {
        let Some(Asked { from, ask, .. }) = self.asks.remove(&ticket) else { return };
        if let Ask::Cancel { consumer, .. } = ask {
            self.unsubscribe(consumer, cx);
        }
        let order = Order::DeleteQueue { queue: self.queue.clone(), messages };
        cx.post.command(from, Command::In(self.queue.vhost.clone(), order));
    }

    pub(super) fn suspend_asks(&mut self, cx: &mut Cx<'_>) {
        self.asks.values_mut().for_each(|asked| asked.since = cx.now);
        // A subscription that the proxy made of its own accord is made afresh with the others.
        self.asks.retain(|_, it| it.from.is_some() || !matches!(it.ask, Ask::Consume(_)));
        let moot = self.asks.iter().filter(|(_, asked)| dies_with_its_session(&asked.ask));
        for ticket in moot.map(|(ticket, _)| *ticket).collect::<Vec<_>>() {
            self.answered(ticket, Ok(Answer::Done), cx);
        }
    }

    pub(super) fn ask_again(&mut self, cx: &mut Cx<'_>) {
        self.asks.iter().for_each(|(ticket, it)| self.call(Call::Ask(*ticket, it.ask.clone()), cx));
    }

    /// For a consumer that has gone before it had its answer.
    pub(super) fn withdraw_subscription(&mut self, consumer: ConsumerId, cx: &mut Cx<'_>) {
        let is_its =
            |_: &_, it: &mut Asked| it.ask.subscription().is_some_and(|it| it.id == consumer);
        self.asks
            .extract_if(.., is_its)
            .for_each(|(_, it)| cx.post.answer(it.from, Ok(Answer::Done)));
    }

    /// Returns since when the oldest of the rest has waited.
    pub(super) fn give_up_asks(&mut self, too_old: Time, cx: &mut Cx<'_>) -> Time {
        while let Some((ticket, asked)) = self.asks.first_key_value() {
            if asked.since > too_old {
                return asked.since;
            }
            self.answered(*ticket, Err(self.unavailable()), cx);
        }
        Time::NEVER
    }

    pub(super) fn answer_all(&mut self, answer: fn() -> Result<Answer, Refusal>, cx: &mut Cx<'_>) {
        while let Some(ticket) = self.asks.keys().next() {
            self.answered(*ticket, answer(), cx);
        }
    }
}

fn dies_with_its_session(ask: &Ask) -> bool {
    match ask {
        Ask::Errand(errand) => matches!(**errand, Errand::Sync),
        _ => matches!(ask, Ask::Cancel { .. } | Ask::Tune(..)),
    }
}
