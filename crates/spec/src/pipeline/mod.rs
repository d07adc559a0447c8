//! A pipeline: sources, transforms, checks and a sink. The format is QuickETL's.

pub(crate) mod builder;
mod endpoint;
mod engine;
mod rules;
pub mod transform;

use std::{path::PathBuf, sync::Arc};

use indexmap::IndexMap;
use schemars::JsonSchema;
use serde::Deserialize;

pub use self::{
    endpoint::{
        Codec, DatabaseInput, DatabaseSink, FileFormat, FileInput, FileOptions, FileSink, IcebergInput, IcebergSink,
        IcebergTable, Input, Mode, Sink, SinkOptions, TableInput, TableSink,
    },
    engine::{Engine, Engines},
    transform::Transform,
};
use crate::{Check, Error, Variables, yaml::Node};

/// Reads its sources, transforms the first, checks the result and writes it.
#[derive(Clone, Debug, Default, Deserialize, JsonSchema)]
#[schemars(title = "Headwater pipeline")]
pub struct Pipeline {
    pub name: String,
    pub description: Option<String>,
    pub engine: Option<Engine>,
    /// The one input.
    pub source: Option<Input>,
    /// Inputs by name. The first is transformed, and the others can be joined or united with it.
    #[serde(default)]
    pub sources: IndexMap<String, Input>,
    #[serde(default)]
    pub transforms: Vec<Transform>,
    /// They run on the result, as it is written. One that fails leaves the sink as it was.
    #[serde(default)]
    pub checks: Vec<Check>,
    /// Needed unless the run is a dry run.
    pub sink: Option<Sink>,
    #[serde(skip)]
    pub origin: Origin,
}

/// Where a definition was written.
#[derive(Clone, Default)]
pub struct Origin {
    /// What its paths are relative to.
    pub root: PathBuf,
    pub(crate) node: Option<Arc<Node>>,
    pub variables: Variables,
    pub engines: Engines,
}

impl std::fmt::Debug for Origin {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        self.root.fmt(f)
    }
}

impl Origin {
    /// A `path` below the root, unless it is a URL.
    pub fn resolve(&self, path: &str) -> PathBuf {
        if path.contains("://") { path.into() } else { self.root.join(path) }
    }

    /// Places an error at a path of keys and list positions, unless it is about another file.
    pub fn locate(&self, path: &[&str], error: Error) -> Error {
        match &self.node {
            Some(node) if error.place.file.is_none() && error.kind == crate::ErrorKind::Definition => {
                node.nearest(path).locate(error)
            }
            _ => error,
        }
    }

    /// Takes the values of `${secret:…}` out of a message.
    pub fn scrub(&self, error: Error) -> Error {
        self.variables.scrub(error)
    }
}

impl Pipeline {
    /// The main input, the other named ones, and those written inside joins. A name is empty where there is none.
    pub fn inputs(&self) -> Vec<(&str, &Input)> {
        let main = self.source.iter().filter(|_| self.sources.is_empty()).map(|input| ("", input));
        let inline = self.transforms.iter().filter_map(|transform| match transform {
            Transform::Join(transform::Join { right: transform::Right::Inline(input), .. }) => Some(("", &**input)),
            _ => None,
        });
        main.chain(self.sources.iter().map(|(name, input)| (name.as_str(), input))).chain(inline).collect()
    }
}
