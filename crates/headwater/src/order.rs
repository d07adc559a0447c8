//! The order of a project's work, told from what each piece reads and writes.

use headwater_engine::{Catalog, same_name, tables_in};
use headwater_lake::Zone;
pub use headwater_quality::Item;
use headwater_spec::{
    Error, Normalization, Problems,
    graph::{self, Task},
    names,
    pipeline::Input,
};

use crate::pipeline::resource::Resource;

/// What an item reads and writes.
pub trait Flow: Copy {
    fn reads(self, catalog: Catalog) -> Vec<Resource>;

    /// What it writes that stands for `read`, if reading that sees its work. For a child table, that is the parent.
    fn provides(self, read: &Resource) -> Option<Resource>;

    /// The name of an input of a pipeline that another item makes and has not made yet.
    fn lacking(self, catalog: Catalog) -> Option<String>;
}

impl Flow for Item<'_> {
    fn reads(self, catalog: Catalog) -> Vec<Resource> {
        match self {
            Self::Entity(_) => Vec::new(),
            Self::Model(model) => {
                model.mappings.iter().map(|mapping| Resource::Table(Zone::Silver, mapping.entity.clone())).collect()
            }
            Self::Pipeline(pipeline) => Resource::read_by(pipeline, Some(catalog)),
        }
    }

    fn provides(self, read: &Resource) -> Option<Resource> {
        match (self, read) {
            (Self::Entity(entity), Resource::Table(Zone::Bronze | Zone::Silver | Zone::Quarantine, name)) => {
                let mut parents = name.match_indices(names::SEPARATOR).map(|(end, _)| &name[..end]);
                let is_child = entity.settings.normalization != Normalization::Single
                    && parents.any(|parent| same_name(parent, &entity.name));
                (is_child || same_name(name, &entity.name)).then(|| Resource::Table(Zone::Silver, entity.name.clone()))
            }
            (Self::Model(model), Resource::Table(zone @ (Zone::Stage | Zone::Base | Zone::Core), name)) => {
                let tables = if *zone == Zone::Core { model.core_tables() } else { model.base_tables() };
                tables.iter().any(|own| same_name(own, name)).then(|| Resource::Table(Zone::Core, model.name.clone()))
            }
            (Self::Pipeline(pipeline), _) => Resource::written_by(pipeline).filter(|written| read.sees(written)),
            _ => None,
        }
    }

    fn lacking(self, catalog: Catalog) -> Option<String> {
        let is_itself = |other: &Item| matches!(other, Item::Pipeline(pipeline) if pipeline.name == self.name());
        let others: Vec<Item> = Item::all(catalog.project).into_iter().filter(|other| !is_itself(other)).collect();
        self.reads(catalog)
            .iter()
            .find_map(|read| others.iter().find_map(|other| other.provides(read)?.missing(Some(catalog))))
    }
}

/// A task for each of the project's [items](Item::all).
pub fn tasks(catalog: Catalog) -> Vec<Task> {
    let items = Item::all(catalog.project);
    let task = |(position, item): (usize, &Item)| {
        let reads = item.reads(catalog);
        let needs = (0..items.len())
            .filter(|&other| other != position && reads.iter().any(|read| items[other].provides(read).is_some()));
        // Those that write to one place take turns as they are listed.
        let written = if let Item::Pipeline(pipeline) = item { Resource::written_by(pipeline) } else { None };
        let after =
            (0..position).filter(|&other| written.iter().any(|written| items[other].provides(written).is_some()));
        Task { needs: needs.collect(), after: after.collect() }
    };
    let mut tasks: Vec<Task> = items.iter().enumerate().map(task).collect();
    for (position, item) in items.iter().enumerate() {
        let queries = item.checks().iter().filter_map(|check| check.rule.query());
        for read in queries.flat_map(|sql| tables_in(catalog, &sql)).map(|(zone, name)| Resource::Table(zone, name)) {
            // A check waits for the tables that it reads, unless they wait for it.
            for other in (0..items.len()).filter(|&other| items[other].provides(&read).is_some()) {
                if !waits_for(&tasks, other, position) {
                    tasks[position].after.push(other);
                }
            }
        }
    }
    tasks
}

fn waits_for(tasks: &[Task], task: usize, other: usize) -> bool {
    let (mut open, mut is_seen) = (vec![task], vec![false; tasks.len()]);
    while let Some(next) = open.pop() {
        open.extend(tasks[next].waits_for().filter(|&earlier| !std::mem::replace(&mut is_seen[earlier], true)));
    }
    task == other || is_seen[other]
}

/// Cycles, and tables that nothing makes.
pub fn problems(catalog: Catalog) -> Problems {
    let (items, mut problems) = (Item::all(catalog.project), Vec::new());
    for pipeline in &catalog.project.pipelines {
        for (key, input) in pipeline.inputs() {
            let Input::Table(table) = input else { continue };
            let unmade = catalog.split(&table.table).and_then(|(zone, name)| {
                let read = Resource::Table(zone, name.to_owned());
                let is_made =
                    items.iter().any(|item| item.provides(&read).is_some()) || read.missing(Some(catalog)).is_none();
                let known = items
                    .iter()
                    .filter(|item| {
                        matches!((item, zone), (Item::Entity(_), Zone::Silver) | (Item::Model(_), Zone::Core))
                    })
                    .map(|item| item.name());
                let problem = Error::definition(format!("nothing in the project makes the table {}", table.table));
                if is_made { Ok(()) } else { Err(problem.remedy(names::suggest(name, known))) }
            });
            let path = if key.is_empty() { vec!["source", "table"] } else { vec!["sources", key, "table"] };
            problems.extend(unmade.err().map(|problem| pipeline.origin.locate(&path, problem)));
        }
    }
    if let Err(cycle) = graph::order(&tasks(catalog)) {
        let problem = graph::cycle_error(cycle.iter().map(|&item| items[item].name()));
        problems.push(if let Item::Pipeline(first) = items[cycle[0]] {
            first.origin.locate(&["name"], problem)
        } else {
            problem
        });
    }
    problems
}
