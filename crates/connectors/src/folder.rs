//! The `staging` and `local` sources: files in a folder of this machine.

use std::{
    fs::{File, Metadata},
    os::unix::fs::MetadataExt,
    path::{Path, PathBuf},
    time::Duration,
};

use headwater_spec::{Context, Entity, Error, Result, SourceKind};

const UNFINISHED: [&str; 6] = [".part", ".partial", ".filepart", ".tmp", ".crdownload", "~"];
const CLUTTER: [&str; 3] = ["thumbs.db", "desktop.ini", "_success"];

#[derive(Clone, Debug)]
pub struct SourceFile {
    /// How the lake and messages name it: relative to the project, if it lies in it.
    pub path: String,
    /// Its path below the entity's folder.
    pub name: String,
    pub size: u64,
    /// Changes whenever the file is written to or replaced.
    pub stamp: String,
    location: PathBuf,
}

#[derive(Default)]
pub struct Listing {
    /// In name order.
    pub files: Vec<SourceFile>,
    /// Why there are no files.
    pub why_empty: Option<String>,
}

/// The time of the last change is in it because a copy can keep the size and the modified time.
fn stamp(metadata: &Metadata) -> String {
    format!(
        "{}-{}.{}-{}.{}",
        metadata.len(),
        metadata.mtime(),
        metadata.mtime_nsec(),
        metadata.ctime(),
        metadata.ctime_nsec()
    )
}

impl SourceFile {
    pub fn open(&self) -> Result<File> {
        File::open(&self.location).context(format_args!("open {}", self.path))
    }

    /// Fails if the file is no longer the one that was listed.
    pub fn check_unchanged(&self) -> Result<()> {
        if self.location.metadata().is_ok_and(|metadata| stamp(&metadata) == self.stamp) {
            return Ok(());
        }
        Err(Error::system("the file changed while it was being read")
            .in_file(&self.path)
            .remedy("run again once it is complete; `ready_file` or `settle_seconds` makes runs wait for that"))
    }
}

pub(crate) fn is_passed_over(name: &str) -> bool {
    let name = name.to_lowercase();
    name.starts_with('.')
        || name.starts_with("~$")
        || UNFINISHED.iter().any(|end| name.ends_with(end))
        || CLUTTER.contains(&name.as_str())
}

/// The entity's files that are ready to be loaded.
pub fn list(entity: &Entity, project_root: &Path) -> Result<Listing> {
    let config = &entity.config;
    let shown = |path: &Path| {
        let path = path.strip_prefix(project_root).unwrap_or(path);
        path.components().filter(|part| part.as_os_str() != ".").collect::<PathBuf>().display().to_string()
    };
    let empty = |why: String| Ok(Listing { files: Vec::new(), why_empty: Some(why) });
    let start = Path::new(".").join(&entity.path);
    // A share that is not mounted must not pass for a day without deliveries.
    if entity.kind == SourceKind::Local && !Path::new(".").join(&entity.source_root).exists() {
        return Err(Error::system(format!("the source's path {} does not exist", shown(&entity.source_root)))
            .remedy("create or mount it, or correct `path`"));
    }
    if !start.exists() {
        return empty(format!("{} does not exist", shown(&entity.path)));
    }
    let folder = if start.is_dir() { &start } else { start.parent().unwrap_or(&start) };
    let ready_file = config.ready_file.as_ref().map(|name| folder.join(name));
    if let Some(name) = config.ready_file.as_ref().filter(|name| !folder.join(name).exists()) {
        return empty(format!("waiting for {name}"));
    }

    let depth = config.file_name.as_ref().map_or(1, |pattern| pattern.depth());
    let walk = walkdir::WalkDir::new(&start).max_depth(depth).follow_links(true).into_iter();
    let (mut files, mut has_subfolders) = (Vec::new(), false);
    for entry in walk.filter_entry(|entry| entry.depth() == 0 || !is_passed_over(&entry.file_name().to_string_lossy()))
    {
        let listed = entry.and_then(|entry| Ok((entry.metadata()?, entry)));
        let (metadata, entry) = listed.context(format_args!("list {}", shown(&entity.path)))?;
        has_subfolders |= entry.depth() > 0 && metadata.is_dir();
        let name = entry.path().strip_prefix(folder).unwrap_or(entry.path()).to_string_lossy().into_owned();
        let is_wanted = config.file_name.as_ref().is_none_or(|pattern| pattern.matches(&name));
        if !metadata.is_file() || !is_wanted || ready_file.as_deref() == Some(entry.path()) {
            continue;
        }
        let age = metadata.modified().ok().and_then(|modified| modified.elapsed().ok()).unwrap_or_default();
        // Loading the others now would make a snapshot of a part, or break the order.
        if config.settle_seconds.is_some_and(|seconds| age < Duration::from_secs(seconds.into())) {
            return empty(format!("waiting for {name} to settle"));
        }
        let path = shown(&if entry.depth() == 0 { entity.path.clone() } else { entity.path.join(&name) });
        files.push(SourceFile {
            path,
            name,
            size: metadata.len(),
            stamp: stamp(&metadata),
            location: entry.into_path(),
        });
    }
    if files.is_empty() {
        let hint =
            if has_subfolders && depth == 1 { "; to look in its subfolders, set `file_name: \"**/*\"`" } else { "" };
        return empty(format!("no matching file in {}{hint}", shown(&entity.path)));
    }
    files.sort_by_cached_key(|file| name_order(&file.name));
    Ok(Listing { files, why_empty: None })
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
