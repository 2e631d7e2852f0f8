//! AMQP 1.0, frame by frame. Real clients, JMS among them, are in `tests/interop`.

pub mod kit;

mod connections;
mod conversion;
mod flow;
mod jms;
mod outcomes;
mod transactions;
