//! Which of an entity's files make its next batches.

use std::{
    collections::HashMap,
    io::{self, Read},
};

use headwater_connectors::files::{SourceFile, name_order};
use headwater_lake::{Home, Ledger, archive::Tee, manifest::FileRecord};
use headwater_spec::{Batching, Context, Entity, Error, OutputFormat, Result, SilverType, SourceKind};

pub struct NextBatch {
    /// Each with the offset in its text before which it was loaded earlier.
    pub files: Vec<(SourceFile, u64)>,
    /// Its files are of no known format.
    pub archive_only: bool,
    pub warning: Option<Error>,
}

impl NextBatch {
    pub fn of(files: Vec<SourceFile>) -> Self {
        Self { files: files.into_iter().map(|file| (file, 0)).collect(), archive_only: false, warning: None }
    }
}

/// The checksum of a file's first `length` bytes.
fn checksum(file: &SourceFile, length: u64) -> Result<String> {
    Ok(Tee::new(Box::new(file.open()?.take(length)), &file.path, None).finish()?.checksum)
}

/// Whether a line ends where the file used to. If not, its last row was loaded while it was still being written.
fn grew_by_whole_rows(file: &SourceFile, old_size: u64) -> Result<bool> {
    let (mut bytes, mut around, start) = (file.open()?, Vec::new(), old_size.saturating_sub(2));
    let skipped = io::copy(&mut bytes.by_ref().take(start), &mut io::sink());
    skipped.and_then(|_| bytes.take(4).read_to_end(&mut around)).context(format_args!("read {}", file.path))?;
    around.resize(4, 0);
    // In UTF-16, a line end has a zero byte beside it.
    let (before, after) = around.split_at((old_size - start) as usize);
    let neighbours = [before.iter().rfind(|&&byte| byte != 0), after.iter().find(|&&byte| byte != 0)];
    Ok(old_size == 0
        || headwater_formats::is_packed(&file.entry.name)
        || neighbours.iter().any(|byte| matches!(byte, Some(b'\n' | b'\r'))))
}

pub struct Selector<'a> {
    pub entity: &'a Entity,
    pub ledger: &'a mut Ledger,
    /// The paths that runs have deleted, each with the batch that had taken the file.
    pub deleted: &'a HashMap<String, u64>,
    pub warnings: Vec<Error>,
    /// Some files were read only to find that they had not changed, and the ledger now knows their stamps.
    pub restamped: bool,
}

