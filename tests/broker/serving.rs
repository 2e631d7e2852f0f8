//! Starting and stopping the process: settings, refusals to start, signals and metrics.

use std::fs;
use std::net::TcpListener;
use std::path::PathBuf;
use std::process::Command;

use rustix::process::Signal;
use tempfile::{TempDir, tempdir};

use crate::support::*;

fn in_empty_directory(story: impl FnOnce(&TempDir)) {
    only_leveret(|| story(&tempdir().unwrap()));
}

fn config_file(directory: &TempDir, contents: &str) -> PathBuf {
    let path = directory.path().join("leveret.toml");
    fs::write(&path, contents).unwrap();
    path
}

fn serve_with_file(directory: &TempDir, contents: &str) -> Command {
    let mut command = serve(&directory.path().join("data"));
    command.arg("--config").arg(config_file(directory, contents));
    command
}

#[test]
fn ready_line_is_all_that_goes_to_stdout() {
    on_leveret(|broker| {
        broker.fill("jobs", ["a"]);
        broker.stop();

        let (amqp, http, shards) = (broker.amqp, broker.http, broker.shards);
        let ready = format!("leveret ready amqp={amqp} http={http} shards={shards}\n");
        assert_eq!(broker.process.stdout(), ready);
    });
}

#[test]
fn sigterm_closes_connections_with_320_and_exits_cleanly() {
    on_leveret(|broker| {
        let clients = [(); 4].map(|()| broker.connect());

        broker.process.signal(Signal::TERM);

        for mut client in clients {
            assert_eq!(client.closed(), Closed::Connection(320));
        }
        assert_eq!(broker.exit_status().code(), Some(0));
    });
}

#[test]
fn sigterm_does_not_wait_forever_for_clients_that_never_answer() {
    on_leveret(|broker| {
        let mut deaf = broker.connect();
        let _mid_handshake = broker.greet();

        broker.stop();

        assert_eq!(deaf.closed(), Closed::Connection(320));
    });
}

#[test]
fn port_can_be_reused_straight_after_a_stop() {
    in_empty_directory(|directory| {
        let mut first = Process::spawn(&mut serve(directory.path()));
        let address = first.endpoint().amqp.to_string();
        let mut client = first.endpoint().connect();
        first.signal(Signal::TERM);
        client.closed();
        client.remaining_bytes();
        first.exit_status();

        let mut again = leveret();
        again.args(["serve", "--amqp", &address, "--http", "127.0.0.1:0", "--data-dir"]);
        assert_eq!(Process::spawn(again.arg(directory.path())).announced("amqp"), address);
    });
}

#[test]
fn file_alone_can_configure_a_broker() {
    in_empty_directory(|directory| {
        let data_dir = directory.path().join("made/on/demand");
        let contents = format!(
            "data_dir = {data_dir:?}\nshards = 3\n\
             [amqp]\nlisten = '127.0.0.1:0'\nheartbeat = '7s'\n\
             [http]\nlisten = '127.0.0.1:0'\n"
        );
        let config = config_file(directory, &contents);

        let mut process = Process::spawn(leveret().args(["serve", "--config"]).arg(config));

        assert_eq!(process.announced("shards"), "3");
        assert_eq!(process.endpoint().offer().heartbeat, 7);
        assert!(data_dir.is_dir());
    });
}

#[test]
fn variables_beat_the_file_and_flags_beat_variables() {
    in_empty_directory(|directory| {
        let mut command = serve_with_file(directory, "shards = 1\n[limits]\nchannels = 10\n");
        let observe = |command: &mut Command| {
            let mut process = Process::spawn(command);
            (process.announced("shards"), process.endpoint().offer().channel_max)
        };
        assert_eq!(observe(&mut command), ("1".into(), 10));

        command.envs([("LEVERET_SHARDS", "2"), ("LEVERET_LIMITS_CHANNELS", "20")]);
        assert_eq!(observe(&mut command), ("2".into(), 20));

        command.args(["--shards", "3", "--set", "limits.channels=30"]);
        assert_eq!(observe(&mut command), ("3".into(), 30));
    });
}

