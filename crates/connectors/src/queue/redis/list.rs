//! A list. A run takes all of it at once, by renaming it, and trims that backlog as batches become durable.

use headwater_spec::{ListEnd, Result};
use parking_lot::Mutex;
use redis::{Cmd, cmd};

use super::{PER_REQUEST, Server, bytes, items};
use crate::queue::{Message, Queue, Received};

/// The keys of both scripts are the queue, the register of backlogs, and a backlog.
const TAKE: &str = "local length = redis.call('LLEN', KEYS[1])
if length > 0 then
    redis.call('RPUSH', KEYS[2], KEYS[3])
    redis.call('RENAME', KEYS[1], KEYS[3])
end
return length";
/// What has arrived meanwhile goes behind the backlog, which then becomes the queue again.
const GIVE_BACK: &str = "if redis.call('EXISTS', KEYS[3]) == 1 then
    while redis.call('LMOVE', KEYS[1], KEYS[3], ARGV[1], ARGV[2]) do end
    redis.call('RENAME', KEYS[3], KEYS[1])
end
redis.call('LREM', KEYS[2], 1, KEYS[3])";

/// Nothing is added to it, so a message is known by how many follow it.
struct Backlog {
    key: String,
    unread: usize,
    /// An earlier run left it, and may have loaded its first messages.
    is_doubtful: bool,
}

pub struct List {
    server: Server,
    key: String,
    register: String,
    oldest: ListEnd,
    /// Oldest first. If nothing is to be consumed, the last is the queue itself.
    backlogs: Mutex<Vec<Backlog>>,
    consumes: bool,
}

impl List {
    pub fn open(server: Server, key: String, consumer: &str, oldest: ListEnd, consumes: bool) -> Result<Self> {
        let register = format!("{key}:{consumer}");
        let list = Self { server, key, register, oldest, backlogs: Mutex::default(), consumes };
        let mut keys: Vec<String> = list.server.read(cmd("LRANGE").arg(&list.register).arg(0).arg(-1))?;
        let leftovers = keys.len();
        keys.push(if consumes {
            format!("{}:{}", list.register, uuid::Uuid::new_v4().simple())
        } else {
            list.key.clone()
        });
        for (position, key) in keys.into_iter().enumerate() {
            let is_doubtful = position < leftovers;
            let unread = list.server.read(&if consumes && !is_doubtful {
                list.script(TAKE, &key)
            } else {
                cmd("LLEN").arg(&key).clone()
            })?;
            list.backlogs.lock().push(Backlog { key, unread, is_doubtful });
        }
        Ok(list)
    }

    fn script(&self, script: &str, backlog: &str) -> Cmd {
        cmd("EVAL").arg(script).arg(3).arg(&self.key).arg(&self.register).arg(backlog).clone()
    }

    /// A command on `count` messages, after which `later` follow.
    fn on_range(&self, name: &str, key: &str, count: usize, later: usize) -> Cmd {
        let (count, later) = (count as isize, later as isize);
        let range =
            if self.oldest == ListEnd::Left { [-later - count, -later - 1] } else { [later, later + count - 1] };
        cmd(name).arg(key).arg(&range).clone()
    }
}

impl Queue for List {
    fn keeps_ids(&self) -> bool {
        false
    }

    fn receive(&self, most: usize) -> Result<Received> {
        let (key, count, later, is_drained) = {
            let mut backlogs = self.backlogs.lock();
            let all: usize = backlogs.iter().map(|backlog| backlog.unread).sum();
            let Some(backlog) = backlogs.iter_mut().find(|backlog| backlog.unread > 0) else {
                return Ok(Received { is_drained: true, ..Received::default() });
            };
            let count = most.min(PER_REQUEST).min(backlog.unread);
            backlog.unread -= count;
            (backlog.key.clone(), count, backlog.unread, count == all)
        };
        let mut bodies = items(self.server.read(&self.on_range("LRANGE", &key, count, later))?);
        if self.oldest == ListEnd::Right {
            bodies.reverse();
        }
        let name = xxhash_rust::xxh3::xxh3_128(key.as_bytes());
        let message =
            |(body, following): (_, usize)| Message { id: name ^ following as u128, sequence: 0, body: bytes(body) };
        let messages = bodies.into_iter().zip((later..later + count).rev()).map(message).collect();
        Ok(Received { messages, receipts: vec![format!("{later} {key}")], lease: None, is_drained })
    }

    fn acknowledge(&self, receipts: &[String]) -> Result<()> {
        let places = receipts.iter().filter_map(|receipt| receipt.split_once(' '));
        let trim = |(later, key): (&str, &str)| match later.parse().unwrap_or(usize::MAX >> 2) {
            0 => cmd("UNLINK").arg(key).clone(),
            later => self.on_range("LTRIM", key, later, 0),
        };
        self.server.settle(places.map(trim))
    }

    /// A message that goes back is no longer known by its place, so one that may be loaded stays in its backlog.
    fn release(&self, _: &[String]) -> Result<()> {
        let ends = if self.oldest == ListEnd::Left { ["LEFT", "RIGHT"] } else { ["RIGHT", "LEFT"] };
        for backlog in self.backlogs.lock().iter().rev().filter(|_| self.consumes) {
            if !backlog.is_doubtful || !self.server.read::<bool>(cmd("EXISTS").arg(&backlog.key))? {
                self.server.settle([self.script(GIVE_BACK, &backlog.key).arg(&ends).clone()].into_iter())?;
            }
        }
        Ok(())
    }
}
