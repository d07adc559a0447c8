//! The files that a project is read from.

use std::{
    collections::{BTreeMap, HashMap},
    fs,
    path::{Path, PathBuf},
};

use serde::{Deserialize, Serialize};

use crate::{
    Error, Glob, Result,
    yaml::{self, Node},
};

pub(crate) const PROJECT_FILES: [&str; 2] = ["headwater.yaml", "headwater.yml"];
const MAX_FILE_BYTES: u64 = 16 << 20;

/// All that a project was read from. What it holds is not read again, so the same project can be loaded from it once the
/// files on disk have changed.
#[derive(Clone, Default, Serialize, Deserialize)]
pub struct Files {
    /// The project file.
    pub main: PathBuf,
    pub texts: BTreeMap<PathBuf, String>,
    /// The paths that each glob gave.
    matches: BTreeMap<String, Vec<PathBuf>>,
    dot_env: Option<String>,
    pub(crate) secrets: HashMap<String, Option<String>>,
}

impl Files {
    pub(crate) fn starting_at(&self, main: &Path) -> Self {
        let mut files = Self { main: main.to_owned(), ..self.clone() };
        files.dot_env = files.dot_env_on_disk();
        files
    }

    pub(crate) fn root(&self) -> &Path {
        self.main.parent().unwrap_or(Path::new(""))
    }

    fn dot_env_on_disk(&self) -> Option<String> {
        read_text(&self.root().join(".env")).ok()
    }

    pub(crate) fn read(&mut self, path: &Path) -> Result<Node> {
        if !self.texts.contains_key(path) {
            self.texts.insert(path.to_owned(), read_text(path)?);
        }
        yaml::parse(&self.texts[path], &path.display().to_string())
    }

    /// As [`Self::read`], for a file that `entry` names.
    pub(crate) fn read_named(&mut self, path: &Path, entry: &Node) -> Result<Node> {
        let missing = || entry.error(format!("{} does not exist", path.display()));
        self.read(path).map_err(|problem| if path.exists() { problem } else { missing() })
    }

    pub(crate) fn matching(&mut self, pattern: &Glob) -> Vec<PathBuf> {
        let root = self.root().to_owned();
        self.matches.entry(pattern.text.clone()).or_insert_with(|| expand(&root, pattern)).clone()
    }

    /// Whether the disk still has the same.
    pub fn are_current(&self) -> bool {
        let is_same = |(text, paths): (&String, &Vec<PathBuf>)| {
            text.parse().is_ok_and(|glob| expand(self.root(), &glob) == *paths)
        };
        self.texts.iter().all(|(path, text)| read_text(path).is_ok_and(|now| now == *text))
            && self.matches.iter().all(is_same)
            && self.dot_env == self.dot_env_on_disk()
    }
}

fn in_folder(folder: &Path, names: &[&str]) -> Option<PathBuf> {
    names.iter().map(|name| folder.join(name)).find(|path| path.is_file())
}

/// The first file with one of these names in `folder` or above it.
pub(crate) fn find_upwards(folder: &Path, names: &[&str]) -> Option<PathBuf> {
    let above =
        || Path::new(".").join(folder).canonicalize().ok()?.ancestors().find_map(|above| in_folder(above, names));
    in_folder(folder, names).or_else(above)
}

/// `given`, or else the nearest `headwater.yaml` in the working folder or above it, or else in or above `near`.
pub fn find_project_file(given: Option<&Path>, near: Option<&Path>) -> Result<PathBuf> {
    let found = match given {
        Some(folder) if folder.is_dir() => in_folder(folder, &PROJECT_FILES),
        Some(file) => Some(file.to_owned()),
        None => find_upwards(Path::new(""), &PROJECT_FILES).or_else(|| find_upwards(near?, &PROJECT_FILES)),
    };
    found.ok_or_else(|| {
        Error::definition("no headwater.yaml was found")
            .remedy("name the project file, or start one with `headwater init`")
    })
}

pub(crate) fn read_text(path: &Path) -> Result<String> {
    let failed = |cause: &dyn std::fmt::Display| Error::definition(cause).in_file(path.display());
    if fs::metadata(path).map_err(|cause| failed(&cause))?.len() > MAX_FILE_BYTES {
        return Err(failed(&format!("the file is larger than the limit of {} MiB", MAX_FILE_BYTES >> 20)));
    }
    let bytes = fs::read(path).map_err(|cause| failed(&cause))?;
    match encoding_rs::UTF_8.decode(&bytes) {
        (text, _, false) => Ok(text.into_owned()),
        _ => Err(failed(&"the file is not UTF-8").remedy("save it as UTF-8")),
    }
}

pub(crate) fn read_yaml(path: &Path) -> Result<Node> {
    Files::default().read(path)
}

/// The files that an `include` entry names.
fn expand(root: &Path, pattern: &Glob) -> Vec<PathBuf> {
    let Some(star) = pattern.text.find('*') else { return vec![root.join(&pattern.text)] };
    let fixed = &pattern.text[..pattern.text[..star].rfind('/').map_or(0, |slash| slash + 1)];
    let folder = Path::new(".").join(root).join(fixed);
    let entries = walkdir::WalkDir::new(&folder).sort_by_file_name().max_depth(pattern.depth()).into_iter().flatten();
    let names =
        entries.filter_map(|entry| Some(format!("{fixed}{}", entry.path().strip_prefix(&folder).ok()?.display())));
    names.filter(|name| pattern.matches(name)).map(|name| root.join(name)).filter(|path| path.is_file()).collect()
}
