//! A database's rows as a sequence of chunks.

use std::{
    collections::BTreeMap,
    sync::atomic::{AtomicU64, Ordering::Relaxed},
};

use headwater_connectors::database::{Extraction, ReadRequest};
use headwater_formats::{ArrowReader, Chunk};
use headwater_lake::{archive::Shelf, manifest::Extract};
use headwater_spec::{DataType, OutputFormat, Result};

use super::{
    extract::TextFiles,
    pass::{Chunks, Pass, Receipt},
};

pub struct DatabaseChunks<'a> {
    pass: &'a Pass<'a>,
    extraction: Extraction,
    /// Made when the first rows show their columns.
    reader: Option<ArrowReader>,
    /// Archives the rows as they came, where they become several tables.
    copy: Option<TextFiles<'a>>,
    types: BTreeMap<String, DataType>,
    bytes_read: &'a AtomicU64,
}

impl<'a> DatabaseChunks<'a> {
    pub fn start(pass: &'a Pass, shelf: Option<&'a Shelf>, bytes_read: &'a AtomicU64) -> Result<Self> {
        let Pass { loader, request, layout, ledger, .. } = *pass;
        let (settings, keeps) = (&loader.entity.settings, |name: &str| layout.keeps(name));
        let hides_columns = !settings.select.is_empty() || !settings.exclude.is_empty();
        let extraction = Extraction::start(&ReadRequest {
            kind: request.entity.kind,
            config: &request.entity.config,
            entity: Some(loader.entity),
            root: &loader.project.root,
            zone: loader.project.timezone,
            watermark: ledger.watermark.as_ref().filter(|_| !request.ignores_watermark),
            keeps: hides_columns.then_some(&keeps),
            is_also_written: false,
        })?;
        let copy = shelf.map(|shelf| TextFiles::new(request, shelf, Vec::new(), None));
        Ok(Self { pass, extraction, reader: None, copy, types: BTreeMap::new(), bytes_read })
    }
}

impl Chunks for DatabaseChunks<'_> {
    fn next(&mut self) -> Result<Option<(usize, Chunk)>> {
        let Some(rows) = self.extraction.next_chunk()? else { return Ok(None) };
        if self.reader.is_none() {
            self.types.extend(rows.columns.iter().filter_map(|column| Some((column.name.clone(), column.declared?))));
        }
        for batch in &rows.batches {
            self.bytes_read.fetch_add(batch.get_array_memory_size() as u64, Relaxed);
            self.copy.as_mut().map_or(Ok(()), |copy| copy.write(batch))?;
        }
        Ok(Some((0, rows.into_chunk(&mut self.reader, self.pass.request.name_of(0), self.pass.layout)?)))
    }

    fn finish(self: Box<Self>) -> Result<Receipt> {
        let Self { copy, types, extraction, .. } = *self;
        let files = copy.map(TextFiles::finish).transpose()?;
        let extract =
            files.map(|files| Extract { files, format: OutputFormat::Json, delimiter: ',', types, steps: None });
        Ok(Receipt { files: Vec::new(), extract, watermark: extraction.watermark, notices: extraction.notices })
    }
}
