//! The `path` of a pipeline's source: a file, a folder or a glob.

use std::path::{Path, PathBuf};

use globset::{GlobBuilder, GlobMatcher};
use headwater_spec::{Context, Error, Result};

use crate::files::{Entry, Folder, is_passed_over, name_order};

pub struct PathPattern {
    /// The part before any wildcard.
    fixed: PathBuf,
    /// What follows it, and how many levels of folders that can span.
    glob: Option<(GlobMatcher, usize)>,
}

impl PathPattern {
    /// A name that exists is not a pattern, whatever it holds.
    pub fn new(path: &Path) -> Result<Self> {
        Self::parse(path, Path::exists)
    }

    pub fn in_store(path: &Path) -> Result<Self> {
        Self::parse(path, |_| false)
    }

    fn parse(path: &Path, exists: fn(&Path) -> bool) -> Result<Self> {
        let parts = || path.components().filter(|part| part.as_os_str() != ".");
        let is_pattern = |part: &Path| {
            !exists(part) && part.file_name().is_some_and(|name| name.to_string_lossy().contains(['*', '?', '[', '{']))
        };
        let length = (1..=parts().count()).find(|&length| is_pattern(&parts().take(length).collect::<PathBuf>()));
        let Some(fixed) = length.map(|length| length - 1) else {
            return Ok(Self { fixed: parts().collect(), glob: None });
        };
        let rest = parts().skip(fixed).collect::<PathBuf>().display().to_string();
        let glob = GlobBuilder::new(&rest).literal_separator(true).build().map_err(Error::definition)?;
        let depth = if rest.contains("**") { usize::MAX } else { parts().count() - fixed };
        Ok(Self { fixed: parts().take(fixed).collect(), glob: Some((glob.compile_matcher(), depth)) })
    }

    /// In name order. Hidden files, unfinished uploads and names that start with `_`, such as `_SUCCESS`, are passed over.
    pub fn files(&self) -> Result<Vec<PathBuf>> {
        let start = Path::new(".").join(&self.fixed);
        if !start.is_dir() {
            return Ok(start
                .exists()
                .then(|| self.fixed.clone())
                .filter(|_| self.glob.is_none())
                .into_iter()
                .collect());
        }
        let is_data = |entry: &walkdir::DirEntry| {
            let name = entry.file_name().to_string_lossy();
            entry.depth() == 0 || !(is_passed_over(&name) || self.is_bookkeeping(&name, entry.file_type().is_dir()))
        };
        let walk = walkdir::WalkDir::new(&start)
            .follow_links(true)
            .max_depth(self.glob.as_ref().map_or(usize::MAX, |glob| glob.1));
        let mut files = Vec::new();
        for entry in walk.into_iter().filter_entry(is_data) {
            let entry = entry.context(format_args!("list {}", self.fixed.display()))?;
            let below = entry.path().strip_prefix(&start).unwrap_or(entry.path());
            if entry.file_type().is_file() && self.glob.as_ref().is_none_or(|(glob, _)| glob.is_match(below)) {
                files.push(self.fixed.join(below));
            }
        }
        files.sort_by_cached_key(|path| name_order(&path.to_string_lossy()));
        Ok(files)
    }

    fn is_bookkeeping(&self, name: &str, is_folder: bool) -> bool {
        name.starts_with('_') && !name.contains('=') && (is_folder || self.glob.is_none())
    }

    /// As [`Self::files`], in a store.
    pub fn files_in(&self, store: &dyn Folder) -> Result<Vec<(PathBuf, Entry)>> {
        let mut files = match store.find(&self.fixed)? {
            Some(file) if !file.is_folder && self.glob.is_none() => return Ok(vec![(self.fixed.clone(), file)]),
            Some(start) if start.is_folder => {
                store.below(&start, self.glob.as_ref().map_or(usize::MAX, |glob| glob.1))?
            }
            _ => Vec::new(),
        };
        files.retain(|file| {
            let is_bookkeeping =
                file.name.rsplit('/').enumerate().any(|(level, name)| self.is_bookkeeping(name, level > 0));
            !file.is_folder && !is_bookkeeping && self.glob.as_ref().is_none_or(|(glob, _)| glob.is_match(&file.name))
        });
        files.sort_by_cached_key(|file| name_order(&file.name));
        Ok(files.into_iter().map(|file| (self.fixed.join(&file.name), file)).collect())
    }

    /// Whether it could match the file at `path`, or one inside it.
    pub fn overlaps(&self, path: &Path) -> bool {
        let absolute = |path: &Path| std::path::absolute(Path::new(".").join(path)).unwrap_or_default();
        let (fixed, path) = (absolute(&self.fixed), absolute(path));
        match (path.strip_prefix(&fixed), &self.glob) {
            (Ok(below), Some((glob, depth))) => {
                glob.is_match(below) || (below.extension().is_none() && below.iter().count() < *depth)
            }
            (Ok(_), None) => true,
            (Err(_), _) => fixed.starts_with(&path),
        }
    }
}
