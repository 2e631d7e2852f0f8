//! Who a client is, and its places within the limits on connections and channels.

use std::sync::Arc;
use std::time::Duration;

use super::{Context, Peer, Profile};
use crate::base::{Name, Refusal, Seat};
use crate::message::{Table, Value};
use crate::topology::{BROKER, GUEST, Limit, Proof};

/// What became of a login. The client is to hear it after the delay.
#[derive(Clone, Copy, Debug)]
pub struct Judgement {
    pub is_admitted: bool,
    pub delay: Duration,
}

/// Its places within the limits on connections: the broker's, its vhost's and its user's.
pub type Seats = [Seat; 3];

/// The mechanism of a link in its own broker. The response is a user's name, or empty.
pub const DIRECT: &str = "DIRECT";
/// The client property in which such a link names its funnel, if it acts as the broker.
pub const FUNNEL: &str = "funnel";

impl Profile {
    /// Checks a SASL response under the mechanism that the client chose.
    pub fn log_in(&mut self, response: &[u8], cx: &Context) -> Result<Judgement, Refusal> {
        let claim = match &*self.mechanism {
            DIRECT if self.pipe.is_some() && response.is_empty() => {
                self.user = BROKER.into();
                self.funnel = self
                    .client_properties
                    .table()
                    .get(FUNNEL)
                    .and_then(Value::text)
                    .map(Name::from);
                return Ok(Judgement { is_admitted: true, delay: Duration::ZERO });
            }
            DIRECT => self.pipe.map(|_| (response.into(), Proof::Certificate)),
            "EXTERNAL" => self.certified_user().map(|user| (user.clone(), Proof::Certificate)),
            other => {
                credentials(other, response).map(|(user, it)| (user.into(), Proof::Password(it)))
            }
        };
        let (user, proof) = claim.ok_or_else(|| Refusal::LoginRefused(self.mechanism.clone()))?;
        let peer = self.ends.peer.ip().to_canonical();
        let login =
            cx.door.logins.check(&cx.topology, (&user, proof), (peer, peer.is_loopback()), cx.now);
        self.user = user;
        Ok(Judgement { is_admitted: login.user.is_some(), delay: login.delay })
    }

    pub fn certified_user(&self) -> Option<&Name> {
        self.security.as_ref()?.certificate.as_ref()?.user.as_ref()
    }
}

impl Peer {
    /// Lets a user who has logged in into a vhost.
    pub fn enter(&mut self, vhost: &str, cx: &Context) -> Result<Seats, Refusal> {
        self.vhost = cx.topology.vhost_key(vhost)?;
        Arc::make_mut(&mut self.profile).vhost = cx.topology[self.vhost].name.clone();
        let seats = take_seats(self, cx)?;
        self.review(&cx.topology);
        Ok(seats)
    }

    /// Returns the channel's place within its user's limit.
    pub fn open_channel(&self, cx: &mut Context) -> Result<Seat, Refusal> {
        let seat = match &*self.profile.user {
            BROKER => Ok(Seat::spare()),
            user => {
                let account = cx.topology.account(user)?;
                account.user.channels.take_seat(account.limits.get(&Limit::Channels).copied())
            }
        };
        let seat = seat.map_err(|limit| Refusal::LimitReached { what: "user channel", limit })?;
        cx.counts.channels.opened += 1;
        Ok(seat)
    }
}

fn take_seats(peer: &Peer, cx: &Context) -> Result<Seats, Refusal> {
    let (user, vhost) = (&peer.profile.user, &cx.topology[peer.vhost]);
    if &**user == BROKER {
        return Ok([(); 3].map(|()| Seat::spare()));
    }
    let refused =
        |reason| Refusal::VhostRefused { vhost: vhost.name.clone(), user: user.clone(), reason };
    let account = cx.topology.accounts.get(user).filter(|_| vhost.permissions.contains_key(user));
    let account = account.ok_or_else(|| refused(String::new()))?;
    let own = [
        ("", &vhost.spec.connections, &vhost.limits),
        ("user ", &account.user.connections, &account.limits),
    ];
    let [in_vhost, of_user] = own.map(|(whose, tally, limits)| {
        let seat = tally.take_seat(limits.get(&Limit::Connections).copied());
        seat.map_err(|limit| refused(format!(": {whose}connection limit ({limit}) is reached")))
    });
    let in_broker = cx.door.connections.take_seat(cx.config.limits.connections);
    let in_broker = in_broker.map_err(|limit| Refusal::LimitReached { what: "connection", limit });
    Ok([in_vhost?, of_user?, in_broker?])
}

/// The user and the password.
fn credentials<'a>(mechanism: &str, response: &'a [u8]) -> Option<(&'a [u8], &'a [u8])> {
    match mechanism {
        "PLAIN" => {
            let mut fields = response.splitn(3, |byte| *byte == 0);
            let (acting_as, user) = (fields.next()?, fields.next()?);
            (acting_as.is_empty() || acting_as == user).then_some((user, fields.next()?))
        }
        "AMQPLAIN" => {
            let fields = Table(response);
            Some((fields.get("LOGIN")?.text()?, fields.get("PASSWORD")?.text()?))
        }
        // It admits only those who could have typed this.
        "ANONYMOUS" => Some((GUEST.as_bytes(), GUEST.as_bytes())),
        _ => None,
    }
}
