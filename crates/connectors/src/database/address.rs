//! Connection URLs. All databases take the same `sslmode` and `sslrootcert`.

use std::{
    fmt,
    path::{Path, PathBuf},
};

use headwater_spec::{Error, Result, SourceKind, names};

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Security {
    Plain,
    /// Encrypted, with any certificate.
    Encrypted,
    /// The certificate comes from a trusted authority.
    TrustedAuthority,
    /// And it names the host.
    #[default]
    Verified,
}

#[derive(Clone, Default)]
pub struct Address {
    /// A name, an IP address, or the path of a socket.
    pub host: String,
    pub port: u16,
    pub user: String,
    pub password: String,
    /// For Oracle the service name, and for SQLite and DuckDB the file.
    pub database: String,
    /// What to try, and what to try if the server refuses that.
    pub security: (Security, Option<Security>),
    pub root_certificate: Option<PathBuf>,
}

impl Address {
    pub fn parse(text: &str, kind: SourceKind, root: &Path) -> Result<Self> {
        let (schemes, default_port): (&[&str], _) = match kind {
            SourceKind::Postgres => (&["postgres", "postgresql"], 5432),
            SourceKind::Mysql => (&["mysql", "mariadb"], 3306),
            SourceKind::Sqlserver => (&["sqlserver", "mssql"], 1433),
            SourceKind::Oracle => (&["oracle"], 1521),
            SourceKind::Adbc => {
                let password =
                    text.split_once('@').and_then(|(user, _)| user.rsplit_once(':')).map(|(_, password)| password);
                return Ok(Self {
                    password: password.filter(|own| !own.starts_with("//")).unwrap_or("").to_owned(),
                    ..Self::default()
                });
            }
            _ => return Ok(Self { database: file_path(text, root).display().to_string(), ..Self::default() }),
        };
        // The text holds a password, so no part of it is quoted.
        let invalid = || {
            Error::definition("the source's `url` is not valid")
                .remedy(format!("write it like {}://user:password@host:{default_port}/database, percent-encoding any @ : / ? # in the password", schemes[0]))
        };
        let url = url::Url::parse(text.trim()).map_err(|_| invalid())?;
        if !schemes.contains(&url.scheme().split('+').next().unwrap_or(""))
            || url.fragment().is_some()
            || url[url::Position::BeforePath..].contains('@')
        {
            return Err(invalid());
        }
        let decode = |part: &str| percent_encoding::percent_decode_str(part).decode_utf8_lossy().into_owned();
        let mut address = Self {
            host: decode(url.host_str().unwrap_or("localhost").trim_matches(['[', ']'])),
            port: url.port().unwrap_or(default_port),
            user: decode(url.username()),
            password: decode(url.password().unwrap_or("")),
            database: decode(url.path().trim_start_matches('/')),
            ..Self::default()
        };
        let mut mode = None;
        for (name, value) in url.query_pairs() {
            match name.to_lowercase().replace(['-', '_'], "").as_str() {
                "sslmode" => mode = Some(value.to_lowercase().replace('_', "-")),
                "sslrootcert" | "sslca" => address.root_certificate = Some(root.join(&*value)),
                "host" | "socket" => address.host = value.into_owned(),
                "port" => address.port = value.parse().map_err(|_| invalid())?,
                "user" => address.user = value.into_owned(),
                "password" => address.password = value.into_owned(),
                "database" | "dbname" | "servicename" => address.database = value.into_owned(),
                _ => {
                    let known = ["sslmode", "sslrootcert", "host", "port", "user", "password", "database"];
                    return Err(Error::definition(format!("the source's `url` has the unknown option `{name}`"))
                        .remedy(names::suggest(&name, known)));
                }
            }
        }
        address.security = address.choose_security(mode.as_deref())?;
        Ok(address)
    }

    /// By default, what leaves this machine is encrypted to a verified server.
    fn choose_security(&self, mode: Option<&str>) -> Result<(Security, Option<Security>)> {
        let is_local = crate::is_local(&self.host);
        let has_authority = self.root_certificate.is_some();
        Ok(match mode {
            None if is_local && !has_authority => (Security::Plain, Some(Security::Encrypted)),
            None | Some("verify-full" | "verify-identity") => (Security::Verified, None),
            Some("disable" | "disabled") => (Security::Plain, None),
            Some("allow") => (Security::Plain, Some(Security::Encrypted)),
            Some("prefer" | "preferred") => (Security::Encrypted, Some(Security::Plain)),
            Some("require" | "required") if !has_authority => (Security::Encrypted, None),
            Some("require" | "required" | "verify-ca") => (Security::TrustedAuthority, None),
            Some(other) => {
                let known = ["disable", "prefer", "require", "verify-ca", "verify-full"];
                return Err(
                    Error::definition(format!("unknown sslmode `{other}`")).remedy(names::suggest(other, known))
                );
            }
        })
    }
}

/// Three slashes mean a relative path to SQLAlchemy and an absolute one to others, so what exists decides.
fn file_path(text: &str, root: &Path) -> PathBuf {
    let path = ["sqlite://", "sqlite:", "duckdb://", "file://", "file:"]
        .iter()
        .find_map(|scheme| text.strip_prefix(scheme))
        .unwrap_or(text);
    let relative = text.strip_prefix("sqlite:///").or(text.strip_prefix("duckdb:///")).map(|path| root.join(path));
    let has_folder = Path::new(path).parent().is_some_and(|folder| folder.is_dir() && folder.parent().is_some());
    relative
        .filter(|relative| relative.is_file() || !(has_folder || Path::new(path).is_file()))
        .unwrap_or_else(|| root.join(path))
}

impl fmt::Display for Address {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        if self.host.is_empty() {
            f.write_str(&self.database)
        } else {
            write!(f, "{}:{}/{}", self.host, self.port, self.database)
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn parse(text: &str) -> Result<Address> {
        Address::parse(text, SourceKind::Postgres, Path::new("project"))
    }

    #[test]
    fn only_this_machine_is_reached_without_verified_tls_by_default() {
        let security = |text| parse(text).unwrap().security;
        assert_eq!(security("postgres://db.example/shop"), (Security::Verified, None));
        assert_eq!(security("postgres://localhost/shop?host=db.example"), (Security::Verified, None));
        assert_eq!(security("postgresql+psycopg://[::1]/shop"), (Security::Plain, Some(Security::Encrypted)));
        assert_eq!(
            security("postgres://db.example/shop?sslmode=require&sslrootcert=ca.pem"),
            (Security::TrustedAuthority, None)
        );
    }

    #[test]
    fn a_password_is_decoded_and_never_quoted() {
        assert_eq!(parse("postgres://me:p%40ss@db.example:1/shop").unwrap().password, "p@ss");
        for text in [
            "postgres://me:12/hunter@db/shop",
            "postgres://me:12?hunter@db/shop",
            "postgres://me:12#hunter@db/shop",
            "mysql://me:hunter@db",
        ] {
            assert!(!parse(text).err().unwrap().to_string().contains("hunter"), "{text}");
        }
    }
}
