//! Puts the lineage together from the settings, the mappings, and the pipelines' plans.

use std::collections::HashMap;

use headwater_engine::{Catalog, Origins, column_names, tables_in};
use headwater_rows::concurrent_map;
use headwater_spec::{
    Entity, Field, Model, Result,
    model::key_column,
    names::{self, SEPARATOR, reference},
    pipeline::{Input, Pipeline, Transform},
};
use indexmap::IndexMap;

use super::{Column, Edge, Lineage, Place, Table};
use crate::{Item, Journal, Standing, batches::StoredColumn};

type Plan<'a> = &'a dyn Fn(&Pipeline) -> Option<Vec<(String, Origins)>>;

#[derive(Default)]
struct Builder {
    /// By their names in lower case.
    tables: IndexMap<String, Table>,
    edges: Vec<Edge>,
}

impl Lineage {
    /// `plan` may give a pipeline's columns as it is defined now. Otherwise they are those of its last run.
    pub fn of(catalog: Catalog, plan: Plan) -> Result<Self> {
        let (items, journal, mut builder) = (Item::all(catalog.project), Journal::of(catalog.lake), Builder::default());
        let mut planned = Vec::new();
        for (item, standing) in items.iter().zip(concurrent_map(&items, |item| journal.standing(&item.subject()))?) {
            match *item {
                Item::Entity(entity) => builder.entity(entity, &standing),
                Item::Model(model) => builder.model(model),
                Item::Pipeline(pipeline) => {
                    let origins = plan(pipeline).unwrap_or(standing.origins);
                    let (table, stored) = (builder.table(&item.table()), standing.columns.into_values().flatten());
                    let types: HashMap<String, String> = stored.map(|own| (own.name, own.data_type)).collect();
                    (table.owner, table.description) = (Some(item.subject()), pipeline.description.clone());
                    for (name, _) in &origins {
                        builder.column(&item.table(), name).data_type = types.get(name).cloned();
                    }
                    planned.push((pipeline, origins));
                }
            }
        }
        planned.iter().for_each(|(pipeline, origins)| builder.pipeline(catalog, pipeline, origins));
        builder.spread_flags();
        Ok(Self { tables: builder.tables.into_values().collect(), edges: builder.edges })
    }
}

/// The table that stands for one which may be a copy.
pub(super) fn original(catalog: Catalog, name: &str) -> String {
    let Ok((zone, table)) = catalog.split(name) else { return name.to_owned() };
    let name = format!("{}.{table}", zone.name());
    match catalog.project.model(&name) {
        Some(model) => Item::Model(model).table(),
        None => name.strip_prefix("bronze.").map_or(name.clone(), |table| format!("silver.{table}")),
    }
}

/// The settings of a stored column, and of all that it lies in.
fn settings_of<'a>(entity: &'a Entity, paths: &'a [String]) -> impl Iterator<Item = &'a Field> + Clone {
    let covers = move |name: &String| paths.iter().any(|path| names::is_within(path, &reference(name)));
    let fields = entity.settings.fields.iter();
    fields.filter(move |(name, field)| covers(name) || field.alias.as_ref().is_some_and(covers)).map(|(_, field)| field)
}

impl Builder {
    fn table(&mut self, name: &str) -> &mut Table {
        self.tables.entry(name.to_lowercase()).or_insert_with(|| Table { name: name.to_owned(), ..Table::default() })
    }

    fn column(&mut self, table: &str, name: &str) -> &mut Column {
        let columns = &mut self.table(table).columns;
        let position = columns.iter().position(|own| own.name == name).unwrap_or_else(|| {
            columns.push(Column { name: name.to_owned(), ..Column::default() });
            columns.len() - 1
        });
        &mut columns[position]
    }

    fn reads(&mut self, table: &str, input: &str) {
        let input = self.table(input).name.clone();
        let inputs = &mut self.table(table).inputs;
        inputs.extend((!inputs.contains(&input)).then_some(input));
    }

    fn link(
        &mut self,
        (from_table, from): (&str, &str),
        (to_table, to): (&str, &str),
        via: &str,
        through: Vec<String>,
    ) {
        let [from, to] = [(from_table, from), (to_table, to)].map(|(table, column)| {
            self.column(table, column);
            Place::new(&self.table(table).name, column)
        });
        self.reads(to_table, from_table);
        self.edges.push(Edge { from, to, via: via.to_owned(), through });
    }

