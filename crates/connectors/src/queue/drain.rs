//! Drains a queue in batches. The next batch is received while one is being loaded.

use std::{
    collections::HashSet,
    ops::Range,
    sync::{
        atomic::{AtomicBool, Ordering::Relaxed},
        mpsc,
    },
    time::{Duration, Instant},
};

use headwater_formats::MessageLines;
use headwater_spec::{Error, ErrorKind, Result};
use parking_lot::Mutex;

use super::{Queue, connect};
use crate::{Connection, Content, Spool};

const DEFAULT_BYTES: u32 = 30 << 20;
const DEFAULT_SECONDS: u32 = 900;
const LEASE_CHECK: Duration = Duration::from_millis(100);

/// One batch, as JSON lines.
pub struct Messages {
    /// From 1 in each run.
    pub number: u32,
    pub content: Content,
    pub ids: Vec<u128>,
    /// No batch follows in this run.
    pub is_last: bool,
}

pub trait Sink {
    /// The messages are acknowledged if this succeeds, so they must be durable by then.
    fn load(&mut self, messages: Messages) -> Result<()>;

    /// The queue is sure to have let go of the messages that were loaded last.
    fn acknowledged(&mut self) -> Result<()>;
}

pub struct Drain<'a> {
    pub connection: Connection<'a>,
    /// Names the entity to the queue.
    pub consumer: &'a str,
    /// False in a dry run or a trial, which gives everything back.
    pub consumes: bool,
    /// The ids of messages that were loaded, but may not have been acknowledged.
    pub loaded: &'a HashSet<u128>,
}

/// The messages of one receive.
struct Lease {
    batch: u32,
    receipts: Vec<String>,
    since: Instant,
    /// When to renew it.
    due: Option<Instant>,
}

struct Drainer<'a> {
    settings: &'a Drain<'a>,
    queue: Box<dyn Queue>,
    /// In the order of receiving.
    held: Mutex<Vec<Lease>>,
    /// Then an acknowledgement may succeed and remove nothing.
    has_lost_lease: AtomicBool,
    is_stopped: AtomicBool,
}

impl Drain<'_> {
    pub fn run(&self, sink: &mut dyn Sink) -> Result<()> {
        let queue = connect(self.connection, self.consumer, self.consumes)?;
        let drainer = Drainer {
            settings: self,
            queue,
            held: Mutex::default(),
            has_lost_lease: false.into(),
            is_stopped: false.into(),
        };
        let (running, ended) = mpsc::channel::<()>();
        let drained = std::thread::scope(|scope| {
            let drainer = &drainer;
            scope.spawn(move || {
                while ended.recv_timeout(LEASE_CHECK) == Err(mpsc::RecvTimeoutError::Timeout) {
                    drainer.renew();
                }
            });
            let _running = running;
            drainer.drain(sink)
        });
        let unsettled: Vec<String> = drainer.held.lock().drain(..).flat_map(|lease| lease.receipts).collect();
        // Whatever is not given back now returns when its lease ends, or in the next run.
        // Only bad data is sure to have committed nothing, and messages that may be loaded must keep their ids.
        if drained.as_ref().err().is_none_or(|error| error.kind != ErrorKind::System) || drainer.queue.keeps_ids() {
            _ = drainer.queue.release(&unsettled);
        }
        drained
    }
}

