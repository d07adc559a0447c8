//! Mapping coverage and governance, both read off the lineage.

use std::collections::{BTreeMap, HashMap};

use headwater_engine::{Catalog, Origins, column_names};
use headwater_spec::{Mask, Project, names::reference};
use serde::Serialize;

use super::{Column, Direction, Lineage, Place};

#[derive(Debug, Serialize)]
pub struct Coverage {
    /// `source` for a field of silver, `attribute` for one of a model.
    pub direction: &'static str,
    #[serde(flatten)]
    pub place: Place,
    pub is_mapped: bool,
    /// The attributes that a field reaches, or the fields that an attribute is made from.
    pub counterparts: Vec<String>,
}

#[derive(Debug, Default, Serialize)]
pub struct Governance {
    /// The columns that declare each domain.
    pub domains: BTreeMap<String, Vec<String>>,
    /// For each column that is declared sensitive or masked, every place that holds its values.
    pub sensitive: BTreeMap<String, Vec<Reach>>,
}

#[derive(Debug, PartialEq, Serialize)]
pub struct Reach {
    pub place: String,
    pub mask: Option<Mask>,
    pub via: String,
}

impl Lineage {
    pub fn coverage(&self, project: &Project) -> Vec<Coverage> {
        let (up, down, mut all) = (self.links(Direction::Upstream), self.links(Direction::Downstream), Vec::new());
        let is_attribute = |place: &Place| {
            project.model(&place.table).is_some_and(|model| model.attributes.contains_key(&place.column))
        };
        // The fields that choose a mapping's rows, or give their time.
        let mut steering = HashMap::<_, Vec<String>>::new();
        for (model, mapping) in
            project.models.iter().flat_map(|model| model.mappings.iter().map(move |own| (model, own)))
        {
            for (path, sql) in mapping.expressions().filter(|(path, _)| path.len() == 1) {
                let fields = column_names(sql)
                    .into_iter()
                    .map(|name| (format!("silver.{}", mapping.entity).to_lowercase(), reference(&name)));
                fields.for_each(|field| {
                    steering.entry(field).or_default().push(format!("core.{} ({})", model.name, path[0]))
                });
            }
        }
        for table in self.tables.iter().filter(|table| table.zone() == "silver") {
            for place in table.places().filter(|place| !up.from(place).is_empty()) {
                let reached = down.from(&place).iter().filter(|(to, _)| is_attribute(to));
                let uses = steering.get(&(place.table.to_lowercase(), reference(&place.column))).into_iter().flatten();
                let counterparts: Vec<String> = reached.map(|(to, _)| to.to_string()).chain(uses.cloned()).collect();
                all.push(Coverage { direction: "source", place, is_mapped: !counterparts.is_empty(), counterparts });
            }
        }
        for (model, name) in
            project.models.iter().flat_map(|model| model.attributes.keys().map(move |name| (model, name)))
        {
            let place = Place::new(&format!("core.{}", model.name), name);
            let counterparts = up.from(&place).iter().map(|(from, _)| from.to_string()).collect();
            let is_mapped = model.mappings.iter().any(|mapping| mapping.attributes.contains_key(name));
            all.push(Coverage { direction: "attribute", place, is_mapped, counterparts });
        }
        all
    }

    pub fn governance(&self) -> Governance {
        let (up, down, mut report) =
            (self.links(Direction::Upstream), self.links(Direction::Downstream), Governance::default());
        let in_lake = || self.tables.iter().filter(|table| table.zone() != "source");
        let columns: HashMap<Place, (&Column, &[String])> = in_lake()
            .flat_map(|table| table.places().zip(table.columns.iter().map(|column| (column, &table.copies[..]))))
            .collect();
        for place in in_lake().flat_map(|table| table.places()) {
            let column = columns[&place].0;
            column
                .domain
                .iter()
                .for_each(|domain| report.domains.entry(domain.clone()).or_default().push(place.to_string()));
            if !column.sensitive
                || up.from(&place).iter().any(|(from, _)| columns.get(*from).is_some_and(|(own, _)| own.sensitive))
            {
                continue;
            }
            let into = up.from(&place).iter().map(|(_, edge)| (&place, "", &edge.through[..]));
            let onward =
                down.reach([place.clone()]).into_iter().map(|(to, edge)| (to, edge.via.as_str(), &edge.through[..]));
            let mut reaches = Vec::new();
            for (to, via, through) in [(&place, "", &[][..])].into_iter().chain(into).chain(onward) {
                for table in
                    through.iter().chain([&to.table]).chain(columns.get(to).map_or(&[][..], |(_, copies)| copies))
                {
                    let reach =
                        Reach { place: format!("{table}.{}", to.column), mask: column.mask, via: via.to_owned() };
                    reaches.extend((!reaches.contains(&reach)).then_some(reach));
                }
            }
            report.sensitive.insert(place.to_string(), reaches);
        }
        report
    }

    /// Those of `origins` that are sensitive and not masked.
    pub fn in_clear(&self, catalog: Catalog, origins: &Origins) -> impl Iterator<Item = Place> {
        let places =
            origins.iter().map(move |(table, column)| Place::new(&super::build::original(catalog, table), column));
        places.filter(|place| {
            self.column(&place.table, &place.column).is_some_and(|own| own.sensitive && own.mask.is_none())
        })
    }

    pub fn column(&self, table: &str, column: &str) -> Option<&Column> {
        self.table(table)?.column(column)
    }

    /// Whether a profile or a sample may not show a column's values.
    pub fn is_private(&self, table: &str, column: &str) -> bool {
        self.column(table, column).is_some_and(|column| column.sensitive)
    }
}
