//! The `command` source: a program that prints JSON lines or Singer messages.

use std::{
    collections::{BTreeSet, VecDeque},
    fs::File,
    io::{BufRead, BufReader, Read, Write},
    os::unix::{fs::OpenOptionsExt, process::CommandExt},
    path::Path,
    process::{Command, Stdio},
    sync::atomic::{AtomicBool, Ordering::Relaxed},
    time::{Duration, Instant},
};

use headwater_formats::{limits::MAX_RECORD_BYTES, write_on_one_line};
use headwater_spec::{Context, Error, Result, Watermark, names};
use headwater_store::Draft;
use nix::{
    sys::signal::{Signal, killpg},
    unistd::Pid,
};
use serde::Deserialize;
use serde_json::{json, value::RawValue};

use crate::{Fetch, Fetched, Spool, blotted, scope_of, spool::Spooler};

const QUOTED_LINES: usize = 5;
const QUOTED_LINE_BYTES: u64 = 500;

#[derive(Deserialize)]
struct Message<'a> {
    #[serde(rename = "type")]
    kind: &'a str,
    stream: Option<String>,
    #[serde(borrow)]
    record: Option<&'a RawValue>,
    #[serde(borrow)]
    schema: Option<&'a RawValue>,
    #[serde(borrow, default, deserialize_with = "even_null")]
    value: Option<&'a RawValue>,
}

fn even_null<'a, D: serde::Deserializer<'a>>(value: D) -> Result<Option<&'a RawValue>, D::Error> {
    Deserialize::deserialize(value).map(Some)
}

/// What the program has printed so far.
struct Output<'a> {
    wanted: Option<&'a str>,
    records: Spooler,
    /// How many more records a trial takes.
    left: usize,
    /// Its first object decides.
    is_singer: Option<bool>,
    streams: BTreeSet<String>,
    state: Option<String>,
}

impl Output<'_> {
    fn read(&mut self, stdout: impl Read) -> Result<()> {
        let (mut stdout, mut line, mut record) = (BufReader::with_capacity(1 << 16, stdout), Vec::new(), Vec::new());
        let mut banner = None;
        for number in 1.. {
            line.clear();
            if self.is_singer == Some(false) && self.left > u32::MAX as usize {
                return std::io::copy(&mut stdout, &mut self.records).map(drop).context("read the program's output");
            }
            let length = stdout
                .by_ref()
                .take(MAX_RECORD_BYTES as u64)
                .read_until(b'\n', &mut line)
                .context("read the program's output")?;
            if length == 0 || self.left == 0 {
                break;
            } else if line.trim_ascii().is_empty() {
                continue;
            } else if self.is_singer.is_none() && !line.contains(&b'{') && number < 100 {
                banner.get_or_insert(number);
                self.add(&line)?;
                continue;
            }
            let message = serde_json::from_slice::<Message>(&line).ok();
            let starts_singer = message.as_ref().is_some_and(|first| match &*first.kind.to_uppercase() {
                "STATE" => first.value.is_some_and(|value| value.get().starts_with(['{', 'n'])),
                "SCHEMA" | "RECORD" => first.stream.is_some() && first.schema.or(first.record).is_some(),
                kind => kind == "ACTIVATE_VERSION",
            });
            match (*self.is_singer.get_or_insert(starts_singer), message.filter(|_| banner.is_none())) {
                (false, _) => self.add(&line)?,
                (true, None) => {
                    let number = banner.unwrap_or(number);
                    return Err(Error::system(format!("line {number} of the tap's output is not a Singer message"))
                        .remedy("have it log to standard error"));
                }
                (true, Some(message)) => {
                    record.clear();
                    if let Some(json) = self.take(message)? {
                        write_on_one_line(json.get().as_bytes(), &mut record);
                        self.add(&record)?;
                    }
                }
            }
        }
        Ok(())
    }

    fn add(&mut self, line: &[u8]) -> Result<()> {
        self.left -= 1;
        self.records.add(line)
    }

    /// The record to load, if the message has one.
    fn take<'m>(&mut self, message: Message<'m>) -> Result<Option<&'m RawValue>> {
        let is_wanted = self.wanted.is_none_or(|wanted| message.stream.as_deref() == Some(wanted));
        self.streams.extend(message.stream);
        if self.wanted.is_none() && self.streams.len() > 1 {
            return Err(Error::definition(format!(
                "the tap gives several streams, such as {}",
                Vec::from_iter(self.streams.clone()).join(" and ")
            ))
            .remedy("name one as `stream`, with an entity for each"));
        }
        match &*message.kind.to_uppercase() {
            "STATE" => {
                let state = message.value.map(RawValue::get).filter(|state| *state != "null");
                self.state = state.map(str::to_owned).or(self.state.take());
            }
            "BATCH" if is_wanted => {
                return Err(
                    Error::definition("the tap writes batch files").remedy("remove `batch_config` from `properties`")
                );
            }
            "RECORD" if is_wanted => {
                return message.record.map(Some).ok_or_else(|| Error::system("a RECORD message has no `record`"));
            }
            _ => {}
        }
        Ok(None)
    }
}

fn last_lines(stderr: impl Read) -> VecDeque<String> {
    let (mut stderr, mut lines, mut line) = (BufReader::new(stderr), VecDeque::new(), Vec::new());
    while stderr.by_ref().take(64 << 10).read_until(b'\n', &mut line).is_ok_and(|length| length > 0) {
        lines.extend(Some(String::from_utf8_lossy(line.trim_ascii()).into_owned()).filter(|line| !line.is_empty()));
        lines.drain(..lines.len().saturating_sub(QUOTED_LINES));
        line.clear();
    }
    lines
}