impl Drainer<'_> {
    fn drain(&self, sink: &mut dyn Sink) -> Result<()> {
        let looks_again = self.queue.is_sequential() && self.settings.consumes;
        let mut next = self.collect(1, looks_again)?;
        while let Some(messages) = next {
            let (number, has_more) = (messages.number, !messages.is_last);
            let following = std::thread::scope(|scope| {
                let receiver = (has_more && !looks_again).then(|| scope.spawn(|| self.collect(number + 1, false)));
                let loaded = sink.load(messages).and_then(|()| self.acknowledge(number, sink));
                self.is_stopped.store(loaded.is_err(), Relaxed);
                let following =
                    receiver.map(|receiver| receiver.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic)));
                loaded.and(following.transpose())
            })?;
            next = if has_more && looks_again { self.collect(number + 1, true)? } else { following.flatten() };
        }
        Ok(())
    }

    /// `None` if the queue has no new message.
    fn collect(&self, number: u32, looks_again: bool) -> Result<Option<Messages>> {
        let (config, started) = (self.settings.connection.config, Instant::now());
        let bytes = config.max_batch_bytes.unwrap_or(DEFAULT_BYTES) as usize;
        let time = Duration::from_secs(config.max_batch_seconds.unwrap_or(DEFAULT_SECONDS).into());
        let capacity = self.queue.capacity().min(config.stop_at_row().unwrap_or(usize::MAX));
        let (mut lines, mut places) = (MessageLines::default(), Vec::<(u64, Range<usize>)>::new());
        let (mut ids, mut leased, mut is_drained) = (Vec::new(), HashSet::new(), false);
        while !is_drained
            && ids.len() < capacity
            && lines.text.len() < bytes
            && (ids.is_empty() || started.elapsed() < time)
        {
            headwater_store::check_interrupt()?;
            if self.is_stopped.load(Relaxed) {
                return Ok(None);
            }
            // The messages so far tell how many more will fit.
            let fitting = (bytes - lines.text.len()) * ids.len() / lines.text.len().max(1);
            let (since, most) = (Instant::now(), fitting.min(16 * ids.len()).clamp(1, capacity - ids.len()));
            let (received, before) = (self.queue.receive(most)?, ids.len());
            is_drained = received.is_drained;
            for message in received.messages {
                // One whose lease ran out may come twice.
                if !self.settings.loaded.contains(&message.id)
                    && (received.lease.is_none() || leased.insert(message.id))
                {
                    let start = lines.text.len();
                    lines.add(&message.body);
                    places.push((message.sequence, start..lines.text.len()));
                    ids.push(message.id);
                }
            }
            if ids.len() == before && leased.is_empty() && self.settings.consumes {
                self.queue.acknowledge(&received.receipts)?;
            } else {
                let due = received.lease.map(|lease| since + lease / 3);
                self.held.lock().push(Lease { batch: number, receipts: received.receipts, since, due });
            }
        }
        if ids.is_empty() {
            return Ok(None);
        }
        let mut out = Spool::new()?.writer();
        places.sort_by_key(|(sequence, _)| *sequence);
        places.into_iter().try_for_each(|(_, place)| out.add(&lines.text[place]))?;
        let is_last =
            (is_drained && !looks_again) || number == config.max_batches_per_run || config.stop_at_row().is_some();
        Ok(Some(Messages { number, content: out.finish()?, ids, is_last }))
    }

    fn acknowledge(&self, batch: u32, sink: &mut dyn Sink) -> Result<()> {
        if !self.settings.consumes {
            return Ok(());
        }
        headwater_store::failure_point("acknowledge");
        let leases: Vec<Lease> = self.held.lock().extract_if(.., |lease| lease.batch == batch).collect();
        let (started, slack) = (Instant::now(), leases.iter().filter_map(|lease| lease.due).min());
        self.queue.acknowledge(&leases.into_iter().flat_map(|lease| lease.receipts).collect::<Vec<_>>()).map_err(
            |error| {
                Error::system(format!("the messages are loaded, but were not all acknowledged: {}", error.message))
                    .remedy("the next runs acknowledge them, and do not load them again")
            },
        )?;
        let was_prompt = slack.is_none()
            || started.elapsed() < Duration::from_secs(1)
            || slack.is_some_and(|due| Instant::now() < due);
        if was_prompt && !self.has_lost_lease.load(Relaxed) { sink.acknowledged() } else { Ok(()) }
    }

    /// Each renewal asks for as long again as the messages have been held, so that a long batch needs few.
    fn renew(&self) {
        let now = Instant::now();
        let is_due = |lease: &Lease| lease.due.is_some_and(|due| due <= now);
        let (mut receipts, mut oldest) = (Vec::new(), now);
        for lease in self.held.lock().iter().filter(|lease| is_due(lease)) {
            receipts.extend_from_slice(&lease.receipts);
            oldest = oldest.min(lease.since);
        }
        if receipts.is_empty() {
            return;
        }
        let granted = self.queue.renew(&receipts, now - oldest);
        self.has_lost_lease.fetch_or(granted.is_err(), Relaxed);
        let due = now + granted.map_or(Duration::from_secs(1), |lease| lease / 3);
        self.held.lock().iter_mut().filter(|lease| is_due(lease)).for_each(|lease| lease.due = Some(due));
    }
}
