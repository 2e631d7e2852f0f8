//! A network between two brokers, which a test can slow, silence and cut.

use std::io::{Read, Write};
use std::net::{Shutdown, SocketAddr, TcpListener, TcpStream};
use std::sync::{Arc, Mutex};
use std::thread;
use std::time::Duration;

/// Its address stays the same when the broker behind it restarts on another port.
pub struct Cable {
    pub address: SocketAddr,
    state: Arc<Mutex<State>>,
}

struct State {
    far: SocketAddr,
    sockets: Vec<TcpStream>,
    /// The connections before this one carry nothing, and hear of no close.
    silenced: usize,
    is_slow: bool,
    is_dropped: bool,
}

impl Cable {
    pub fn to(far: SocketAddr) -> Self {
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let state =
            State { far, sockets: Vec::new(), silenced: 0, is_slow: false, is_dropped: false };
        let cable = Self { address: listener.local_addr().unwrap(), state: Arc::new(state.into()) };
        let state = cable.state.clone();
        thread::spawn(move || {
            for near in listener.incoming().flatten() {
                let mut locked = state.lock().unwrap();
                if locked.is_dropped {
                    return;
                }
                let Ok(far) = TcpStream::connect(locked.far) else { continue };
                for (from, to) in [(&near, &far), (&far, &near)] {
                    let ([from, to], state) =
                        ([from, to].map(|it| it.try_clone().unwrap()), state.clone());
                    let index = locked.sockets.len();
                    thread::spawn(move || carry(from, to, index, &state));
                }
                locked.sockets.extend([near, far]);
            }
        });
        cable
    }

    pub fn lead_to(&self, far: SocketAddr) {
        self.state.lock().unwrap().far = far;
    }

    /// To a few thousand small messages a second, so that a fault finds some on their way.
    pub fn slow_down(&self) {
        self.state.lock().unwrap().is_slow = true;
    }

    /// Both ends see their connections close.
    pub fn cut(&self) {
        self.state.lock().unwrap().sockets.iter().for_each(|it| _ = it.shutdown(Shutdown::Both));
    }

    /// Only heartbeats can tell the ends. New connections work.
    pub fn silence(&self) {
        let mut state = self.state.lock().unwrap();
        state.silenced = state.sockets.len();
    }
}

impl Drop for Cable {
    fn drop(&mut self) {
        self.state.lock().unwrap().is_dropped = true;
        self.cut();
        TcpStream::connect(self.address).ok();
    }
}

fn carry(mut from: TcpStream, mut to: TcpStream, index: usize, state: &Mutex<State>) {
    let mut buffer = [0; 4096];
    to.set_nodelay(true).ok();
    loop {
        let len = from.read(&mut buffer).unwrap_or(0);
        let (is_silent, is_slow) =
            state.lock().map(|it| (index < it.silenced, it.is_slow)).unwrap();
        if is_silent {
            return;
        } else if len == 0 || to.write_all(&buffer[..len]).is_err() {
            return drop(to.shutdown(Shutdown::Write));
        } else if is_slow {
            thread::sleep(Duration::from_millis(2));
        }
    }
}
