//! A model's part of a run.

use std::collections::BTreeMap;

use headwater_engine::{Catalog, Circumstances, check_stored, judge};
use headwater_lake::{Lake, Zone};
use headwater_quality::{Item, Journal};
use headwater_spec::{Error, Model, Problems, Project, Result};
use headwater_warehouse::{BuildOptions, Built, Step, build, count_unresolved};
use parking_lot::Mutex;
use serde::Serialize;

use crate::{EntityReport, Observer, Outcome, quality::record, slots::timed};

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
        let (catalog, results) = (Catalog { project, lake }, Mutex::new(Vec::new()));
        let gate = |core| {
            let circumstances = Circumstances {
                table: Some((Zone::Core, model.name.clone())),
                history: Journal::of(lake).standing(&Item::Model(model).subject())?.volumes,
                ..Circumstances::new(Some(catalog), options.memory)
            };
            *results.lock() = check_stored(&model.checks, core, None, &circumstances)?;
            judge(&results.lock(), false).1
        };
        match build(project, model, &home, options, &gate) {
            Ok(built) => report.add(built),
            Err(problems) => problems.into_iter().for_each(|problem| report.run.fail(model.origin.scrub(problem))),
        }
        *run = std::mem::take(&mut report.run);
        run.checks = results.into_inner();
        run.warn(judge(&run.checks, false).0);
        Ok(())
    });
    report
}

/// Counts relationships, and records the runs. It is done once all models have run, since they may refer to each other in a ring.
pub(crate) fn conclude_models(project: &Project, lake: &Lake, command: &str, reports: &mut [ModelReport]) {
    for report in reports.iter_mut().filter(|report| report.run.status != Outcome::Skipped) {
        let Some(model) = project.model(&report.run.name) else { continue };
        let concluded = lake.home_in(Zone::Core, &model.name).and_then(|home| {
            let _lock = home.lock(|| {})?;
            if report.run.status != Outcome::Failed {
                report.unresolved = count_unresolved(model, &home)?;
            }
            record::model(Catalog { project, lake }, model, &home, command, report)
        });
        let warning = |error: Error| Error { message: format!("the run was not recorded: {}", error.message), ..error };
        report.run.warn(concluded.err().filter(|_| report.run.errors.is_empty()).map(warning));
    }
}

/// What is wrong with the project's mappings, given the columns that silver has now. A run looks only once its
/// entities have loaded, since they may bring the columns.
pub fn check_mappings(project: &Project) -> Result<(), Problems> {
    if project.models.is_empty() {
        return Ok(());
    }
    let lake = Lake::open(project).map_err(|error| vec![error])?;
    let problems: Problems =
        project.models.iter().flat_map(|model| headwater_warehouse::problems(project, &lake, model)).collect();
    if problems.is_empty() { Ok(()) } else { Err(problems) }
}
