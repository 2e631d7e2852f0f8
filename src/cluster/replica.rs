//! A queue's replica on this node: its Raft group, and the catching up of replicas that lag.

use std::collections::{BTreeMap, VecDeque};
use std::time::Duration;

use super::Cx;
use super::group::{Group, Machine};
use super::wire::Signal;
use crate::base::{QueueId, Time};
use crate::store::{Ends, Entry, Mark, Pen, Reading, Store};
use crate::topology::{self, QueueSpec, ReplicaId, ReplicaOrder, Replication};

#[derive(Debug)]
pub struct Replica {
    pub group: Group,
    pub stored_as: QueueId,
    /// It has lost something that it once had, and must make way for a new one.
    is_amnesiac: bool,
    catch_ups: BTreeMap<ReplicaId, CatchUp>,
    /// Answers to the steps of a catch-up, which wait for the disk and so set its pace.
    answers: VecDeque<(Mark, ReplicaId, Signal)>,
    /// The latest request that the lead go home, and until when to try to meet it.
    summons: (u32, Time),
    next_report: Time,
}

#[derive(Debug)]
struct CatchUp {
    /// `None` until the replica has said what it has.
    ends: Option<Ends>,
    in_flight: usize,
    abandoned_at: Time,
}

struct Lanes<'a>(&'a mut Store, QueueId);

const CHUNKS_IN_FLIGHT: usize = 8;
const CATCH_UP_SILENCE: Duration = Duration::from_secs(2);
const SUMMONS_TIME: Duration = Duration::from_secs(10);
const RECHECK: Duration = Duration::from_millis(100);
const REPORT_INTERVAL: Duration = Duration::from_secs(2);
const CONGESTION_POLL: Duration = Duration::from_millis(2);

impl Replica {
    /// The store has its lanes. A replica that has not run before is begun here.
    pub fn start(queue: &QueueSpec, own: topology::Replica, cx: &mut Cx<'_>) -> Option<Self> {
        let (placement, replication) = (queue.placement.as_ref()?, queue.replication()?);
        let body_bytes = cx.host.is_open(queue.id).then(|| cx.host.body_bytes(queue.id));
        let (store, id) = (cx.host.store_mut(), own.stored_as);
        let is_new = store.pen(id).journal().standing.replica != own.id;
        if is_new {
            store.apply_the_rest(id);
            let summary = Store::summarise(body_bytes.unwrap_or(store.body_bytes(id)));
            let founders = Some(&replication.founders[..]).filter(|all| all.contains(&own.id));
            Group::found(&mut store.pen(id), own.id, founders.unwrap_or_default(), summary);
        }
        let is_amnesiac = store.pen(id).journal().standing.is_suspect;
        let group =
            Group::new(&store.pen(id), Some(queue.id), placement.lot, cx.site.random.u64(..));
        let mut group =
            group.inspect_err(|error| tracing::error!(%error, "cannot start a replica")).ok()?;
        if !is_amnesiac && (is_new || replication.all().count() == 1) {
            group.begin(placement.home == cx.site.net.me, &cx.site.net, cx.now);
        }
        let (catch_ups, answers, next_report) = Default::default();
        let summons = (replication.summons, Time(0));
        Some(Self { group, stored_as: id, is_amnesiac, catch_ups, answers, summons, next_report })
    }

    pub fn is_damaged(&self, store: &Store) -> bool {
        self.is_amnesiac || store.is_damaged(self.stored_as)
    }

    pub fn hear(&mut self, from: ReplicaId, signal: Signal, cx: &mut Cx<'_>) {
        let (store, id) = (cx.host.store_mut(), self.stored_as);
        let answer = match signal {
            _ if self.is_amnesiac => return,
            Signal::Raft(message) => {
                if message.snapshot.as_ref().is_none_or(|it| store.can_install(id, it.parts().1)) {
                    self.is_amnesiac |= !self.group.step(from, message);
                }
                return;
            }
            Signal::Resigned => return self.group.leader_resigned(from),
            Signal::Survey => Signal::Ends(store.ends(id)),
            Signal::Chunk(chunk) => {
                Signal::Took(!store.is_drafting(id) && store.take_chunk(id, chunk))
            }
            Signal::Took(false) => return drop(self.catch_ups.remove(&from)),
            Signal::Ends(_) | Signal::Took(true) => {
                let Some(catch_up) = self.catch_ups.get_mut(&from) else { return };
                catch_up.abandoned_at = cx.now + CATCH_UP_SILENCE;
                catch_up.in_flight = catch_up.in_flight.saturating_sub(1);
                if let Signal::Ends(ends) = signal {
                    catch_up.ends.get_or_insert(ends);
                }
                return;
            }
            Signal::Propose(_) => return,
        };
        self.answers.push_back((store.hurry(), from, answer));
    }

    /// Stores, sends and applies what the group has for it.
    pub fn advance(&mut self, cx: &mut Cx<'_>) {
        let (store, site) = (cx.host.store_mut(), &mut *cx.site);
        let bytes_kept = site.bytes_kept();
        self.group.advance(&mut Lanes(store, self.stored_as), &mut site.net, cx.now, bytes_kept);
        let is_free =
            |(mark, ..): &mut (Mark, _, _)| store.is_synced(*mark) && !store.is_congested();
        while let Some((_, to, answer)) = self.answers.pop_front_if(is_free) {
            self.group.send(to, answer, &mut site.net);
        }
        site.counts += std::mem::take(&mut self.group.counts);
    }

