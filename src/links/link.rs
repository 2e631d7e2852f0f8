//! One link: it consumes at one end, publishes at the other, and acks what has been confirmed. Either
//! end may fail and come back while the other stays.

use std::sync::Arc;
use std::time::Duration;

use super::client::{Event, Failure, MAIN, Request};
use super::duty::{self, Course, Duty, Fate};
use super::end::End;
use super::fields::AckMode;
use super::plan::Terms;
use super::window::Window;
use super::{Key, LinkReport, Plan, Side, Site, State, Ticket};
use crate::base::{ConnectionId, Time};

#[derive(Debug)]
pub struct Link {
    pub key: Key,
    pub plan: Arc<Plan>,
    pub duty: Box<dyn Duty>,
    pub armed: Time,
    terms: Terms,
    source: End,
    target: End,
    /// The target has done its declarations.
    target_is_ready: bool,
    window: Window,
    phase: Phase,
    ending: Option<Ending>,
    state: State,
    since: Time,
}

#[derive(Clone, Copy, Debug, PartialEq)]
enum Phase {
    Working,
    /// It waits for its last confirms, so that a stop makes no duplicates.
    Draining {
        until: Time,
    },
    Closing {
        until: Time,
    },
    Over,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Ending {
    /// It has moved all that it was to.
    Finished,
    /// An end has failed, and it is not to reconnect.
    Failed,
    /// Another link takes over, here or elsewhere, now or after a restart.
    Relieved,
    Removed,
}

const DRAIN_TIME: Duration = Duration::from_secs(3);
const CLOSE_TIME: Duration = Duration::from_secs(3);
/// Past this much unwritten output, messages wait in the window.
const OUTPUT_MAX: usize = 512 << 10;

impl Link {
    pub fn new(key: Key, plan: Plan, (slot, serial): (usize, u64), site: &mut Site<'_>) -> Self {
        let mut terms = plan.terms(&key);
        let ends = [(Side::Source, &mut terms.sources), (Side::Target, &mut terms.targets)];
        let [source, target] = ends.map(|(side, uris)| {
            End::new(Ticket { slot, serial, side }, std::mem::take(uris), &mut site.cx.random)
        });
        Self {
            duty: duty::new(&key, &plan),
            key,
            plan: Arc::new(plan),
            armed: Time::NEVER,
            terms,
            source,
            target,
            target_is_ready: false,
            window: Window::default(),
            phase: Phase::Working,
            ending: None,
            state: State::Starting,
            since: site.cx.now,
        }
    }

    /// How it ended, once it has.
    pub fn ended(&self) -> Option<Ending> {
        self.ending.filter(|_| self.phase == Phase::Over)
    }

    pub fn stop(&mut self, ending: Ending, now: Time) {
        self.ending = Some(ending);
        if self.phase == Phase::Working {
            self.phase = Phase::Draining { until: now + DRAIN_TIME };
        }
    }

    pub fn awaits(&self, ticket: Ticket) -> bool {
        self.source.awaits(ticket) || self.target.awaits(ticket)
    }

    pub fn connect(&mut self, side: Side, id: ConnectionId, site: &mut Site<'_>) {
        let Some(wire) = site.wires.wire(id) else { return };
        let (title, now) = (self.terms.title.clone(), site.cx.now);
        if side == Side::Source {
            self.source.connect(id, wire, title, now);
        } else {
            let confirms =
                (self.terms.ack_mode == AckMode::OnConfirm).then(Request::select_confirms);
            let setup = self.duty.target_setup().into_iter().chain(confirms);
            let client = self.target.connect(id, wire, title, now);
            client.funnel = self.terms.funnel.clone();
            client.ask(setup);
        }
    }

    pub fn fail(&mut self, side: Side, failure: &Failure, site: &mut Site<'_>) {
        let end = if side == Side::Source {
            self.duty.lose_source(failure, &self.window);
            self.window.lose_source();
            &mut self.source
        } else {
            self.target_is_ready = false;
            self.window.lose_target();
            &mut self.target
        };
        if self.phase != Phase::Working {
            return end.hang_up(site);
        }
        let error = format!("{}: {}", end.uri().shown(), failure.reason);
        // A server that is away for a day should not fill the log.
        if end.error.as_ref() != Some(&error) || self.state == State::Running {
            let (link, vhost) = (&*self.terms.title, &*self.key.owner.vhost);
            tracing::warn!(link, vhost, end = ?side, error, "a link has failed");
        }
        end.error = Some(error);
        match self.terms.delay.0 {
            Duration::ZERO => {
                end.hang_up(site);
                self.stop(Ending::Failed, site.cx.now);
            }
            longest => end.back_off(longest, site),
        }
    }

    /// Does all that can be done now, and returns when to be called again.
    pub fn step(&mut self, site: &mut Site<'_>, events: &mut Vec<Event>) -> Time {
        self.hear_target(site, events);
        self.publish(site);
        if !self.window.is_full() || self.phase != Phase::Working {
            self.hear_source(site, events);
        }
        let course = self.steer(site);
        self.publish(site);
        self.ack(site);
        let mut due = self.wind_down(site).min(self.window.due(site.cx.now));
        for side in [Side::Source, Side::Target] {
            let end = if side == Side::Source { &mut self.source } else { &mut self.target };
            due = due.min(end.speak(site).unwrap_or_else(|failure| {
                self.fail(side, &failure, site);
                Time(0)
            }));
        }
        self.note_state(course, site.cx.now);
        if let Course::Running { due: own } = course { due.min(own) } else { due }
    }

