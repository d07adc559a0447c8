//! Puts rebuilt tables in place of the old.

use std::path::{Path, PathBuf};

use headwater_spec::{Context, Result};
use headwater_store as store;
use serde::{Deserialize, Serialize};

use crate::{Home, Zone, manifest::Rejection};

/// Once it is stored, any later run finishes it. Paths are relative to the lake.
#[derive(Serialize, Deserialize)]
struct Swap {
    /// Those that are still to be taken. The first can be taken again.
    steps: Vec<Step>,
    purge: bool,
}

#[derive(Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
enum Step {
    Move(PathBuf, PathBuf),
    /// A store cannot move a folder.
    Copy(PathBuf, PathBuf),
    Remove(PathBuf),
}

impl Home {
    /// A home inside the landing zone, in which to rebuild the entity.
    pub fn draft(&self) -> Self {
        Self { lake: self.lake.at(self.landing().join("rebuild")), ..self.clone() }
    }

    pub(crate) fn replaced(&self) -> PathBuf {
        self.folder().join("replaced")
    }

    fn relative(&self, path: &Path) -> PathBuf {
        path.strip_prefix(self.lake.root()).unwrap_or(path).to_owned()
    }

    /// Its tables and its records.
    fn folders(&self) -> Result<Vec<PathBuf>> {
        Ok(self
            .table_folders(&self.ledger()?)
            .into_iter()
            .chain((self.zone == Zone::Silver).then(|| self.profiles()))
            .chain([self.state()])
            .map(|path| self.relative(&path))
            .collect())
    }

    /// Replaces the tables and state with those of the [draft](Self::draft). The old ones are kept until the next rebuild,
    /// or with `purge` removed. So are `obsolete` files.
    pub fn adopt_draft(&self, purge: bool, obsolete: &[PathBuf]) -> Result<()> {
        let (draft, is_remote) = (self.draft(), store::is_remote(self.lake.root()));
        let new = draft.folders()?;
        let mut old = [self.folders()?, new.clone()].concat();
        old.sort();
        old.dedup();
        let moving = |from, to| if is_remote { Step::Copy(from, to) } else { Step::Move(from, to) };
        let mut steps = vec![Step::Remove(self.relative(&self.replaced()))];
        for path in old {
            steps.extend((!purge).then(|| moving(path.clone(), self.relative(&self.replaced()).join(&path))));
            // Without its log, a table that has lost some of its files is not taken for one.
            steps.extend(
                (purge || is_remote)
                    .then(|| [path.join("_delta_log"), path.clone()].map(Step::Remove))
                    .into_iter()
                    .flatten(),
            );
            steps.extend(new.contains(&path).then(|| moving(self.relative(draft.lake.root()).join(&path), path)));
        }
        steps.extend(obsolete.iter().map(|path| Step::Remove(self.relative(path))));
        self.start_swap(Swap { steps, purge })
    }

    /// Removes its tables and its records. The lock must be held.
    pub fn remove(&self) -> Result<()> {
        let folders = self.folders()?.into_iter().chain([self.relative(&self.replaced())]);
        self.start_swap(Swap { steps: folders.map(Step::Remove).collect(), purge: true })
    }

    /// Removes the tables that the last rebuild set aside. The lock must be held.
    pub fn remove_replaced(&self) -> Result<()> {
        store::remove(&self.replaced())
    }

    fn swap_path(&self) -> PathBuf {
        self.folder().join("swap.json")
    }

    fn start_swap(&self, swap: Swap) -> Result<()> {
        self.check_lock()?;
        store::write_json(&self.swap_path(), &swap)?;
        self.finish_swap()
    }

    pub(crate) fn finish_swap(&self) -> Result<()> {
        let Some(mut swap) = store::read_json::<Swap>(&self.swap_path())? else { return Ok(()) };
        let at = |path| self.lake.root().join(path);
        while !swap.steps.is_empty() {
            match swap.steps.remove(0) {
                Step::Move(from, _) if !store::has_folder(&at(from.clone()))? => {}
                Step::Move(from, to) => store::rename(&at(from), &at(to))?,
                Step::Copy(from, to) => store::copy_folder(&at(from), &at(to))?,
                Step::Remove(path) => store::remove(&at(path))?,
            }
            self.check_lock()?;
            store::write_json(&self.swap_path(), &swap)?;
        }
        if swap.purge {
            store::remove(&self.lake.details())?;
            for rejection in self.rejections()? {
                self.record_rejection(&Rejection { error: None, ..rejection })?;
            }
        }
        store::remove(&self.swap_path())?;
        store::sync_folder(&self.folder()).context("finish the rebuild")?;
        store::remove(&self.landing())
    }
}
