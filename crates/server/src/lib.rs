//! `headwater serve`: the scheduler, the HTTP API and the web console, as fronts on the library.

mod access;
mod api;
mod console;
mod definition;
mod jobs;
mod metrics;
mod query;
mod scheduler;

use std::{net::SocketAddr, path::Path, sync::Arc, time::Duration};

use headwater::{Error, Invocation, Memory, Problems, Result};
use tokio::time::{sleep, timeout};

pub use crate::query::answer_query;
use crate::{access::Access, definition::Definition, jobs::Jobs, query::Queries};

/// At a shutdown, running work gets this long to finish, and then this long to give up.
const GRACE: [Duration; 2] = [Duration::from_secs(10), Duration::from_secs(3)];

pub struct Options {
    pub listen: String,
    /// The names that are accepted in `Host`, besides localhost and IP addresses.
    pub hosts: Vec<String>,
    pub max_upload_bytes: u64,
    pub query_time: Duration,
    /// For all runs together.
    pub memory: Memory,
    /// With these, the running program calls [`answer_query`].
    pub query_arguments: Vec<String>,
    pub log: fn(&str),
}

pub struct Server {
    options: Options,
    address: SocketAddr,
    access: Access,
    definition: Definition,
    jobs: Jobs,
    queries: Queries,
}

impl Server {
    /// Opens the project, and takes the port.
    pub fn bind(
        file: Option<&Path>,
        invocation: Invocation,
        options: Options,
    ) -> Result<(Arc<Self>, std::net::TcpListener), Problems> {
        let definition = Definition::open(file, invocation)?;
        let bound = std::net::TcpListener::bind(&options.listen).and_then(|listener| {
            listener.set_nonblocking(true)?;
            Ok((listener.local_addr()?, listener))
        });
        let (address, listener) = bound.map_err(|cause| {
            let error =
                if cause.kind() == std::io::ErrorKind::InvalidInput { Error::definition } else { Error::system };
            vec![
                error(format!("cannot listen on {}: {cause}", options.listen))
                    .remedy("give --listen a free address, like 127.0.0.1:4351"),
            ]
        })?;
        let access = Access::new(&definition.project().variables, address.port()).map_err(|problem| vec![problem])?;
        Ok((
            Arc::new(Self { options, address, access, definition, jobs: Jobs::default(), queries: Queries::default() }),
            listener,
        ))
    }

    /// Where it is, and how to sign in.
    pub fn greeting(&self) -> String {
        let place = if self.address.ip().is_unspecified() {
            format!("localhost:{}", self.address.port())
        } else {
            self.address.to_string()
        };
        format!(
            "Headwater is serving {} at http://{place}\n{}",
            self.definition.project().name,
            self.access.links(&place)
        )
    }

    fn log(&self, line: impl AsRef<str>) {
        (self.options.log)(line.as_ref());
    }

    /// Serves until `stop` returns. If it returns once more, the work in hand is not waited for.
    pub async fn run(self: Arc<Self>, listener: std::net::TcpListener, mut stop: impl AsyncFnMut()) -> Result<()> {
        let listener = tokio::net::TcpListener::from_std(listener).map_err(Error::system)?;
        let router = api::router().merge(console::router()).merge(access::router());
        let router = router.layer(axum::middleware::from_fn_with_state(self.clone(), access::guard));
        let listener = axum::serve::ListenerExt::tap_io(listener, |stream| _ = stream.set_nodelay(true));
        let serving = tokio::spawn(axum::serve(listener, router.with_state(self.clone())).into_future());
        let server = self.clone();
        std::thread::spawn(move || scheduler::run(&server));
        stop().await;
        self.jobs.close();
        let is_idle = async || {
            while self.jobs.are_running() {
                sleep(Duration::from_millis(20)).await;
            }
        };
        self.log("stopping");
        tokio::select! { _ = timeout(GRACE[0], is_idle()) => {}, () = stop() => {} }
        headwater::interrupt();
        _ = timeout(GRACE[1], is_idle()).await;
        serving.abort();
        Ok(())
    }
}
