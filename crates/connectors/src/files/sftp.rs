//! The `sftp` source.

use std::{
    fs::File,
    io::Read,
    path::{Path, PathBuf},
    sync::Arc,
    time::Duration,
};

use chrono::{DateTime, TimeDelta, Utc};
use headwater_spec::{Context, Error, Result};
use headwater_store::block_on;
use russh::{
    client::{self, KeyboardInteractiveAuthResponse as Interactive},
    keys::{self, HashAlg, PrivateKeyWithHashAlg, PublicKey, PublicKeyOrCertificate},
};
use russh_sftp::{
    client::{SftpSession, error::Error as SftpError, fs::Metadata},
    protocol::StatusCode,
};
use tokio::io::{AsyncReadExt, AsyncWriteExt};

use super::{Download, Entry, Folder, changed};
use crate::{Connection, Content, Spool, decoded, failed, wait};

const BLOCK_BYTES: usize = 256 << 10;

pub struct Sftp {
    session: SftpSession,
    _ssh: client::Handle<HostCheck>,
    address: String,
    /// The path in the URL.
    base: PathBuf,
}

/// The keys that the server may have.
struct HostCheck {
    keys: Vec<PublicKey>,
    fingerprint: Option<String>,
}

/// Lets the library carry our own error.
#[derive(Debug)]
struct Failure(Error);

impl From<russh::Error> for Failure {
    fn from(cause: russh::Error) -> Self {
        Self(failed(cause).remedy("check `host` and `port`"))
    }
}

impl HostCheck {
    fn new(connection: Connection, host: &str, port: u16) -> Result<Self> {
        let config = connection.config;
        let Some(given) = config.host_key.as_deref().map(str::trim) else {
            let path = connection.local_path(config.known_hosts.as_deref().unwrap_or("~/.ssh/known_hosts"));
            let known = keys::known_hosts::known_host_keys_path(host, port, &path)
                .context(format_args!("read {}", path.display()))?;
            return Ok(Self { keys: known.into_iter().map(|(_, key)| key).collect(), fingerprint: None });
        };
        let keys: Vec<PublicKey> =
            given.split_whitespace().filter_map(|word| keys::parse_public_key_base64(word).ok()).collect();
        let fingerprint = given.split_whitespace().find(|word| word.starts_with("SHA256:")).map(str::to_owned);
        if keys.is_empty() && fingerprint.is_none() {
            return Err(Error::definition("`host_key` is neither a public key nor a fingerprint like SHA256:…"));
        }
        Ok(Self { keys, fingerprint })
    }
}

impl client::Handler for HostCheck {
    type Error = Failure;

    async fn check_server_key(&mut self, offered: &PublicKeyOrCertificate) -> Result<bool, Failure> {
        let PublicKeyOrCertificate::PublicKey { key, .. } = offered else { return Ok(false) };
        let fingerprint = key.fingerprint(HashAlg::Sha256).to_string();
        if self.keys.iter().any(|known| known.key_data() == key.key_data())
            || self.fingerprint.as_ref() == Some(&fingerprint)
        {
            return Ok(true);
        }
        let what =
            if self.keys.is_empty() && self.fingerprint.is_none() { "is not known" } else { "is not the expected one" };
        let remedy = format!("once the server's owner has confirmed it, set `host_key: \"{fingerprint}\"`");
        Err(Failure(Error::system(format!("its {} host key {what}", key.algorithm())).remedy(remedy)))
    }
}

async fn sign_in(
    ssh: &mut client::Handle<HostCheck>,
    user: &str,
    key: Option<keys::PrivateKey>,
    password: Option<String>,
) -> Result<bool, Failure> {
    if let Some(key) = key {
        let hash = ssh.best_supported_rsa_hash().await?.unwrap_or(Some(HashAlg::Sha256));
        if ssh.authenticate_publickey(user, PrivateKeyWithHashAlg::new(Arc::new(key), hash)).await?.success() {
            return Ok(true);
        }
    }
    let Some(password) = password else { return Ok(false) };
    if ssh.authenticate_password(user, &password).await?.success() {
        return Ok(true);
    }
    // Many servers take a password only as the answer to a prompt.
    let mut answer = ssh.authenticate_keyboard_interactive_start(user, None).await?;
    for _ in 0..3 {
        let Interactive::InfoRequest { prompts, .. } = &answer else { break };
        answer = ssh.authenticate_keyboard_interactive_respond(vec![password.clone(); prompts.len()]).await?;
    }
    Ok(matches!(answer, Interactive::Success))
}

