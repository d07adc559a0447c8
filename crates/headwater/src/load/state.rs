//! A tap's state may quote a record, so it is stored encrypted where the archive is.

use std::io::Read;

use base64::{Engine, prelude::BASE64_STANDARD};
use headwater_lake::Key;
use headwater_spec::{Context, Result, Watermark};

use super::Loader;

/// No JSON starts like this.
const SEALED: &str = "age:";

impl Loader<'_> {
    pub fn sealed(&self, mut watermark: Watermark) -> Result<Watermark> {
        let in_clear = watermark.state.as_mut().filter(|state| self.encrypts() && !state.starts_with(SEALED));
        if let Some((state, key)) = in_clear.zip(self.key.as_ref()) {
            *state = format!("{SEALED}{}", BASE64_STANDARD.encode(key.encrypt(state.as_bytes())?));
        }
        Ok(watermark)
    }

    pub fn unsealed(&self, watermark: Watermark) -> Result<Watermark> {
        const READ: &str = "read the tap's state";
        let Some(text) = watermark.state.as_ref().and_then(|state| state.strip_prefix(SEALED)) else {
            return Ok(watermark);
        };
        let (bytes, mut state) = (BASE64_STANDARD.decode(text).context(READ)?, String::new());
        let key = Key::load(&self.project.variables, self.lake)?;
        key.decrypting(&bytes[..])?.read_to_string(&mut state).context(READ)?;
        Ok(Watermark { state: Some(state), ..watermark })
    }
}
