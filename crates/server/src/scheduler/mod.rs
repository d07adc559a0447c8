//! Decides what runs when. The timetable reads no clock and no disk: the lake knows which slots are loaded.

#[cfg(test)]
mod tests;

use std::{
    collections::HashMap,
    sync::{Arc, mpsc},
    time::{Duration, Instant},
};

use chrono::{DateTime, TimeDelta, Utc};
use headwater::{Item, Memory, Project, RunOptions};

use crate::{Server, jobs::Trigger};

const TICK: Duration = Duration::from_millis(500);
const FILES_INTERVAL: Duration = Duration::from_secs(1);
const FIRST_RETRY: TimeDelta = TimeDelta::seconds(30);
const LONGEST_RETRY: TimeDelta = TimeDelta::hours(1);
/// A load that has taken this long gives up its place among the workers, so that it holds up no other.
const SLOW: TimeDelta = TimeDelta::seconds(5);
const MAX_LOADS: usize = 32;
/// Models and pipelines also look this often, for loads that another process has made.
const DOWNSTREAM_INTERVAL: TimeDelta = TimeDelta::minutes(5);

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
enum Task {
    Entity(String),
    /// All models and pipelines.
    Downstream,
}

#[derive(Default)]
struct Entry {
    running_since: Option<DateTime<Utc>>,
    /// That of the last try.
    slot: Option<DateTime<Utc>>,
    /// In a row.
    failures: u32,
    /// When to try again, and when the schedule has its next slot.
    retry_at: Option<DateTime<Utc>>,
    next_slot: Option<DateTime<Utc>>,
    /// The schedule has been read, and nothing has happened since.
    is_settled: bool,
}

#[derive(Default)]
struct Timetable(HashMap<Task, Entry>);

impl Entry {
    fn is_due(&self, now: DateTime<Utc>) -> bool {
        let has_come = [self.retry_at, self.next_slot].into_iter().flatten().any(|time| time <= now);
        self.running_since.is_none() && (has_come || !self.is_settled)
    }

    fn start(&mut self, now: DateTime<Utc>) {
        (self.running_since, self.retry_at) = (Some(now), None);
    }
}

impl Timetable {
    /// What is to start now.
    fn due(&mut self, project: &Project, now: DateTime<Utc>, memory: Memory) -> Vec<(Task, RunOptions)> {
        let (workers, zone) = (headwater::workers(project), project.timezone);
        let loads = self.0.iter().filter(|(task, _)| **task != Task::Downstream);
        let loads = Vec::from_iter(loads.filter_map(|(_, entry)| entry.running_since));
        let busy = loads.iter().filter(|since| now - **since < SLOW).count();
        let room = workers.saturating_sub(busy).min(MAX_LOADS.max(workers).saturating_sub(loads.len()));
        let mut waiting = Vec::new();
        for (entity, schedule) in project.entities.iter().filter_map(|entity| Some((entity, entity.schedule.as_ref()?)))
        {
            let task = Task::Entity(entity.name.clone());
            let entry = self.0.entry(task.clone()).or_default();
            if !entry.is_due(now) {
                continue;
            }
            match schedule.latest(now, zone).filter(|&latest| entry.failures > 0 || Some(latest) != entry.slot) {
                // A period that failed is not passed over. Those after it follow once it has loaded.
                Some(latest) => waiting.push((
                    entry.slot,
                    task,
                    entity,
                    entry.slot.filter(|_| entry.failures > 0 && entity.reads_periods()).unwrap_or(latest),
                )),
                None => (entry.next_slot, entry.is_settled) = (schedule.next(now, zone), true),
            }
        }
        // The longest without a run goes first, so that frequent ones cannot starve the rest.
        waiting.sort_by_key(|(last, ..)| *last);
        let options =
            |only, at| RunOptions { only, at, due: true, memory: memory.shared_by(workers), ..RunOptions::default() };
        let mut due = Vec::new();
        for (_, task, entity, slot) in waiting.into_iter().take(room) {
            let entry = self.0.entry(task.clone()).or_default();
            entry.start(now);
            (entry.slot, entry.is_settled) = (Some(slot), true);
            entry.next_slot = entity.schedule.as_ref().and_then(|schedule| schedule.next(now, zone));
            due.push((task, options(vec![Item::Entity(entity).table()], Some(slot))));
        }
        let entry = self.0.entry(Task::Downstream).or_default();
        if entry.is_due(now) && project.models.len() + project.pipelines.len() > 0 {
            entry.start(now);
            entry.is_settled = true;
            let readers = Item::all(project).into_iter().skip(project.entities.len());
            due.push((Task::Downstream, options(readers.map(Item::table).collect(), None)));
        }
        due
    }

    fn end(&mut self, task: Task, has_succeeded: bool, now: DateTime<Utc>) {
        let is_downstream = task == Task::Downstream;
        let entry = self.0.entry(task).or_default();
        entry.running_since = None;
        entry.failures = if has_succeeded { 0 } else { entry.failures + 1 };
        entry.retry_at = match entry.failures {
            0 => is_downstream.then(|| now + DOWNSTREAM_INTERVAL),
            failures => Some(now + (FIRST_RETRY * (1 << (failures - 1).min(16))).min(LONGEST_RETRY)),
        };
        // Later slots may have come while this one was being retried.
        entry.is_settled &= is_downstream || !has_succeeded;
    }

    fn hear_of_news(&mut self) {
        self.0.entry(Task::Downstream).or_default().is_settled = false;
    }

    /// An edit may have changed a schedule, or mended a failure.
    fn hear_of_edit(&mut self) {
        self.0.values_mut().for_each(|entry| entry.is_settled = false);
    }
}

pub fn run(server: &Arc<Server>) {
    let (mut timetable, (sender, endings)) = (Timetable::default(), mpsc::channel());
    let (mut project, mut looked_at) = (server.definition.project(), Instant::now());
    loop {
        if looked_at.elapsed() >= FILES_INTERVAL {
            server.definition.refresh(server.options.log);
            looked_at = Instant::now();
        }
        if !Arc::ptr_eq(&std::mem::replace(&mut project, server.definition.project()), &project) {
            timetable.hear_of_edit();
        }
        if server.jobs.take_news() {
            timetable.hear_of_news();
        }
        for (task, options) in timetable.due(&project, Utc::now(), server.options.memory) {
            let sender = sender.clone();
            let on_end = move |has_succeeded| _ = sender.send((task, has_succeeded));
            if server.start(project.clone(), Trigger::Schedule, options, on_end).is_err() {
                return;
            }
        }
        for (task, has_succeeded) in endings.recv_timeout(TICK).into_iter().chain(endings.try_iter()) {
            timetable.end(task, has_succeeded, Utc::now());
        }
    }
}
