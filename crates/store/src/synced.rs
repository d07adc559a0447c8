//! The stores that libraries are given.

use std::{
    fmt,
    ops::Range,
    path::{Path as Place, PathBuf},
    sync::Arc,
};

use async_trait::async_trait;
use bytes::Bytes;
use futures::{StreamExt, TryStreamExt, future, stream::BoxStream};
use headwater_spec::Context;
use object_store::{
    CopyOptions, Error, GetOptions, GetResult, ListResult, MultipartUpload, ObjectMeta, ObjectStore, PutMode,
    PutMultipartOptions, PutOptions, PutPayload, PutResult, Result, local::LocalFileSystem, path::Path,
};
use url::Url;

use crate::remote::Object;

/// For libraries: the store that holds a folder, the folder's key there, and its URL.
pub fn object_store(folder: &Place) -> headwater_spec::Result<(Arc<dyn ObjectStore>, Path, Url)> {
    let failed = format!("open {}", folder.display());
    let Some(Object { store, root, key }) = Object::at(folder).context(&failed)? else {
        let folder = resolve(&std::path::absolute(folder).context(&failed)?);
        let url = Url::from_directory_path(&folder).map_err(|()| "its path is not absolute").context(&failed)?;
        let store = SyncedStore(Arc::new(LocalFileSystem::new()), String::new());
        return Ok((Arc::new(store), Path::from_absolute_path(&folder).context(&failed)?, url));
    };
    let mut url = Url::parse(&root).context(&failed)?;
    url.path_segments_mut().map_err(|()| "it has no host").context(&failed)?.extend(key.parts()).push("");
    Ok((Arc::new(SyncedStore(store, root)), key, url))
}

/// `path` without `..` or links in the part of it that exists. Keys allow no `..`.
fn resolve(path: &Place) -> PathBuf {
    let resolved =
        path.ancestors().find_map(|known| Some(known.canonicalize().ok()?.join(path.strip_prefix(known).ok()?)));
    resolved.unwrap_or_else(|| path.to_owned())
}

/// A store and the root of its paths. Its puts are ours: the library's are not synced to disk, and take a lost answer for
/// a lost race.
#[derive(Debug)]
struct SyncedStore(Arc<dyn ObjectStore>, String);

impl fmt::Display for SyncedStore {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(&self.0, f)
    }
}

#[async_trait]
impl ObjectStore for SyncedStore {
    async fn put_opts(&self, location: &Path, payload: PutPayload, options: PutOptions) -> Result<PutResult> {
        let path = PathBuf::from(format!("{}/{location}", self.1));
        match crate::put(&path, Bytes::from(payload), options.mode == PutMode::Overwrite) {
            Ok(()) => Ok(PutResult { e_tag: None, version: None }),
            Err(cause) if cause.kind() == std::io::ErrorKind::AlreadyExists => {
                Err(Error::AlreadyExists { path: location.to_string(), source: cause.into() })
            }
            Err(cause) => Err(Error::Generic { store: "lake", source: cause.into() }),
        }
    }

    async fn put_multipart_opts(
        &self,
        location: &Path,
        options: PutMultipartOptions,
    ) -> Result<Box<dyn MultipartUpload>> {
        self.0.put_multipart_opts(location, options).await
    }

    async fn get_opts(&self, location: &Path, options: GetOptions) -> Result<GetResult> {
        self.0.get_opts(location, options).await
    }

    async fn get_ranges(&self, location: &Path, ranges: &[Range<u64>]) -> Result<Vec<Bytes>> {
        self.0.get_ranges(location, ranges).await
    }

    fn delete_stream(&self, locations: BoxStream<'static, Result<Path>>) -> BoxStream<'static, Result<Path>> {
        self.0.delete_stream(locations)
    }

    fn list(&self, prefix: Option<&Path>) -> BoxStream<'static, Result<ObjectMeta>> {
        self.0.list(prefix)
    }

    fn list_with_offset(&self, prefix: Option<&Path>, offset: &Path) -> BoxStream<'static, Result<ObjectMeta>> {
        // Not every Azure service honours an offset, and a Delta log that is listed wrongly is read wrongly.
        if self.1.is_empty() || self.1.starts_with("s3") {
            return self.0.list_with_offset(prefix, offset);
        }
        let offset = offset.clone();
        self.0.list(prefix).try_filter(move |file| future::ready(file.location > offset)).boxed()
    }

    async fn list_with_delimiter(&self, prefix: Option<&Path>) -> Result<ListResult> {
        self.0.list_with_delimiter(prefix).await
    }

    async fn copy_opts(&self, from: &Path, to: &Path, options: CopyOptions) -> Result<()> {
        self.0.copy_opts(from, to, options).await
    }
}
