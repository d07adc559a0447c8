//! Sends notices to an endpoint, without holding up the work for long.

use std::time::Duration;

use headwater_spec::Result;

use super::{Client, Request, parse_url};

const TIMEOUT: Duration = Duration::from_secs(10);

pub struct Poster(Client);

impl Poster {
    pub fn new(url: &str, headers: impl IntoIterator<Item = (String, String)>) -> Result<Self> {
        let mut client = Client { retries: 1, is_private: true, ..Client::new(parse_url(url)?, TIMEOUT)? };
        headers.into_iter().try_for_each(|(name, value)| client.add_header(&name, &value))?;
        Ok(Self(client))
    }

    pub fn post(&self, body: &serde_json::Value) -> Result<()> {
        self.0.fetch(&Request::post(self.0.base.clone()).json(body)).map(drop)
    }
}
