//! The real binary on disks that stall, fail and fill, and on kernels that withhold things.

use std::fs::{self, File};
use std::io::Write;
use std::ops::Range;
use std::path::Path;
use std::time::{Duration, SystemTime};
use std::{env, thread};

use seccompiler::{BpfProgram, SeccompAction, SeccompFilter};

use crate::support::*;

const SMALL: &[&str] = &["store.log_file_size=256KiB", "limits.disk_free=0"];
const BODY_SIZE: usize = 4 * KIB;

fn bodies(numbers: Range<u64>) -> impl Iterator<Item = Vec<u8>> {
    numbers.map(|number| numbered_body(number, BODY_SIZE))
}

fn consume_numbers(broker: &Broker, queue: &str) -> Vec<u64> {
    let mut client = broker.connect();
    let numbers = client.consume_all(queue, |delivery| number_of(&delivery.body));
    client.close();
    numbers
}

/// Publishes the next of `bodies(0..)`.
fn publish_next(client: &mut Client, queue: &str) {
    let body = numbered_body(client.confirms().published, BODY_SIZE);
    client.publish(to_queue(queue, body).persistent());
}

fn confirming(broker: &Broker, queue: &str) -> Client {
    let mut client = broker.connect();
    client.call(durable_queue(queue));
    client.select_confirms();
    client
}

/// A client that sends itself transient messages, through a queue on every shard.
struct Bystander(Client);

impl Bystander {
    const QUEUES: [&str; 4] = ["chat-0", "chat-1", "chat-2", "chat-3"];

    fn new(broker: &Broker) -> Self {
        let mut client = broker.connect();
        for queue in Self::QUEUES {
            client.subscribe("amq.fanout", "", queue);
            client.call(consume_no_ack(queue));
        }
        Self(client)
    }

    fn chat(&mut self) {
        for _ in 0..20 {
            self.0.publish_confirmed([to("amq.fanout", "", "hello")]);
            assert_eq!(self.0.deliveries(4), ["hello"; 4]);
        }
    }
}

#[test]
fn promises_wait_for_a_stalled_sync_while_transient_traffic_goes_on() {
    on_a_volume(SMALL, |volume, broker| {
        let mut bystander = Bystander::new(broker);
        let mut withheld = |what: &str, client: &mut Client, request: &dyn Fn(&mut Client)| {
            let stall = volume.drive.stall();
            request(client);
            eventually("the broker syncs", || stall.holds_a_flush());
            bystander.chat();
            assert!(client.has_heard_nothing(), "{what} came before the sync");
        };
        let publish = |client: &mut Client| client.publish(to_queue("jobs", "a").persistent());
        let client = &mut broker.connect();

        withheld("declare-ok", client, &|client| client.send(durable_queue("jobs")));
        client.expect::<queue::DeclareOk>();

        withheld("bind-ok", client, &|client| client.send(bind("amq.direct", "key", "jobs")));
        client.expect::<queue::BindOk>();

        client.select_confirms();
        withheld("a confirm", client, &publish);
        client.try_await_confirms(0).unwrap();

        client.open_channel(2).call(tx::Select {});
        publish(client);
        withheld("commit-ok", client, &|client| client.send(tx::Commit {}));
        client.expect::<tx::CommitOk>();

        withheld("purge-ok", client, &|client| client.send(purge("jobs")));
        assert_eq!(client.expect::<queue::PurgeOk>().message_count, 2);

        withheld("delete-ok", client, &|client| client.send(delete_queue("jobs")));
        client.expect::<queue::DeleteOk>();
    });
}

#[test]
fn a_transient_declare_overtakes_a_stalled_durable_one_unless_it_rests_on_it() {
    on_a_volume(SMALL, |volume, broker| {
        let [mut durable, mut dependent, mut free] = [(); 3].map(|()| broker.connect());
        let stall = volume.drive.stall();
        durable.send(durable_queue("jobs"));
        eventually("the broker syncs", || stall.holds_a_flush());

        dependent.send(durable_queue("jobs"));
        free.subscribe("amq.direct", "key", "replies");
        free.publish(to("amq.direct", "key", "pong"));

        assert_eq!(free.fetch("replies").text(), "pong");
        assert!(dependent.has_heard_nothing());
        drop(stall);
        dependent.expect::<queue::DeclareOk>();
    });
}