impl Sftp {
    pub fn connect(connection: Connection) -> Result<Self> {
        let config = connection.config;
        let url = connection.url().map(|url| url::Url::parse(url).ok().filter(|url| url.scheme() == "sftp"));
        let url = url
            .map(|url| url.ok_or_else(|| Error::definition("`url` is not like sftp://user@host/folder")))
            .transpose()?;
        let url = url.as_ref();
        let host = config.host.as_deref().or(url.and_then(|url| url.host_str())).unwrap_or("").trim_matches(['[', ']']);
        let port = config.port.or(url.and_then(|url| url.port())).unwrap_or(22);
        let user = config.user.clone().or(url.map(|url| decoded(url.username())).filter(|user| !user.is_empty()));
        let user = user.ok_or_else(|| Error::definition("an sftp source needs a `user`"))?;
        let password = config
            .password
            .as_ref()
            .map(|own| own.expose().to_owned())
            .or(url.and_then(|url| url.password()).map(decoded));
        let decode = |given| {
            keys::decode_secret_key(
                &connection.key(given, "private_key")?,
                config.passphrase.as_ref().map(|own| own.expose()),
            )
            .map_err(|cause| {
                Error::definition(format!("cannot use `private_key`: {cause}")).remedy("check it, and `passphrase`")
            })
        };
        let key = config.private_key.as_ref().map(decode).transpose()?;
        let check = HostCheck::new(connection, host, port)?;
        let mut options = client::Config::default();
        (options.nodelay, options.keepalive_interval) = (true, Some(Duration::from_secs(30)));
        // A server has several keys, and must be asked for one that is known.
        let is_known = |own: &keys::Algorithm| {
            check
                .keys
                .iter()
                .any(|known| known.algorithm() == *own || (known.algorithm().is_rsa() && own.clone().is_rsa()))
        };
        options.preferred.key.to_mut().sort_by_key(|own| !is_known(own));
        let timeout = connection.timeout();
        let open = async {
            let mut ssh = client::connect(Arc::new(options), (host, port), check).await?;
            if !sign_in(&mut ssh, &user, key, password).await? {
                return Err(Failure(
                    Error::system(format!("it did not let {user} in"))
                        .remedy("check `user`, and `private_key` or `password`"),
                ));
            }
            let channel = ssh.channel_open_session().await?;
            channel.request_subsystem(true, "sftp").await?;
            let options = russh_sftp::client::Config { request_timeout_secs: timeout.as_secs(), ..Default::default() };
            Ok((
                SftpSession::new_with_config(channel.into_stream(), options)
                    .await
                    .map_err(|cause| Failure(failed(cause)))?,
                ssh,
            ))
        };
        let address = if port == 22 { format!("sftp://{host}") } else { format!("sftp://{host}:{port}") };
        let opened =
            block_on(async { tokio::time::timeout(timeout, open).await.map_err(|cause| Failure(failed(cause)))? });
        let (session, ssh) = opened.map_err(|Failure(error)| Error {
            message: format!("cannot connect to {address}: {}", error.message),
            ..error
        })?;
        let base = url.map(|url| decoded(url.path())).unwrap_or_default();
        Ok(Self { session, _ssh: ssh, address, base: base.strip_prefix("/~/").unwrap_or(&base).into() })
    }

    fn place(&self, path: &Path) -> PathBuf {
        let path = if self.base == Path::new("") { path } else { path.strip_prefix("/").unwrap_or(path) };
        Path::new(".").join(&self.base).join(path).components().collect()
    }

    fn stat(&self, id: &Path) -> Result<Option<Entry>> {
        match block_on(self.session.metadata(id.to_string_lossy())) {
            Err(SftpError::Status(status)) if status.status_code == StatusCode::NoSuchFile => Ok(None),
            found => Ok(Some(entry(id.to_owned(), &found.context(format_args!("find {}", id.display()))?))),
        }
    }

    fn is_as_listed(&self, file: &Entry) -> Result<bool> {
        Ok(self.stat(&file.id)?.is_some_and(|now| now.stamp == file.stamp))
    }
}

