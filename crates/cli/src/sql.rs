//! The `sql` command's output.

use std::{
    io::{self, BufWriter, Write},
    os::unix::fs::PermissionsExt,
    path::Path,
};

use clap::ValueEnum;
use headwater::{Error, Result, Rows, write_rows};

use crate::arguments::Format;

/// Standard output, which ends the process quietly once its reader, such as `head`, has gone.
pub struct Stdout;

impl Write for Stdout {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        match io::stdout().write_all(bytes) {
            Err(cause) if cause.kind() == io::ErrorKind::BrokenPipe => std::process::exit(0),
            other => other.map(|()| bytes.len()),
        }
    }

    fn flush(&mut self) -> io::Result<()> {
        io::stdout().flush()
    }
}

/// A file appears whole or not at all.
pub fn write(rows: Rows, format: Option<Format>, output: Option<&Path>) -> Result<()> {
    let by_extension = || Format::from_str(output?.extension()?.to_str()?, true).ok();
    let format = match format.or_else(by_extension).unwrap_or(Format::Table) {
        Format::Table => headwater::Format::Table,
        Format::Csv => headwater::Format::Csv,
        Format::Json => headwater::Format::Json,
        Format::Parquet => headwater::Format::Parquet,
        Format::Arrow => headwater::Format::Arrow,
    };
    let Some(path) = output else { return write_rows(rows.schema(), rows, format, &mut Stdout) };
    let failed = |cause: io::Error| Error::system(format!("cannot write {}: {cause}", path.display()));
    if path.exists() && !path.is_file() {
        return write_rows(rows.schema(), rows, format, &mut std::fs::File::create(path).map_err(failed)?);
    }
    let folder = Path::new(".").join(path.parent().unwrap_or(path));
    let draft = tempfile::Builder::new()
        .permissions(std::fs::Permissions::from_mode(0o666))
        .tempfile_in(folder)
        .map_err(failed)?;
    write_rows(rows.schema(), rows, format, &mut BufWriter::new(draft.as_file()))?;
    draft.persist(path).map(drop).map_err(|cause| failed(cause.error))
}
