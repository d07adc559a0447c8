//! The `sqs` source.

use std::time::Duration;

use headwater_rows::{REQUESTS_AT_ONCE, concurrent_map};
use headwater_spec::{Error, Result, Secret};
use object_store::aws::AwsCredential;
use serde_json::{Value, json};

use super::{Message, Queue, Received};
use crate::{
    Connection, aws,
    http::{Client, Vendor, parse_url},
};

const PER_REQUEST: usize = 10;
const DEFAULT_LEASE: u64 = 30;
const SHORTEST_LEASE: u64 = 5;
const LONGEST_LEASE: u64 = 3600;

pub struct Sqs {
    client: Client,
    url: String,
    /// In seconds.
    lease: u64,
}

impl Sqs {
    pub fn connect(connection: Connection) -> Result<Self> {
        let config = connection.config;
        let variable = |names: &[&str]| {
            names.iter().find_map(|name| connection.variables.get(name).filter(|value| !value.is_empty()))
        };
        let given = |secret: &Option<Secret>| secret.as_ref().map(|own| own.expose().to_owned());
        let (name, url) = match config.queue.as_deref() {
            Some(queue) if queue.contains("://") => (None, Some(queue)),
            name => (name, connection.url()),
        };
        let address = url.map(parse_url).transpose()?;
        let in_host = address
            .as_ref()
            .and_then(|url| Some(url.domain()?.strip_prefix("sqs.")?.split_once(".amazonaws")?.0.to_owned()));
        let region = given(&config.region).or(in_host).or_else(|| variable(&["AWS_REGION", "AWS_DEFAULT_REGION"]));
        let region =
            region.ok_or_else(|| Error::definition("no region is set").remedy("set `region`, or AWS_REGION"))?;
        let endpoint = given(&config.endpoint_url)
            .or(address.map(|url| url.origin().ascii_serialization()))
            .or_else(|| variable(&["AWS_ENDPOINT_URL_SQS", "AWS_ENDPOINT_URL"]))
            .unwrap_or(format!("https://sqs.{region}.amazonaws.com"));
        let credentials = match given(&config.access_key_id).zip(given(&config.secret_access_key)) {
            Some((key_id, secret_key)) => {
                aws::fixed(AwsCredential { key_id, secret_key, token: given(&config.session_token) })
            }
            None => aws::credentials(None, &region, &variable)?,
        };
        let client = Client::of(connection, &endpoint, Vendor::default())?.with_auth(aws::Signer {
            service: "sqs",
            region,
            credentials,
        });
        let mut queue = Self { client, url: url.unwrap_or("").to_owned(), lease: DEFAULT_LEASE };
        if let Some(name) = name {
            queue.url =
                queue.call("GetQueueUrl", json!({"QueueName": name}))?["QueueUrl"].as_str().unwrap_or("").to_owned();
        }
        // Not every consumer may read the queue's own timeout.
        let described =
            queue.call_on("GetQueueAttributes", json!({"AttributeNames": ["VisibilityTimeout"]})).unwrap_or_default();
        let own = described["Attributes"]["VisibilityTimeout"].as_str().and_then(|seconds| seconds.parse().ok());
        Ok(Self { lease: own.unwrap_or(DEFAULT_LEASE).max(SHORTEST_LEASE), ..queue })
    }

    fn call(&self, action: &str, body: Value) -> Result<Value> {
        let request = aws::call(&self.client, "application/x-amz-json-1.0", &format!("AmazonSQS.{action}"), &body)?;
        self.client.json(&request).map_err(|error| {
            match ["NonExistentQueue", "QueueDoesNotExist"].iter().any(|code| error.message.contains(code)) {
                true => Error::system("SQS has no such queue").remedy("check `url` or `queue`, and `region`"),
                false => error,
            }
        })
    }

    fn call_on(&self, action: &str, mut body: Value) -> Result<Value> {
        body["QueueUrl"] = self.url.as_str().into();
        self.call(action, body)
    }

    /// Tries every message, whatever becomes of the others.
    fn for_each(&self, action: &str, receipts: &[String], timeout: Option<u64>) -> Result<()> {
        let refusals = concurrent_map(&receipts.chunks(PER_REQUEST).collect::<Vec<_>>(), |some| {
            let entry = |(id, receipt): (usize, &String)| {
                let mut entry = json!({"Id": id.to_string(), "ReceiptHandle": receipt});
                timeout.into_iter().for_each(|seconds| entry["VisibilityTimeout"] = seconds.into());
                entry
            };
            let answer =
                self.call_on(action, json!({"Entries": some.iter().enumerate().map(entry).collect::<Value>()}))?;
            Ok(answer["Failed"]
                .get(0)
                .map(|failure| Error::system(format!("SQS refused a message with {}", failure["Code"]))))
        })?;
        refusals.into_iter().flatten().next().map_or(Ok(()), Err)
    }
}

impl Queue for Sqs {
    /// Two batches stay below the 120,000 messages that may be in flight.
    fn capacity(&self) -> usize {
        50_000
    }

    fn is_sequential(&self) -> bool {
        self.url.ends_with(".fifo")
    }

    fn receive(&self, most: usize) -> Result<Received> {
        let counts = (0..most).step_by(PER_REQUEST).take(REQUESTS_AT_ONCE).map(|taken| PER_REQUEST.min(most - taken));
        // A FIFO queue gives no more of a group while some of it is held, so there is no starting small.
        let counts: Vec<usize> = if self.is_sequential() && most == 1 { vec![PER_REQUEST] } else { counts.collect() };
        let answers = concurrent_map(&counts, |count| {
            // Without a wait, only some of the queue's servers are asked.
            let attributes = ["SentTimestamp"];
            let request = json!({"MaxNumberOfMessages": count, "WaitTimeSeconds": 1, "VisibilityTimeout": self.lease, "MessageSystemAttributeNames": attributes});
            self.call_on("ReceiveMessage", request)
        })?;
        let mut received = Received { lease: Some(Duration::from_secs(self.lease)), ..Received::default() };
        for message in answers.iter().filter_map(|answer| answer["Messages"].as_array()).flatten() {
            let text = |key: &str| message[key].as_str().unwrap_or("");
            let sent = message["Attributes"]["SentTimestamp"].as_str().and_then(|time| time.parse().ok());
            let sequence = sent.filter(|_| !self.is_sequential()).unwrap_or(0);
            received.messages.push(Message::new(text("MessageId").as_bytes(), sequence, text("Body").into()));
            received.receipts.push(text("ReceiptHandle").to_owned());
        }
        Ok(Received { is_drained: answers.iter().any(|answer| answer["Messages"].get(0).is_none()), ..received })
    }

    fn renew(&self, receipts: &[String], wanted: Duration) -> Result<Duration> {
        let seconds = wanted.as_secs().min(LONGEST_LEASE).max(self.lease);
        self.for_each("ChangeMessageVisibilityBatch", receipts, Some(seconds)).map(|()| Duration::from_secs(seconds))
    }

    fn acknowledge(&self, receipts: &[String]) -> Result<()> {
        self.for_each("DeleteMessageBatch", receipts, None)
    }

    fn release(&self, receipts: &[String]) -> Result<()> {
        self.for_each("ChangeMessageVisibilityBatch", receipts, Some(0))
    }
}
