//! The things that a project runs.

use headwater_spec::{
    Check, Entity, Model, Project,
    pipeline::{Pipeline, Sink},
};
use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, utf8_percent_encode};
use serde::{Deserialize, Serialize};

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Kind {
    #[default]
    Entity,
    Model,
    Pipeline,
}

/// Names an [`Item`], which the project may no longer have.
#[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct Subject {
    pub kind: Kind,
    pub name: String,
}

impl Subject {
    pub fn new(kind: Kind, name: &str) -> Self {
        Self { kind, name: name.to_owned() }
    }

    /// A name for a folder.
    pub(crate) fn key(&self) -> String {
        const ESCAPED: &AsciiSet = &NON_ALPHANUMERIC.remove(b'_').remove(b'-');
        let name = utf8_percent_encode(&self.name.to_lowercase(), ESCAPED).to_string().replace('%', "=");
        let key = format!("{:?}.{name}", self.kind).to_lowercase();
        if key.len() <= 200 { key } else { format!("{}{}", &key[..100], &key[key.len() - 100..]) }
    }
}

#[derive(Clone, Copy)]
pub enum Item<'a> {
    Entity(&'a Entity),
    Model(&'a Model),
    Pipeline(&'a Pipeline),
}

impl<'a> Item<'a> {
    pub fn all(project: &'a Project) -> Vec<Self> {
        let (entities, models) = (project.entities.iter().map(Self::Entity), project.models.iter().map(Self::Model));
        entities.chain(models).chain(project.pipelines.iter().map(Self::Pipeline)).collect()
    }

    pub fn name(self) -> &'a str {
        match self {
            Self::Entity(entity) => &entity.name,
            Self::Model(model) => &model.name,
            Self::Pipeline(pipeline) => &pipeline.name,
        }
    }

    pub fn subject(self) -> Subject {
        let kind = match self {
            Self::Entity(_) => Kind::Entity,
            Self::Model(_) => Kind::Model,
            Self::Pipeline(_) => Kind::Pipeline,
        };
        Subject::new(kind, self.name())
    }

    /// Its main table as SQL names it. A pipeline that writes outside the lake has `sink.` and its own name.
    pub fn table(self) -> String {
        match self {
            Self::Entity(entity) => format!("silver.{}", entity.name),
            Self::Model(model) => format!("core.{}", model.name),
            Self::Pipeline(Pipeline { sink: Some(Sink::Table(table)), .. }) => format!("gold.{}", table.name()),
            Self::Pipeline(pipeline) => format!("sink.{}", pipeline.name),
        }
    }

    /// Items may share a name, and that of their table then tells them apart.
    pub fn is_named(self, name: &str) -> bool {
        [self.name(), &self.table()].iter().any(|own| own.to_lowercase() == name.to_lowercase())
    }

    pub fn checks(self) -> &'a [Check] {
        match self {
            Self::Entity(entity) => &entity.checks,
            Self::Model(model) => &model.checks,
            Self::Pipeline(pipeline) => &pipeline.checks,
        }
    }
}