    fn entity(&mut self, entity: &Entity, standing: &Standing) {
        let (settings, source) = (&entity.settings, format!("source.{}/{}", entity.source, entity.name));
        self.table(&source).description = Some(entity.kind.to_string());
        let declared = settings.keys.iter().map(|key| StoredColumn { name: key.clone(), ..StoredColumn::default() });
        let before_load = [(entity.name.clone(), declared.collect())].into();
        for (name, columns) in if standing.columns.is_empty() { &before_load } else { &standing.columns } {
            let (silver, list) = (format!("silver.{name}"), name.get(entity.name.len() + SEPARATOR.len()..));
            self.reads(&silver, &source);
            let table = self.table(&silver);
            (table.owner, table.copies) = (Some(Item::Entity(entity).subject()), vec![format!("bronze.{name}")]);
            table.description = entity.description.clone().filter(|_| list.is_none());
            for stored in columns {
                let is_key = settings.keys.iter().any(|key| reference(key) == reference(&stored.name));
                let within =
                    |name: &str| list.filter(|_| !is_key).map_or(name.to_owned(), |list| format!("{list}.{name}"));
                let own = within(&stored.name);
                let is_own = |alias: &Option<String>| {
                    alias.as_ref().is_some_and(|alias| reference(alias) == reference(&stored.name))
                };
                let derived = settings.substitutions.iter().find(|each| is_own(&each.alias));
                let field = derived
                    .map_or(within(stored.delivered_as.as_ref().unwrap_or(&stored.name)), |each| each.column.clone());
                let paths = [reference(&own), reference(&field), reference(&stored.name)];
                let fields = settings_of(entity, &paths[..if is_key { 3 } else { 2 }]);
                let column = Column {
                    name: stored.name.clone(),
                    data_type: Some(stored.data_type.clone()).filter(|known| !known.is_empty()),
                    is_key,
                    description: fields.clone().find_map(|own| own.description.clone()),
                    domain: fields.clone().find_map(|own| own.domain.clone()),
                    sensitive: fields.clone().any(Field::is_private),
                    mask: fields.clone().find_map(|own| own.mask),
                };
                if !stored.name.starts_with(SEPARATOR) && !stored.name.ends_with("__index") {
                    let delivered = self.column(&source, &field);
                    (delivered.sensitive, delivered.domain) = (column.sensitive, column.domain.clone());
                    let mask = column.mask.map(|mask| format!("mask {mask:?}").to_lowercase());
                    self.link((&source, &field), (&silver, &stored.name), &mask.unwrap_or_default(), Vec::new());
                }
                *self.column(&silver, &stored.name) = column;
            }
        }
    }

    fn model(&mut self, model: &Model) {
        let core = Item::Model(model).table();
        let table = self.table(&core);
        (table.owner, table.description) = (Some(Item::Model(model).subject()), model.description.clone());
        table.copies = vec![format!("core.{}", model.history_table())];
        let own_key = [(key_column(&model.name), &model.business_key)];
        let links = model.relationships.iter().map(|(name, relationship)| (key_column(name), &relationship.attributes));
        let keys: Vec<(String, &Vec<String>)> = own_key.into_iter().chain(links).collect();
        for (name, attribute) in &model.attributes {
            *self.column(&core, name) = Column {
                name: name.clone(),
                data_type: Some(attribute.data_type.to_string()),
                is_key: model.business_key.contains(name),
                description: attribute.description.clone(),
                domain: attribute.domain.clone(),
                sensitive: attribute.sensitive,
                mask: None,
            };
        }
        keys.iter().for_each(|(key, _)| self.column(&core, key).data_type = Some("string".to_owned()));
        for mapping in &model.mappings {
            let (silver, via) = (format!("silver.{}", mapping.entity), format!("mapping {}", mapping.name));
            self.reads(&core, &silver);
            let is_loaded = self.table(&silver).columns.iter().any(|column| column.data_type.is_some());
            for (attribute, sql) in &mapping.attributes {
                let table = self.table(&silver);
                // A name with spaces or brackets may stand alone, with no quotes.
                let used = table.column(sql).map_or_else(|| column_names(sql), |column| vec![column.name.clone()]);
                let known =
                    |name: String| table.column(&name).map(|own| own.name.clone()).or((!is_loaded).then_some(name));
                let mut used: Vec<String> = used.into_iter().filter_map(known).collect();
                used.sort();
                used.dedup();
                let made = keys.iter().filter(|(_, parts)| parts.contains(attribute)).map(|(key, _)| key);
                for (column, target) in
                    [attribute].into_iter().chain(made).flat_map(|target| used.iter().map(move |own| (own, target)))
                {
                    let through = ["stage", "base"].map(|zone| format!("{zone}.{}", model.source_table(mapping)));
                    self.link((&silver, column), (&core, target), &via, through.into());
                }
            }
        }
    }

    fn pipeline(&mut self, catalog: Catalog, pipeline: &Pipeline, columns: &[(String, Origins)]) {
        let (sink, via) = (Item::Pipeline(pipeline).table(), format!("pipeline {}", pipeline.name));
        for (_, input) in pipeline.inputs() {
            if let Input::Table(table) = input {
                self.reads(&sink, &original(catalog, &table.table));
            }
        }
        let queries = pipeline
            .transforms
            .iter()
            .filter_map(|step| if let Transform::Sql(sql) = step { Some(&sql.query) } else { None });
        for (zone, table) in queries.flat_map(|sql| tables_in(catalog, sql)) {
            let table = original(catalog, &format!("{}.{table}", zone.name()));
            if self.tables.contains_key(&table.to_lowercase()) {
                self.reads(&sink, &table);
            }
        }
        for (name, (table, column)) in
            columns.iter().flat_map(|(name, origins)| origins.iter().map(move |own| (name, own)))
        {
            self.link((&original(catalog, table), column), (&sink, name), &via, Vec::new());
        }
    }

    /// What is made from a sensitive column is sensitive, and it is masked only if all of those are.
    fn spread_flags(&mut self) {
        let edges = std::mem::take(&mut self.edges);
        let mut has_changed = true;
        while std::mem::take(&mut has_changed) {
            for edge in edges.iter().filter(|edge| !edge.to.table.starts_with("silver.")) {
                let from = self.column(&edge.from.table, &edge.from.column);
                let (is_sensitive, mask) = (from.sensitive, from.mask);
                let to = self.column(&edge.to.table, &edge.to.column);
                if is_sensitive && (!to.sensitive || (to.mask.is_some() && mask.is_none())) {
                    (to.sensitive, to.mask, has_changed) = (true, mask, true);
                }
            }
        }
        self.edges = edges;
    }
}
