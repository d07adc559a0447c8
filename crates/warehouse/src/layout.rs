//! The columns of a model's tables.

use std::sync::Arc;

use arrow::datatypes::{Field, FieldRef};
use headwater_formats::arrow_type;
use headwater_spec::{
    DataType, Model,
    model::{LATEST, Mapping, key_column},
};

pub const VALID_FROM: &str = "__valid_from";
pub const VALID_TO: &str = "__valid_to";
pub const NAMESPACE: &str = "__namespace";

/// What follows the values in a source's history.
pub const BOOKKEEPING: [(&str, DataType); 7] = [
    (VALID_FROM, DataType::Timestamp),
    ("__change", DataType::String),
    ("__seen_at", DataType::Timestamp),
    ("__sequence", DataType::Integer),
    ("__rows", DataType::Integer),
    ("__version", DataType::Integer),
    ("__loaded_at", DataType::Timestamp),
];

/// What follows a key or a link in base.
const FIRST_SEEN: [(&str, DataType); 2] = [("__source", DataType::String), ("__loaded_at", DataType::Timestamp)];

pub struct Layout<'a> {
    pub model: &'a Model,
    pub key: FieldRef,
    /// The attributes, then the keys of the relationships, and then any namespace.
    pub values: Vec<Value>,
    /// For each mapping, the positions of the values that it gives.
    pub given: Vec<Vec<usize>>,
}

pub struct Value {
    pub field: FieldRef,
    /// It is the same in every version of a key.
    pub identifies: bool,
    /// The mappings that give it, in order of precedence, each with the value's position among its own.
    pub sources: Vec<(usize, usize)>,
    /// How many of them go by that order. Of the others, the one with the latest row wins.
    pub ranked: usize,
    /// For a relationship of several attributes that can each be won by another source.
    pub composite: Option<Composite>,
}

/// In core, such a key is computed from the values that survive.
pub struct Composite {
    /// The positions of its attributes.
    pub parts: Vec<usize>,
    /// For each source, the namespace that it refers to. That of the first source to win a part counts.
    pub namespaces: Vec<Option<String>>,
}

pub fn field(name: &str, data_type: DataType) -> FieldRef {
    Arc::new(Field::new(name, arrow_type(data_type), true))
}

fn fields(columns: &[(&str, DataType)]) -> Vec<FieldRef> {
    columns.iter().map(|(name, data_type)| field(name, *data_type)).collect()
}

impl<'a> Layout<'a> {
    /// `has_private_source` says whether an attribute is made from a sensitive field.
    pub fn new(model: &'a Model, has_private_source: impl Fn(&str) -> bool) -> Self {
        let (key, given) = (field(&key_column(&model.name), DataType::String), vec![Vec::new(); model.mappings.len()]);
        let mut layout = Self { model, key, values: Vec::new(), given };
        for (name, attribute) in &model.attributes {
            let notes = [
                ("comment", attribute.description.clone()),
                ("headwater.domain", attribute.domain.clone()),
                ("headwater.sensitive", (attribute.sensitive || has_private_source(name)).then(|| "yes".to_owned())),
            ];
            let notes = notes.into_iter().filter_map(|(key, text)| Some((key.to_owned(), text?))).collect();
            let described = Field::clone(&field(name, attribute.data_type)).with_metadata(notes);
            let identifies = model.business_key.contains(name);
            layout
                .add(described.into(), identifies, &attribute.prefer, |mapping| mapping.attributes.contains_key(name));
        }
        for (name, relationship) in &model.relationships {
            let own = relationship.attributes.iter().find(|name| !model.business_key.contains(name));
            let prefer = own.map_or(&[][..], |name| &model.attributes[name].prefer);
            layout.add(field(&key_column(name), DataType::String), false, prefer, |mapping| mapping.maps(relationship));
            let parts: Vec<usize> =
                relationship.attributes.iter().filter_map(|name| model.attributes.get_index_of(name)).collect();
            let namespaces = model.mappings.iter().map(|mapping| mapping.namespaces.get(name).cloned()).collect();
            let is_composite = parts.iter().filter(|&&part| !layout.values[part].identifies).count() > 1;
            let last = layout.values.len() - 1;
            layout.values[last].composite = is_composite.then_some(Composite { parts, namespaces });
        }
        if model.has_namespaces() {
            layout.add(field(NAMESPACE, DataType::String), true, &[], |_| true);
        }
        layout
    }

    fn add(&mut self, field: FieldRef, identifies: bool, prefer: &[String], gives: impl Fn(&Mapping) -> bool) {
        let mut sources = Vec::new();
        for (position, (mapping, given)) in self.model.mappings.iter().zip(&mut self.given).enumerate() {
            if gives(mapping) {
                sources.push((position, given.len()));
                given.push(self.values.len());
            }
        }
        let rank =
            |&(source, _): &(usize, usize)| prefer.iter().position(|name| *name == self.model.mappings[source].name);
        sources.sort_by_key(|source| rank(source).unwrap_or(usize::MAX));
        let goes_by_time = prefer.last().is_some_and(|last| last == LATEST);
        let ranked = sources.iter().filter(|source| !goes_by_time || rank(source).is_some()).count();
        self.values.push(Value { field, identifies, sources, ranked, composite: None });
    }

    pub fn given_by(&self, source: usize) -> impl Iterator<Item = &Value> {
        self.given[source].iter().map(|&value| &self.values[value])
    }

    pub fn identifying(&self) -> impl Iterator<Item = &Value> {
        self.values.iter().filter(|value| value.identifies)
    }

    /// The attributes that sources can disagree on, with their positions.
    pub fn contested(&self) -> impl Iterator<Item = (usize, &Value)> {
        self.values[..self.model.attributes.len()].iter().enumerate().filter(|(_, value)| !value.identifies)
    }

    /// The relationships' keys.
    pub fn links(&self) -> &[Value] {
        &self.values[self.model.attributes.len()..][..self.model.relationships.len()]
    }

    fn keyed<'v>(&self, values: impl IntoIterator<Item = &'v Value>, more: Vec<FieldRef>) -> Vec<FieldRef> {
        [self.key.clone()].into_iter().chain(values.into_iter().map(|value| value.field.clone())).chain(more).collect()
    }

    pub fn source_fields(&self, source: usize) -> Vec<FieldRef> {
        self.keyed(self.given_by(source), fields(&BOOKKEEPING))
    }

    pub fn hub_fields(&self) -> Vec<FieldRef> {
        self.keyed(self.identifying(), fields(&FIRST_SEEN))
    }

    pub fn link_fields(&self, link: &Value) -> Vec<FieldRef> {
        self.keyed([link], fields(&FIRST_SEEN))
    }

    pub fn core_fields(&self) -> Vec<FieldRef> {
        self.keyed(&self.values, Vec::new())
    }

    pub fn history_fields(&self) -> Vec<FieldRef> {
        self.keyed(&self.values, fields(&[(VALID_FROM, DataType::Timestamp), (VALID_TO, DataType::Timestamp)]))
    }

    pub fn winner_fields(&self) -> Vec<FieldRef> {
        let names = self.contested().map(|(_, value)| field(value.field.name(), DataType::String));
        self.keyed(self.identifying(), names.collect())
    }
}