#[test]
fn a_transient_dead_letter_leaves_a_durable_queue_during_a_stalled_sync() {
    on_a_volume(SMALL, |volume, broker| {
        let mut client = broker.connect();
        let arguments = table([("x-dead-letter-exchange", text("amq.fanout"))]);
        client.call(queue::Declare { arguments, ..durable_queue("jobs") });
        client.subscribe("amq.fanout", "", "failed");
        client.call(consume_no_ack("failed"));
        client.publish(to_queue("jobs", "bad"));
        let tag = client.fetch("jobs").method.delivery_tag;
        let _stall = volume.drive.stall();

        client.send(discard(tag));

        assert_eq!(client.deliveries(1), ["bad"]);
    });
}

#[test]
fn heartbeats_and_logins_go_on_during_a_stalled_sync() {
    on_a_volume(SMALL, |volume, broker| {
        let mut publisher = confirming(broker, "jobs");
        let stall = volume.drive.stall();
        publish_next(&mut publisher, "jobs");
        eventually("the broker syncs", || stall.holds_a_flush());

        // Connections are dealt out in turn, so these reach every shard.
        let login = Login { heartbeat_seconds: 2, ..Login::default() };
        let mut clients = [(); 4].map(|()| broker.log_in(login).unwrap());
        clients.iter_mut().for_each(Client::heartbeat);

        assert!(publisher.has_heard_nothing());
        drop(stall);
        publisher.try_await_confirms(0).unwrap();
    });
}

#[test]
fn a_stalled_journal_holds_up_no_shard() {
    on_a_volume(SMALL, |volume, broker| {
        let mut bystander = Bystander::new(broker);
        let mut publishers = ["a", "b", "c", "d"].map(|queue| (confirming(broker, queue), queue));
        for (publisher, queue) in &mut publishers {
            publish_next(publisher, queue);
            publisher.try_await_confirms(0).unwrap();
        }
        let logs = fs::read_dir(broker.data_dir().join("log")).unwrap().flatten();
        let logs: Vec<_> = logs.filter_map(|file| File::open(file.path()).ok()).collect();

        // A commit that holds the logs' inodes queues up behind a flush. Until it is written, even
        // a write that asks not to wait does, since it changes its file's time.
        thread::scope(|scope| {
            let stall = volume.drive.stall();
            scope.spawn(|| logs[0].sync_all());
            eventually("the drive is asked to flush", || stall.holds_a_flush());
            scope.spawn(|| {
                logs.iter().for_each(|log| log.set_modified(SystemTime::UNIX_EPOCH).unwrap());
                logs[0].sync_all()
            });
            bystander.chat();
            thread::sleep(Duration::from_millis(100));
            publishers.iter_mut().for_each(|(publisher, queue)| publish_next(publisher, queue));
            bystander.chat();
        });
    });
}

/// Breaks the drive under load, and then takes from it whatever it had not flushed.
fn failure_stops_the_broker_and_loses_nothing(fault: Fault) {
    on_a_volume(SMALL, |volume, broker| {
        // The first failure comes before any checkpoint, and the others after several.
        for (queue, count) in [("first", 30), ("second", 400), ("third", 700)] {
            let mut publisher = confirming(broker, queue);
            for _ in 0..count {
                publish_next(&mut publisher, queue);
                publisher.try_await_confirms(20).unwrap();
            }

            volume.drive.fail(fault);
            publish_next(&mut publisher, queue);

            assert!(publisher.try_await_confirms(0).is_none(), "a failure was confirmed");
            assert!(!broker.exit_status().success());
            assert!(broker.process.stderr().contains("stopping, with nothing more confirmed"));
            volume.power_cycle();
            assert!(broker.data_is_sound());
            broker.shards = broker.shards % 4 + 1;
            broker.start_again();

            let confirmed = *publisher.confirms().outstanding.first().unwrap() - 1;
            let found = consume_numbers(broker, queue);
            assert!(found.len() as u64 >= confirmed, "{} of {confirmed} are left", found.len());
            assert!(found.iter().copied().eq(0..found.len() as u64));
        }
    });
}

#[test]
fn failed_write_stops_the_broker_and_loses_nothing() {
    failure_stops_the_broker_and_loses_nothing(Fault::Writes);
}

#[test]
fn failed_sync_stops_the_broker_and_loses_nothing() {
    failure_stops_the_broker_and_loses_nothing(Fault::Flushes);
}

/// Returns the publisher, with some of its messages unconfirmed.
fn publish_until_blocked(broker: &Broker, queue: &str) -> Client {
    let mut publisher = confirming(broker, queue);
    while !publisher.inbox.blocked {
        publish_next(&mut publisher, queue);
        // So few that the socket's buffers take them while the broker does not read.
        publisher.wait(|inbox| {
            (inbox.blocked || inbox.confirms[&1].outstanding.len() < 16).then_some(())
        });
    }
    publisher
}

