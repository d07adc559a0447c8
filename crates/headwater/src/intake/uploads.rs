//! The `manual` source. Uploads wait in the lake, encrypted if the archive would be, until a run has loaded them.

use std::{
    fs::File,
    io::{self, Read},
    path::{Path, PathBuf},
    sync::Arc,
};

use chrono::{TimeDelta, Utc};
use headwater_connectors::{
    Content, Spool,
    files::{Download, Entry, SourceFile, name_order},
};
use headwater_lake::{Home, Key, Lake, Zone};
use headwater_spec::{Context, Entity, Error, Project, Result, SourceKind, Variables};
use headwater_store::{self as store, NewFile};
use serde::{Deserialize, Serialize};

/// Written last, so an upload without it is unfinished.
const RECORD: &str = "upload.json";
const ABANDONED_AFTER: TimeDelta = TimeDelta::days(1);
const TIME: &str = "%Y%m%dT%H%M%S%6f";

#[derive(Serialize, Deserialize)]
pub(crate) struct Upload {
    /// They sort by time.
    id: String,
    /// The name and the size of each, which is stored under its position.
    files: Vec<(String, u64)>,
    pub is_encrypted: bool,
    is_rejected: bool,
}

pub(crate) struct Uploads {
    folder: PathBuf,
    lake: Lake,
    variables: Variables,
}

impl Uploads {
    pub fn new(project: &Project, home: &Home) -> Self {
        let folder = home.lake.zone(Zone::Landing).join("_uploads").join(home.entity.to_lowercase());
        Self { folder, lake: home.lake.clone(), variables: project.variables.clone() }
    }

    /// Oldest first.
    pub fn waiting(&self) -> Result<Vec<Upload>> {
        let (mut uploads, abandoned) =
            (Vec::new(), self.folder.join((Utc::now() - ABANDONED_AFTER).format(TIME).to_string()));
        for folder in store::list(&self.folder)? {
            match store::read_json(&folder.join(RECORD))? {
                Some(upload) => uploads.push(upload),
                None if folder < abandoned => store::remove(&folder)?,
                None => {}
            }
        }
        Ok(uploads)
    }

    /// Values cannot be cleared from the lake while an upload may hold them.
    pub fn refuse_waiting(&self, matters: impl Fn(&Upload) -> bool) -> Result<()> {
        let waiting = self.waiting()?;
        match waiting.iter().filter(|upload| matters(upload)).find_map(|upload| upload.files.first()) {
            Some((name, _)) => Err(Error::data(format!("the upload of {name} is waiting, and may hold the values"))
                .remedy("load it with `headwater run`, or drop it with `headwater upload --discard`")),
            None => Ok(()),
        }
    }

    pub fn files(&self, upload: &Upload) -> Result<Vec<SourceFile>> {
        let key = upload.is_encrypted.then(|| Key::load(&self.variables, &self.lake)).transpose()?;
        let stored = Arc::new(Stored(key));
        let file = |(position, (name, size)): (usize, &(String, u64))| {
            let id = self.folder.join(&upload.id).join(position.to_string());
            SourceFile::new(
                name.clone(),
                Entry { name: name.clone(), id, size: *size, stamp: upload.id.clone(), ..Entry::default() },
                stored.clone(),
            )
        };
        Ok(upload.files.iter().enumerate().map(file).collect())
    }

    fn record(&self, upload: &Upload) -> PathBuf {
        self.folder.join(&upload.id).join(RECORD)
    }

    pub fn mark_rejected(&self, upload: &Upload) -> Result<()> {
        store::write_json(
            &self.record(upload),
            &Upload { id: upload.id.clone(), files: upload.files.clone(), is_rejected: true, ..*upload },
        )
    }

    pub fn remove(&self, upload: &Upload) -> Result<()> {
        store::remove(&self.record(upload))?;
        store::remove(&self.folder.join(&upload.id))?;
        store::prune(&self.folder, &self.lake.zone(Zone::Landing));
        Ok(())
    }

    fn add(&self, entity: &Entity, mut files: Vec<(String, impl Read)>) -> Result<Upload> {
        let key =
            crate::load::encrypts(&entity.settings).then(|| Key::load(&self.variables, &self.lake)).transpose()?;
        key.iter().try_for_each(|key| key.register(&self.lake))?;
        let id = format!("{}-{}", Utc::now().format(TIME), &uuid::Uuid::new_v4().simple().to_string()[..8]);
        let mut upload = Upload { id, files: Vec::new(), is_encrypted: key.is_some(), is_rejected: false };
        files.sort_by_cached_key(|(name, _)| name_order(name));
        let copy = |(position, (name, mut from)): (usize, (String, _))| {
            let (mut to, what) =
                (NewFile::create(&self.folder.join(&upload.id).join(position.to_string()))?, format!("upload {name}"));
            let size = match &key {
                None => io::copy(&mut from, &mut to),
                Some(key) => {
                    let mut sealed = key.encrypting(&mut to)?;
                    io::copy(&mut from, &mut sealed).and_then(|size| sealed.finish().map(|_| size))
                }
            };
            size.context(what).and_then(|size| to.sync().map(|()| (name, size)))
        };
        let copied = files.into_iter().enumerate().map(copy).collect::<Result<_>>();
        upload.files = copied.inspect_err(|_| _ = self.remove(&upload))?;
        store::write_json(&self.record(&upload), &upload).map(|()| upload)
    }
}

