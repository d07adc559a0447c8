//! A file or a folder of partitions at a URL: written on this machine, and uploaded at the commit.

use std::path::{Path, PathBuf};

use arrow::array::RecordBatch;
use headwater_connectors::files::Entry;
use headwater_rows::concurrent_map;
use headwater_spec::{Error, Result, pipeline::Mode};
use headwater_store as store;

use super::Output;
use crate::pipeline::remote::Remote;

pub struct Uploading {
    remote: Remote,
    local: Box<dyn Output>,
    /// The files that were there at the start.
    old: Vec<(PathBuf, Entry)>,
    appends: bool,
    /// That of a folder's files. Absent for one file.
    extension: Option<String>,
}

impl Uploading {
    /// `open` starts the output at a path on this machine, where it finds the stored rows that it must fit or keep.
    pub fn open(
        remote: Remote,
        mode: Mode,
        extension: Option<String>,
        open: impl FnOnce(PathBuf) -> Result<Box<dyn Output>>,
    ) -> Result<Self> {
        let (mut old, appends, shown) = (remote.files()?, mode == Mode::Append, remote.folder.show(&remote.path));
        if old.first().is_some_and(|(path, _)| (*path == remote.path) == extension.is_some()) {
            let (what, remedy) = if extension.is_some() {
                ("is a file", "remove `partition_by`")
            } else {
                ("is not a file", "set `partition_by`")
            };
            return Err(
                Error::definition(format!("{shown} {what}")).remedy(format!("{remedy}, or choose another `path`"))
            );
        }
        old.retain(|(path, _)| extension.as_ref().is_none_or(|end| path.to_string_lossy().ends_with(end)));
        let sample = remote.download(&old[..old.len().min(usize::from(appends || extension.is_some()))])?;
        let local = open(remote.local(&remote.path)).map_err(|error| {
            let named = |text: &str| text.replace(&*remote.local(&remote.path).to_string_lossy(), &shown);
            let mut error = Error { message: named(&error.message), ..error };
            error.place.file = error.place.file.as_deref().map(named);
            error
        })?;
        sample.iter().filter(|_| extension.is_some()).try_for_each(|path| store::remove(path))?;
        Ok(Self { remote, local, old, appends, extension })
    }
}

impl Output for Uploading {
    fn write(&mut self, batch: RecordBatch) -> Result<()> {
        self.local.write(batch)
    }

    fn commit(self: Box<Self>) -> Result<()> {
        let Self { remote, local, old, appends, extension } = *self;
        local.commit()?;
        let (folder, written) = (&remote.folder, remote.local(&remote.path));
        let Some(extension) = extension else {
            let stamps = |files: &[(PathBuf, Entry)]| files.first().map(|(_, file)| file.stamp.clone());
            if appends && stamps(&remote.files()?) != stamps(&old) {
                return Err(Error::system("the file changed while rows were being appended")
                    .in_file(folder.show(&remote.path))
                    .remedy("run again"));
            }
            return folder.upload(&written, &remote.path);
        };
        // A name of its own cannot be that of another run's file.
        let name = if appends {
            format!("part-{}.{extension}", uuid::Uuid::new_v4().simple())
        } else {
            format!("part-0.{extension}")
        };
        let upload = |file: &store::Listed| {
            let partition =
                remote.path.join(file.path.strip_prefix(&written).ok().and_then(Path::parent).unwrap_or(Path::new("")));
            folder.upload(&file.path, &partition.join(&name))?;
            let is_replaced = |path: &Path| !appends && path.parent() == Some(&partition) && !path.ends_with(&name);
            old.iter().filter(|(path, _)| is_replaced(path)).try_for_each(|(_, file)| folder.delete(file).map(drop))
        };
        concurrent_map(&store::walk(&written)?, upload).map(drop)
    }
}
