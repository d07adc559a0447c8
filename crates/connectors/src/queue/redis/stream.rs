//! A stream, read in a consumer group.

use headwater_formats::write_json_string;
use headwater_spec::Result;
use parking_lot::Mutex;
use redis::{Value, cmd};

use super::{PER_REQUEST, Server, bytes, items};
use crate::queue::{Message, Queue, Received};

/// Entries that another consumer of the group has held for this long are taken over.
const ABANDONED_MILLISECONDS: u64 = 3_600_000;
/// An entry with only a field of such a name holds a whole message in it.
const BODY_FIELDS: [&[u8]; 3] = [b"data", b"body", b"payload"];

pub struct Stream {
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
    pub fn open(server: Server, key: String, group: String, consumer: String, consumes: bool) -> Result<Self> {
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
        // A hash like 123e45 only looks like a number.
        let is_hex = pair[1].iter().all(u8::is_ascii_hexdigit) && !pair[1].iter().all(u8::is_ascii_digit);
        if may_be_json && !is_hex && serde_json::from_slice::<serde::de::IgnoredAny>(&pair[1]).is_ok() {
            body.extend_from_slice(&pair[1]);
        } else {
            write_json_string(&pair[1], &mut body);
        }
    }
    body.push(b'}');
    body
}
