//! The `sharepoint` source: a document library, through Microsoft Graph.

use std::{collections::HashSet, path::Path};

use headwater_spec::{Error, Result};
use reqwest::Method;
use serde_json::Value;
use url::Url;

use super::{Download, Entry, Folder};
use crate::{
    Connection, Content, Spool,
    http::{Client, Request, Vendor, below, header_value},
};

const GRAPH: &str = "https://graph.microsoft.com/v1.0";

pub struct Drive {
    pub client: Client,
    /// The drive's.
    pub url: Url,
}

impl Drive {
    pub fn client(connection: Connection) -> Result<Client> {
        Client::of(connection, connection.url().unwrap_or(GRAPH), Vendor::GRAPH)
    }

    pub fn connect(connection: Connection) -> Result<Self> {
        let (client, config) = (Self::client(connection)?, connection.config);
        let url = match (&config.drive, config.site.as_deref().unwrap_or("")) {
            (Some(drive), _) => below(&client.base, ["drives", drive]),
            (None, site) => {
                let address = site.trim_start_matches("https://").trim_end_matches('/');
                let named = address.replacen('/', if address.contains(":/") { "/" } else { ":/" }, 1);
                let site = client.json(&Request::get(client.url(&format!("sites/{named}"))?))?;
                below(&client.base, ["sites", site["id"].as_str().unwrap_or(""), "drive"])
            }
        };
        Ok(Self { client, url })
    }

    pub fn item<'a>(&self, entry: &'a Entry, rest: impl IntoIterator<Item = &'a str>) -> Url {
        below(&self.url, ["items", entry.key()].into_iter().chain(rest))
    }
}

/// `None` for what is neither a file nor a folder, such as a notebook.
fn entry(item: &Value) -> Option<Entry> {
    let text = |key: &str| item[key].as_str().unwrap_or("");
    (item.get("file").is_some() || item.get("folder").is_some()).then(|| Entry {
        name: text("name").to_owned(),
        id: text("id").into(),
        is_folder: item.get("folder").is_some(),
        size: item["size"].as_u64().unwrap_or(0),
        modified: text("lastModifiedDateTime").parse().unwrap_or_default(),
        stamp: format!("{}-{} {}", item["size"], text("lastModifiedDateTime"), text("eTag")),
    })
}

pub(super) fn names(path: &Path) -> impl Iterator<Item = &str> {
    path.iter().filter_map(|part| part.to_str()).filter(|part| !matches!(*part, "/" | "."))
}

impl Download for Drive {
    fn download(&self, file: &Entry, spool: &dyn Fn() -> Result<Spool>) -> Result<Content> {
        self.client.download(Request::get(self.item(file, ["content"])), &spool()?)
    }
}

impl Folder for Drive {
    fn show(&self, path: &Path) -> String {
        format!("sharepoint:/{}", names(path).collect::<Vec<_>>().join("/"))
    }

    fn find(&self, path: &Path) -> Result<Option<Entry>> {
        let found = match names(path).next() {
            None => Some(self.client.json(&Request::get(below(&self.url, ["root"])))?),
            Some(_) => {
                self.client.json_if_found(&Request::get(below(&self.url, ["root:"].into_iter().chain(names(path)))))?
            }
        };
        Ok(found.as_ref().and_then(entry))
    }

    fn children(&self, folder: &Entry) -> Result<Vec<Entry>> {
        let (mut next, mut seen, mut entries) = (Some(self.item(folder, ["children"])), HashSet::new(), Vec::new());
        while let Some(url) = next {
            let response = self.client.fetch(&Request::get(url.clone()))?;
            let page = response.json()?;
            let items = page["value"].as_array().filter(|_| seen.insert(url));
            let items = items
                .ok_or_else(|| Error::system(format!("{} gave no list, or the same page again", response.shown())))?;
            entries.extend(items.iter().filter_map(entry));
            next = page["@odata.nextLink"].as_str().map(|link| response.link(link)).transpose()?;
        }
        Ok(entries)
    }

    fn delete(&self, file: &Entry) -> Result<bool> {
        let mut request = Request::new(Method::DELETE, self.item(file, []));
        request.headers.insert("if-match", header_value(file.stamp.split_once(' ').unwrap_or_default().1)?);
        let response = self.client.send(&request)?;
        if matches!(response.status.as_u16(), 404 | 412) {
            Ok(false)
        } else {
            self.client.success(response).map(|_| true)
        }
    }
}
