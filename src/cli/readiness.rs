//! Telling a service manager that the broker can serve.

use sd_notify::NotifyState;

/// Does nothing unless `NOTIFY_SOCKET` is set, as it is for a systemd unit of `Type=notify`.
pub fn notify_ready() {
    if let Err(error) = sd_notify::notify(&[NotifyState::Ready]) {
        tracing::warn!(%error, "cannot tell the service manager that the broker is ready");
    }
}
