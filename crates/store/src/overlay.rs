//! A view of a folder in which changes go to a temporary one, for trying things out.

use std::{
    collections::{BTreeMap, BTreeSet},
    fmt,
    path::{Path, PathBuf},
    sync::Arc,
};

use async_trait::async_trait;
use futures::{
    StreamExt, TryStreamExt,
    stream::{self, BoxStream},
};
use headwater_spec::Context;
use object_store::{
    CopyOptions, Error, GetOptions, GetResult, ListResult, MultipartUpload, ObjectMeta, ObjectStore, ObjectStoreExt,
    PutMode, PutMultipartOptions, PutOptions, PutPayload, PutResult, Result, local::LocalFileSystem, path::Path as Key,
};
use parking_lot::Mutex;

use crate::remote::{STORES, split};

const SCHEME: &str = "scratch://";

pub(crate) fn is_scratch(path: &Path) -> bool {
    split(path).is_some_and(|(root, _)| root.starts_with(SCHEME))
}

/// Dropping it discards the changes.
pub struct Scratch {
    root: String,
    path: PathBuf,
    _folder: tempfile::TempDir,
}

impl Scratch {
    pub fn over(folder: &Path) -> headwater_spec::Result<Self> {
        const FAILED: &str = "make a temporary folder";
        let ((lower, prefix, _), changes) = (crate::object_store(folder)?, tempfile::tempdir().context(FAILED)?);
        let upper = Arc::new(LocalFileSystem::new_with_prefix(changes.path()).context(FAILED)?);
        let overlay = Overlay { lower, upper, removed: Arc::default() };
        let root = format!("{SCHEME}{}", uuid::Uuid::new_v4().simple());
        STORES.write().insert(root.clone(), Arc::new(overlay));
        Ok(Self { path: format!("{root}/{prefix}").into(), root, _folder: changes })
    }

    pub fn path(&self) -> &Path {
        &self.path
    }
}

impl Drop for Scratch {
    fn drop(&mut self) {
        STORES.write().remove(&self.root);
    }
}

#[derive(Clone, Debug)]
struct Overlay {
    lower: Arc<dyn ObjectStore>,
    upper: Arc<dyn ObjectStore>,
    /// What is no longer to be seen of `lower`.
    removed: Arc<Mutex<BTreeSet<Key>>>,
}

impl fmt::Display for Overlay {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "a view of {}", self.lower)
    }
}

impl Overlay {
    /// In the order of their keys, which readers of a Delta log count on.
    fn merged(&self, lower: Vec<ObjectMeta>, upper: Vec<ObjectMeta>) -> Vec<ObjectMeta> {
        let removed = self.removed.lock();
        let files = lower.into_iter().filter(|file| !removed.contains(&file.location)).chain(upper);
        files.map(|file| (file.location.clone(), file)).collect::<BTreeMap<_, _>>().into_values().collect()
    }
}

#[async_trait]
impl ObjectStore for Overlay {
    async fn put_opts(&self, key: &Key, payload: PutPayload, options: PutOptions) -> Result<PutResult> {
        if options.mode == PutMode::Create && self.head(key).await.is_ok() {
            return Err(Error::AlreadyExists { path: key.to_string(), source: "it is there already".into() });
        }
        self.upper.put(key, payload).await
    }

    async fn put_multipart_opts(&self, key: &Key, _: PutMultipartOptions) -> Result<Box<dyn MultipartUpload>> {
        self.upper.put_multipart(key).await
    }

    async fn get_opts(&self, key: &Key, options: GetOptions) -> Result<GetResult> {
        match self.upper.get_opts(key, options.clone()).await {
            Err(Error::NotFound { .. }) if !self.removed.lock().contains(key) => {
                self.lower.get_opts(key, options).await
            }
            other => other,
        }
    }

    fn delete_stream(&self, keys: BoxStream<'static, Result<Key>>) -> BoxStream<'static, Result<Key>> {
        let own = self.clone();
        let delete = move |key: Key| {
            let own = own.clone();
            async move {
                own.removed.lock().insert(key.clone());
                // On disk, what is asked for may be a folder that has been emptied.
                if own.upper.head(&key).await.is_ok() {
                    own.upper.delete(&key).await?;
                }
                Ok(key)
            }
        };
        keys.and_then(delete).boxed()
    }

    fn list(&self, prefix: Option<&Key>) -> BoxStream<'static, Result<ObjectMeta>> {
        let (own, lower, upper) = (self.clone(), self.lower.list(prefix), self.upper.list(prefix));
        let files = async move {
            Ok::<_, Error>(stream::iter(own.merged(lower.try_collect().await?, upper.try_collect().await?)).map(Ok))
        };
        stream::once(files).try_flatten().boxed()
    }

    async fn list_with_delimiter(&self, prefix: Option<&Key>) -> Result<ListResult> {
        let (lower, upper) =
            (self.lower.list_with_delimiter(prefix).await?, self.upper.list_with_delimiter(prefix).await?);
        let folders: BTreeSet<Key> = lower.common_prefixes.into_iter().chain(upper.common_prefixes).collect();
        Ok(ListResult {
            common_prefixes: folders.into_iter().collect(),
            objects: self.merged(lower.objects, upper.objects),
        })
    }

    async fn copy_opts(&self, from: &Key, to: &Key, options: CopyOptions) -> Result<()> {
        match self.upper.copy_opts(from, to, options).await {
            Err(Error::NotFound { .. }) => {
                self.upper.put(to, self.get(from).await?.bytes().await?.into()).await.map(drop)
            }
            other => other,
        }
    }
}
