//! Writes a model's tables.

use std::collections::BTreeMap;

use arrow::{array::ArrayRef, datatypes::FieldRef};
use headwater_engine::Memory;
use headwater_lake::{
    Attempt, Ledger, Table, Zone,
    manifest::{Counts, TableChange},
    writer::{Gone, Indexed, KeySet, Staged, Target},
};
use headwater_rows::{
    batch, hash, parallel_map,
    parquet::{Chunk, Group},
    preprocess::{Fingerprints, TableShape},
};
use headwater_spec::Result;
use parking_lot::Mutex;

use crate::{
    layout::Layout,
    rows::{Role, Rows},
};

/// With less memory, tables are finished one after another.
const SIDE_BY_SIDE_BYTES: usize = 400 << 20;

type Commits = Vec<(Table, TableChange)>;

pub struct Tables<'a>(Vec<Output<'a>>);

struct Output<'a> {
    role: Role,
    name: String,
    shape: TableShape,
    target: Mutex<Option<Target<'a>>>,
    writer: Mutex<Option<Writer<'a>>>,
}

enum Writer<'a> {
    /// With the number of its rows.
    Adding(Box<Indexed<'a>>, u64),
    /// With the keys of the rows that are to go.
    Merging(Box<Staged<'a>>, KeySet),
}

/// The columns that a partition has encoded. Its tables often have the very same ones.
#[derive(Default)]
struct Encoded(Vec<(ArrayRef, Chunk)>);

impl Encoded {
    fn chunk(&mut self, field: &FieldRef, values: &ArrayRef) -> Result<Chunk> {
        let known = self.0.iter().find(|(own, chunk)| chunk.field.name() == field.name() && own == values);
        if let Some((_, chunk)) = known {
            return Ok(chunk.clone());
        }
        let chunk = Chunk::encode(field.name(), std::slice::from_ref(values))?;
        self.0.push((values.clone(), chunk.clone()));
        Ok(chunk)
    }
}

impl<'a> Tables<'a> {
    pub fn open(attempt: &'a Attempt, layout: &Layout, ledger: &Ledger) -> Result<Self> {
        let model = layout.model;
        let mut tables = vec![
            (Role::Current, Zone::Core, model.name.clone(), layout.core_fields()),
            (Role::History, Zone::Core, model.history_table(), layout.history_fields()),
            (Role::Keys, Zone::Base, model.name.clone(), layout.hub_fields()),
        ];
        tables.extend(model.winners_table().map(|name| (Role::Winners, Zone::Core, name, layout.winner_fields())));
        for (source, mapping) in model.mappings.iter().enumerate() {
            let zones = [(Role::Source(source), Zone::Base), (Role::Stage(source), Zone::Stage)];
            tables.extend(
                zones.map(|(role, zone)| (role, zone, model.source_table(mapping), layout.source_fields(source))),
            );
        }
        for (position, (name, link)) in model.relationships.keys().zip(layout.links()).enumerate() {
            tables.push((Role::Link(position), Zone::Base, model.link_table(name), layout.link_fields(link)));
        }
        let open = |(role, zone, name, fields): &(Role, Zone, String, Vec<FieldRef>)| {
            let description = model.description.as_deref().filter(|_| *role == Role::Current);
            let target = Target::open(attempt, *zone, name, fields.clone(), description, ledger)?;
            let shape = match role {
                Role::History => TableShape::keyed(fields.clone(), &[0, fields.len() - 2]),
                Role::Current | Role::Winners => TableShape::keyed(fields.clone(), &[0]),
                Role::Source(_) => TableShape { tracked: Vec::new(), ..TableShape::keyed(fields.clone(), &[0]) },
                _ => TableShape::keyed(fields.clone(), &[]),
            };
            let writer = match *zone == Zone::Core && target.exists() {
                true => Writer::Merging(Staged::new(attempt, shape.clone()).into(), KeySet::default()),
                false => Writer::Adding(Indexed::new(attempt, *zone, name, &shape).into(), 0),
            };
            let name = format!("{}.{name}", zone.name());
            Ok(Output { role: *role, name, shape, target: Some(target).into(), writer: Some(writer).into() })
        };
        parallel_map(&tables, open).map(Self)
    }

    /// Calls `read` with each source's history in base.
    pub fn read_sources(&self, read: impl Fn(usize, &mut Target, &TableShape) -> Result<()>) -> Result<()> {
        self.0.iter().try_for_each(|output| match (output.role, &mut *output.target.lock()) {
            (Role::Source(source), Some(target)) => read(source, target, &output.shape),
            _ => Ok(()),
        })
    }

    pub fn write(&self, rows: &Rows) -> Result<()> {
        let mut encoded = Encoded::default();
        for Output { role, shape, writer, .. } in &self.0 {
            let columns = rows.of(*role)?;
            let (count, named) = (columns[0].len(), || shape.fields.iter().zip(&columns));
            let chunks = named().filter(|_| count > 0).map(|(field, values)| encoded.chunk(field, values));
            let group = Some(Group { rows: count, chunks: chunks.collect::<Result<_>>()? }).filter(|_| count > 0);
            let mut prints = Fingerprints::default();
            if !shape.key.is_empty() {
                (prints.keys, prints.hashes) =
                    shape.fingerprint(&batch(count, named().map(|(field, values)| (field.name(), values.clone())))?);
            }
            match (&mut *writer.lock(), group) {
                (Some(Writer::Adding(files, total)), Some(group)) => {
                    *total += count as u64;
                    files.append(group, prints)?;
                }
                (Some(Writer::Merging(staged, gone)), group) => {
                    let keys = rows.gone_from(*role)?;
                    gone.extend(hash::keys(&keys.iter().map(Some).collect::<Vec<_>>(), keys[0].len()));
                    staged.add((group, prints))?;
                }
                _ => {}
            }
        }
        Ok(())
    }

    /// The commits to make, and each table's counts. Only the stage tables of sources that `has_news` are replaced.
    pub fn finish(
        self,
        memory: Memory,
        has_news: impl Fn(usize) -> bool + Sync,
    ) -> Result<(Commits, BTreeMap<String, Counts>)> {
        let finish = |output: &Output| match (output.target.lock().take(), output.writer.lock().take()) {
            (Some(target), Some(Writer::Merging(staged, gone))) => staged.merge_into(target, &Gone::Under(gone)),
            (Some(target), Some(Writer::Adding(files, rows))) => {
                let change = match output.role {
                    Role::Stage(source) if has_news(source) => target.replace_files(&files.finish()?),
                    _ => target.append_files(&files.finish()?),
                };
                Ok((Counts { read: rows, inserted: rows, ..Counts::default() }, change?))
            }
            _ => Ok(Default::default()),
        };
        // A merge keeps all threads busy by itself for much of its time, and each thread holds a row group.
        let finished = match memory.pool_bytes() < SIDE_BY_SIDE_BYTES {
            true => self.0.iter().map(finish).collect::<Result<Vec<_>>>()?,
            false => parallel_map(&self.0, finish)?,
        };
        let counts = self.0.into_iter().zip(&finished).map(|(output, (counts, _))| (output.name, *counts)).collect();
        Ok((finished.into_iter().filter_map(|(_, change)| change).collect(), counts))
    }
}
