//! A scripted story: damage takes the removal of a queue whose name has since been used again.

use std::time::Duration;

use amq_protocol::protocol::{AMQPClass, queue};
use leveret::store::{self, Disk, LOG_DIR};
use leveret::topology::{Change, Edit};

use crate::damage::frames;
use crate::model::{MessageId, Publication, Route};
use crate::plan::QueueId;
use crate::story::Story;
use crate::world::{Cx, Heard, Next, Role, SimDisk};

/// Declares the queue, deletes it, declares it again and publishes to it.
#[derive(Debug)]
struct Redeclarer;

const QUEUE: QueueId = QueueId(0);
const MESSAGE: MessageId = MessageId(1);

#[test]
fn a_redeclared_queue_prevails_over_a_damaged_removal() {
    let (mut story, remains) = Story::begin(0);
    let mut world = story.start_aside(remains.disk);
    story.connect(Redeclarer, Duration::ZERO, &mut world);
    world.come_to_rest();
    let disk = story.kill(world).disk;

    damage_the_removal(&disk);

    let mut world = story.start_aside(disk);
    let stock = story.take_stock(&mut world);
    let found: Vec<_> = stock[QUEUE.0].iter().flatten().map(|found| found.id).collect();
    assert_eq!(found, [MESSAGE]);
}

fn damage_the_removal(disk: &SimDisk) {
    let removal = postcard::to_stdvec(&Change::In(
        "/".into(),
        Edit::Queue(QUEUE.name().as_str().into(), None),
    ))
    .unwrap();
    for path in disk.paths(LOG_DIR).into_iter().filter(|path| path.contains("definitions")) {
        let bytes = disk.map(&path).unwrap();
        for frame in frames(&path, disk) {
            if bytes[frame.clone()].ends_with(&removal) {
                disk.flip(&path, frame.end - 1, 1);
            }
        }
    }
    assert_eq!(store::check(disk).unwrap().damage.len(), 1);
}

impl Role for Redeclarer {
    fn act(&mut self, Cx { wire, .. }: &mut Cx) -> Next {
        use queue::AMQPMethod::{Declare, Delete};
        let declare =
            queue::Declare { queue: QUEUE.name().into(), durable: true, ..Default::default() };
        let delete = queue::Delete { queue: QUEUE.name().into(), ..Default::default() };
        for method in [Declare(declare.clone()), Delete(delete), Declare(declare)] {
            wire.send(AMQPClass::Queue(method));
        }
        let route = Route::Queue(QUEUE);
        wire.publish(&Publication { id: MESSAGE, route, size: 100, persistent: true });
        Next::Close
    }

    fn hear(&mut self, heard: Heard, _: &mut Cx) {
        assert!(matches!(heard, Heard::Method(AMQPClass::Queue(_))), "it has heard {heard:?}");
    }
}
