//! The `maintain` command.

use std::process::ExitCode;

use headwater::{MaintainOptions, Maintained, Project};
use serde_json::json;

use crate::{
    Failure,
    arguments::{Arguments, MaintainArguments},
    definition::{conclude, finish},
    display::{aligned, count, dry_run_note},
    progress::Progress,
};

pub fn maintain(project: &Project, own: &MaintainArguments, arguments: &Arguments) -> Result<ExitCode, Failure> {
    let (memory, progress) = (arguments.memory_limit, Progress::new());
    if let [entity, key @ ..] = &own.forget[..] {
        return Ok(conclude(&headwater::forget(project, entity, key, memory, &progress)?, false, arguments));
    }
    let options = MaintainOptions {
        only: own.only.clone(),
        retention: own.retention,
        verify: own.verify,
        dry_run: own.dry_run,
        memory,
    };
    let reports = headwater::maintain(project, &options, &progress)?;
    let lines: Vec<_> = reports.iter().map(|report| vec![report.name.clone(), summary(report, own.verify)]).collect();
    let messages =
        reports.iter().map(|report| (report.name.as_str(), &report.warnings[..], &report.errors[..])).collect();
    Ok(finish(
        messages,
        json!({"dry_run": own.dry_run, "items": reports}),
        aligned(&lines) + dry_run_note(own.dry_run),
        arguments,
    ))
}

fn summary(report: &Maintained, verifies: bool) -> String {
    match () {
        _ if !report.errors.is_empty() => "failed".to_owned(),
        _ if verifies => format!(
            "verified: {} in {}",
            count(report.verified.values().sum(), "rows"),
            count(report.verified.len() as u64, "tables")
        ),
        _ => format!(
            "{} joined into {}, {} removed ({:.1} MB)",
            count(report.files_joined as u64, "files"),
            report.files_written,
            report.files_removed,
            report.bytes_removed as f64 / 1e6
        ),
    }
}
