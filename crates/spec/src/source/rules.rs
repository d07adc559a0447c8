//! What each kind of source needs in its `config`.

use crate::{
    Archive, Auth, Error, Family, FileType, Method, PagingKind, SilverType, SourceKind, Times,
    names::{self, reference},
    parse_time,
    rules::Rules,
    tokens::{WATERMARK, has_time_token},
    watermark_comparisons,
    yaml::Node,
};

/// A source's `config`, or an entity's, may hold only the keys of that kind of source.
pub(crate) fn check_config_keys(kind: SourceKind, config: Option<&Node>, schema: &serde_json::Value) -> Vec<Error> {
    let written = config.into_iter().flat_map(Node::entries);
    written
        .filter(|(key, _)| schema["properties"].get(key.text()).is_some() && !kind.keys().any(|own| own == key.text()))
        .map(|(key, value)| {
            let problem = value.error(format!("a {kind} source has no `{}`", key.text()));
            problem.remedy(names::suggest("", kind.keys()))
        })
        .collect()
}

fn at(key: &str) -> [&str; 3] {
    ["source", "config", key]
}

impl Rules<'_> {
    pub(crate) fn source(&mut self) {
        self.connection();
        self.window();
        match self.entity.kind.family() {
            Family::Files => self.files(),
            Family::Database => self.query(),
            Family::Api => self.api(),
            Family::Queue => self.queue(),
            Family::Command => {}
        }
        self.watermark();
    }

    fn connection(&mut self) {
        use SourceKind::*;
        let (kind, config) = (self.entity.kind, &self.entity.config);
        let (has_url, has_path) = (config.url.is_some(), config.path.is_some());
        let has_drive = config.site.is_some() || config.drive.is_some();
        let (is_met, what) = match kind {
            Staging | Manual | GoogleDrive => (true, ""),
            Local => (has_path, "a `path`"),
            S3 => (config.store_url(kind).is_some(), "a `bucket`, or a `url` like s3://bucket/prefix"),
            Azure => (config.store_url(kind).is_some(), "a `container`, or a `url` like az://container/prefix"),
            Sftp => (has_url || config.host.is_some(), "a `host`, or a `url` like sftp://user@host/folder"),
            Sharepoint => (has_drive, "a `site` or a `drive`"),
            Teams => (has_path, "the `path` of a workbook"),
            GoogleSheets => (has_path || config.spreadsheet.is_some(), "a `spreadsheet`"),
            Talkdesk => (has_path || config.report.is_some(), "a `report`, such as calls"),
            Sqs => (has_url || config.queue.is_some(), "the queue's `url`, or its name as `queue`"),
            ServiceBus => (has_url || config.connection_string.is_some(), "a `connection_string` or a `url`"),
            Command => (!config.command.is_empty(), "a `command`"),
            Adbc => (config.driver.is_some(), "a `driver`"),
            _ => (has_url, "a `url`"),
        };
        if !is_met {
            self.report(
                &["source"],
                format!("a {kind} source needs {what}"),
                "set it in the source's `config` or the entity's",
            );
        }
        if let Some(Auth::Oauth2(oauth)) = &config.auth
            && oauth.token_url.is_none()
            && oauth.tenant_id.is_none()
            && !matches!(kind, Salesforce | GoogleDrive | GoogleSheets)
        {
            self.report(
                &at("auth"),
                "`auth` does not say where to get a token",
                "set its `token_url`, or for Microsoft its `tenant_id`",
            );
        }
    }

    fn window(&mut self) {
        let Some(window) = self.entity.config.at(&Times::any(), self.entity.kind).ok().and_then(|config| config.window)
        else {
            return;
        };
        let times = [&window.start, &window.end].map(|text| text.as_ref().map(|text| parse_time(text, chrono_tz::UTC)));
        match times {
            [Some(Err(problem)), _] | [_, Some(Err(problem))] => {
                self.problems.push(self.node.nearest(&at("window")).locate(problem))
            }
            [Some(Ok(start)), Some(Ok(end))] if start > end => {
                self.report(&at("window"), "the window ends before it starts", "swap `start` and `end`")
            }
            _ => {}
        }
        if window.format.as_ref().is_some_and(|format| !format.contains("[YY")) {
            self.report(
                &at("window"),
                "the window's `format` has no year",
                "write it like [YYYY]-[MM]-[DD]_[HH][MI][SS]",
            );
        }
    }

    fn files(&mut self) {
        let config = &self.entity.config;
        if config.path.as_ref().is_some_and(|path| path.contains('*')) {
            self.report(&at("path"), "`path` is not a pattern", "put the glob in `file_name`");
        }
        if config.delete && matches!(self.entity.settings.archive, Archive::None(_)) {
            self.report(
                &at("delete"),
                "with `archive: none`, `delete` would leave no copy of a file",
                "remove one of them",
            );
        }
    }

    fn query(&mut self) {
        let config = &self.entity.config;
        if config.table.is_some() == config.query.is_some() {
            let remedy = "set one of them; `headwater discover` lists the tables";
            self.report(&at("query"), "an entity reads either a `table` or a `query`", remedy);
        } else if config.query.is_some() && (config.condition.is_some() || !config.columns.is_empty()) {
            self.report(&at("query"), "`columns` and `where` are for `table`", "write them into the query");
        }
        if config.condition.as_ref().is_some_and(|condition| condition.contains(WATERMARK)) {
            let remedy = "remove it: `watermark` adds its own condition";
            self.report(&at("where"), format!("{WATERMARK} is only for `query`"), remedy);
        }
        if let Err(problem) = watermark_comparisons(config.query.as_deref().unwrap_or("")) {
            self.problems.push(self.node.nearest(&at("query")).locate(problem));
        }
    }

    fn api(&mut self) {
        let (kind, config) = (self.entity.kind, &self.entity.config);
        if kind == SourceKind::Salesforce && !config.params.contains_key("q") {
            self.query();
        }
        let path = config.path.as_deref().unwrap_or("");
        if path.contains(WATERMARK) || path.split_once('?').is_some_and(|(_, query)| has_time_token(query)) {
            self.report(
                &at("path"),
                "a parameter in `path` has a token",
                "move it to `params`, which escapes its value",
            );
        }
        if !config.body.0.is_null() && config.method == Some(Method::Get) {
            self.report(&at("body"), "a GET has no `body`", "set `method: POST`, or use `params`");
        }
        let paging = config.pagination.as_ref().map(|pagination| pagination.kind);
        if paging == Some(None) && kind == SourceKind::Rest {
            self.report(
                &at("pagination"),
                "`pagination` has no `type`",
                "use offset, page, cursor, next_url, link_header or none",
            );
        }
        let is_document = kind == SourceKind::Rest && config.read.file_type != Some(FileType::Json);
        if is_document && (paging.is_some_and(|kind| kind != Some(PagingKind::None)) || config.watermark.is_some()) {
            self.report(&at("read"), "only JSON can have `pagination` or a `watermark`", "remove them, or `file_type`");
        }
        let is_counted = matches!(paging, Some(Some(PagingKind::Offset | PagingKind::Page)));
        let start = config.pagination.as_ref().and_then(|pagination| pagination.start.as_ref());
        if is_counted && start.is_some_and(|start| start.parse::<u32>().is_err()) {
            self.report(&at("pagination"), "`start` is not a whole number", "give the first offset or page");
        }
        if matches!(kind, SourceKind::Teams | SourceKind::GoogleSheets) && config.read.range.is_some() {
            self.report(&at("read"), "this source asks its server for the `range`", "move it out of `read`");
        }
        let has_start = config.window.as_ref().is_some_and(|window| window.start.is_some());
        if kind == SourceKind::Talkdesk && !has_start && config.body.0.get("timespan").is_none() {
            let remedy = "set `window: {start: \"[__SCHEDULEDTIME_MINUS_1_DAYS__]\"}`";
            self.report(&at("window"), "a Talkdesk report covers a period, and none is given", remedy);
        }
    }

    fn queue(&mut self) {
        let config = &self.entity.config;
        if self.entity.kind == SourceKind::Redis && config.queue.is_some() == config.stream.is_some() {
            self.report(
                &at("queue"),
                "an entity reads either a list or a stream",
                "name the list as `queue`, or the `stream`",
            );
        }
    }

    fn watermark(&mut self) {
        let (config, settings) = (&self.entity.config, &self.entity.settings);
        let is_used = config.narrowing_texts().any(|text| text.contains(WATERMARK));
        let Some(watermark) = config.watermark.as_deref().map(reference) else {
            if is_used || config.lookback.is_some() || config.watermark_start.is_some() {
                let message = "there is no `watermark` to compare with or look back from";
                self.report(&at("query"), message, "set it to the column's name");
            }
            return;
        };
        if self.entity.kind.family() == Family::Api && !is_used && config.table.is_none() {
            let remedy = format!("put it in `params`, `body` or `query`, like `updated_since: \"{WATERMARK}\"`");
            self.report(&at("watermark"), "the request does not use the watermark", remedy);
        }
        let mut texts = config.params.values().flatten().map(String::as_str).chain(config.body.texts());
        if config.watermark_start.is_none() && texts.any(|text| text.contains(WATERMARK) && text != WATERMARK) {
            let message = "the first run has no watermark, and would leave out all of the text that it stands in";
            self.report(&at("watermark"), message, "set `watermark_start`, such as 1970-01-01T00:00:00Z");
        }
        let lists = |names: &[String]| names.iter().any(|name| reference(name) == watermark || name == "*");
        if settings
            .fields
            .iter()
            .any(|(name, field)| field.is_private() && names::is_within(&watermark, &reference(name)))
        {
            let message = "the watermark is stored and shown in clear, so it cannot be masked or sensitive";
            self.report(&at("watermark"), message, "choose another column");
        }
        let is_dropped = lists(&settings.exclude)
            || [&settings.select, &config.columns].iter().any(|names| !names.is_empty() && !lists(names));
        if is_dropped && settings.silver_type() == SilverType::Append {
            let message = "without its watermark column, a row that is read again cannot be told from a new one";
            self.report(&at("watermark"), message, "keep the column, or add `keys`");
        }
    }
}
