//! Counts the rows whose relationships refer to keys that are not there.

use std::{collections::BTreeMap, path::PathBuf};

use arrow::array::{Array, ArrayRef};
use headwater_lake::{Home, Table, Zone, writer::KeySet};
use headwater_rows::{hash, parallel_map};
use headwater_spec::{DataType, Model, Result, model::key_column};
use headwater_store as store;
use serde::{Deserialize, Serialize};

use crate::layout::field;

/// It is derived, and spares counting again while neither table changes.
#[derive(Clone, PartialEq, Serialize, Deserialize)]
struct Count {
    tables: String,
    rows: u64,
}

fn path(home: &Home) -> PathBuf {
    home.state().join("unresolved.json")
}

fn stored(home: &Home) -> BTreeMap<String, Count> {
    store::read_json(&path(home)).ok().flatten().unwrap_or_default()
}

/// As they were last counted, by relationship.
pub fn known_unresolved(home: &Home) -> BTreeMap<String, u64> {
    stored(home).into_iter().map(|(name, count)| (name, count.rows)).collect()
}

/// Maps the hashes of a column's keys, a row group at a time.
fn map_keys<T: Send>(table: &Table, column: &str, map: impl Fn(Vec<u128>) -> T + Sync) -> Result<Vec<T>> {
    let (rows, fields) = (table.row_set()?, [field(column, DataType::String)]);
    parallel_map(&rows.groups, |group| {
        let keys: ArrayRef = rows.read_group(group, &fields, None)?.column(0).clone();
        let hashes = hash::keys(&[Some(&keys)], keys.len()).into_iter().enumerate();
        Ok(map(hashes.filter(|(row, _)| keys.is_valid(*row)).map(|(_, hash)| hash).collect()))
    })
}

/// By relationship: the rows of core whose key the other model's core lacks.
pub fn count_unresolved(model: &Model, home: &Home) -> Result<BTreeMap<String, u64>> {
    let (known, mut counts) = (stored(home), BTreeMap::new());
    for (name, relationship) in &model.relationships {
        let (own, target) =
            (home.lake.table(Zone::Core, &model.name)?, home.lake.table(Zone::Core, &relationship.model)?);
        let tables = format!("{:?}", [&own, &target].map(|table| table.id().zip(table.version())));
        let rows = match known.get(name).filter(|count| count.tables == tables) {
            Some(count) => count.rows,
            None => {
                let keys: KeySet =
                    map_keys(&target, &key_column(&relationship.model), |keys| keys)?.into_iter().flatten().collect();
                let missing = |own: Vec<u128>| own.iter().filter(|key| !keys.contains(key)).count() as u64;
                map_keys(&own, &key_column(name), missing)?.iter().sum()
            }
        };
        counts.insert(name.clone(), Count { tables, rows });
    }
    if counts != known && store::has_folder(&home.state())? {
        store::note_json(&path(home), &counts)?;
    }
    Ok(counts.into_iter().map(|(name, count)| (name, count.rows)).collect())
}