fn command(fetch: Fetch, files: &Draft, state: Option<&str>) -> Result<Command> {
    let (config, root) = (
        fetch.connection.config,
        std::path::absolute(Path::new(".").join(fetch.connection.root)).context("find the project")?,
    );
    let (program, arguments) = config.command.split_first().ok_or_else(|| Error::definition("`command` is empty"))?;
    let mut command = Command::new(if program.contains('/') { root.join(program) } else { program.into() });
    command.args(arguments).current_dir(root).env_remove("HEADWATER_KEY").process_group(0);
    let properties = (!config.properties.0.is_null()).then(|| config.properties.0.to_string());
    for (name, json) in [("config", properties.as_deref()), ("state", state)] {
        let Some(json) = json else { continue };
        let path =
            std::path::absolute(files.path().join(format!("{name}.json"))).context("find the temporary folder")?;
        let file = File::options().write(true).create_new(true).mode(0o600).open(&path);
        file.and_then(|mut file| file.write_all(json.as_bytes())).context(crate::spool::SPOOL)?;
        command.arg(format!("--{name}")).arg(path);
    }
    command.stdin(Stdio::null()).stdout(Stdio::piped()).stderr(Stdio::piped());
    Ok(command)
}

/// Reads everything, or fails.
pub fn fetch(fetch: Fetch) -> Result<Fetched> {
    let (config, entity) = (fetch.connection.config, fetch.entity);
    let scope =
        scope_of(&json!([entity.source, entity.config.stream, entity.settings.select, entity.settings.exclude]));
    let stored = fetch.watermark.filter(|stored| stored.scope == scope && !entity.reads_everything);
    let state = stored.and_then(|stored| stored.state.as_deref());
    let (files, program) = (Draft::near(&std::env::temp_dir())?, config.command.first().map_or("", String::as_str));
    let mut output = Output {
        wanted: config.stream.as_deref(),
        records: Spool::new()?.writer(),
        left: config.stop_at_row().unwrap_or(usize::MAX),
        is_singer: None,
        streams: BTreeSet::new(),
        state: None,
    };
    let mut child = command(fetch, &files, state)?.spawn().map_err(|cause| {
        Error::system(format!("cannot run `{}`: {cause}", program.split(' ').next().unwrap_or("")))
            .remedy("no shell reads `command`, so write it as a list, like [python, export.py, --all]")
    })?;
    let (group, pipes) = (Pid::from_raw(child.id().cast_signed()), child.stdout.take().zip(child.stderr.take()));
    let (stdout, stderr) = pipes.ok_or_else(|| Error::system("cannot read the program's output"))?;
    let deadline = config.timeout_seconds.map(|seconds| Instant::now() + Duration::from_secs(seconds.into()));
    let (is_late, has_ended) = (|| deadline.is_some_and(|time| Instant::now() > time), AtomicBool::new(false));
    let stop = || _ = killpg(group, Signal::SIGKILL);
    let (read, status, said) = std::thread::scope(|scope| {
        let said = scope.spawn(|| last_lines(stderr));
        let watch = scope.spawn(|| {
            while !has_ended.load(Relaxed) && !is_late() && headwater_store::check_interrupt().is_ok() {
                std::thread::park_timeout(Duration::from_millis(50));
            }
            // Whatever the program has left running would keep its pipes open.
            stop();
        });
        let read = output.read(stdout);
        if read.is_err() || output.left == 0 {
            stop();
        }
        let status = child.wait();
        has_ended.store(true, Relaxed);
        watch.thread().unpark();
        (read, status, said.join().unwrap_or_default())
    });
    headwater_store::check_interrupt().and(read)?;
    let status = status.context("wait for the program")?;
    if is_late() && !status.success() {
        return Err(Error::system(format!("`{program}` did not end in time")).remedy("raise `timeout_seconds`"));
    } else if !status.success() && output.left > 0 {
        let given = config.properties.texts().into_iter().chain(config.command[1..].iter().map(String::as_str));
        let secrets: Vec<String> =
            given.filter(|text| !Path::new(fetch.connection.root).join(text).exists()).map(str::to_owned).collect();
        let quoted = said.iter().filter(|_| !fetch.connection.is_private).map(|line| {
            let line = blotted(line, &secrets);
            format!("\n  {}", &line[..line.floor_char_boundary(QUOTED_LINE_BYTES as usize)])
        });
        return Err(Error::system(format!("`{program}` failed with {status}{}", quoted.collect::<String>())));
    }
    if let Some(wanted) = output
        .wanted
        .filter(|wanted| !output.streams.is_empty() && !output.streams.contains(*wanted) && state.is_none())
    {
        return Err(Error::definition(format!("the tap has no stream `{wanted}`"))
            .remedy(names::suggest(wanted, output.streams.iter().map(String::as_str))));
    }
    let is_singer = output.is_singer.unwrap_or(state.is_some());
    let latest = output.state.or(state.map(str::to_owned));
    Ok(Fetched {
        watermark: Some(Watermark { scope, state: latest, ..Watermark::default() })
            .filter(|_| is_singer || fetch.watermark.is_some()),
        is_continued: state.is_some(),
        is_ordered: is_singer,
        ..output.records.finish()?.into()
    })
}
