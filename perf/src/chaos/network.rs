//! Hosts on a bridge that leads nowhere else, and what can go wrong between them.

use std::net::Ipv4Addr;

use anyhow::Result;

use crate::broker::Host;
use crate::namespace::Namespace;

pub struct Network {
    pub hosts: Vec<Host>,
    _switch: Namespace,
}

impl Network {
    pub fn create(size: usize) -> Result<Self> {
        let switch = Namespace::create()?;
        switch.run("ip", "link add name switch up type bridge")?;
        let host = |index: usize| {
            let (namespace, address) = (Namespace::create()?, [192, 0, 2, index as u8 + 1]);
            let (address, far_end) = (Ipv4Addr::from(address), namespace.path());
            let cable = format!("type veth peer name eth0 netns {far_end}");
            switch.run("ip", &format!("link add name port{index} up master switch {cable}"))?;
            namespace.run("ip", &format!("address add {address}/24 dev eth0"))?;
            namespace.run("ip", "link set eth0 up")?;
            namespace.run("ip", "link set lo up")?;
            namespace.run("nft", "add table ip chaos")?;
            namespace
                .run("nft", "add chain ip chaos in { type filter hook input priority 0 ; }")?;
            Ok(Host { address, namespace: namespace.into() })
        };
        let hosts = (0..size).map(host).collect::<Result<_>>()?;
        Ok(Self { hosts, _switch: switch })
    }

    /// Drops `percent` of the packets from each of `senders` to each of `receivers`.
    pub fn lose(&self, senders: &[usize], receivers: &[usize], percent: u8) -> Result<()> {
        let sources = Vec::from_iter(senders.iter().map(|&it| self.hosts[it].address.to_string()));
        let rule = format!(
            "add rule ip chaos in ip saddr {{ {} }} numgen random mod 100 <= {} drop",
            sources.join(", "),
            percent - 1
        );
        receivers.iter().try_for_each(|&it| self.hosts[it].namespace.run("nft", &rule))
    }

    pub fn cut(&self, one_side: &[usize], other_side: &[usize]) -> Result<()> {
        self.lose(one_side, other_side, 100)?;
        self.lose(other_side, one_side, 100)
    }

    pub fn heal(&self) -> Result<()> {
        self.hosts.iter().try_for_each(|it| it.namespace.run("nft", "flush chain ip chaos in"))
    }

    pub fn can_delay(&self) -> bool {
        self.delayed(0, 1, || Ok(())).is_ok()
    }

    /// During `work`, what a host sends is late by `millis`, give or take half.
    pub fn delayed(&self, host: usize, millis: u32, work: impl Fn() -> Result<()>) -> Result<()> {
        self.shaped(host, &format!("netem delay {millis}ms {}ms", millis / 2), work)
    }

    /// During `work`, what a host sends waits up to half a second for a slow link.
    pub fn congested(
        &self,
        host: usize,
        megabits: u32,
        work: impl Fn() -> Result<()>,
    ) -> Result<()> {
        self.shaped(host, &format!("tbf rate {megabits}mbit burst 32k latency 500ms"), work)
    }

    fn shaped(&self, host: usize, discipline: &str, work: impl Fn() -> Result<()>) -> Result<()> {
        let namespace = &self.hosts[host].namespace;
        namespace.run("tc", &format!("qdisc add dev eth0 root {discipline}"))?;
        work()?;
        namespace.run("tc", "qdisc del dev eth0 root")
    }
}
