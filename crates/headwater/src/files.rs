//! Opens definitions. Nothing here touches a source.

use std::path::Path;

use headwater_engine::{Catalog, Expression, check_checks, check_model, check_pipeline, names_lake_tables};
use headwater_lake::Lake;
use headwater_spec::{
    Invocation, Problems, Project, Rule, Services, SubstitutionKind, Surroundings, Workflow, find_project_file,
    pipeline::{Input, Pipeline, Sink, Transform},
};

const SERVICES: Services = Services {
    check_substitution: |kind, sql| {
        if kind == SubstitutionKind::Transform { Expression::new(sql).map(drop) } else { Ok(()) }
    },
    check_pipeline,
    check_model,
    check_checks,
    fetch_secret: headwater_connectors::secrets::fetch,
};

/// Loads and validates a project: `file`, or the nearest `headwater.yaml`.
pub fn open(file: Option<&Path>, invocation: &Invocation) -> Result<Project, Problems> {
    let path = find_project_file(file, None).map_err(|problem| vec![problem])?;
    let mut project = headwater_spec::load(&path, invocation, SERVICES)?;
    if let Some(url) = project.lake.to_str().filter(|lake| lake.contains("://")) {
        let options = project.storage_options.iter().map(|(key, value)| (key.as_str(), value.expose()));
        let connected = headwater_store::connect(url, options, &project.variables);
        project.lake = connected.map_err(|problem| vec![project.variables.scrub(problem.in_file(path.display()))])?;
    }
    let problems = match (!project.pipelines.is_empty()).then(|| Lake::open(&project)) {
        Some(Ok(lake)) => crate::order::problems(Catalog { project: &project, lake: &lake }),
        _ => Vec::new(),
    };
    if problems.is_empty() { Ok(project) } else { Err(problems) }
}

pub fn open_pipeline(file: &Path, invocation: &Invocation) -> Result<Pipeline, Problems> {
    Surroundings::around(file, invocation, SERVICES)?.load_pipeline(file)
}

/// The workflow, and what its pipelines are to be read with.
pub fn open_workflow(file: &Path, invocation: &Invocation) -> Result<(Workflow, Surroundings), Problems> {
    let surroundings = Surroundings::around(file, invocation, SERVICES)?;
    Ok((surroundings.load_workflow(file)?, surroundings))
}

/// The nearest project, if any of the pipelines of `file` names a table of its lake.
pub fn project_of<'a>(
    file: &Path,
    mut pipelines: impl Iterator<Item = &'a Pipeline>,
    invocation: &Invocation,
) -> Result<Option<Project>, Problems> {
    let uses_lake = pipelines.any(|pipeline| {
        matches!(pipeline.sink, Some(Sink::Table(_)))
            || pipeline.checks.iter().any(|check| match &check.rule {
                Rule::Sql { query } => names_lake_tables(query),
                rule => matches!(rule, Rule::References { .. } | Rule::Volume {}),
            })
            || pipeline.inputs().iter().any(|(_, input)| matches!(input, Input::Table(_)))
            || pipeline
                .transforms
                .iter()
                .any(|step| matches!(step, Transform::Sql(sql) if names_lake_tables(&sql.query)))
    });
    let found = uses_lake.then(|| find_project_file(None, file.parent()).ok()).flatten();
    found.map(|project| open(Some(&project), invocation)).transpose()
}
