//! The `path` of a pipeline's source: a file, a folder or a glob.

use std::path::{Path, PathBuf};

use globset::{GlobBuilder, GlobMatcher};
use headwater_spec::{Context, Error, Result};

use crate::folder::{is_passed_over, name_order};

pub struct PathPattern {
    /// The part before any wildcard.
    fixed: PathBuf,
    /// What follows it, and how many levels of folders that can span.
    glob: Option<(GlobMatcher, usize)>,
}

impl PathPattern {
    pub fn new(path: &Path) -> Result<Self> {
        let parts = || path.components().filter(|part| part.as_os_str() != ".");
        // A name that exists is not a pattern, whatever it holds.
        let is_pattern = |part: &Path| {
            !part.exists() && part.file_name().is_some_and(|name| name.to_string_lossy().contains(['*', '?', '[', '{']))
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
            let is_bookkeeping =
                name.starts_with('_') && !name.contains('=') && (entry.file_type().is_dir() || self.glob.is_none());
            entry.depth() == 0 || !(is_passed_over(&name) || is_bookkeeping)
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