#[test]
fn mistake_in_the_file_is_refused_with_its_name_and_line() {
    in_empty_directory(|directory| {
        for (mistake, name) in
            [("chanels = 5", "chanels"), ("message_size = 'big'", "message_size")]
        {
            // Far down, so that no other number in the explanation passes for the line's.
            let contents = format!("{}[limits]\n{mistake}\n", "\n".repeat(135));
            assert_refused(&mut serve_with_file(directory, &contents), &[name, "137"]);
        }
    });
}

#[test]
fn missing_or_malformed_file_is_refused_by_name() {
    in_empty_directory(|directory| {
        assert_refused(serve(directory.path()).args(["--config", "absent.toml"]), &["absent.toml"]);
        assert_refused(&mut serve_with_file(directory, "[limits"), &["leveret.toml"]);
    });
}

#[test]
fn mistake_in_a_flag_or_a_variable_is_refused_by_name() {
    in_empty_directory(|directory| {
        let serve = || serve(directory.path());
        assert_refused(serve().args(["--set", "limits.chanels=5"]), &["limits.chanels"]);
        assert_refused(serve().args(["--set", "amqp.heartbeat=often"]), &["amqp.heartbeat"]);
        assert_refused(serve().args(["--set", "shards=0"]), &["shards"]);
        assert_refused(serve().env("LEVERET_SHRADS", "2"), &["LEVERET_SHRADS"]);
    });
}

#[test]
fn port_in_use_is_refused_with_its_address() {
    in_empty_directory(|directory| {
        let occupant = TcpListener::bind("127.0.0.1:0").unwrap();
        let taken = &*occupant.local_addr().unwrap().to_string();
        for (amqp, http) in [(taken, "127.0.0.1:0"), ("127.0.0.1:0", taken)] {
            let mut command = leveret();
            command.args(["serve", "--amqp", amqp, "--http", http, "--data-dir"]);
            assert_refused(command.arg(directory.path()), &[taken]);
        }
    });
}

#[test]
fn data_directory_in_use_is_refused_and_left_alone() {
    on_leveret(|broker| {
        broker.fill("jobs", ["a"]);

        assert_refused(&mut serve(broker.data_dir()), &[broker.data_dir().to_str().unwrap()]);

        broker.kill();
        broker.start_again();
        assert_eq!(broker.connect().ready("jobs"), 1);
    });
}

#[test]
fn unwritable_data_directory_is_refused_with_its_path() {
    in_empty_directory(|directory| {
        // Permissions do not stop root, but nobody can make a directory inside a file.
        let data_dir = config_file(directory, "").join("data");
        assert_refused(&mut serve(&data_dir), &[data_dir.to_str().unwrap()]);
    });
}

#[test]
fn metrics_count_what_each_shard_holds() {
    on_leveret(|broker| {
        let mut clients = [(); 4].map(|()| broker.connect());
        for (client, name) in clients.iter_mut().zip(["a", "b", "c", "d"]) {
            client.call(durable_queue(name));
            client.publish_confirmed(["x"; 3].map(|body| to_queue(name, body)));
            client.fetch(name);
        }

        for (name, total) in [
            ("leveret_connections", 4),
            ("leveret_queues", 4),
            ("leveret_messages_ready", 8),
            ("leveret_messages_published_total", 12),
        ] {
            let even_shares = vec![total / broker.shards as u64; broker.shards];
            eventually(name, || broker.metric(name) == even_shares);
        }
    });
}

#[test]
fn pinned_shards_that_poll_serve_and_stop_as_others_do() {
    let cpu = rustix::thread::sched_getcpu().to_string();
    on_leveret_with(&[&format!("cpus={cpu}"), "busy_poll=1ms"], |broker| {
        broker.fill("jobs", ["dig"]);

        assert_eq!(broker.connect().drain("jobs"), ["dig"]);
        assert!(broker.process.cpus_of("shard-0").contains(&cpu));
        broker.stop();
    });
}

#[test]
fn cpus_that_cannot_be_used_are_refused() {
    let dir = tempdir().unwrap();
    for (setting, mention) in
        [("cpus=1023", "1023"), ("cpus=3-1", "a list of CPUs"), ("busy_poll=1ms", "needs cpus")]
    {
        assert_refused(serve(dir.path()).args(["--set", setting]), &[mention]);
    }
}