/// The key, for an upload that is encrypted.
struct Stored(Option<Key>);

impl Download for Stored {
    fn download(&self, file: &Entry, spool: &dyn Fn() -> Result<Spool>) -> Result<Content> {
        const READ: &str = "read the upload";
        match &self.0 {
            None if !store::is_remote(&file.id) => Ok(Content::Disk(file.id.clone())),
            None => spool()?.copy(store::open(&file.id).context(READ)?, READ),
            Some(key) => spool()?.copy(key.decrypting(store::open(&file.id).context(READ)?)?, READ),
        }
    }
}

#[derive(Debug, Serialize)]
pub struct Uploaded {
    pub entity: String,
    pub files: Vec<String>,
    /// The files of earlier uploads that will no longer be loaded.
    pub discarded: Vec<String>,
}

/// Delivers files to a `manual` source, as one delivery for the next run. It takes the place of a rejected one that
/// it corrects, or with `discards` of all that are waiting.
pub fn upload(project: &Project, entity: &str, paths: &[PathBuf], discards: bool) -> Result<Uploaded> {
    let open = |path: &PathBuf| {
        let folder = || Error::definition("it is a folder").remedy("name the files in it");
        let file = if path.is_dir() { Err(folder()) } else { File::open(path).map_err(Error::definition) };
        Ok((path.clone(), file.map_err(|error| error.in_file(path.display()))?))
    };
    upload_from(project, entity, paths.iter().map(open).collect::<Result<_>>()?, discards)
}

/// As [`upload`], from any readers. Only the last part of each path is kept, as a label.
pub fn upload_from(
    project: &Project,
    entity: &str,
    given: Vec<(PathBuf, impl Read)>,
    discards: bool,
) -> Result<Uploaded> {
    let entity = project.entity(entity)?;
    if entity.kind != SourceKind::Manual {
        return Err(Error::definition(format!("`{}` reads a {} source", entity.name, entity.kind))
            .remedy("give it a source of `type: manual`"));
    }
    let mut files = Vec::new();
    for (path, content) in given {
        let name = path.file_name().unwrap_or_default().to_string_lossy().into_owned();
        check_name(entity, &name, &path, files.iter().any(|(taken, _)| *taken == name))?;
        files.push((name, content));
    }
    let home = Lake::open(project)?.home(&entity.name)?;
    let (uploads, names) = (Uploads::new(project, &home), Vec::from_iter(files.iter().map(|(name, _)| name.clone())));
    let _lock = home.lock(|| {})?;
    let earlier = uploads.waiting()?;
    if !files.is_empty() {
        uploads.add(entity, files)?;
    }
    let (known, mut discarded) = (home.ledger()?.files, Vec::new());
    for upload in earlier {
        let is_loaded = |name: &String| known.get(name).is_some_and(|known| known.record.stamp == upload.id);
        let open: Vec<String> =
            upload.files.iter().map(|(name, _)| name.clone()).filter(|name| !is_loaded(name)).collect();
        let is_corrected = entity.settings.silver_type().is_whole() || open.iter().all(|name| names.contains(name));
        if discards || (upload.is_rejected && is_corrected) {
            uploads.remove(&upload)?;
            discarded.extend(open);
        }
    }
    Ok(Uploaded { entity: entity.name.clone(), files: names, discarded })
}

fn check_name(entity: &Entity, name: &str, path: &Path, is_taken: bool) -> Result<()> {
    let is_binary = entity.config.output_format == Some(headwater_spec::OutputFormat::Binary);
    let (problem, remedy) = match () {
        _ if name.is_empty() => ("the file has no name", "give it one"),
        _ if is_taken => ("another file of this upload has that name", "rename one, or upload them apart"),
        _ if !is_binary && headwater_formats::file_type(name, &entity.config.read).is_none() => {
            ("the file's extension names no known format", "rename it, or set `file_type` under `read`")
        }
        _ => return Ok(()),
    };
    Err(Error::definition(problem).in_file(path.display()).remedy(remedy))
}