fn entry(id: PathBuf, metadata: &Metadata) -> Entry {
    let (size, seconds) = (metadata.size.unwrap_or(0), metadata.mtime.unwrap_or(0));
    Entry {
        name: id.file_name().unwrap_or_default().to_string_lossy().into_owned(),
        id,
        is_folder: metadata.file_type().is_dir(),
        size,
        modified: DateTime::from_timestamp(seconds.into(), 0).unwrap_or_default(),
        stamp: format!("{size}-{seconds}"),
    }
}

impl Download for Sftp {
    fn download(&self, file: &Entry, spool: &dyn Fn() -> Result<Spool>) -> Result<Content> {
        // The time has no fraction, so the stamp tells a change only once its second has passed.
        let left = (file.modified + TimeDelta::milliseconds(1050) - Utc::now()).to_std().unwrap_or_default();
        wait(if left.as_secs() < 2 { left } else { Duration::ZERO })?;
        let mut out = spool()?.writer();
        block_on(async {
            let (mut remote, mut block) =
                (self.session.open(file.key()).await.context("open the file")?, vec![0; BLOCK_BYTES]);
            while let length @ 1.. = remote.read(&mut block).await.context("download the file")? {
                out.add(&block[..length])?;
            }
            remote.close().await.context("close the file")
        })?;
        let content = out.finish()?;
        if content.spooled_size() >= Some(file.size) && self.is_as_listed(file)? { Ok(content) } else { Err(changed()) }
    }
}

impl Folder for Sftp {
    fn show(&self, path: &Path) -> String {
        let place = self.place(path);
        format!(
            "{}{}",
            self.address,
            place.strip_prefix(".").map_or(place.clone(), |rest| Path::new("/~").join(rest)).display()
        )
    }

    fn find(&self, path: &Path) -> Result<Option<Entry>> {
        self.stat(&self.place(path))
    }

    fn children(&self, folder: &Entry) -> Result<Vec<Entry>> {
        let listed =
            block_on(self.session.read_dir(folder.key())).context(format_args!("list {}", folder.id.display()))?;
        let of_child = |child: russh_sftp::client::fs::DirEntry| {
            let id = folder.id.join(child.file_name().replace('/', "_"));
            if child.file_type().is_symlink() {
                self.stat(&id).transpose()
            } else {
                Some(Ok(entry(id, &child.metadata())))
            }
        };
        listed.filter_map(of_child).collect()
    }

    fn delete(&self, file: &Entry) -> Result<bool> {
        if self.is_as_listed(file)? {
            block_on(self.session.remove_file(file.key())).map(|()| true).map_err(failed)
        } else {
            Ok(false)
        }
    }

    fn upload(&self, from: &Path, to: &Path) -> Result<()> {
        let (what, to) = (format!("write {}", self.show(to)), self.place(to));
        let text = |path: &Path| path.to_string_lossy().into_owned();
        let hidden = |end: &str| text(&to.with_file_name(format!(".{}.{end}", uuid::Uuid::new_v4().simple())));
        let (draft, old, session) = (hidden("tmp"), hidden("old"), &self.session);
        let mut local = File::open(from).context(&what)?;
        block_on(async {
            // Those that exist refuse, and one that cannot be made shows when the file is.
            for folder in to.ancestors().skip(1).collect::<Vec<_>>().into_iter().rev() {
                session.create_dir(text(folder)).await.ok();
            }
            let (mut remote, mut block) = (session.create(&draft).await.context(&what)?, vec![0; BLOCK_BYTES]);
            while let length @ 1.. = local.read(&mut block).context(&what)? {
                remote.write_all(&block[..length]).await.context(&what)?;
            }
            remote.flush().await.context(&what)?;
            remote.close().await.context(&what)?;
            // The protocol's rename does not replace a file.
            let replaces = session.metadata(text(&to)).await.is_ok_and(|found| !found.file_type().is_dir());
            if replaces {
                session.rename(text(&to), &old).await.context(&what)?;
            }
            let placed = session.rename(&draft, text(&to)).await;
            _ = if placed.is_ok() { session.remove_file(&old).await } else { session.rename(&old, text(&to)).await };
            placed.context(&what)
        })
    }
}
