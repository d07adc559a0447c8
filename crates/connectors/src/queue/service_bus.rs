//! The `service_bus` source, over the REST protocol.

use std::time::Duration;

use aws_lc_rs::hmac;
use base64::{Engine, prelude::BASE64_STANDARD};
use headwater_rows::{REQUESTS_AT_ONCE, concurrent_map};
use headwater_spec::{Error, Result};
use parking_lot::Mutex;
use reqwest::{Method, StatusCode};
use serde_json::Value;
use url::{Url, form_urlencoded::byte_serialize};

use super::{Message, Queue, Received};
use crate::{
    Connection,
    http::{Authorize, Client, Request, Response, Vendor, below, header_value, parse_url},
};

/// The shortest lock that a queue can have, for an answer that does not say.
const SHORTEST_LOCK: Duration = Duration::from_secs(5);

pub struct ServiceBus {
    client: Client,
    /// The queue's or the subscription's.
    url: Url,
    lock: Mutex<Duration>,
}

/// Signs with a shared access key.
struct Signature {
    resource: String,
    name: String,
    key: hmac::Key,
}

impl Authorize for Signature {
    fn apply(&self, request: &mut Request) -> Result<()> {
        let encoded = |text: &str| byte_serialize(text.as_bytes()).collect::<String>();
        let (resource, expiry) = (encoded(&self.resource), chrono::Utc::now().timestamp() + 3600);
        let signature =
            encoded(&BASE64_STANDARD.encode(hmac::sign(&self.key, format!("{resource}\n{expiry}").as_bytes())));
        let token =
            format!("SharedAccessSignature sr={resource}&sig={signature}&se={expiry}&skn={}", encoded(&self.name));
        request.headers.insert("authorization", header_value(&token)?);
        Ok(())
    }
}

impl ServiceBus {
    pub fn connect(connection: Connection) -> Result<Self> {
        let (config, url) = (connection.config, connection.url());
        let text =
            config.connection_string.as_ref().map(|own| own.expose()).or(url.filter(|url| url.contains("Endpoint=")));
        let settings = text.unwrap_or("").split(';').filter_map(|setting| setting.split_once('='));
        let setting = |wanted: &str| {
            settings.clone().find(|(name, _)| name.trim().eq_ignore_ascii_case(wanted)).map(|(_, value)| value.trim())
        };
        let endpoint = url
            .filter(|url| !url.contains("Endpoint="))
            .or(setting("Endpoint"))
            .unwrap_or("")
            .replacen("sb://", "https://", 1);
        let vendor = Vendor { token_url: None, scope: Some("https://servicebus.azure.net/.default") };
        let mut client = Client::of(connection, &endpoint, vendor)?;
        let queue = config.queue.as_deref().or(setting("EntityPath"));
        let queue = queue.ok_or_else(|| {
            Error::definition("a service_bus source needs a `queue`").remedy("set it in the entity's `config`")
        })?;
        let url = below(&client.base, queue.trim_matches('/').split('/'));
        if let Some((name, key)) = setting("SharedAccessKeyName").zip(setting("SharedAccessKey")) {
            let key = hmac::Key::new(hmac::HMAC_SHA256, key.as_bytes());
            client = client.with_auth(Signature { resource: url.to_string(), name: name.to_owned(), key });
        }
        Ok(Self { client, url, lock: SHORTEST_LOCK.into() })
    }

    /// The message, and the address of its lock.
    fn locked(&self, response: Response) -> Result<(Message, String)> {
        let header = response.headers.get("brokerproperties").map_or(&[][..], |value| value.as_bytes());
        let properties: Value = serde_json::from_slice(header).unwrap_or_default();
        let (number, token) = (&properties["SequenceNumber"], properties["LockToken"].as_str().unwrap_or(""));
        let given = response.header("location").map(|link| response.link(link)).transpose()?;
        let own = || below(&self.url, ["messages", &number.to_string(), token]);
        let lock = given.filter(|url| url.origin() == self.url.origin()).unwrap_or_else(own);
        if let Some(time) = properties["LockedUntilUtc"].as_str().and_then(|time| response.time_until(time)) {
            *self.lock.lock() = time.max(Duration::from_secs(1));
        }
        // A sender chooses the id, so alone it may not be unique.
        let id = if number.is_null() { token.to_owned() } else { format!("{number} {}", properties["MessageId"]) };
        Ok((Message::new(id.as_bytes(), number.as_u64().unwrap_or(0), response.body), lock.into()))
    }

    /// Tries every lock, whatever becomes of the others.
    fn settle(&self, method: Method, locks: &[String]) -> Result<()> {
        let lost = concurrent_map(locks, |lock| {
            let response = self.client.send(&Request::new(method.clone(), parse_url(lock)?))?;
            if response.status == StatusCode::NOT_FOUND {
                Ok(true)
            } else {
                self.client.success(response).map(|_| false)
            }
        })?;
        if lost.contains(&true) { Err(Error::system("the lock on a message was lost")) } else { Ok(()) }
    }
}

impl Queue for ServiceBus {
    /// Each lock takes a request to renew.
    fn capacity(&self) -> usize {
        2000
    }

    fn receive(&self, most: usize) -> Result<Received> {
        let request = Request::post(below(&self.url, ["messages", "head"])).param("timeout", "1");
        let answers = concurrent_map(&vec![(); most.min(REQUESTS_AT_ONCE)], |()| {
            let response = self.client.send(&request)?;
            match response.status {
                StatusCode::NO_CONTENT => Ok(None),
                StatusCode::GONE => Err(Error::system(format!("{} does not exist", self.url)).remedy("check `queue`")),
                _ => self.locked(self.client.success(response)?).map(Some),
            }
        })?;
        let is_drained = answers.iter().any(Option::is_none);
        let (messages, receipts) = answers.into_iter().flatten().unzip();
        Ok(Received { messages, receipts, lease: Some(*self.lock.lock()), is_drained })
    }

    fn renew(&self, receipts: &[String], _: Duration) -> Result<Duration> {
        self.settle(Method::POST, receipts).map(|()| *self.lock.lock())
    }

    fn acknowledge(&self, receipts: &[String]) -> Result<()> {
        self.settle(Method::DELETE, receipts)
    }

    fn release(&self, receipts: &[String]) -> Result<()> {
        self.settle(Method::PUT, receipts)
    }
}
