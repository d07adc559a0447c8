//! Tells of the keys whose rows were taken in a way that their source may not have meant.

use arrow::util::display::array_value_to_string;
use headwater_engine::is_sensitive;
use headwater_spec::Error;

use crate::{
    integrate::{Doubt, Integrated},
    layout::Layout,
};

/// For each source and each [`Doubt`]: how many keys of a partition raised it, and one of them unless it is private.
pub struct Doubts(Vec<[(usize, Option<String>); 2]>);

impl Doubts {
    pub fn of(layout: &Layout, done: &Integrated) -> Self {
        let key = |source: usize, row: &u32| {
            let parts = layout.given_by(source).zip(&done.values[source]).filter(|(value, _)| value.identifies);
            let parts = parts.map(|(value, array)| {
                let text = array_value_to_string(array, *row as usize).ok().filter(|_| !is_sensitive(&value.field))?;
                Some(format!("{} = {}", value.field.name(), headwater_formats::quoted(text.as_bytes())))
            });
            Some(parts.collect::<Option<Vec<_>>>()?.join(", "))
        };
        let of_source = |(source, own): (usize, &[Vec<u32>; 2])| {
            own.each_ref().map(|rows| (rows.len(), rows.first().and_then(|row| key(source, row))))
        };
        Self(done.doubts.iter().enumerate().map(of_source).collect())
    }

    pub fn warnings(partitions: &[Self], layout: &Layout) -> Vec<Error> {
        let warning = |(source, doubt): (usize, Doubt)| {
            let own = || partitions.iter().map(|partition| &partition.0[source][doubt as usize]);
            let count = Some(own().map(|(count, _)| count).sum::<usize>()).filter(|count| *count > 0)?;
            let example =
                own().filter_map(|(_, key)| key.as_ref()).min().map_or(String::new(), |key| format!(", such as {key}"));
            let entity = &layout.model.mappings[source].entity;
            Some(match doubt {
                Doubt::Tie => Error::data(format!("keys that have differing rows in {entity} for one time: {count}{example}; the fullest row was taken"))
                    .remedy("set the mapping's `valid_from` or `where`, or add to `business_key`"),
                Doubt::Late => Error::data(format!("keys whose row in {entity} went back in time: {count}{example}; it is in history, and core keeps the later values"))
                    .remedy("if the later time was a mistake, leave that row out with the mapping's `where`"),
            })
        };
        (0..layout.given.len())
            .flat_map(|source| [(source, Doubt::Tie), (source, Doubt::Late)])
            .filter_map(warning)
            .collect()
    }
}
