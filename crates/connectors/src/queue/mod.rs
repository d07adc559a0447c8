//! Queues. Each is a [`Queue`]; batches, leases and acknowledgements are handled once, in [`drain`].

mod drain;
mod redis;
mod service_bus;
mod sqs;

use std::time::Duration;

use headwater_spec::{Result, SourceKind};

pub use self::drain::{Drain, Messages, Sink};
use crate::Connection;

struct Message {
    /// The same each time that it is delivered.
    id: u128,
    /// Its place among the others, where they may arrive in another order.
    sequence: u64,
    body: Vec<u8>,
}

impl Message {
    /// The body is part of the identity, since a queue that is made anew may use an id again.
    fn new(id: &[u8], sequence: u64, body: Vec<u8>) -> Self {
        let seed = xxhash_rust::xxh3::xxh3_64(&body);
        Self { id: xxhash_rust::xxh3::xxh3_128_with_seed(id, seed), sequence, body }
    }
}

#[derive(Default)]
struct Received {
    messages: Vec<Message>,
    /// They stand for the messages, one or many each.
    receipts: Vec<String>,
    /// After this long the messages go to others. `None` if they wait for this consumer.
    lease: Option<Duration>,
    /// The queue had no more to give.
    is_drained: bool,
}

/// A message that is received and never acknowledged must be delivered again, even after a kill.
trait Queue: Sync {
    /// The most messages that one batch can keep hold of.
    fn capacity(&self) -> usize {
        usize::MAX
    }

    /// Whether it holds messages back until earlier ones are acknowledged.
    fn is_sequential(&self) -> bool {
        false
    }

    /// Whether a message that is given back comes again under the same id.
    fn keeps_ids(&self) -> bool {
        true
    }

    /// About `most` messages, or fewer.
    fn receive(&self, most: usize) -> Result<Received>;

    /// Keeps hold of messages, for `wanted` if it can, and says for how long.
    fn renew(&self, _receipts: &[String], wanted: Duration) -> Result<Duration> {
        Ok(wanted)
    }

    fn acknowledge(&self, receipts: &[String]) -> Result<()>;

    /// Gives messages back, in their old order.
    fn release(&self, receipts: &[String]) -> Result<()>;
}

/// A queue that can be read without a trace does so unless `consumes`.
fn connect(connection: Connection, consumer: &str, consumes: bool) -> Result<Box<dyn Queue>> {
    match connection.kind {
        SourceKind::Sqs => Ok(Box::new(sqs::Sqs::connect(connection)?)),
        SourceKind::ServiceBus => Ok(Box::new(service_bus::ServiceBus::connect(connection)?)),
        _ => redis::connect(connection, consumer, consumes),
    }
}
