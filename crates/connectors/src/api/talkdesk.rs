//! The `talkdesk` source: a report of Explore, which is ordered, waited for and downloaded.

use std::time::{Duration, Instant};

use headwater_spec::{Error, Result, parse_time};
use serde_json::json;

use crate::{
    Content, Fetch, Spool,
    http::{Client, Request, Vendor, below},
    wait,
};

const FIRST_POLL: Duration = Duration::from_millis(250);
const LONGEST_POLL: Duration = Duration::from_secs(10);
const PATIENCE: Duration = Duration::from_secs(50 * 60);

pub fn fetch(fetch: Fetch) -> Result<Content> {
    let (connection, config) = (fetch.connection, fetch.connection.config);
    let client = Client::of(connection, connection.url().unwrap_or("https://api.talkdeskapp.com"), Vendor::default())?;
    let reports = match &config.report {
        Some(report) => below(&client.base, ["data", "reports", report]),
        None => client.url(fetch.path.trim_end_matches('/').trim_end_matches("/jobs"))?,
    };
    let mut order = json!({"format": "json"});
    if let Some(window) = &config.window {
        // In UTC no hour is skipped or repeated.
        let spelt = |end: &Option<String>| {
            let time = end.as_ref().map_or(Ok(fetch.slot.to_utc()), |text| parse_time(text, fetch.slot.timezone()))?;
            Result::<_>::Ok(time.format("%Y-%m-%dT%H:%M:%S").to_string())
        };
        order["timespan"] = json!({"from": spelt(&window.start)?, "to": spelt(&window.end)?, "timezone": "UTC"});
    }
    config.body.0.as_object().into_iter().flatten().for_each(|(key, value)| order[key] = value.clone());
    let created = client.json(&Request::post(below(&reports, ["jobs"])).json(&order))?;
    let id = &created["job"]["id"];
    let id = id.as_str().map(str::to_owned).or(id.as_u64().map(|id| id.to_string()));
    let id = id.ok_or_else(|| Error::system("Talkdesk did not name the report's job"))?;

    let mut poll = Request::get(below(&reports, ["jobs", &id]));
    poll.follows_redirects = false;
    let (started, mut pause) = (Instant::now(), FIRST_POLL);
    loop {
        let response = client.send(&poll)?;
        let job = (!response.status.is_redirection()).then(|| client.success(response)?.json()).transpose()?;
        match job.as_ref().map_or("done", |job| job["job"]["status"].as_str().unwrap_or("")) {
            "done" | "completed" => {
                return client.download(Request::get(below(&reports, ["files", &id])), &Spool::new()?);
            }
            status @ ("failed" | "canceled" | "deleted") => {
                return Err(Error::system(format!("Talkdesk's job {id} ended as {status}"))
                    .remedy("run again, or shorten the `window`"));
            }
            _ if started.elapsed() > PATIENCE => {
                return Err(Error::system(format!("Talkdesk's job {id} is not done after 50 minutes"))
                    .remedy("shorten the `window`"));
            }
            _ => wait(pause)?,
        }
        pause = LONGEST_POLL.min(pause * 2);
    }
}
