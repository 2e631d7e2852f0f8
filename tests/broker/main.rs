//! Black-box tests of the `leveret` binary, through its sockets, signals and data directory.
//!
//! Most tests run twice: on one shard and on four. Some variables change what runs.
//!
//! - `LEVERET_TEST_BROKER=host:port` aims the tests written with `on_any_broker` at a running
//!   RabbitMQ and skips the others. Each test makes and deletes a virtual host of its own, as
//!   `guest`, through the management API, which must listen 10000 above the AMQP port.
//!   The tests in `links` then join that RabbitMQ to a Leveret; `make links` starts one for them.
//! - `LEVERET_TEST_CLUSTER=1` runs the tests written with `on_any_broker` on one node of three.
//! - `LEVERET_KILLS=200` lengthens the tests in `kills`, and `LEVERET_TEST_SEED` varies them.
//! - `LEVERET_QUEUES` and `LEVERET_CONNECTIONS` size the tests in `scale`.

mod support;

mod acks;
mod amqp10;
mod backlogs;
mod channels;
mod cluster;
mod consumers;
mod ctl;
mod damage;
mod exchanges;
mod faults;
mod features;
mod framing;
mod handshake;
mod installing;
mod kills;
mod lapin_client;
mod limits;
mod links;
mod management;
mod overload;
mod publishing;
mod queues;
mod reply_to;
mod restarts;
mod routing;
mod scale;
mod serving;
mod tls;
mod transactions;
