//! Checks logins, on any port, and slows those who guess.

use std::hash::BuildHasher;
use std::net::IpAddr;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::time::Duration;

use super::{BROKER, GUEST, Topology, User};
use crate::base::{Name, Time};

/// All threads share one. Each address and user has a debt, which a failure raises and time pays
/// off. They hash into a table of fixed size, so that no number of guesses costs memory.
#[derive(Debug)]
pub struct Logins {
    paid_off_at: Vec<AtomicU64>,
    hasher: ahash::RandomState,
}

#[derive(Clone, Copy)]
pub enum Proof<'a> {
    Password(&'a [u8]),
    /// TLS has verified a certificate that names the user.
    Certificate,
}

#[derive(Debug)]
pub struct Login {
    pub user: Option<Arc<User>>,
    /// How long to keep the verdict from the client.
    pub delay: Duration,
}

const SLOTS: usize = 4096;
/// What a failure costs.
const DELAY: Duration = Duration::from_secs(1);
/// Past this debt the right password waits too, or a guesser could tell it by its speed.
const DEBT_SUSPECT: Duration = Duration::from_secs(5);
const DEBT_MAX: Duration = Duration::from_secs(15);

impl Logins {
    pub fn new(seed: u64) -> Self {
        let paid_off_at = std::iter::repeat_with(AtomicU64::default).take(SLOTS).collect();
        Self { paid_off_at, hasher: ahash::RandomState::with_seeds(seed, 0, 0, 0) }
    }

    /// `is_local` says whether the client is known to be on this machine.
    pub fn check(
        &self,
        topology: &Topology,
        (name, proof): (&Name, Proof<'_>),
        (peer, is_local): (IpAddr, bool),
        now: Time,
    ) -> Login {
        let debt =
            &self.paid_off_at[BuildHasher::hash_one(&self.hasher, (peer, name)) as usize % SLOTS];
        let paid_off_at = Time(debt.load(Relaxed)).max(now);
        let reason = match (topology.accounts.get(name).map(|account| &account.user), proof) {
            (None, _) => "no such user",
            _ if &**name == BROKER => "that name is reserved",
            (Some(user), Proof::Password(given)) if !user.password.admits(given) => {
                "wrong password"
            }
            _ if &**name == GUEST && !is_local => "guest may log in only from this machine",
            (user, _) => {
                let is_suspect = paid_off_at.since(now) > DEBT_SUSPECT;
                return Login { user: user.cloned(), delay: DELAY * u32::from(is_suspect) };
            }
        };
        // An unknown name may be a password that was typed in the wrong place.
        let user = topology.accounts.contains_key(name).then_some(&**name);
        tracing::warn!(%peer, user, reason, "login refused");
        debt.store((paid_off_at + DELAY).min(now + DEBT_MAX).0, Relaxed);
        Login { user: None, delay: DELAY }
    }
}

#[cfg(test)]
mod tests {
    use std::net::Ipv4Addr;

    use super::*;
    use crate::config::Config;

    #[test]
    fn guessing_slows_only_that_address_and_only_for_a_while() {
        let (logins, mut topology) = (Logins::new(1), Topology::default());
        let first =
            Topology::first_changes(&Config::default().access, &mut fastrand::Rng::with_seed(1));
        first.iter().for_each(|change| drop(topology.apply(change)));
        let attempt = |password: &[u8], host, now| {
            let (name, peer) = (GUEST.into(), Ipv4Addr::new(127, 0, 0, host).into());
            let login =
                logins.check(&topology, (&name, Proof::Password(password)), (peer, true), now);
            (login.user.is_some(), login.delay)
        };

        assert_eq!(attempt(b"typo", 1, Time(0)), (false, DELAY));
        assert_eq!(attempt(b"guest", 1, Time(0)), (true, Duration::ZERO));
        (0..1000).for_each(|_| assert_eq!(attempt(b"guess", 1, Time(0)), (false, DELAY)));

        assert_eq!(attempt(b"guest", 1, Time(0)), (true, DELAY));
        assert_eq!(attempt(b"guest", 2, Time(0)), (true, Duration::ZERO));
        assert_eq!(attempt(b"guest", 1, Time(0) + DEBT_MAX), (true, Duration::ZERO));
    }
}
