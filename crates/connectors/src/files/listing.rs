//! Which of a store's files are an entity's, and ready.

use std::{
    path::{Path, PathBuf},
    sync::Arc,
};

use chrono::{TimeDelta, Utc};
use chrono_tz::Tz;
use headwater_spec::{Entity, Error, Result, SourceKind};

use super::{Entry, Folder, SourceFile, window::Period};

const UNFINISHED: [&str; 6] = [".part", ".partial", ".filepart", ".tmp", ".crdownload", "~"];
const CLUTTER: [&str; 3] = ["thumbs.db", "desktop.ini", "_success"];

#[derive(Default)]
pub struct Listing {
    /// In name order.
    pub files: Vec<SourceFile>,
    pub ready_file: Option<Entry>,
    /// Why there are no files.
    pub why_empty: Option<String>,
}

pub(crate) fn is_passed_over(name: &str) -> bool {
    let name = name.to_lowercase();
    name.starts_with('.')
        || name.starts_with("~$")
        || UNFINISHED.iter().any(|end| name.ends_with(end))
        || CLUTTER.contains(&name.as_str())
}

/// The entity's files that are ready to be loaded. What lies in `lake_folders` is read only if its path leads there.
pub fn list(store: &Arc<dyn Folder>, entity: &Entity, zone: Tz, lake_folders: &[PathBuf]) -> Result<Listing> {
    let (config, shown) = (&entity.config, store.show(&entity.path));
    let empty = |why: String| Ok(Listing { why_empty: Some(why), ..Listing::default() });
    let Some(start) = store.find(&entity.path)? else {
        // A share that is not mounted must not pass for a day without deliveries. A prefix goes with its last file.
        let may_be_absent = matches!(entity.kind, SourceKind::Staging | SourceKind::S3 | SourceKind::Azure);
        if !may_be_absent && store.find(&entity.source_root)?.is_none() {
            return Err(Error::system(format!("the source's path {} does not exist", store.show(&entity.source_root)))
                .remedy("create or mount it, or correct `path`"));
        }
        return empty(format!("{shown} does not exist"));
    };
    let folder = if start.is_folder { &entity.path } else { entity.path.parent().unwrap_or(Path::new("")) };
    let ready_file = config.ready_file.as_ref().map(|name| store.find(&folder.join(name))).transpose()?.flatten();
    if let Some(name) = config.ready_file.as_ref().filter(|_| ready_file.is_none()) {
        return empty(format!("waiting for {name}"));
    }
    let address = store.address(folder);
    let lake_folders: Vec<PathBuf> = lake_folders.iter().map(|own| own.canonicalize().unwrap_or(own.clone())).collect();
    if config.delete && lake_folders.iter().any(|own| address.starts_with(own)) {
        return Err(Error::definition(format!("{shown} is a part of the lake")).remedy("remove `delete`"));
    }
    let passed_over: Vec<&Path> = lake_folders
        .iter()
        .filter_map(|own| own.strip_prefix(&address).ok())
        .filter(|own| *own != Path::new(""))
        .collect();

    let is_recursive =
        config.find_partitions || matches!(entity.kind, SourceKind::Sharepoint | SourceKind::GoogleDrive);
    let levels = config.file_name.as_ref().map_or(1, |pattern| pattern.depth());
    let depth = if is_recursive { usize::MAX } else { levels };
    let entries = if start.is_folder { store.below(&start, depth)? } else { vec![start.clone()] };
    let has_subfolders = entries.iter().any(|entry| entry.is_folder);
    let is_wanted = |entry: &Entry| {
        let name = if levels == 1 { entry.name.rsplit('/').next().unwrap_or("") } else { &entry.name };
        !entry.is_folder
            && !passed_over.iter().any(|own| Path::new(&entry.name).starts_with(own))
            && config.file_name.as_ref().is_none_or(|pattern| pattern.matches(name))
            && config.ready_file.as_ref() != Some(&entry.name)
    };
    let mut entries: Vec<Entry> = entries.into_iter().filter(is_wanted).collect();
    if entries.is_empty() {
        let hint = "; to look in its subfolders, set `find_partitions: true`";
        return empty(format!("no matching file in {shown}{}", if has_subfolders && depth == 1 { hint } else { "" }));
    }
    if let Some(window) = &config.window {
        let period = Period::new(window, zone)?;
        period.check_names(&entries)?;
        entries.retain(|entry| period.holds(entry));
        if entries.is_empty() {
            return empty(format!("no file in {shown} is in the window"));
        }
    }
    // Loading the others now would make a snapshot of a part, or break the order.
    let settled = config
        .settle_seconds
        .filter(|seconds| *seconds > 0)
        .map(|seconds| Utc::now() - TimeDelta::seconds(seconds.into()));
    if let Some(young) = entries.iter().find(|entry| settled.is_some_and(|time| entry.modified > time)) {
        return empty(format!("waiting for {} to settle", young.name));
    }
    entries.sort_by_cached_key(|entry| name_order(&entry.name));
    let file = |entry: Entry| {
        let path = if start.is_folder { store.show(&entity.path.join(&entry.name)) } else { shown.clone() };
        SourceFile::new(path, entry, store.clone())
    };
    Ok(Listing { files: entries.into_iter().map(file).collect(), ready_file, why_empty: None })
}

/// A key that sorts names as people number them: `day9` before `day10`.
pub fn name_order(name: &str) -> (Vec<u8>, String) {
    let mut key = Vec::new();
    for run in name.to_lowercase().as_bytes().chunk_by(|a, b| a.is_ascii_digit() && b.is_ascii_digit()) {
        if run[0].is_ascii_digit() {
            let digits = &run[run.iter().take_while(|&&digit| digit == b'0').count()..];
            key.extend([b'0', digits.len() as u8].iter().chain(digits));
        } else {
            key.extend(run);
        }
    }
    (key, name.to_owned())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn numbers_in_names_sort_by_value() {
        let mut names = ["day10.csv", "Day9.csv", "day09b.csv", "day1.csv", "2026-01-02.csv", "2025-12-31.csv"];
        names.sort_by_key(|name| name_order(name));
        assert_eq!(names, ["2025-12-31.csv", "2026-01-02.csv", "day1.csv", "Day9.csv", "day09b.csv", "day10.csv"]);
    }
}
