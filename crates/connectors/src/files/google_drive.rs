//! The `google_drive` source.

use std::{collections::HashSet, path::Path};

use headwater_spec::{Error, Result};
use reqwest::Method;
use serde_json::{Value, json};

use super::{Download, Entry, Folder, sharepoint::names};
use crate::{
    Connection, Content, Spool,
    http::{Client, Request, Vendor, below},
};

const API: &str = "https://www.googleapis.com/drive/v3";
const FIELDS: &str = "id,name,mimeType,size,createdTime,modifiedTime,md5Checksum";
const NATIVE: &str = "application/vnd.google-apps.";
const XLSX: &str = "application/vnd.openxmlformats-officedocument.spreadsheetml.sheet";
/// Stands in a spreadsheet's stamp for the checksum that it lacks.
const EXPORTED: &str = "exported";

pub struct Drive {
    client: Client,
    root: String,
}

/// The id in the address of a folder or a spreadsheet, or else the text itself.
pub fn id_in(text: &str) -> &str {
    let rest = ["/folders/", "/d/"].iter().find_map(|mark| text.split_once(mark)).map_or(text, |(_, rest)| rest);
    rest.trim().split(['/', '?', '#']).next().unwrap_or(rest)
}

/// A spreadsheet counts as an xlsx file. Other documents and shortcuts hold no table.
fn entry(item: &Value) -> Option<Entry> {
    let text = |key: &str| item[key].as_str().unwrap_or("");
    let (is_folder, extension, content) = match text("mimeType").strip_prefix(NATIVE) {
        None => (false, "", text("md5Checksum")),
        Some("folder") => (true, "", ""),
        Some("spreadsheet") => (false, ".xlsx", EXPORTED),
        Some(_) => return None,
    };
    Some(Entry {
        name: format!("{}{extension}", text("name")),
        id: text("id").into(),
        is_folder,
        size: text("size").parse().unwrap_or(0),
        modified: text("modifiedTime").parse().unwrap_or_default(),
        stamp: format!("{} {} {content}", text("id"), text("modifiedTime")),
    })
}

impl Drive {
    pub fn connect(connection: Connection) -> Result<Self> {
        let scope = match connection.config.delete {
            true => "https://www.googleapis.com/auth/drive",
            false => "https://www.googleapis.com/auth/drive.readonly",
        };
        let client = Client::of(connection, connection.url().unwrap_or(API), Vendor::google(scope))?;
        Ok(Self { client, root: connection.config.folder.as_deref().map_or("root", id_in).to_owned() })
    }

    fn request(&self, method: Method, path: &[&str]) -> Request {
        Request::new(method, below(&self.client.base, ["files"].iter().chain(path).copied()))
            .param("supportsAllDrives", "true")
    }

    fn about(&self, id: &str) -> Request {
        self.request(Method::GET, &[id]).param("fields", FIELDS)
    }
}

impl Download for Drive {
    fn download(&self, file: &Entry, spool: &dyn Fn() -> Result<Spool>) -> Result<Content> {
        let request = match file.stamp.ends_with(EXPORTED) {
            true => Request::get(below(&self.client.base, ["files", file.key(), "export"])).param("mimeType", XLSX),
            false => self.request(Method::GET, &[file.key()]).param("alt", "media"),
        };
        self.client.download(request, &spool()?)
    }
}

impl Folder for Drive {
    fn show(&self, path: &Path) -> String {
        format!("google_drive:/{}", names(path).collect::<Vec<_>>().join("/"))
    }

    fn find(&self, path: &Path) -> Result<Option<Entry>> {
        // A folder that is not shared with us lists as empty, but is not found.
        let mut found = entry(&self.client.json(&self.about(&self.root))?);
        for name in names(path) {
            let Some(folder) = found.filter(|folder| folder.is_folder) else { return Ok(None) };
            found = self.children(&folder)?.into_iter().find(|child| child.name == name);
        }
        Ok(found)
    }

    fn children(&self, folder: &Entry) -> Result<Vec<Entry>> {
        let id = folder.key().replace('\\', r"\\").replace('\'', r"\'");
        let first = self
            .request(Method::GET, &[])
            .param("q", &format!("'{id}' in parents and trashed = false"))
            .param("fields", &format!("nextPageToken,incompleteSearch,files({FIELDS})"))
            .param("includeItemsFromAllDrives", "true")
            .param("pageSize", "1000");
        let (mut next, mut seen, mut items) = (Some(first.clone()), HashSet::new(), Vec::new());
        while let Some(request) = next {
            let page = self.client.json(&request)?;
            let listed =
                page["files"].as_array().filter(|_| page["incompleteSearch"] != true && seen.insert(request.url));
            items.extend(
                listed
                    .ok_or_else(|| Error::system("Google Drive gave an incomplete list").remedy("run again"))?
                    .clone(),
            );
            next = page["nextPageToken"].as_str().map(|token| first.clone().param("pageToken", token));
        }
        // Files of one folder may share a name. The oldest keeps it, so that none is renamed by a later one.
        items.sort_by_key(|item| item["createdTime"].as_str().map(str::to_owned));
        let mut taken = HashSet::new();
        let unique = |mut entry: Entry| {
            if !taken.insert(entry.name.clone()) {
                let (stem, extensions) = entry.name.split_at(entry.name.find('.').unwrap_or(entry.name.len()));
                entry.name = format!("{stem}_{}{extensions}", entry.key());
            }
            entry
        };
        Ok(items.iter().filter_map(entry).map(unique).collect())
    }

    fn delete(&self, file: &Entry) -> Result<bool> {
        let current = self.client.json_if_found(&self.about(file.key()))?;
        let is_unchanged = current.as_ref().and_then(entry).is_some_and(|now| now.stamp == file.stamp);
        if is_unchanged {
            self.client.fetch(&self.request(Method::PATCH, &[file.key()]).json(&json!({"trashed": true})))?;
        }
        Ok(is_unchanged)
    }
}
