use std::io::{self, Read, Write};

use age::{secrecy::ExposeSecret, stream::StreamWriter, x25519::Identity};
use headwater_spec::{Context, Error, Result, Variables};
use headwater_store as store;
use serde::{Deserialize, Serialize};

use crate::{Lake, Zone};

/// `HEADWATER_KEY`: an age identity. It encrypts the archive, and the key of `mask: hash` is derived from it.
pub struct Key(Identity);

#[derive(Serialize, Deserialize)]
struct Fingerprint {
    /// The key's public half.
    recipient: String,
}

impl Key {
    pub const VARIABLE: &str = "HEADWATER_KEY";

    /// A new key, as it is written in `.env`.
    #[expect(deprecated, reason = "X25519 keys are the kind that every age tool can use")]
    pub fn generate() -> String {
        Identity::generate().to_string().expose_secret().to_owned()
    }

    /// The configured key, provided that it is the one which the lake knows.
    pub fn load(variables: &Variables, lake: &Lake) -> Result<Self> {
        let known: Option<Fingerprint> = store::read_json(&fingerprint_path(lake))?;
        let remedy = match &known {
            Some(known) => format!("set it, in the environment or in .env, to the lake's key, whose public half is {}", known.recipient),
            None => "run `headwater init` in the project's folder to add one to .env, or set it to a key from `age-keygen`; keep a copy".to_owned(),
        };
        let failed = |what: &str| Error::system(format!("{} {what}", Self::VARIABLE)).remedy(&remedy);
        let text = variables.get(Self::VARIABLE).filter(|text| !text.is_empty());
        let text = text.ok_or_else(|| failed("is not set, and masked, sensitive or encrypted data needs it"))?;
        let key =
            Self(text.trim().parse().map_err(|_| failed("is not an age key, which starts with AGE-SECRET-KEY-1"))?);
        match known {
            Some(known) if known.recipient != key.recipient() => {
                Err(failed("is not the key that this lake was written with"))
            }
            _ => Ok(key),
        }
    }

    /// Makes the lake refuse other keys from now on.
    pub fn register(&self, lake: &Lake) -> Result<()> {
        let path = fingerprint_path(lake);
        if store::has_file(&path)? {
            Ok(())
        } else {
            store::create_json(&path, &Fingerprint { recipient: self.recipient() }).map(drop)
        }
    }

    fn recipient(&self) -> String {
        self.0.to_public().to_string()
    }

    pub fn mask_key(&self) -> [u8; 32] {
        blake3::derive_key("headwater mask hash 1", self.0.to_string().expose_secret().as_bytes())
    }

    pub fn encrypting<W: Write>(&self, output: W) -> Result<StreamWriter<W>> {
        let encryptor = age::Encryptor::with_recipients([&self.0.to_public() as _].into_iter()).context("encrypt")?;
        encryptor.wrap_output(output).context("encrypt")
    }

    pub fn encrypt(&self, bytes: &[u8]) -> Result<Vec<u8>> {
        let mut writer = self.encrypting(Vec::new())?;
        writer.write_all(bytes).and_then(|()| writer.finish()).context("encrypt")
    }

    pub fn decrypting<R: Read>(&self, input: R) -> Result<impl Read + use<R>> {
        let decryptor = age::Decryptor::new_buffered(io::BufReader::new(input));
        decryptor.and_then(|decryptor| decryptor.decrypt([&self.0 as _].into_iter())).context("decrypt")
    }
}

fn fingerprint_path(lake: &Lake) -> std::path::PathBuf {
    lake.zone(Zone::System).join("key.json")
}
