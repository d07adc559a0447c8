//! The `redis` source: a list or a stream.

mod list;
mod stream;

use headwater_spec::{Error, Result};
use parking_lot::Mutex;
use redis::{Cmd, Value};

use self::{list::List, stream::Stream};
use super::Queue;
use crate::{Connection, failed};

const PER_REQUEST: usize = 5000;

/// Acknowledging has a connection of its own, since it happens while the next batch is received.
pub struct Server {
    reading: Mutex<redis::Connection>,
    settling: Mutex<redis::Connection>,
}

fn refused(cause: redis::RedisError) -> Error {
    let remedy = match cause.code() {
        Some("WRONGTYPE") => "a list is named as `queue`, and a stream as `stream`",
        _ => "check `url`, which is like redis://user:password@host:6379/0, or rediss:// for TLS",
    };
    Error::system(format!("Redis: {}", failed(cause).message)).remedy(remedy)
}

impl Server {
    fn read<T: redis::FromRedisValue>(&self, command: &Cmd) -> Result<T> {
        command.query(&mut self.reading.lock()).map_err(refused)
    }

    fn settle(&self, commands: impl Iterator<Item = Cmd>) -> Result<()> {
        let mut pipeline = redis::pipe();
        commands.for_each(|command| _ = pipeline.add_command(command));
        if pipeline.is_empty() { Ok(()) } else { pipeline.exec(&mut *self.settling.lock()).map_err(refused) }
    }
}

pub fn connect(connection: Connection, consumer: &str, consumes: bool) -> Result<Box<dyn Queue>> {
    crate::choose_tls_provider();
    let (config, timeout) = (connection.config, connection.timeout());
    let client = redis::Client::open(connection.url().unwrap_or("")).map_err(refused)?;
    let open = || {
        let link = client.get_connection_with_timeout(timeout)?;
        link.set_read_timeout(Some(timeout)).and(link.set_write_timeout(Some(timeout))).map(|()| Mutex::new(link))
    };
    let server = Server { reading: open().map_err(refused)?, settling: open().map_err(refused)? };
    Ok(match config.stream.clone() {
        Some(key) => Box::new(Stream::open(
            server,
            key,
            config.group.clone().unwrap_or(consumer.to_owned()),
            consumer.to_owned(),
            consumes,
        )?),
        None => Box::new(List::open(
            server,
            config.queue.clone().unwrap_or_default(),
            consumer,
            config.read_from,
            consumes,
        )?),
    })
}

fn items(value: Value) -> Vec<Value> {
    match value {
        Value::Array(items) => items,
        Value::Map(pairs) => pairs.into_iter().map(|(key, value)| Value::Array(vec![key, value])).collect(),
        _ => Vec::new(),
    }
}

fn bytes(value: Value) -> Vec<u8> {
    match value {
        Value::BulkString(bytes) => bytes,
        Value::SimpleString(text) => text.into(),
        _ => Vec::new(),
    }
}