    pub fn report(&self) -> Option<LinkReport> {
        (self.ending != Some(Ending::Removed)).then(|| LinkReport {
            key: self.key.clone(),
            plan: self.plan.clone(),
            state: self.state,
            since: self.since,
            error: self.error().cloned(),
            source: self.source.uri().shown().clone(),
            target: self.target.uri().shown().clone(),
            forwarded: self.window.forwarded,
            pending: self.window.len() as u64,
            remaining: self.duty.remaining(&self.window),
        })
    }

    fn error(&self) -> Option<&String> {
        // A source that is back cannot show it until there is a target.
        self.target.error.as_ref().or(self.source.error.as_ref())
    }

    fn hear_target(&mut self, site: &mut Site<'_>, events: &mut Vec<Event>) {
        let heard = self.target.listen(site, events);
        for event in events.drain(..) {
            if let Event::Confirmed { number, multiple, rejected } = event {
                self.window.confirm(number, multiple, rejected, site.cx.now);
            }
        }
        match heard {
            Ok(()) => self.target_is_ready |= self.target.client().is_some_and(|it| it.is_idle()),
            Err(failure) => self.fail(Side::Target, &failure, site),
        }
    }

    fn hear_source(&mut self, site: &mut Site<'_>, events: &mut Vec<Event>) {
        let heard = self.source.listen(site, events);
        // What is left unacked goes back to its queue when the link closes.
        let takes_more = match self.phase {
            Phase::Draining { .. } => self.terms.ack_mode == AckMode::NoAck,
            phase => phase == Phase::Working,
        };
        for event in events.drain(..).filter(|_| takes_more) {
            let Event::Delivered(delivery) = event else { continue };
            let tag = delivery.tag;
            match self.duty.admit(delivery, &self.window, site.cx.now) {
                Fate::Forward(message) => self.window.take(tag, message),
                Fate::Drop => self.window.pass_over(tag),
                Fate::Leave => {}
            }
        }
        heard.unwrap_or_else(|failure| self.fail(Side::Source, &failure, site));
    }

    fn steer(&mut self, site: &mut Site<'_>) -> Course {
        let source = self.source.client().filter(|_| self.phase == Phase::Working);
        let Some(source) = source else { return Course::Starting };
        let target = Some(self.target.uri()).filter(|_| self.target_is_ready);
        let course = self.duty.steer(source, target, &self.window, site);
        if course == Course::Finished {
            self.stop(Ending::Finished, site.cx.now);
        }
        course
    }

    fn publish(&mut self, site: &mut Site<'_>) {
        let (terms, now) = (&self.terms, site.cx.now);
        let is_open =
            self.target_is_ready && matches!(self.phase, Phase::Working | Phase::Draining { .. });
        let Some(wire) = self.target.wire(site).filter(|_| is_open) else { return };
        while wire.output.len() < OUTPUT_MAX
            && self.window.send(now, terms.ack_mode == AckMode::OnConfirm, |message| {
                let (exchange, key) = message.route();
                let exchange = terms.exchange.as_ref().map_or(exchange, |it| it.as_bytes());
                let key = terms.routing_key.as_ref().map_or(key, |it| it.as_bytes());
                wire.output.publish(MAIN, (exchange, key), terms.is_for_a_queue, message);
            })
        {}
    }

    fn ack(&mut self, site: &mut Site<'_>) {
        let is_wanted =
            self.terms.ack_mode != AckMode::NoAck && !matches!(self.phase, Phase::Closing { .. });
        let acks = self.window.acks();
        if let Some(wire) = self.source.wire(site).filter(|_| is_wanted) {
            acks.for_each(|(tag, multiple)| wire.output.confirm(MAIN, tag, multiple, false));
        }
    }

    fn wind_down(&mut self, site: &mut Site<'_>) -> Time {
        let now = site.cx.now;
        if let Phase::Draining { until } = self.phase {
            let can_drain = self.target_is_ready && !self.window.is_rebuffed() && now < until;
            if can_drain && self.window.len() > 0 {
                return until;
            }
            if let Some(source) =
                self.source.client().filter(|_| self.ending == Some(Ending::Removed))
            {
                self.duty.clean_up(source);
            }
            self.source.leave(site);
            self.target.leave(site);
            self.phase = Phase::Closing { until: now + CLOSE_TIME };
        }
        let Phase::Closing { until } = self.phase else { return Time::NEVER };
        let is_open = |end: &mut End| end.client().is_some_and(|client| !client.is_closed());
        if now < until && (is_open(&mut self.source) || is_open(&mut self.target)) {
            return until;
        }
        self.source.hang_up(site);
        self.target.hang_up(site);
        self.window.lose_source();
        self.phase = Phase::Over;
        Time::NEVER
    }

    fn note_state(&mut self, course: Course, now: Time) {
        let is_running = matches!(course, Course::Running { .. }) && self.source.client().is_some();
        if is_running {
            self.source.error = None;
        }
        // A target that takes connections and refuses the next message has not recovered.
        if self.target_is_ready && !self.window.is_probing() {
            self.target.error = None;
        }
        let state = match self.ending {
            Some(Ending::Finished) if self.phase == Phase::Over => State::Finished,
            Some(Ending::Finished) => self.state,
            Some(Ending::Relieved | Ending::Removed) => State::Starting,
            _ if self.error().is_some() => State::Failed,
            _ if !is_running || !self.target_is_ready => State::Starting,
            _ if self.target.client().is_some_and(|client| client.is_blocked) => State::Blocked,
            _ if self.window.is_rebuffed() => State::Rebuffed,
            _ => State::Running,
        };
        if state == State::Running && matches!(self.state, State::Starting | State::Failed) {
            let [from, to] = [&self.source, &self.target].map(|end| &**end.uri().shown());
            let (link, vhost) = (&*self.terms.title, &*self.key.owner.vhost);
            tracing::info!(link, vhost, from, to, "a link is running");
        }
        if state != self.state {
            (self.state, self.since) = (state, now);
        }
    }
}
