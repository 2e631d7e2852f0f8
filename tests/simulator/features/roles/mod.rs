//! The clients of the queue features.

mod operator;
mod publisher;
mod purger;
mod reader;
mod worker;

pub use operator::Operator;
pub use publisher::Publisher;
pub use purger::Purger;
pub use reader::Reader;
pub use worker::Worker;
