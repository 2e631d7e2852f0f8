//! Turns a scenario's workload into the generator's options.

use std::hash::{BuildHasher, RandomState};

use anyhow::Result;

use super::scenario::{QueueType, Workload};
use crate::load::Options;

/// A fill is always confirmed, to know when the broker has all of it.
const FILL_CONFIRMS: u32 = 1_000;

pub struct Loads<'a> {
    workload: &'a Workload,
    /// Starts every queue's name and routing key, to keep clear of whatever else the broker has.
    prefix: String,
}

impl<'a> Loads<'a> {
    pub fn new(workload: &'a Workload) -> Self {
        Self { workload, prefix: format!("leveret-perf-{:016x}", RandomState::new().hash_one(())) }
    }

    pub fn queues(&self) -> impl Iterator<Item = String> {
        (1..=self.workload.queues.get()).map(|number| format!("{}-{number}", self.prefix))
    }

    /// Producers and consumers, at `rate` in all or else flat out.
    pub fn traffic(&self, rate: Option<f64>) -> Result<Options> {
        let &Workload { producers, consumers, confirms, prefetch, ack_every, work, .. } =
            self.workload;
        let micros = work.as_micros() as u32;
        Ok(Options {
            consumers: consumers.get(),
            rate: rate.map(|rate| rate / f64::from(producers.get())),
            confirm: (confirms > 0).then_some(confirms.into()),
            autoack: ack_every == 0,
            multi_ack_every: (ack_every > 0).then_some(ack_every.into()),
            qos: (prefetch > 0).then_some(prefetch),
            consumer_latency: (micros > 0).then_some(micros),
            ..self.producers()?
        })
    }

    /// Producers alone, until they have published at least `count` messages.
    pub fn fill(&self, count: u64) -> Result<Options> {
        Ok(Options {
            pmessages: Some(count.div_ceil(self.workload.producers.get().into()).max(1)),
            confirm: Some(self.workload.confirms.max(FILL_CONFIRMS).into()),
            ..self.producers()?
        })
    }

    fn producers(&self) -> Result<Options> {
        let (Workload { queues, producers, message_bytes, .. }, prefix) =
            (self.workload, &self.prefix);
        let mut flags = format!(
            "-x {producers} -y 0 -s {message_bytes} -e amq.direct -ad false \
             -qp {prefix}-%d -qpf 1 -qpt {queues}"
        );
        // With one key for all queues, a direct exchange fans out to ours and to nobody else's.
        if self.workload.fanout {
            flags += &format!(" -k {prefix}");
        }
        if self.workload.persistent {
            flags += " -f persistent";
        }
        if self.workload.queue_type == QueueType::Quorum {
            flags += " -qq";
        }
        Options::from_flags(&flags)
    }
}