/// Checks that the publisher goes on, and that a restart finds all that it ever sent.
fn assert_recovers(broker: &mut Broker, mut publisher: Client, queue: &str) {
    for _ in 0..100 {
        publisher.try_await_confirms(0).unwrap();
        publish_next(&mut publisher, queue);
    }
    publisher.try_await_confirms(0).unwrap();
    publisher.wait(|inbox| (!inbox.blocked).then_some(()));
    broker.kill();
    assert!(broker.data_is_sound());
    broker.start_again();
    assert!(consume_numbers(broker, queue).into_iter().eq(0..publisher.confirms().published));
}

/// Fills the disk with messages. Then `make_room` gets rid of the queue `old`, or of what it holds.
fn full_disk_recovers(disk_free: &str, make_room: impl Fn(&Broker)) {
    on_a_volume(&[SMALL, &[disk_free]].concat(), |_, broker| {
        broker.fill("old", bodies(0..OLD_COUNT));
        let publisher = publish_until_blocked(broker, "new");

        make_room(broker);

        assert_recovers(broker, publisher, "new");
    });
}

/// About half of the volume.
const OLD_COUNT: u64 = 2500;

fn drain_old(broker: &Broker) {
    assert!(consume_numbers(broker, "old").into_iter().eq(0..OLD_COUNT));
}

#[test]
fn nearly_full_disk_blocks_publishers_until_a_queue_is_drained() {
    full_disk_recovers("limits.disk_free=4MiB", drain_old);
}

#[test]
fn full_disk_blocks_publishers_until_a_queue_is_drained() {
    full_disk_recovers("limits.disk_free=0", drain_old);
}

#[test]
fn full_disk_blocks_publishers_until_a_queue_is_purged() {
    full_disk_recovers("limits.disk_free=0", |broker| _ = broker.connect().call(purge("old")));
}

#[test]
fn full_disk_blocks_publishers_until_a_queue_is_deleted() {
    full_disk_recovers("limits.disk_free=0", |broker| {
        broker.connect().call(delete_queue("old"));
    });
}

/// Takes every free block, as another program might.
fn fill_up(path: &Path) {
    let mut file = File::create(path).unwrap();
    for size in [MIB, 4 * KIB] {
        while file.write_all(&vec![1; size]).is_ok() {}
        file.sync_all().unwrap();
    }
}

#[test]
fn disk_that_another_program_fills_blocks_publishers_until_it_has_room() {
    on_a_volume(SMALL, |volume, broker| {
        let ballast = volume.root().join("ballast");
        broker.fill("new", NOTHING);
        fill_up(&ballast);
        let publisher = publish_until_blocked(broker, "new");

        fs::remove_file(ballast).unwrap();

        assert_recovers(broker, publisher, "new");
    });
}

#[test]
fn broker_starts_on_a_full_disk_and_can_be_drained() {
    on_a_volume(SMALL, |volume, broker| {
        broker.fill("old", bodies(0..OLD_COUNT));
        broker.stop();
        fill_up(&volume.root().join("ballast"));

        broker.start_again();

        drain_old(broker);
        broker.fill("new", bodies(0..100));
    });
}

#[test]
fn data_directory_on_tmpfs_works() {
    const TMPFS_MAGIC: u64 = 0x0102_1994;
    only_leveret(|| {
        let memory = Path::new("/dev/shm");
        if !rustix::fs::statfs(memory).is_ok_and(|found| found.f_type as u64 == TMPFS_MAGIC) {
            return skip("/dev/shm is not a tmpfs");
        }
        let mut broker = Broker::start_under(memory, 2, SMALL);
        broker.fill("jobs", bodies(0..500));

        broker.kill();
        broker.start_again();

        assert!(consume_numbers(&broker, "jobs").into_iter().eq(0..500));
    });
}

#[test]
fn forbidden_io_uring_is_explained_in_one_line() {
    /// On every architecture.
    const IO_URING_SETUP: i64 = 425;
    only_leveret(|| {
        let Ok(architecture) = env::consts::ARCH.try_into() else {
            return skip("seccompiler does not know this architecture");
        };
        let refuse = SeccompAction::Errno(rustix::io::Errno::PERM.raw_os_error() as u32);
        let rules = [(IO_URING_SETUP, Vec::new())].into();
        let filter = SeccompFilter::new(rules, SeccompAction::Allow, refuse, architecture).unwrap();
        let (program, directory) = (BpfProgram::try_from(filter).unwrap(), tempfile::tempdir());

        // A filter binds one thread and its children, for good.
        let confined = thread::spawn(move || {
            seccompiler::apply_filter(&program).unwrap();
            assert_refused(&mut serve(directory.unwrap().path()), &["io_uring", "seccomp"]);
        });
        confined.join().unwrap();
    });
}