    /// A leader's duties to its group. Returns when to look again.
    pub fn lead(&mut self, queue: &QueueSpec, cx: &mut Cx<'_>) -> Time {
        let Some(replication) = queue.replication() else { return Time::NEVER };
        if replication.summons != self.summons.0 {
            self.summons = (replication.summons, cx.now + SUMMONS_TIME);
        }
        if self.group.reign().is_none() {
            self.catch_ups.clear();
            return Time::NEVER;
        }
        let due = self.help_stragglers(cx);
        let is_settled = self.seek_members(queue, replication, cx);
        let is_content = !self.seek_home(queue, cx);
        if is_settled && is_content { due } else { due.min(cx.now + RECHECK) }
    }

    /// The point in the log that it is waiting for, or when to look again if that has come.
    pub fn awaited(&self, store: &Store, now: Time) -> Result<Option<Mark>, Time> {
        let answer = self.answers.front().map(|(mark, ..)| *mark);
        match self.group.awaited().into_iter().chain(answer).min() {
            Some(mark) if store.is_synced(mark) => Err(now + CONGESTION_POLL),
            mark => Ok(mark),
        }
    }

    fn help_stragglers(&mut self, cx: &mut Cx<'_>) -> Time {
        let (store, net, group) = (cx.host.store_mut(), &mut cx.site.net, &mut self.group);
        for straggler in
            group.take_stragglers().filter(|it| net.reaches(it.node())).collect::<Vec<_>>()
        {
            self.catch_ups.entry(straggler).or_insert_with(|| {
                group.send(straggler, Signal::Survey, net);
                CatchUp { ends: None, in_flight: 1, abandoned_at: cx.now + CATCH_UP_SILENCE }
            });
        }
        self.catch_ups.retain(|to, catch_up| {
            while let Some(ends) = &mut catch_up.ends
                && catch_up.in_flight < CHUNKS_IN_FLIGHT
            {
                match store.read_chunk(self.stored_as, ends) {
                    Reading::Chunk(chunk) => group.send(*to, Signal::Chunk(chunk), net),
                    Reading::Paging => break,
                    Reading::Done => {
                        group.send_snapshot(*to, &store.image(self.stored_as));
                        return false;
                    }
                }
                catch_up.in_flight += 1;
            }
            cx.now < catch_up.abandoned_at
        });
        self.catch_ups.values().map(|it| it.abandoned_at).min().unwrap_or(Time::NEVER)
    }

    /// Says whether there is nothing more to do until something changes.
    fn seek_members(
        &mut self,
        queue: &QueueSpec,
        replication: &Replication,
        cx: &mut Cx<'_>,
    ) -> bool {
        let wanted = || replication.replicas.iter().map(|it| it.id);
        let voters = &self.group.standing().voters;
        let is_whole = wanted().all(|id| voters.contains(&id.0));
        if is_whole
            && replication.leaving.is_empty()
            && self.group.members().count() == wanted().len()
        {
            return true;
        }
        let wanted: Vec<_> = wanted().collect();
        let is_dismissed =
            |id: ReplicaId| id.serial() <= replication.serial && !wanted.contains(&id);
        if self.group.seek(&wanted, is_dismissed, &cx.site.net, cx.now)
            && !replication.leaving.is_empty()
            && self.next_report <= cx.now
        {
            self.next_report = cx.now + REPORT_INTERVAL;
            let replicas = replication.leaving.iter().map(|it| it.id).collect();
            cx.order_replicas(queue, ReplicaOrder::Left { queue: queue.id, replicas });
        }
        // One that waits only for a node to come back is stirred when it does.
        wanted.iter().any(|id| !cx.site.net.reaches(id.node()))
            && self.group.deadline() == Time::NEVER
    }

    /// Says whether the lead should be elsewhere.
    fn seek_home(&mut self, queue: &QueueSpec, cx: &mut Cx<'_>) -> bool {
        let (net, home) = (&cx.site.net, queue.placement.as_ref().map(|it| it.home));
        let is_drained = |node| cx.topology.members.get(&node).is_none_or(|it| it.is_drained);
        let is_summoned = cx.now < self.summons.1 && home != Some(net.me);
        let is_home = |heir: ReplicaId| Some(heir.node()) == home && !is_drained(heir.node());
        let must_go = is_drained(net.me) && self.group.standing().voters.len() > 1;
        let goes_home = (is_summoned || must_go) && self.group.hand_over(is_home, net, cx.now);
        if must_go && !goes_home {
            self.group.hand_over(|heir| !is_drained(heir.node()), net, cx.now);
        }
        is_summoned || must_go
    }
}

impl Machine for Lanes<'_> {
    fn pen(&mut self) -> Pen<'_> {
        self.0.pen(self.1)
    }

    fn apply(&mut self, entry: &Entry, summary: &mut Vec<u8>) {
        self.0.apply(self.1, entry, summary);
    }

    fn install(&mut self, image: &[u8]) {
        self.0.install(self.1, image);
    }

    fn is_congested(&self) -> bool {
        self.0.is_congested()
    }
}
