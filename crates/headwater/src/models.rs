//! A model's part of a run.

use std::collections::BTreeMap;

use headwater_lake::{Lake, Zone};
use headwater_spec::{Error, Model, Problems, Project, Result};
use headwater_warehouse::{BuildOptions, Built, Step, build, count_unresolved};
use serde::Serialize;

use crate::{
    EntityReport, Observer, Outcome,
    slots::{record_run, timed},
};

#[derive(Debug, Default, Serialize)]
pub struct ModelReport {
    /// The counts are those of the rows read from silver, and of the model's own table in core. Its other tables are the
    /// children.
    #[serde(flatten)]
    pub run: EntityReport,
    /// By relationship: the rows that refer to a key which is not there.
    pub unresolved: BTreeMap<String, u64>,
    /// Only in a dry run.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub steps: Vec<Step>,
}

impl ModelReport {
    pub(crate) fn skipped(model: &Model, reason: String) -> Self {
        Self {
            run: EntityReport { status: Outcome::Skipped, reason: Some(reason), ..EntityReport::new(&model.name) },
            ..Self::default()
        }
    }

    fn add(&mut self, Built { batch, reason, warnings, steps }: Built) {
        let run = &mut self.run;
        run.warn(warnings);
        run.status = if reason.is_some() { Outcome::Skipped } else { Outcome::NothingNew };
        (run.reason, self.steps) = (reason, steps);
        let Some(build) = batch.and_then(|batch| batch.build) else { return };
        (run.status, run.batches, run.children) = (Outcome::Loaded, 1, build.counts);
        run.rows = run.children.remove(&format!("core.{}", run.name)).unwrap_or_default();
        run.version = build
            .changes
            .iter()
            .find(|change| change.zone == Zone::Core && change.table == run.name)
            .map(|change| change.version);
    }
}

pub(crate) fn run_model(
    project: &Project,
    model: &Model,
    lake: &Lake,
    options: &BuildOptions,
    observer: &dyn Observer,
) -> ModelReport {
    let mut report = ModelReport::default();
    report.run = timed(&model.name, observer, |run| {
        let home = lake.home_in(Zone::Core, &model.name)?;
        let _lock = home.lock(|| observer.waiting(&model.name))?;
        report.run = std::mem::take(run);
        match build(project, model, &home, options) {
            Ok(built) => report.add(built),
            Err(problems) => problems.into_iter().for_each(|problem| report.run.fail(model.origin.scrub(problem))),
        }
        *run = std::mem::take(&mut report.run);
        if run.status == Outcome::Skipped { Ok(()) } else { record_run(&home, run) }
    });
    report
}

/// It is done once all models have run, since they may refer to each other in a ring.
pub(crate) fn count_relationships(project: &Project, lake: &Lake, reports: &mut [ModelReport]) {
    let has_run = |report: &&mut ModelReport| matches!(report.run.status, Outcome::Loaded | Outcome::NothingNew);
    for report in reports.iter_mut().filter(has_run) {
        let count = |model: &Model| -> Result<_> {
            let home = lake.home_in(Zone::Core, &model.name)?;
            let _lock = home.lock(|| {})?;
            count_unresolved(model, &home)
        };
        match project.model(&report.run.name).filter(|model| !model.relationships.is_empty()).map(count) {
            Some(Ok(counts)) => report.unresolved = counts,
            Some(Err(error)) => report
                .run
                .warn([Error { message: format!("relationships were not counted: {}", error.message), ..error }]),
            None => {}
        }
    }
}

/// What is wrong with the project's mappings, given the columns that silver has now. A run looks only once its
/// entities have loaded, since they may bring the columns.
pub fn check_mappings(project: &Project) -> Result<(), Problems> {
    let lake = Lake::open(project).map_err(|error| vec![error])?;
    let problems: Problems =
        project.models.iter().flat_map(|model| headwater_warehouse::problems(project, &lake, model)).collect();
    if problems.is_empty() { Ok(()) } else { Err(problems) }
}
