//! A request's body, read as it arrives by a thread that may block.

use std::{
    io::{self, Read},
    time::Duration,
};

use axum::{
    body::{BodyDataStream, Bytes, HttpBody},
    extract::Request,
    http::StatusCode,
};
use futures::StreamExt;
use headwater::{Error, Result};
use tokio::runtime::Handle;

use super::Refusal;

/// An upload holds its entity's lock, so one that stalls is given up.
const PATIENCE: Duration = Duration::from_secs(30);

pub struct Body {
    stream: BodyDataStream,
    runtime: Handle,
    chunk: Bytes,
    announced: u64,
    received: u64,
    limit: u64,
}

impl Body {
    pub fn of(request: Request) -> Self {
        let announced = request.body().size_hint().lower();
        let stream = request.into_body().into_data_stream();
        Self { stream, runtime: Handle::current(), chunk: Bytes::new(), announced, received: 0, limit: 0 }
    }

    pub fn with_limit<T>(&mut self, limit: u64, read: impl FnOnce(&mut Self) -> Result<T>) -> Result<T, Refusal> {
        self.limit = limit;
        match (self.announced <= limit).then(|| read(self)) {
            Some(result) if self.received <= limit => Ok(result?),
            _ => {
                let error = Error::data(format!("it is larger than the limit of {limit} bytes"));
                Err(Refusal::new(
                    StatusCode::PAYLOAD_TOO_LARGE,
                    error.remedy("for a file, raise --max-upload or use `headwater upload`"),
                ))
            }
        }
    }
}

impl Read for Body {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        while self.chunk.is_empty() {
            let next = self.runtime.block_on(async { tokio::time::timeout(PATIENCE, self.stream.next()).await })?;
            let Some(chunk) = next else { return Ok(0) };
            self.chunk = chunk.map_err(io::Error::other)?;
            self.received += self.chunk.len() as u64;
            if self.received > self.limit {
                return Err(io::ErrorKind::FileTooLarge.into());
            }
        }
        self.chunk.split_to(buffer.len().min(self.chunk.len())).as_ref().read(buffer)
    }
}
