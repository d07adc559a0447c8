//! A workflow: pipeline files in stages. The format is QuickETL's.

use std::path::{Path, PathBuf};

use indexmap::IndexMap;
use schemars::JsonSchema;
use serde::Deserialize;

use crate::{
    Error, Problems,
    graph::{self, Task},
    names,
    pipeline::{Engine, Origin},
};

/// Runs its stages one at a time: by their depth in `depends_on`, and then as they are listed.
#[derive(Clone, Debug, Deserialize, JsonSchema)]
#[schemars(title = "Headwater workflow")]
pub struct Workflow {
    pub name: String,
    pub description: Option<String>,
    /// For the pipelines that name none.
    pub engine: Option<Engine>,
    /// For every pipeline. `--var` wins over them.
    #[serde(default)]
    pub variables: IndexMap<String, String>,
    /// Whether a failure stops the workflow, or only the stages that depend on it. Default: true.
    pub fail_fast: Option<bool>,
    #[schemars(length(min = 1))]
    pub stages: Vec<Stage>,
    #[serde(skip)]
    pub origin: Origin,
}

#[derive(Clone, Debug, Deserialize, JsonSchema)]
pub struct Stage {
    pub name: String,
    pub description: Option<String>,
    #[schemars(length(min = 1))]
    pub pipelines: Vec<StageEntry>,
    /// Runs its pipelines at the same time.
    #[serde(default)]
    pub parallel: bool,
    #[serde(default)]
    pub depends_on: Vec<String>,
    /// A failure here stops nothing.
    #[serde(default)]
    pub continue_on_failure: bool,
}

#[derive(Clone, Debug, Deserialize, JsonSchema)]
pub struct StageEntry {
    /// Relative to the workflow file.
    pub path: String,
    /// Default: the file's name without its extension.
    pub name: Option<String>,
    /// They win over `--var`.
    #[serde(default)]
    pub variables: IndexMap<String, String>,
}

/// One pipeline of a workflow.
#[derive(Clone, Debug)]
pub struct Step {
    /// `stage/name`, with a number if the stage has that name more than once.
    pub id: String,
    pub stage: usize,
    pub entry: usize,
    pub task: Task,
}

impl StageEntry {
    pub fn name(&self) -> &str {
        self.name.as_deref().or_else(|| Path::new(&self.path).file_stem()?.to_str()).unwrap_or(&self.path)
    }
}

impl Workflow {
    pub fn entry(&self, step: &Step) -> &StageEntry {
        &self.stages[step.stage].pipelines[step.entry]
    }

    pub fn path(&self, step: &Step) -> PathBuf {
        self.origin.root.join(&self.entry(step).path)
    }

    fn stage_tasks(&self) -> Vec<Task> {
        let position = |name: &String| self.stages.iter().position(|stage| stage.name == *name);
        let task =
            |stage: &Stage| Task { needs: stage.depends_on.iter().filter_map(position).collect(), after: vec![] };
        self.stages.iter().map(task).collect()
    }

    /// Every pipeline, in an order that it can run in.
    pub fn steps(&self) -> Vec<Step> {
        let stages = self.stage_tasks();
        let mut steps: Vec<Step> = Vec::new();
        // For each stage, the steps whose failure stops what depends on it.
        let mut guards = vec![Vec::new(); stages.len()];
        let (mut previous, mut previous_steps) = (None, Vec::new());
        for position in graph::order(&stages).unwrap_or_default() {
            let stage = &self.stages[position];
            let before = stages[position].needs.iter().chain(previous.iter().filter(|_| self.fail_fast != Some(false)));
            let mut needs: Vec<usize> = before.flat_map(|&other| guards[other].clone()).collect();
            needs.sort_unstable();
            needs.dedup();
            let first = steps.len();
            for (entry, pipeline) in stage.pipelines.iter().enumerate() {
                let mut task = Task { needs: needs.clone(), after: previous_steps.clone() };
                match steps.len().checked_sub(1).filter(|_| entry > 0 && !stage.parallel) {
                    Some(last) if stage.continue_on_failure => task.after = vec![last],
                    Some(last) => task = Task { needs: vec![last], after: Vec::new() },
                    None => {}
                }
                task.after.retain(|step| !task.needs.contains(step));
                let id = names::unique(&format!("{}/{}", stage.name, pipeline.name()), |id| {
                    steps.iter().any(|step| names::fold(&step.id) == id)
                });
                steps.push(Step { id, stage: position, entry, task });
            }
            (previous, previous_steps) = (Some(position), (first..steps.len()).collect());
            guards[position] = if stage.continue_on_failure { needs } else { previous_steps.clone() };
        }
        steps
    }

    pub(crate) fn problems(&self) -> Problems {
        let mut problems = Vec::new();
        let stage_names = || self.stages.iter().map(|stage| stage.name.as_str());
        for (position, stage) in self.stages.iter().enumerate() {
            let at = position.to_string();
            let mut report = |path: &[&str], problem| {
                problems.push(self.origin.locate(&[&["stages", at.as_str()], path].concat(), problem))
            };
            if stage_names().take(position).any(|name| name == stage.name) {
                report(
                    &["name"],
                    Error::definition(format!("two stages are named `{}`", stage.name)).remedy("rename one"),
                );
            }
            for name in stage.depends_on.iter().filter(|name| !stage_names().any(|known| known == *name)) {
                let problem = Error::definition(format!("no stage is named `{name}`"));
                report(&["depends_on"], problem.remedy(names::suggest(name, stage_names())));
            }
            for (entry, pipeline) in stage.pipelines.iter().enumerate() {
                let path = self.origin.root.join(&pipeline.path);
                if !path.is_file() {
                    let problem = Error::definition(format!("{} does not exist", path.display()));
                    report(
                        &["pipelines", &entry.to_string()],
                        problem.remedy("paths are relative to the workflow file"),
                    );
                }
            }
        }
        if let Err(cycle) = graph::order(&self.stage_tasks()) {
            let problem = graph::cycle_error(cycle.iter().map(|&stage| self.stages[stage].name.as_str()));
            problems.push(self.origin.locate(&["stages", &cycle[0].to_string(), "depends_on"], problem));
        }
        problems
    }
}
