//! A database's rows as a sequence of chunks.

use std::{
    collections::BTreeMap,
    sync::atomic::{AtomicU64, Ordering::Relaxed},
};

use headwater_connectors::database::{Extraction, ReadRequest};
use headwater_formats::{ArrowReader, Chunk};
use headwater_lake::{archive::Shelf, manifest::Extract};
use headwater_spec::{DataType, Error, OutputFormat, Result};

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
        let extraction = Extraction::start(&ReadRequest {
            entity: &request.entity,
            definition: loader.entity,
            root: &loader.project.root,
            zone: loader.project.timezone,
            watermark: ledger.watermark.as_ref().filter(|_| !request.ignores_watermark),
            keeps: &|name| layout.keeps(name),
        })?;
        let copy = shelf.map(|shelf| TextFiles::new(request, shelf, Vec::new(), None));
        Ok(Self { pass, extraction, reader: None, copy, types: BTreeMap::new(), bytes_read })
    }
}

impl Chunks for DatabaseChunks<'_> {
    fn next(&mut self) -> Result<Option<(usize, Chunk)>> {
        let Some(rows) = self.extraction.next_chunk()? else { return Ok(None) };
        if rows.columns.is_empty() {
            return Err(Error::definition("the statement gives no result set")
                .remedy("read from a query or a procedure that returns rows"));
        }
        let reader = match &mut self.reader {
            Some(reader) => reader,
            unopened => {
                let columns = rows.columns.iter().map(|column| (column.name.as_str(), column.declared));
                self.types.extend(columns.clone().filter_map(|(name, declared)| Some((name.to_owned(), declared?))));
                unopened.insert(ArrowReader::new(self.pass.request.name_of(0), columns, self.pass.layout)?)
            }
        };
        for batch in &rows.batches {
            self.bytes_read.fetch_add(batch.get_array_memory_size() as u64, Relaxed);
            self.copy.as_mut().map_or(Ok(()), |copy| copy.write(batch))?;
        }
        Ok(Some((0, reader.chunk(rows.batches))))
    }

    fn finish(self: Box<Self>) -> Result<Receipt> {
        let Self { copy, types, extraction, .. } = *self;
        let files = copy.map(TextFiles::finish).transpose()?;
        let extract =
            files.map(|files| Extract { files, format: OutputFormat::Json, delimiter: ',', types, steps: None });
        Ok(Receipt { files: Vec::new(), extract, watermark: extraction.watermark, notices: extraction.notices })
    }
}
