//! A small file in the lake that only those who know a secret can read.

use std::path::{Path, PathBuf};

use aws_lc_rs::aead::{AES_256_GCM, Aad, NONCE_LEN, Nonce, RandomizedNonceKey};
use headwater_spec::{Context, Result};
use headwater_store as store;
use serde::{Serialize, de::DeserializeOwned};

pub(super) struct Sealed {
    path: PathBuf,
    key: [u8; 32],
}

impl Sealed {
    pub fn new(folder: &Path, secret: &str) -> Self {
        let name = blake3::Hash::from(blake3::derive_key("headwater token name 1", secret.as_bytes()));
        Self {
            path: folder.join(&name.to_hex()[..32]),
            key: blake3::derive_key("headwater token key 1", secret.as_bytes()),
        }
    }

    /// One caller at a time, on any machine.
    pub fn update<T: Serialize + DeserializeOwned>(&self, change: impl FnOnce(Option<T>) -> Result<T>) -> Result<T> {
        const SEAL: &str = "keep the refresh token";
        let _lock = store::lock(&self.path.with_extension("lock"), || {}).context(SEAL)?;
        let key = RandomizedNonceKey::new(&AES_256_GCM, &self.key).context(SEAL)?;
        let open = |stored: bytes::Bytes| {
            let (nonce, sealed) = stored.split_first_chunk::<NONCE_LEN>()?;
            let mut sealed = sealed.to_vec();
            serde_json::from_slice(key.open_in_place(Nonce::from(nonce), Aad::empty(), &mut sealed).ok()?).ok()
        };
        let value = change(store::read(&self.path)?.and_then(open))?;
        let mut sealed = serde_json::to_vec(&value).context(SEAL)?;
        let nonce = key.seal_in_place_append_tag(Aad::empty(), &mut sealed).context(SEAL)?;
        store::write(&self.path, [&nonce.as_ref()[..], &sealed].concat()).map(|()| value)
    }
}