impl Selector<'_> {
    /// The batches in the order in which they are to be loaded.
    pub fn select(&mut self, files: Vec<SourceFile>) -> Result<Vec<NextBatch>> {
        let (config, settings) = (&self.entity.config, &self.entity.settings);
        let is_binary = config.output_format == Some(OutputFormat::Binary);
        let (readable, others): (Vec<_>, Vec<_>) = files
            .into_iter()
            .partition(|file| !is_binary && headwater_formats::file_type(&file.entry.name, &config.read).is_some());
        let mut batches = Vec::new();
        for file in others {
            if !self.is_unchanged(&file, true)? {
                let what = if matches!(settings.archive, headwater_spec::Archive::None(_)) {
                    "passed over"
                } else {
                    "archived but not loaded"
                };
                let warning = Error::data(format!("the file is of no known format, so it is {what}"))
                    .in_file(&file.path)
                    .remedy("to load it, set `file_type` under `read`");
                batches.push(NextBatch {
                    archive_only: true,
                    warning: Some(warning).filter(|_| !is_binary),
                    ..NextBatch::of(vec![file])
                });
            }
        }
        if settings.silver_type().is_whole() && config.batch != Some(Batching::PerFile) {
            if config.batch.is_none() && self.entity.kind != SourceKind::Manual {
                self.check_unambiguous(&readable)?;
            }
            batches.extend((!readable.is_empty()).then(|| NextBatch::of(readable)));
            return Ok(batches);
        }
        for file in readable {
            let is_sent_again = self.was_deleted(&file) || self.entity.kind == SourceKind::Manual;
            // Only an append would double its rows. Otherwise it may undo what came after it.
            if (is_sent_again && settings.silver_type() != SilverType::Append) || !self.is_unchanged(&file, false)? {
                batches.push(self.next_delivery(file)?);
            } else if is_sent_again {
                let warning =
                    Error::data("a file of this name and content has been loaded, so it is not appended again");
                self.warnings.push(warning.in_file(&file.path).remedy("give each delivery a name of its own"));
            }
        }
        Ok(batches)
    }

    fn was_deleted(&self, file: &SourceFile) -> bool {
        self.ledger.files.get(&file.path).is_some_and(|known| self.deleted.get(&file.path) == Some(&known.batch))
    }

    fn is_unchanged(&mut self, file: &SourceFile, counts_archived: bool) -> Result<bool> {
        let known = self.ledger.files.get_mut(&file.path).filter(|known| counts_archived || !known.only_archived);
        let Some(known) = known.map(|known| &mut known.record) else { return Ok(false) };
        if known.stamp != file.entry.stamp {
            if known.size != file.size() || checksum(file, u64::MAX)? != known.checksum {
                return Ok(false);
            }
            known.stamp = file.entry.stamp.clone();
            self.restamped = true;
        }
        Ok(true)
    }

    /// New files beside unchanged ones could be more parts of one snapshot, or the next day's.
    fn check_unambiguous(&mut self, files: &[SourceFile]) -> Result<()> {
        let latest = self.ledger.slots.keys().next_back().copied();
        let is_new =
            |file: &&SourceFile| self.ledger.files.get(&file.path).is_none_or(|known| Some(known.batch) != latest);
        let (new, known): (Vec<&SourceFile>, Vec<&SourceFile>) = files.iter().partition(is_new);
        let Some(new) = new.first() else { return Ok(()) };
        for old in known {
            if self.is_unchanged(old, false)? {
                return Err(Error::data(format!("{} is new, while {} is unchanged since it was loaded: they could be parts of one snapshot, or successive ones", new.path, old.path))
                    .remedy("in the source's config, set `batch: together` if they are parts, or `batch: per_file` if each is a snapshot"));
            }
        }
        Ok(())
    }

    /// Under `append`, a file that has only grown gives just its new rows.
    fn next_delivery(&self, file: SourceFile) -> Result<NextBatch> {
        let known = self
            .ledger
            .files
            .get(&file.path)
            .filter(|known| !known.only_archived && self.entity.settings.silver_type() == SilverType::Append);
        let Some(known) = known.filter(|_| !self.was_deleted(&file)).map(|known| &known.record) else {
            return Ok(NextBatch::of(vec![file]));
        };
        if let Some(length) = known.text_length.filter(|_| file.size() > known.size)
            && checksum(&file, known.size)? == known.checksum
            && grew_by_whole_rows(&file, known.size)?
        {
            return Ok(NextBatch { files: vec![(file, length)], ..NextBatch::of(Vec::new()) });
        }
        let warning =
            Error::data("the file was rewritten since it was loaded, so all its rows are appended as a new delivery")
                .in_file(&file.path);
        Ok(NextBatch { warning: Some(warning), ..NextBatch::of(vec![file]) })
    }
}

/// The batches that went ahead of a file while it was being rejected, and whose rows are newer than its own.
/// Unless `names_have_order`, every later batch is newer.
pub fn went_ahead(file: &FileRecord, names_have_order: bool, home: &Home, ledger: &Ledger) -> Result<Vec<u64>> {
    let last_loaded = ledger.files.get(&file.path).map_or(0, |known| known.batch);
    let rejections = home.rejections()?;
    let open = rejections.iter().filter(|rejection| {
        rejection.after_batch >= last_loaded && rejection.files.iter().any(|each| each.path == file.path)
    });
    let Some(since) = open.map(|rejection| rejection.after_batch).min() else { return Ok(Vec::new()) };
    let mut ahead = Vec::new();
    for (&number, _) in ledger.slots.range(since + 1..) {
        if !names_have_order
            || home.batch(number)?.files.iter().any(|other| name_order(&other.path) > name_order(&file.path))
        {
            ahead.push(number);
        }
    }
    Ok(ahead)
}
