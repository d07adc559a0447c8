//! The files of an input, and the columns that their paths give.

use std::{
    path::{Path, PathBuf},
    sync::Arc,
};

use arrow::{
    array::{Array, ArrayRef, RecordBatch, StringArray, UInt32Array, new_null_array},
    compute::{cast, take},
    datatypes::{DataType, Field, FieldRef},
};
use headwater_connectors::PathPattern;
use headwater_rows::convert::convert;
use headwater_spec::{
    Context, Error, Result,
    pipeline::{FileFormat, FileOptions},
};
use percent_encoding::percent_decode_str;

use crate::pipeline::{remote::Remote, sink::NULL_PARTITION};

#[derive(Default)]
pub struct Files {
    /// In name order.
    pub paths: Vec<PathBuf>,
    /// For files that were downloaded, the copy of each, and what keeps them.
    copies: Option<(Vec<PathBuf>, Remote)>,
    /// Columns with one value for each file.
    constants: Vec<(FieldRef, ArrayRef)>,
}

/// The `column=value` folders on a path.
fn partitions(path: &Path) -> Vec<(String, Option<String>)> {
    let decode = |text: &str| percent_decode_str(text).decode_utf8_lossy().into_owned();
    let folders = path.parent().into_iter().flatten().filter_map(|folder| folder.to_str()?.split_once('='));
    folders.map(|(name, value)| (decode(name), (value != NULL_PARTITION).then(|| decode(value)))).collect()
}

/// As integers, dates or booleans if they are all spelt just as those are.
fn typed(texts: StringArray) -> ArrayRef {
    let texts: ArrayRef = Arc::new(texts);
    let exactly = |target| {
        cast(&texts, &target).ok().filter(|typed| cast(typed, &DataType::Utf8).is_ok_and(|back| *back == *texts))
    };
    [DataType::Int64, DataType::Date32, DataType::Boolean].into_iter().find_map(exactly).unwrap_or(texts.clone())
}

impl Files {
    /// There is at least one. What a glob or a folder holds of the pipeline's own `sink` is left out.
    pub fn find(path: &Path, options: &FileOptions, sink: Option<&Path>) -> Result<Self> {
        let mut paths = PathPattern::new(path)?.files()?;
        if let Some(sink) = sink
            .and_then(|sink| sink.canonicalize().ok())
            .filter(|sink| !path.canonicalize().is_ok_and(|own| own.starts_with(sink)))
        {
            let others: Vec<PathBuf> = paths
                .iter()
                .filter(|own| !own.canonicalize().is_ok_and(|own| own.starts_with(&sink)))
                .cloned()
                .collect();
            paths = if others.is_empty() { paths } else { others };
        }
        Self::of(path, paths, options)
    }

    /// As [`Self::find`]. Parquet in a store is read in place, and only as far as it is needed.
    pub fn at_url(
        url: &Path,
        remote: Remote,
        format: Option<FileFormat>,
        options: &FileOptions,
        sink: Option<&Path>,
    ) -> Result<Self> {
        let mut found = remote.files()?;
        let root: String = url.to_string_lossy().split_inclusive('/').take(3).collect();
        let url_of = |path: &Path| {
            Path::new(&root).join(path.strip_prefix("/").map_or(Path::new("~").join(path), Path::to_owned))
        };
        let is_output = |path: &Path| sink.is_some_and(|sink| !url.starts_with(sink) && url_of(path).starts_with(sink));
        if !found.iter().all(|(path, _)| is_output(path)) {
            found.retain(|(path, _)| !is_output(path));
        }
        let files = Self::of(url, found.iter().map(|(path, _)| url_of(path)).collect(), options)?;
        if remote.is_connected && super::format_of(format, &files.paths[0]).is_none_or(|own| own == FileFormat::Parquet)
        {
            return Ok(files);
        }
        Ok(Self { copies: Some((remote.download(&found)?, remote)), ..files })
    }

    /// Where each file can be opened.
    pub fn places(&self) -> &[PathBuf] {
        self.copies.as_ref().map_or(&self.paths, |(copies, _)| copies)
    }

    fn of(path: &Path, paths: Vec<PathBuf>, options: &FileOptions) -> Result<Self> {
        let Some(first) = paths.first() else {
            return Err(Error::data(format!("no file matches {}", path.display())).remedy(
                match path.to_string_lossy().contains("://") {
                    true => "check `path`",
                    false => {
                        "check `path`: it is relative to the project, or for a file run by itself to the working folder"
                    }
                },
            ));
        };
        let mut constants = Vec::new();
        let mut add = |name: &str, values: ArrayRef| {
            constants.push((Field::new(name, values.data_type().clone(), true).into(), values))
        };
        let all: Vec<_> = paths.iter().map(|path| partitions(path)).collect();
        for (name, _) in partitions(first).iter().filter(|_| options.hive_partitioning != Some(false)) {
            let value = |own: &Vec<(String, Option<String>)>| {
                own.iter().rfind(|(own, _)| own == name).map(|(_, value)| value.clone())
            };
            all.iter()
                .map(value)
                .collect::<Option<StringArray>>()
                .into_iter()
                .for_each(|values| add(name, typed(values)));
        }
        if options.filename {
            add(
                "filename",
                Arc::new(StringArray::from_iter_values(paths.iter().map(|path| path.display().to_string()))),
            );
        }
        Ok(Self { paths, copies: None, constants })
    }

    /// `fields`, and after them the columns from paths that have other names.
    pub fn with_constants(&self, mut fields: Vec<FieldRef>) -> Vec<FieldRef> {
        for (constant, _) in &self.constants {
            if !fields.iter().any(|field| field.name().eq_ignore_ascii_case(constant.name())) {
                fields.push(constant.clone());
            }
        }
        fields
    }

    /// Some rows of a file as `fields`. `own` gives the arrays that the file has.
    pub fn batch(
        &self,
        file: usize,
        rows: usize,
        fields: &[FieldRef],
        own: impl Fn(usize) -> Option<ArrayRef>,
    ) -> Result<RecordBatch> {
        let column = |(position, field): (usize, &FieldRef)| {
            let constant = || self.constants.iter().find(|(constant, _)| constant.name() == field.name());
            let array = match own(position).ok_or_else(constant) {
                Ok(array) => array,
                Err(Some((_, values))) => {
                    take(values, &UInt32Array::from_value(file as u32, rows), None).context("read a path")?
                }
                Err(None) => new_null_array(field.data_type(), rows),
            };
            Ok((field.name().clone(), convert(&array, field)?))
        };
        headwater_rows::batch(rows, fields.iter().enumerate().map(column).collect::<Result<Vec<_>>>()?)
    }
}
