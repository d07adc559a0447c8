//! The `serve` command.

use std::time::Duration;

use headwater_server::{Options, Server};

use crate::{
    Failure,
    arguments::{Arguments, ServeArguments},
    display::printable,
    print, signals,
};

pub fn serve(given: &ServeArguments, arguments: &Arguments) -> Result<(), Failure> {
    let options = Options {
        listen: given.listen.clone(),
        hosts: given.host.clone(),
        max_upload_bytes: given.max_upload as u64,
        query_time: Duration::from_secs(given.query_seconds.into()),
        memory: arguments.memory_limit,
        query_arguments: vec!["serve-query".to_owned()],
        log: |line| eprintln!("{} {}", chrono::Utc::now().format("%FT%TZ"), printable(line)),
    };
    let (server, listener) = Server::bind(given.file.path(), arguments.invocation(), options)?;
    let (runtime, mut stop) = signals::listen()?;
    print(&server.greeting());
    Ok(runtime.block_on(server.run(listener, async move || stop.next().await))?)
}
