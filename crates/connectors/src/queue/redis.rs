//! The `redis` source: a list or a stream.

use std::collections::VecDeque;

use headwater_formats::write_json_string;
use headwater_spec::{Error, ListEnd, Result};
use parking_lot::Mutex;
use redis::{Cmd, FromRedisValue, Value, cmd};

use super::{Message, Queue, Received};
use crate::{Connection, failed};

/// Lua can pass no more than about 8,000 values to a command.
const PER_REQUEST: usize = 5000;
/// Entries that another consumer of the group has held for this long are taken over.
const ABANDONED_MILLISECONDS: u64 = 3_600_000;
/// An entry with only a field of such a name holds a whole message in it.
const BODY_FIELDS: [&[u8]; 3] = [b"data", b"body", b"payload"];

/// Moves messages to a list of their own, which it registers. They leave the queue last, so a failure loses none.
const TAKE: &str = "local count, from_left = tonumber(ARGV[1]), ARGV[2] == '1'
local items = redis.call('LRANGE', KEYS[1], from_left and 0 or -count, from_left and count - 1 or -1)
if #items > 0 then
    redis.call('RPUSH', KEYS[3], unpack(items))
    redis.call('RPUSH', KEYS[2], KEYS[3])
    redis.call('LTRIM', KEYS[1], from_left and #items or 0, from_left and -1 or -#items - 1)
end
return #items";
const GIVE_BACK: &str = "local near, far = ARGV[1] == '1' and 'LEFT' or 'RIGHT', ARGV[1] == '1' and 'RIGHT' or 'LEFT'
while redis.call('LMOVE', KEYS[3], KEYS[1], far, near) do end
redis.call('LREM', KEYS[2], 1, KEYS[3])";

/// Acknowledging has a connection of its own, since it happens while the next batch is received.
struct Server {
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
    fn read<T: FromRedisValue>(&self, command: &Cmd) -> Result<T> {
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
    let Some(key) = config.stream.clone() else {
        let key = config.queue.clone().unwrap_or_default();
        let register = format!("{key}:{consumer}");
        let leftovers: Vec<String> = server.read(cmd("LRANGE").arg(&register).arg(0).arg(-1))?;
        let (is_from_left, peeked) = (config.read_from == ListEnd::Left, (!consumes).then(Mutex::default));
        return Ok(Box::new(List {
            server,
            key,
            register,
            is_from_left,
            leftovers: Mutex::new(leftovers.into()),
            peeked,
        }));
    };
    let group = config.group.clone().unwrap_or(consumer.to_owned());
    Ok(Box::new(Stream::open(server, key, group, consumer.to_owned(), consumes)?))
}

struct List {
    server: Server,
    key: String,
    /// Names the lists that hold messages which have been taken and not acknowledged.
    register: String,
    is_from_left: bool,
    /// Those that an earlier run left.
    leftovers: Mutex<VecDeque<String>>,
    /// If nothing is to be consumed, how many messages have been read.
    peeked: Option<Mutex<usize>>,
}

impl List {
    fn script(&self, script: &str, taken: &str) -> Cmd {
        cmd("EVAL").arg(script).arg(3).arg(&self.key).arg(&self.register).arg(taken).clone()
    }

    /// Oldest first.
    fn messages(&self, key: &str, start: isize, end: isize) -> Result<Vec<Message>> {
        let (start, end) = if self.is_from_left { (start, end) } else { (-1 - end, -1 - start) };
        let mut bodies = items(self.server.read(cmd("LRANGE").arg(key).arg(start).arg(end))?);
        if !self.is_from_left {
            bodies.reverse();
        }
        let place = xxhash_rust::xxh3::xxh3_128(key.as_bytes());
        Ok((0..).zip(bodies).map(|(at, body)| Message::new(&(place ^ at).to_le_bytes(), 0, bytes(body))).collect())
    }
}

impl Queue for List {
    fn receive(&self, most: usize) -> Result<Received> {
        let (count, leftover) = (most.min(PER_REQUEST), self.leftovers.lock().pop_front());
        let (taken, is_drained) = match (leftover, &self.peeked) {
            (Some(taken), _) => (taken, false),
            (None, Some(peeked)) => {
                let start = std::mem::replace(&mut *peeked.lock(), 0);
                let messages = self.messages(&self.key, start as isize, (start + count - 1) as isize)?;
                *peeked.lock() = start + messages.len();
                return Ok(Received { is_drained: messages.len() < count, messages, ..Received::default() });
            }
            (None, None) => {
                let taken = format!("{}:{}", self.register, uuid::Uuid::new_v4().simple());
                let moved: usize = self.server.read(self.script(TAKE, &taken).arg(count).arg(self.is_from_left))?;
                (taken, moved < count)
            }
        };
        let messages = self.messages(&taken, 0, -1)?;
        let receipts = Vec::from_iter((self.peeked.is_none() && !(is_drained && messages.is_empty())).then_some(taken));
        Ok(Received { messages, receipts, lease: None, is_drained })
    }

    fn acknowledge(&self, receipts: &[String]) -> Result<()> {
        let forget = |taken: &String| {
            [cmd("UNLINK").arg(taken).clone(), cmd("LREM").arg(&self.register).arg(1).arg(taken).clone()]
        };
        self.server.settle(receipts.iter().flat_map(forget))
    }

    fn release(&self, receipts: &[String]) -> Result<()> {
        // Leftovers that were not reached are younger, and must not get ahead.
        let receipts = receipts.iter().rev().filter(|_| self.leftovers.lock().is_empty());
        self.server.settle(receipts.map(|taken| self.script(GIVE_BACK, taken).arg(self.is_from_left).clone()))
    }
}

struct Stream {
    server: Server,
    key: String,
    group: String,
    consumer: String,
    /// The last of the entries that an earlier run left pending, until they have all been read.
    pending: Mutex<Option<Vec<u8>>>,
    /// If nothing is to be consumed, the last new entry that has been read.
    peeked: Option<Mutex<Vec<u8>>>,
}

impl Stream {
    fn open(server: Server, key: String, group: String, consumer: String, consumes: bool) -> Result<Self> {
        let exists: bool = server.read(cmd("EXISTS").arg(&key))?;
        let groups = if exists { items(server.read(cmd("XINFO").arg("GROUPS").arg(&key))?) } else { Vec::new() };
        let last_delivered = groups.into_iter().find_map(|described| {
            let texts: Vec<Vec<u8>> = items(described).into_iter().map(bytes).collect();
            let field = |name: &[u8]| texts.chunks_exact(2).find(|pair| pair[0] == name).map(|pair| pair[1].clone());
            field(b"last-delivered-id").filter(|_| field(b"name").is_some_and(|name| name == group.as_bytes()))
        });
        let consumes = consumes && exists;
        if consumes && last_delivered.is_none() {
            server.read::<()>(cmd("XGROUP").arg("CREATE").arg(&key).arg(&group).arg(0))?;
        }
        let mut cursor = (consumes && group != consumer).then(|| b"0-0".to_vec());
        while let Some(start) = cursor {
            let mut claim = cmd("XAUTOCLAIM");
            claim
                .arg(&key)
                .arg(&group)
                .arg(&consumer)
                .arg(ABANDONED_MILLISECONDS)
                .arg(start)
                .arg("COUNT")
                .arg(PER_REQUEST)
                .arg("JUSTID");
            cursor = items(server.read(&claim)?).into_iter().next().map(bytes).filter(|next| next != b"0-0");
        }
        let pending = Mutex::new(last_delivered.as_ref().map(|_| b"0".to_vec()));
        let peeked = (!consumes).then(|| Mutex::new(last_delivered.unwrap_or(b"0".to_vec())));
        Ok(Self { server, key, group, consumer, pending, peeked })
    }
}

impl Queue for Stream {
    fn receive(&self, most: usize) -> Result<Received> {
        let (count, mut pending, mut peeked) =
            (most.min(PER_REQUEST), self.pending.lock(), self.peeked.as_ref().map(Mutex::lock));
        let mut read = cmd(if pending.is_none() && peeked.is_some() { "XREAD" } else { "XREADGROUP" });
        if pending.is_some() || peeked.is_none() {
            read.arg("GROUP").arg(&self.group).arg(&self.consumer);
        }
        let cursor = pending.as_mut().or(peeked.as_deref_mut());
        read.arg("COUNT").arg(count).arg("STREAMS").arg(&self.key).arg(cursor.as_ref().map_or(&b">"[..], |id| id));
        let entries =
            items(self.server.read(&read)?).pop().and_then(|stream| items(stream).pop()).map(items).unwrap_or_default();
        let (is_short, mut messages, mut ids) = (entries.len() < count, Vec::with_capacity(entries.len()), Vec::new());
        let mut last = Vec::new();
        for entry in entries {
            let mut parts = items(entry);
            let (fields, id) = (parts.pop().map(items).unwrap_or_default(), parts.pop().map(bytes).unwrap_or_default());
            messages.push(Message::new(&id, 0, body_of(&id, fields)));
            ids.extend(id.iter().chain(b" "));
            last = id;
        }
        cursor.filter(|_| !last.is_empty()).into_iter().for_each(|cursor| *cursor = last.clone());
        let is_drained = is_short && pending.take().is_none();
        let receipts = Vec::from_iter(String::from_utf8(ids).ok().filter(|ids| !ids.is_empty() && peeked.is_none()));
        Ok(Received { messages, receipts, lease: None, is_drained })
    }

    fn acknowledge(&self, receipts: &[String]) -> Result<()> {
        self.server.settle(receipts.iter().map(|ids| {
            let mut command = cmd("XACK");
            command.arg(&self.key).arg(&self.group);
            ids.split_whitespace().for_each(|id| _ = command.arg(id));
            command
        }))
    }

    /// They stay pending, and the next run reads those first.
    fn release(&self, _: &[String]) -> Result<()> {
        Ok(())
    }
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

/// An entry's fields as an object. A value that is JSON, such as a number, is taken as that.
fn body_of(id: &[u8], fields: Vec<Value>) -> Vec<u8> {
    let mut fields: Vec<Vec<u8>> = fields.into_iter().map(bytes).collect();
    match &mut fields[..] {
        [] => return [b"the entry ", id, b" was trimmed from the stream before it was loaded"].concat(),
        [name, value] if value.starts_with(b"{") || BODY_FIELDS.contains(&&name[..]) => return std::mem::take(value),
        _ => {}
    }
    let mut body = Vec::with_capacity(fields.iter().map(|text| text.len() + 3).sum::<usize>() + 2);
    for pair in fields.chunks_exact(2) {
        body.push(if body.is_empty() { b'{' } else { b',' });
        write_json_string(&pair[0], &mut body);
        body.push(b':');
        let may_be_json = matches!(pair[1].first(), Some(b'{' | b'[' | b'-' | b'0'..=b'9' | b't' | b'f'));
        if may_be_json && serde_json::from_slice::<serde::de::IgnoredAny>(&pair[1]).is_ok() {
            body.extend_from_slice(&pair[1]);
        } else {
            write_json_string(&pair[1], &mut body);
        }
    }
    body.push(b'}');
    body
}
