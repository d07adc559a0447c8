//! Real loads, on a clock that the tests move.

use std::fs;

use super::*;

struct World {
    folder: tempfile::TempDir,
    project: Project,
    timetable: Timetable,
    now: DateTime<Utc>,
}

const WHOLE: &str = "source: {name: in, config: {path: whole}}";
const DATED: &str =
    "source: {name: in, config: {path: '[__SCHEDULEDTIME_AS_DATE__]'}}, settings: {silver_type: append}";

impl World {
    /// Each entity is the inside of a YAML mapping.
    fn new(start: &str, entities: &[String], rest: &str) -> Self {
        let folder = tempfile::tempdir().unwrap();
        let entities: String = entities.iter().map(|entity| format!("  - {{{entity}}}\n")).collect();
        let head = "name: t\ntimezone: Europe/Stockholm\nmax_workers: 1\nsources: [{name: in, type: staging}]";
        fs::write(folder.path().join("headwater.yaml"), format!("{head}\nentities:\n{entities}{rest}")).unwrap();
        let project = headwater::open(Some(folder.path()), &Default::default()).unwrap();
        let now = headwater::parse_time(start, project.timezone).unwrap();
        let world = Self { folder, project, timetable: Timetable::default(), now };
        world.deliver("whole", "id\n1\n");
        world
    }

    fn with(start: &str, source: &str, schedule: &str) -> Self {
        Self::new(start, &[format!("name: e, {source}, schedule: {schedule}")], "")
    }

    fn deliver(&self, folder: &str, text: &str) {
        let folder = self.folder.path().join("staging").join(folder);
        fs::create_dir_all(&folder).unwrap();
        fs::write(folder.join("a.csv"), text).unwrap();
    }

    fn due(&mut self) -> Vec<(Task, RunOptions)> {
        self.timetable.due(&self.project, self.now, Memory::default())
    }

    /// Gives the times at which anything started.
    fn pass_until(&mut self, end: &str) -> Vec<String> {
        let (end, mut starts) = (headwater::parse_time(end, self.project.timezone).unwrap(), Vec::new());
        while self.now < end {
            let due = self.due();
            if due.is_empty() {
                self.now += TimeDelta::seconds(10);
            }
            for (task, options) in due {
                starts.push(self.now.with_timezone(&self.project.timezone).format("%T").to_string());
                let report = headwater::run(&self.project, &options, &()).unwrap();
                self.timetable.end(task, report.succeeded(), self.now);
                if report.entities.iter().any(|entity| entity.batches > 0) {
                    self.timetable.hear_of_news();
                }
            }
        }
        starts
    }

    fn restart_at(&mut self, time: &str) {
        (self.timetable, self.now) =
            (Timetable::default(), headwater::parse_time(time, self.project.timezone).unwrap());
    }

    fn loaded_slots(&self) -> String {
        let batches = headwater::history(&self.project, "e", u64::MAX).unwrap();
        let slots = batches.iter().filter(|batch| batch.status == "loaded").map(|batch| batch.slot);
        Vec::from_iter(slots.map(|slot| slot.with_timezone(&self.project.timezone).format("%m-%d %R%:::z").to_string()))
            .join(", ")
    }
}

#[test]
fn the_day_that_skips_an_hour_has_its_slot() {
    let mut world = World::with("2026-03-28T12:00", WHOLE, "{cycle: daily, not_before: '02:30'}");
    assert_eq!(world.pass_until("2026-03-30T12:00"), ["12:00:00", "03:30:00", "02:30:00"]);
    assert_eq!(world.loaded_slots(), "03-28 02:30+01, 03-29 03:30+02, 03-30 02:30+02");
}

#[test]
fn the_day_that_repeats_an_hour_has_one_daily_slot_and_both_hourly_ones() {
    for schedule in ["{cycle: daily, not_before: '02:30'}", "{cron: '30 2 * * *'}"] {
        let mut world = World::with("2026-10-24T12:00", WHOLE, schedule);
        world.pass_until("2026-10-26T12:00");
        assert_eq!(world.loaded_slots(), "10-24 02:30+02, 10-25 02:30+02, 10-26 02:30+01", "{schedule}");
    }
    let mut world = World::with("2026-10-25T01:10", WHOLE, "hourly");
    world.pass_until("2026-10-25T03:10");
    assert_eq!(world.loaded_slots(), "10-25 01:00+02, 10-25 02:00+02, 10-25 02:00+01, 10-25 03:00+01");
}

