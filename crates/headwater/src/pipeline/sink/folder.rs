//! A folder of Hive partitions. Only those that get rows are changed.

use std::path::PathBuf;

use arrow::{array::RecordBatch, datatypes::FieldRef};
use headwater_connectors::PathPattern;

use headwater_rows::{Encoding, convert::arrange};
use headwater_spec::{Error, Result, pipeline::Mode};
use headwater_store::{self as store, Draft};

use super::{
    Output,
    file::{DRAFT, match_all, stored_fields},
    parts::Parts,
};

pub struct Folder {
    path: PathBuf,
    draft: Draft,
    parts: Parts,
    fields: Vec<FieldRef>,
    positions: Vec<usize>,
    extension: String,
    appends: bool,
}

impl Folder {
    pub fn open(
        path: PathBuf,
        mode: Mode,
        own: &[FieldRef],
        mut partition_by: Vec<usize>,
        (mut encoding, extension): (Encoding, String),
        held_bytes: usize,
    ) -> Result<Self> {
        if path.is_file() {
            return Err(Error::definition(format!("{} is a file, and partitions need a folder", path.display()))
                .remedy("remove it, or choose another `path`"));
        }
        let mut fields = own.to_vec();
        let existing =
            PathPattern::new(&path)?.files()?.into_iter().find(|file| file.to_string_lossy().ends_with(&extension));
        if let Some(existing) = existing {
            let folders: Vec<_> =
                existing.strip_prefix(&path).unwrap_or(&existing).parent().into_iter().flatten().collect();
            let is_alike = |(folder, &column): (&&std::ffi::OsStr, &usize)| {
                percent_encoding::percent_decode(folder.as_encoded_bytes())
                    .decode_utf8_lossy()
                    .starts_with(&format!("{}=", own[column].name()))
            };
            if folders.len() != partition_by.len() || !folders.iter().zip(&partition_by).all(is_alike) {
                return Err(Error::data(format!(
                    "{} is partitioned in another way, so its rows would be there twice",
                    existing.display()
                ))
                .remedy("remove the old files, or choose another `path`"));
            }
            if mode == Mode::Append {
                let others: Vec<FieldRef> = (0..own.len())
                    .filter(|column| !partition_by.contains(column))
                    .map(|column| own[column].clone())
                    .collect();
                (fields, encoding) = stored_fields(&existing, &others, encoding)?;
                for column in &mut partition_by {
                    fields.push(own[std::mem::replace(column, fields.len())].clone());
                }
            }
        }
        let positions = match_all(own, &fields, &path)?;
        let draft = Draft::near(&path)?;
        let parts = Parts::new(
            (draft.path().to_owned(), DRAFT.to_owned()),
            fields.clone(),
            partition_by,
            encoding,
            held_bytes,
        )?;
        Ok(Self { path, draft, parts, fields, positions, extension, appends: mode == Mode::Append })
    }
}

impl Output for Folder {
    fn write(&mut self, batch: RecordBatch) -> Result<()> {
        self.parts
            .write(arrange(&batch, &self.positions, &self.fields).map_err(|error| error.in_file(self.path.display()))?)
    }

    fn commit(mut self: Box<Self>) -> Result<()> {
        let written = self.parts.finish()?;
        let _lock = store::lock_folder(&self.path)?;
        for part in written {
            let folder = self.path.join(&part.folder);
            let old = store::list(&folder)?;
            let mut names = (0..).map(|number| folder.join(format!("part-{number}.{}", self.extension)));
            let path = names.find(|path| !self.appends || !old.contains(path)).unwrap_or_default();
            store::rename(&self.draft.path().join(&part.folder).join(DRAFT), &path)?;
            let is_replaced =
                |file: &&PathBuf| !self.appends && **file != path && file.to_string_lossy().ends_with(&self.extension);
            old.iter().filter(is_replaced).try_for_each(|file| store::remove(file))?;
        }
        Ok(())
    }
}
