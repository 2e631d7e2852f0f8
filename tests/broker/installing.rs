//! What a service manager relies on.

use std::os::unix::net::UnixDatagram;

use tempfile::tempdir;

use crate::support::*;

#[test]
fn the_service_manager_hears_when_the_broker_can_serve() {
    only_leveret(|| {
        let directory = tempdir().unwrap();
        let path = directory.path().join("notify");
        let manager = UnixDatagram::bind(&path).unwrap();
        manager.set_read_timeout(Some(PATIENCE)).unwrap();
        let mut command = serve(&directory.path().join("data"));
        command.arg("--config").arg(concat!(env!("CARGO_MANIFEST_DIR"), "/packaging/leveret.toml"));
        let mut process = Process::spawn(command.env("NOTIFY_SOCKET", path));

        let mut message = [0; 64];
        let len = manager.recv(&mut message).unwrap();

        assert_eq!(&message[..len], b"READY=1\n");
        assert!(process.stdout().starts_with("leveret ready"));
        process.endpoint().connect();
    });
}

#[test]
fn a_service_manager_that_is_gone_does_not_stop_the_broker() {
    only_leveret(|| {
        let directory = tempdir().unwrap();
        let mut command = serve(&directory.path().join("data"));
        let mut process =
            Process::spawn(command.env("NOTIFY_SOCKET", directory.path().join("gone")));

        eventually("it warns", || process.stderr().contains("service manager"));
        process.endpoint().connect();
    });
}
