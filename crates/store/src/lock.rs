//! Locks that outlive no process.
//!
//! On disk the system's own is used. In a store it is a lease: a file that its holder keeps replacing, each time on the
//! condition that nobody else has. Whoever sees it stand still for long enough takes it over, so no clocks are compared.

use std::{
    collections::HashMap,
    fs::{File, TryLockError},
    io::{self, ErrorKind},
    path::{Path, PathBuf},
    sync::{Arc, LazyLock, mpsc},
    time::{Duration, Instant},
};

use headwater_spec::{Context, Error, Result};
use object_store::{ObjectStoreExt, PutMode, UpdateVersion};
use parking_lot::Mutex;
use tempfile::NamedTempFile;

use crate::{disk, overlay, remote::Object};

const EXPIRY: Duration = Duration::from_secs(20);
const RENEWAL: Duration = Duration::from_secs(4);
const POLL: Duration = Duration::from_millis(200);
const SIGN_PREFIX: &str = "headwater-lease-";

static HELD: LazyLock<Mutex<HashMap<PathBuf, Arc<Mutex<Lease>>>>> = LazyLock::new(Mutex::default);

/// Dropping it releases the lock.
#[derive(Default)]
pub struct Lock {
    _file: Option<File>,
    /// The path of a lease, and what keeps its renewal going.
    lease: Option<(PathBuf, mpsc::Sender<()>)>,
}

struct Lease {
    object: Object,
    /// A locked file whose name is in the lease. On the same machine, it tells at once that a holder has died.
    sign: NamedTempFile,
    renewals: u64,
    version: Option<UpdateVersion>,
    renewed: Instant,
}

/// Takes the lock at `path`, calling `on_wait` first if another process holds it.
pub fn lock(path: &Path, on_wait: impl FnOnce()) -> io::Result<Lock> {
    let Some(object) = Object::at(path)? else {
        disk::create_folder(path.parent().unwrap_or(path))?;
        let file = File::options().create(true).append(true).open(path)?;
        if let Err(cause) = file.try_lock() {
            if matches!(cause, TryLockError::WouldBlock) {
                on_wait();
            }
            file.lock()?;
        }
        return Ok(Lock { _file: Some(file), lease: None });
    };
    if overlay::is_scratch(path) {
        return Ok(Lock::default());
    }
    let lease = Arc::new(Mutex::new(Lease::take(object, on_wait)?));
    HELD.lock().insert(path.to_owned(), lease.clone());
    let (keeps, released) = mpsc::channel();
    std::thread::spawn(move || {
        while released.recv_timeout(RENEWAL) == Err(mpsc::RecvTimeoutError::Timeout) {
            lease.lock().renew().ok();
        }
    });
    Ok(Lock { _file: None, lease: Some((path.to_owned(), keeps)) })
}

/// Fails if this process took the lock at `path` and has lost it, as after a long pause.
pub fn check_lock(path: &Path) -> Result<()> {
    let Some(lease) = HELD.lock().get(path).cloned() else { return Ok(()) };
    match lease.lock().confirm() {
        Err(cause) if matches!(cause.kind(), ErrorKind::AlreadyExists | ErrorKind::NotFound) => {
            Err(Error::system("this run stalled, and another has taken over").remedy("run again"))
        }
        other => other.context(format_args!("renew {}", path.display())),
    }
}

impl Drop for Lock {
    fn drop(&mut self) {
        let Some(lease) = self.lease.take().and_then(|(path, _)| HELD.lock().remove(&path)) else { return };
        let mut lease = lease.lock();
        if lease.confirm().is_ok() {
            lease.object.clone().request(async |own| own.store.delete(&own.key).await).ok();
        }
        lease.version = None;
        std::fs::remove_file(lease.sign.path()).ok();
    }
}

/// Whether the holder that a lease names ran on this machine and has ended.
fn has_died(holder: &str) -> bool {
    let is_sign = holder.starts_with(SIGN_PREFIX) && !holder.contains('/');
    is_sign && File::open(std::env::temp_dir().join(holder)).is_ok_and(|sign| sign.try_lock().is_ok())
}

impl Lease {
    fn take(object: Object, on_wait: impl FnOnce()) -> io::Result<Self> {
        let sign = tempfile::Builder::new().prefix(SIGN_PREFIX).rand_bytes(24).tempfile()?;
        sign.as_file().lock()?;
        let mut lease = Self { object, sign, renewals: 0, version: None, renewed: Instant::now() };
        let (mut on_wait, mut seen, mut mode) = (Some(on_wait), None::<(UpdateVersion, Instant)>, PutMode::Create);
        loop {
            crate::check_interrupt().map_err(|error| io::Error::other(error.message))?;
            match lease.put(std::mem::replace(&mut mode, PutMode::Create)) {
                Err(cause) if matches!(cause.kind(), ErrorKind::AlreadyExists | ErrorKind::NotFound) => {}
                other => return other.and_then(|()| lease.check_conditions_hold()).map(|()| lease),
            }
            let Some((holder, version)) = disk::if_found(lease.holder())? else { continue };
            let since = seen.take().filter(|(known, _)| *known == version).map_or(Instant::now(), |(_, since)| since);
            if holder == lease.name() || has_died(&holder) || since.elapsed() > EXPIRY {
                mode = PutMode::Update(version);
                continue;
            }
            seen = Some((version, since));
            on_wait.take().into_iter().for_each(|on_wait| on_wait());
            std::thread::sleep(POLL);
        }
    }

    fn name(&self) -> String {
        self.sign.path().file_name().unwrap_or_default().to_string_lossy().into_owned()
    }

    fn holder(&self) -> io::Result<(String, UpdateVersion)> {
        self.object.clone().request(async |own| {
            let found = own.store.get(&own.key).await?;
            let version = UpdateVersion { e_tag: found.meta.e_tag.clone(), version: found.meta.version.clone() };
            Ok((String::from_utf8_lossy(&found.bytes().await?).split(' ').next().unwrap_or("").to_owned(), version))
        })
    }

    fn put(&mut self, mode: PutMode) -> io::Result<()> {
        self.renewals += 1;
        let (content, started) = (format!("{} {}", self.name(), self.renewals), Instant::now());
        let done =
            self.object.clone().request(async |own| own.store.put_opts(&own.key, content.into(), mode.into()).await)?;
        (self.version, self.renewed) = (Some(done.into()), started);
        Ok(())
    }

    /// Some servers take a conditional write for an ordinary one, and would let two runs commit the same batch.
    fn check_conditions_hold(&mut self) -> io::Result<()> {
        match self.put(PutMode::Create) {
            Err(cause) if cause.kind() == ErrorKind::AlreadyExists => Ok(()),
            Err(cause) => Err(cause),
            Ok(()) => Err(io::Error::other("the store ignores `If-None-Match`, without which no commit is safe")),
        }
    }

    fn renew(&mut self) -> io::Result<()> {
        let version = self.version.clone().ok_or(ErrorKind::NotFound)?;
        self.put(PutMode::Update(version)).or_else(|cause| match self.holder()? {
            // The answer to an earlier renewal was lost.
            (holder, version) if holder == self.name() => self.put(PutMode::Update(version)),
            _ => Err(cause),
        })
    }

    fn confirm(&mut self) -> io::Result<()> {
        if self.renewed.elapsed() < EXPIRY / 2 { Ok(()) } else { self.renew() }
    }
}
