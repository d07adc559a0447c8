//! Object stores, called from ordinary code.

use std::{
    collections::HashMap,
    io,
    path::{Path, PathBuf},
    sync::{Arc, LazyLock, mpsc},
};

use bytes::Bytes;
use futures::{StreamExt, TryStreamExt, stream};
use object_store::{Error, ObjectMeta, ObjectStore, ObjectStoreExt, PutMode, path::Path as Key};
use parking_lot::RwLock;
use tokio::runtime::Runtime;

use crate::Listed;

const REQUESTS_AT_ONCE: usize = 16;

/// By `scheme://host`.
pub(crate) static STORES: LazyLock<RwLock<HashMap<String, Arc<dyn ObjectStore>>>> = LazyLock::new(RwLock::default);

fn runtime() -> Runtime {
    tokio::runtime::Builder::new_multi_thread().enable_all().build().expect("the system has threads to spare")
}

/// Runs one of the Delta or SQL libraries' futures from ordinary code.
pub fn block_on<T>(future: impl Future<Output = T>) -> T {
    static RUNTIME: LazyLock<Runtime> = LazyLock::new(runtime);
    RUNTIME.block_on(future)
}

/// Requests have threads of their own, so that a busy engine cannot starve them and its tasks can wait for them.
pub(crate) static REQUESTS: LazyLock<Runtime> = LazyLock::new(runtime);

/// A request that is under way.
pub(crate) struct Pending<T>(mpsc::Receiver<Result<T, Error>>);

impl<T: Send + 'static> Pending<T> {
    pub fn start(request: impl Future<Output = Result<T, Error>> + Send + 'static) -> Self {
        let (sender, receiver) = mpsc::channel();
        REQUESTS.spawn(async move { sender.send(request.await).ok() });
        Self(receiver)
    }

    pub fn wait(self) -> io::Result<T> {
        self.0.recv().map_err(io::Error::other)?.map_err(described)
    }
}

/// Messages lose the queries of their URLs, which may hold a signature.
fn described(error: Error) -> io::Error {
    let kind = match error {
        Error::NotFound { .. } => io::ErrorKind::NotFound,
        Error::AlreadyExists { .. } | Error::Precondition { .. } | Error::NotModified { .. } => {
            io::ErrorKind::AlreadyExists
        }
        _ => io::ErrorKind::Other,
    };
    let message = error.to_string();
    let element = |name: &str| message.split_once(&format!("<{name}>"))?.1.split(['<', '\n']).next();
    let message = match element("Code").zip(element("Message")) {
        Some((code, text)) => format!("the store answered {code}: {text}"),
        None => message,
    };
    let words = message
        .split_whitespace()
        .map(|word| if word.contains("://") { word.split('?').next().unwrap_or(word) } else { word });
    // A missing bucket must not pass for an empty one.
    let lacks_store = ["NoSuchBucket", "ContainerNotFound"].iter().any(|code| message.contains(code));
    io::Error::new(if lacks_store { io::ErrorKind::Other } else { kind }, words.collect::<Vec<_>>().join(" "))
}

/// The `scheme://host` that a path starts with, and the rest.
pub(crate) fn split(path: &Path) -> Option<(&str, &str)> {
    let text = path.to_str()?;
    let (scheme, rest) =
        text.split_once("://").filter(|(scheme, _)| scheme.bytes().all(|byte| byte.is_ascii_alphanumeric()))?;
    Some(text.split_at(scheme.len() + 3 + rest.find('/').unwrap_or(rest.len())))
}

pub fn is_remote(path: &Path) -> bool {
    split(path).is_some()
}

/// A file or a folder in a store.
#[derive(Clone, Debug)]
pub(crate) struct Object {
    pub store: Arc<dyn ObjectStore>,
    pub root: String,
    pub key: Key,
}

impl Object {
    /// `None` for a path on disk.
    pub fn at(path: &Path) -> io::Result<Option<Self>> {
        let Some((root, key)) = split(path) else { return Ok(None) };
        let store =
            STORES.read().get(root).cloned().ok_or_else(|| io::Error::other(format!("{root} is not connected")))?;
        Ok(Some(Self { store, root: root.to_owned(), key: Key::parse(key).map_err(io::Error::other)? }))
    }

    pub fn request<T: Send + 'static, F>(self, request: impl FnOnce(Self) -> F) -> io::Result<T>
    where
        F: Future<Output = Result<T, Error>> + Send + 'static,
    {
        Pending::start(request(self)).wait()
    }

    pub fn listed(&self, file: ObjectMeta) -> Listed {
        Listed { path: self.path_of(&file.location), size: file.size, modified: file.last_modified, tag: file.e_tag }
    }

    pub fn path_of(&self, key: &Key) -> PathBuf {
        format!("{}/{key}", self.root).into()
    }

    pub fn head(self) -> io::Result<ObjectMeta> {
        self.request(async |own| own.store.head(&own.key).await)
    }

    pub fn get(self) -> io::Result<Bytes> {
        self.request(async |own| own.store.get(&own.key).await?.bytes().await)
    }

    pub fn put(self, bytes: Bytes, replace: bool) -> io::Result<()> {
        let (mode, sent) = (if replace { PutMode::Overwrite } else { PutMode::Create }, bytes.clone());
        match self.clone().request(async |own| own.store.put_opts(&own.key, sent.into(), mode.into()).await) {
            // The store may have taken the request and lost its answer, so that the retry met our own file.
            Err(cause) if cause.kind() == io::ErrorKind::AlreadyExists && self.get()? == bytes => Ok(()),
            other => other.map(drop),
        }
    }

    pub fn has_any(self) -> io::Result<bool> {
        self.request(async |own| Ok(own.store.list(Some(&own.key)).try_next().await?.is_some()))
    }

    pub fn children(self) -> io::Result<Vec<PathBuf>> {
        self.request(async |own| {
            let listed = own.store.list_with_delimiter(Some(&own.key)).await?;
            let keys = listed.common_prefixes.iter().chain(listed.objects.iter().map(|file| &file.location));
            Ok(keys.map(|key| own.path_of(key)).collect())
        })
    }

    pub fn walk(self) -> io::Result<Vec<Listed>> {
        self.request(async |own| own.store.list(Some(&own.key)).map_ok(|file| own.listed(file)).try_collect().await)
    }

    pub fn remove(self) -> io::Result<()> {
        self.request(async |own| {
            let inside: Vec<Key> = own.store.list(Some(&own.key)).map_ok(|file| file.location).try_collect().await?;
            let keys = if inside.is_empty() { vec![own.key] } else { inside };
            let outcomes: Vec<_> = own.store.delete_stream(stream::iter(keys).map(Ok).boxed()).collect().await;
            outcomes
                .into_iter()
                .filter_map(Result::err)
                .find(|error| !matches!(error, Error::NotFound { .. }))
                .map_or(Ok(()), Err)
        })
    }
}

/// Each pair is in one store.
pub(crate) fn copy(pairs: impl Iterator<Item = (PathBuf, PathBuf)>) -> io::Result<()> {
    let objects = pairs.map(|(from, to)| Ok(Object::at(&from)?.zip(Object::at(&to)?)));
    let objects: Vec<_> = objects.collect::<io::Result<_>>()?;
    let copy = async |(from, to): (Object, Object)| from.store.copy(&from.key, &to.key).await;
    let copies: Vec<_> = objects.into_iter().flatten().map(copy).collect();
    Pending::start(stream::iter(copies).buffer_unordered(REQUESTS_AT_ONCE).try_collect()).wait()
}