#[test]
fn months_end_when_they_do() {
    let mut world = World::with("2024-02-27", WHOLE, "{cron: '0 23 L * *'}");
    world.pass_until("2024-03-02");
    assert_eq!(world.loaded_slots(), "01-31 23:00+01, 02-29 23:00+01");
}

#[test]
fn after_a_restart_periods_are_replayed_and_a_whole_read_runs_once() {
    for (source, slots) in [
        (WHOLE, "05-01 00:00+02, 05-04 00:00+02"),
        (DATED, "05-01 00:00+02, 05-02 00:00+02, 05-03 00:00+02, 05-04 00:00+02"),
    ] {
        let mut world = World::with("2026-05-01T08:00", source, "daily");
        (1..=4).for_each(|day| world.deliver(&format!("2026-05-0{day}"), &format!("id\n{day}\n")));
        world.pass_until("2026-05-01T09:00");
        for (start, end) in [("2026-05-01T10:00", "2026-05-01T11:00"), ("2026-05-04T10:00", "2026-05-04T11:00")] {
            world.restart_at(start);
            world.pass_until(end);
        }
        assert_eq!(world.loaded_slots(), slots);
    }
}

#[test]
fn a_run_by_hand_stands_for_the_slot_before_it() {
    let mut world = World::with("2026-05-01T08:00", WHOLE, "daily");
    headwater::run(&world.project, &RunOptions { at: Some(world.now), ..RunOptions::default() }, &()).unwrap();
    world.pass_until("2026-05-02T01:00");
    assert_eq!(world.loaded_slots(), "05-01 08:00+02, 05-02 00:00+02");
}

#[test]
fn a_failure_is_retried_ever_less_often_and_keeps_its_slot() {
    let mut world = World::with("2026-05-01T08:00", WHOLE, "daily");
    world.deliver("whole", "id,name\n1,\"open\n");
    let tries = [
        "08:00:00", "08:00:30", "08:01:30", "08:03:30", "08:07:30", "08:15:30", "08:31:30", "09:03:30", "10:03:30",
        "11:03:30",
    ];
    assert_eq!(world.pass_until("2026-05-01T11:30"), tries);
    world.deliver("whole", "id\n1\n");
    assert_eq!(world.pass_until("2026-05-01T23:00"), ["12:03:30"]);
    assert_eq!(world.loaded_slots(), "05-01 00:00+02");
}

#[test]
fn a_first_period_that_fails_for_days_is_not_lost() {
    let mut world = World::with("2026-05-01T22:00", DATED, "daily");
    world.deliver("2026-05-01", "id,name\n1,\"open\n");
    world.deliver("2026-05-02", "id\n2\n");
    world.pass_until("2026-05-02T01:00");
    world.deliver("2026-05-01", "id\n1\n");
    world.pass_until("2026-05-02T03:00");
    assert_eq!(world.loaded_slots(), "05-01 00:00+02, 05-02 00:00+02");
}

#[test]
fn a_slow_entity_holds_up_no_other_and_never_overlaps_itself() {
    let entities = ["slow", "quick"].map(|name| format!("name: {name}, {WHOLE}, schedule: {{cron: '* * * * *'}}"));
    let mut world = World::new("2026-05-01T08:00", &entities, "");
    let mut started = Vec::new();
    for _ in 0..30 {
        for (task, _) in world.due() {
            started.push(task.clone());
            if task == Task::Entity("quick".to_owned()) {
                world.timetable.end(task, true, world.now);
            }
        }
        world.now += TimeDelta::seconds(6);
    }
    assert_eq!(started, ["slow", "quick", "quick", "quick"].map(|name| Task::Entity(name.to_owned())));
}

#[test]
fn a_pipeline_runs_once_for_each_load() {
    let pipeline = "pipelines: [{name: p, source: {type: table, table: e}, sink: {type: table, table: gold.p}}]";
    let mut world = World::new("2026-05-01T08:00", &[format!("name: e, {WHOLE}, schedule: hourly")], pipeline);
    world.pass_until("2026-05-01T08:59");
    world.deliver("whole", "id\n1\n2\n");
    world.pass_until("2026-05-01T09:00:10");
    let subject = headwater::Subject::new(headwater::Kind::Pipeline, "p");
    let runs = headwater::browse::runs(&world.project, Some(&subject), None, 100).unwrap();
    assert_eq!(Vec::from_iter(runs.iter().map(|run| run.rows.inserted)), [2, 1]);
}
