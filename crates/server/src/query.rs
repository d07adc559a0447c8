//! Queries from the API. Each runs in a process of its own, which is the only way to stop any query at its limits
//! without harm to the loads.

use std::{
    io::{self, BufRead, Write},
    process::{Child, Command, Stdio},
    sync::Arc,
    time::{Duration, Instant},
};

use headwater::{Error, Grid, Invocation, Memory, Problems, Project};
use parking_lot::Mutex;
use serde::{Deserialize, Serialize, de::DeserializeOwned};
use tokio::sync::Semaphore;

use crate::Server;

const MAX_BYTES: usize = 1_000_000_000;
const AT_ONCE: usize = 4;

#[derive(Serialize, Deserialize)]
pub struct Question {
    pub query: String,
    pub rows: usize,
    pub as_csv: bool,
}

pub struct Queries {
    /// A process that has opened this project already, and waits for its question.
    spare: Mutex<Option<(Arc<Project>, Worker)>>,
    places: Semaphore,
}

impl Default for Queries {
    fn default() -> Self {
        Self { spare: Mutex::default(), places: Semaphore::new(AT_ONCE) }
    }
}

struct Worker(Child);

impl Drop for Worker {
    fn drop(&mut self) {
        _ = self.0.kill();
        _ = self.0.wait();
    }
}

impl Worker {
    /// It gets the files as they were read, since those on disk may be broken by now.
    fn start(server: &Server, project: &Project) -> io::Result<Self> {
        let mut command = Command::new(std::env::current_exe()?);
        let mut worker =
            Self(command.args(&server.options.query_arguments).stdin(Stdio::piped()).stdout(Stdio::piped()).spawn()?);
        let invocation = Invocation { files: project.files.clone(), ..server.definition.invocation.clone() };
        worker.send(&(invocation, server.options.query_time)).map(|()| worker)
    }

    fn send(&mut self, message: &impl Serialize) -> io::Result<()> {
        let line = serde_json::to_string(message)? + "\n";
        self.0.stdin.as_mut().ok_or(io::ErrorKind::BrokenPipe)?.write_all(line.as_bytes())
    }

    /// The answer is a line with a list of problems, and then the result if that is empty.
    fn ask(&mut self, question: &Question) -> io::Result<Result<Vec<u8>, Problems>> {
        // One that could not open the project has said why, and gone.
        _ = self.send(question);
        let mut answer = io::BufReader::new(self.0.stdout.take().ok_or(io::ErrorKind::BrokenPipe)?);
        let (problems, mut result): (Problems, _) = (receive(&mut answer)?, Vec::new());
        io::copy(&mut answer, &mut result)?;
        if !self.0.wait()?.success() {
            return Err(io::ErrorKind::UnexpectedEof.into());
        }
        Ok(if problems.is_empty() { Ok(result) } else { Err(problems) })
    }
}

fn receive<T: DeserializeOwned>(from: &mut impl BufRead) -> io::Result<T> {
    let mut line = String::new();
    from.read_line(&mut line)?;
    Ok(serde_json::from_str(&line)?)
}

impl Server {
    /// A [`Grid`] as JSON or CSV.
    pub(crate) fn ask(self: &Arc<Self>, question: &Question) -> Result<Vec<u8>, Problems> {
        let (_place, project) = (futures::executor::block_on(self.queries.places.acquire()), self.definition.project());
        let spare = self.queries.spare.lock().take().filter(|(own, _)| Arc::ptr_eq(own, &project));
        let spare = spare.and_then(|(_, mut worker)| matches!(worker.0.try_wait(), Ok(None)).then_some(worker));
        let mut worker = spare.map_or_else(|| Worker::start(self, &project), Ok).map_err(|cause| {
            vec![
                Error::system(format!("cannot start the query: {cause}"))
                    .remedy("restart the server if its program was replaced"),
            ]
        })?;
        let (answer, server) = (worker.ask(question), self.clone());
        std::thread::spawn(move || {
            let spare = Worker::start(&server, &project).ok().map(|worker| (project, worker));
            *server.queries.spare.lock() = spare;
        });
        answer.unwrap_or_else(|_| {
            Err(vec![Error::data("the query ended abruptly").remedy("make it simpler, or use `headwater sql`")])
        })
    }
}

/// Where the system does not say, the engine's own accounting is the only limit.
fn resident_bytes() -> Option<usize> {
    let status = std::fs::read_to_string("/proc/self/status").ok()?;
    Some(status.split_once("VmRSS:")?.1.split_whitespace().next()?.parse::<usize>().ok()? * 1024)
}

fn reply(answer: Result<String, Problems>) -> ! {
    let (problems, result) = answer.map_or_else(|problems| (problems, String::new()), |result| (Vec::new(), result));
    // The lock is kept, so only one thread ever replies.
    let mut out = io::stdout().lock();
    let written = write!(out, "{}\n{result}", serde_json::json!(problems)).and_then(|()| out.flush());
    std::process::exit(written.is_err().into())
}

fn enforce_limits(time: Duration) -> ! {
    let started = Instant::now();
    let limit = loop {
        std::thread::sleep(Duration::from_millis(10));
        if started.elapsed() > time {
            break format!("{} s", time.as_secs());
        }
        if resident_bytes() > Some(MAX_BYTES) {
            break format!("{} GB of memory", MAX_BYTES / 1_000_000_000);
        }
    };
    reply(Err(vec![
        Error::data(format!("the query took more than {limit}")).remedy("narrow it, or use `headwater sql`"),
    ]))
}

/// The other side of [`Options::query_arguments`](crate::Options): answers one question on standard input, and exits.
pub fn answer_query() -> ! {
    let (mut input, gone) = (io::stdin().lock(), |_| std::process::exit(0));
    let (invocation, time): (Invocation, Duration) = receive(&mut input).unwrap_or_else(gone);
    let project =
        headwater::open(Some(&invocation.files.main), &invocation).unwrap_or_else(|problems| reply(Err(problems)));
    let Question { query, rows, as_csv } = receive(&mut input).unwrap_or_else(|_| std::process::exit(0));
    std::thread::spawn(move || enforce_limits(time));
    let answer =
        headwater::sql(&project, &query, Memory::new(MAX_BYTES / 10 * 8)).and_then(|result| Grid::of(result, rows));
    let answer = answer.and_then(|grid| match as_csv {
        // A file cannot say that it was cut short.
        true if grid.has_more => Err(Error::data(format!("a download holds at most {rows} rows and 64 MiB"))
            .remedy("add a `limit`, or use `headwater sql -o FILE`")),
        true => Ok(grid.to_csv()),
        false => serde_json::to_string(&grid).map_err(Error::system),
    });
    reply(answer.map_err(|error| vec![error]))
}
