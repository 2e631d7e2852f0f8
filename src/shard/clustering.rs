//! Joins a shard's cluster to the rest of the shard.

use super::registrar::Registrar;
use super::{Effects, Shard};
use crate::cluster::{Cluster, PeerEvent, Surroundings};
use crate::mail::Request;

impl Shard {
    /// A packet goes to the shard that its lot picks. Every shard hears of the rest.
    pub fn hear_peer(&mut self, event: PeerEvent) {
        self.cluster.iter_mut().zip([event]).for_each(|(cluster, event)| cluster.receive(event));
    }

    /// `None` if the broker is in no cluster.
    #[inline]
    pub(super) fn in_cluster(
        &mut self,
        act: impl FnOnce(&mut Cluster, &mut Surroundings<'_, Registrar>),
    ) -> Option<()> {
        let (cluster, cx) = (self.cluster.as_deref_mut()?, &mut self.cx);
        let (host, registry) = (&mut self.host, self.registrar.as_deref_mut());
        let (now, post, topology) = (cx.now, &mut cx.post, &cx.topology);
        act(cluster, &mut Surroundings { now, host, post, topology, registry });
        Some(())
    }

    /// Leaves only the requests that are for the writer alone.
    #[inline]
    pub(super) fn pass_to_cluster(&mut self, requests: &mut Vec<Request>) {
        self.in_cluster(|cluster, around| {
            let rest: Vec<_> =
                requests.drain(..).filter_map(|it| cluster.request(it, around)).collect();
            requests.extend(rest);
        });
    }

    pub(super) fn end_cluster_turn(&mut self, effects: &mut Effects) {
        self.in_cluster(|cluster, around| {
            cluster.end_turn(around);
            around.registry.iter_mut().for_each(|registrar| registrar.advance(around.post));
            effects.verdict = cluster.pack(&mut effects.packets);
        });
        for queue in self.cluster.iter_mut().flat_map(|cluster| cluster.take_federated()) {
            self.linking.links.recheck_queue(&queue);
            self.linking.links.heed(queue.id, &mut self.cx.stirred_links);
        }
    }

    pub(super) fn is_drained(&self) -> bool {
        self.cx.topology.members.get(&self.cx.post.node).is_some_and(|me| me.is_drained)
    }
}
