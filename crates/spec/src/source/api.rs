//! How an API is signed in to and paged through.

use indexmap::IndexMap;
use schemars::JsonSchema;
use serde::Deserialize;
use serde_json::Value;

use crate::{Result, Secret, settings::keywords};

#[derive(Clone, Debug, Deserialize, JsonSchema)]
#[serde(tag = "type", rename_all = "snake_case")]
pub enum Auth {
    Basic {
        #[schemars(extend("x-aliases" = ["user"]))]
        username: Secret,
        password: Option<Secret>,
    },
    Bearer {
        token: Secret,
    },
    ApiKey {
        #[schemars(extend("x-aliases" = ["value", "api_key"]))]
        key: Secret,
        /// The name of the header or the parameter. Default: X-API-Key, or api_key.
        #[schemars(extend("x-aliases" = ["header"]))]
        name: Option<String>,
        #[serde(default, rename = "in")]
        #[schemars(extend("x-aliases" = ["location"]))]
        place: KeyPlace,
    },
    Oauth2(Box<Oauth2>),
    /// Google's.
    ServiceAccount {
        /// The path of its JSON key, or the JSON itself.
        #[schemars(extend("x-aliases" = ["key_file"]))]
        key: Secret,
        scope: Option<String>,
        /// The user that it acts for.
        subject: Option<String>,
    },
}

/// The grant is that of `refresh_token` or `username` if one is given, and else client credentials.
#[derive(Clone, Debug, Deserialize, JsonSchema)]
pub struct Oauth2 {
    /// Default: the vendor's.
    pub token_url: Option<String>,
    /// Microsoft: gives the `token_url`.
    pub tenant_id: Option<String>,
    pub client_id: String,
    pub client_secret: Option<Secret>,
    pub refresh_token: Option<Secret>,
    pub username: Option<String>,
    pub password: Option<Secret>,
    #[serde(default)]
    #[schemars(extend("x-aliases" = ["scopes"]))]
    pub scope: Vec<String>,
    /// More fields of the request, such as `audience`.
    #[serde(default)]
    pub params: IndexMap<String, String>,
}

keywords!(KeyPlace: Header, Query);
keywords!(Method: Get, Post);

#[derive(Clone, Copy, Debug, PartialEq, Eq, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum PagingKind {
    /// One request gives everything.
    None,
    Offset,
    Page,
    Cursor,
    NextUrl,
    LinkHeader,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum ParamPlace {
    Query,
    Body,
}

/// A path is dotted, with numbers for the items of a list and -1 for the last. `header:NAME` names a header.
#[derive(Clone, Debug, Default, Deserialize, JsonSchema)]
#[serde(default)]
pub struct Pagination {
    #[serde(rename = "type")]
    pub kind: Option<PagingKind>,
    /// The parameter that says where a page starts. Default: offset, page or cursor.
    #[schemars(extend("x-aliases" = ["offset_param", "page_param", "cursor_param"]))]
    pub param: Option<String>,
    /// Its first value. Default: 0, 1 or none.
    pub start: Option<String>,
    /// How many records to ask for at a time. Default: for offset 100, else as the server likes.
    #[schemars(range(min = 1), extend("x-aliases" = ["limit", "page_size"]))]
    pub size: Option<u32>,
    /// The parameter for `size`. Default: for page per_page, else limit.
    #[schemars(extend("x-aliases" = ["limit_param"]))]
    pub size_param: Option<String>,
    /// Where the parameters go. Default: in the body if there is one.
    #[serde(rename = "in")]
    pub place: Option<ParamPlace>,
    /// The path of the next cursor or URL. Default: next_cursor or next.
    #[schemars(extend("x-aliases" = ["cursor_path", "next_url_path"]))]
    pub next: Option<String>,
    /// The path of the number of all records, or `none`. Default: one with a usual name, such as meta.total.
    #[schemars(extend("x-aliases" = ["total_path"]))]
    pub total: Option<String>,
    /// The path of a flag that is false on the last page. Default: has_more.
    #[schemars(extend("x-aliases" = ["has_more_path"]))]
    pub has_more: Option<String>,
    /// A read that has not ended after this many pages fails. Default: 1,000,000.
    #[schemars(range(min = 1))]
    pub max_pages: Option<u32>,
}

/// Any YAML, as JSON. It may hold secrets.
#[derive(Clone, Default, Deserialize)]
pub struct Payload(pub Value);

impl Payload {
    /// A copy in which `change` has replaced each text, or by giving `None` removed it.
    pub fn map_texts(&self, change: &mut impl FnMut(&str) -> Result<Option<Value>>) -> Result<Self> {
        fn map(value: &Value, change: &mut impl FnMut(&str) -> Result<Option<Value>>) -> Result<Option<Value>> {
            Ok(Some(match value {
                Value::String(text) => return change(text),
                Value::Array(items) => {
                    items.iter().filter_map(|item| map(item, change).transpose()).collect::<Result<_>>()?
                }
                Value::Object(members) => members
                    .iter()
                    .filter_map(|(key, value)| map(value, change).map(|value| Some((key, value?))).transpose())
                    .collect::<Result<_>>()?,
                other => other.clone(),
            }))
        }
        Ok(Self(map(&self.0, change)?.unwrap_or_default()))
    }

    pub fn texts(&self) -> Vec<&str> {
        let (mut texts, mut open) = (Vec::new(), vec![&self.0]);
        while let Some(value) = open.pop() {
            texts.extend(value.as_str());
            open.extend(value.as_array().into_iter().flatten());
            open.extend(value.as_object().into_iter().flat_map(|members| members.values()));
        }
        texts
    }
}

impl std::fmt::Debug for Payload {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str("(payload)")
    }
}

impl JsonSchema for Payload {
    fn schema_name() -> std::borrow::Cow<'static, str> {
        "payload".into()
    }

    fn json_schema(_: &mut schemars::SchemaGenerator) -> schemars::Schema {
        schemars::json_schema!({"x-any": true})
    }
}
