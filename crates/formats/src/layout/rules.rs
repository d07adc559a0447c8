//! An entity's settings, looked up by the path of a field.

use headwater_spec::{
    DataType, Field, Mask, Settings,
    names::{SEPARATOR, fold, is_within, reference},
};

/// Columns that Headwater or the change feed add. A delivered column of the same name gets a suffix.
const ADDED_COLUMNS: [&str; 15] = [
    "__service",
    "__scheduledat",
    "__exportedat",
    "__checksum",
    "__cdc",
    "_change_type",
    "_commit_version",
    "_commit_timestamp",
    "__sdp_file_name",
    "__sdp_ingest_timestamp",
    "__sdp_ingest_unix_timestamp",
    "__valid_from",
    "__valid_to",
    "__row_id",
    "__index",
];

/// `path` inside `parent`, either of which may be empty.
pub fn join(parent: &str, path: &str) -> String {
    if parent.is_empty() || path.is_empty() { format!("{parent}{path}") } else { format!("{parent}{SEPARATOR}{path}") }
}

/// All paths in here are in [`reference`] form.
pub struct Rules {
    pub settings: Settings,
    fields: Vec<(String, Field)>,
    select: Vec<String>,
    exclude: Vec<String>,
    pub split_on: Option<String>,
}

impl Rules {
    pub fn new(settings: &Settings) -> Self {
        let fields = settings.fields.iter().map(|(path, field)| (reference(path), field.clone())).collect();
        let split_on = settings.split_on.as_deref().map(reference);
        let mut rules = Self { settings: settings.clone(), fields, select: Vec::new(), exclude: Vec::new(), split_on };
        rules.select = settings.select.iter().map(|name| rules.source_path(name)).collect();
        rules.exclude = settings.exclude.iter().map(|name| rules.source_path(name)).collect();
        // Settings written under a column's alias belong to that column.
        let renamed = rules.fields.iter().filter(|(_, field)| field.alias.is_none() && field.is_private());
        let renamed: Vec<_> =
            renamed.map(|(path, field)| (rules.source_path(path), path.clone(), field.clone())).collect();
        rules.fields.extend(
            renamed.into_iter().filter(|(source, path, _)| source != path).map(|(source, _, field)| (source, field)),
        );
        rules
    }

    /// The delivered field that a name in YAML stands for, which may be its alias.
    pub fn source_path(&self, name: &str) -> String {
        let name = reference(name);
        let is_alias = |alias: &Option<String>| alias.as_deref().map(reference).as_ref() == Some(&name);
        self.fields.iter().find(|(_, field)| is_alias(&field.alias)).map_or(name.clone(), |(path, _)| path.clone())
    }

    pub fn field(&self, path: &str) -> Option<&Field> {
        self.fields.iter().find(|(own, _)| own == path).map(|(_, field)| field)
    }

    /// The settings of the field and of everything that it lies in.
    pub fn covering<'a>(&'a self, path: &'a str) -> impl Iterator<Item = &'a Field> {
        self.fields.iter().filter(move |(own, _)| is_within(path, own)).map(|(_, field)| field)
    }

    pub fn mask(&self, path: &str) -> Option<Mask> {
        let masks = self.fields.iter().filter(|(own, field)| field.mask.is_some() && is_within(path, own));
        masks.max_by_key(|(own, _)| own.len()).and_then(|(_, field)| field.mask)
    }

    /// Whether the field is private, lies in something private, or holds something private.
    pub fn is_private(&self, path: &str) -> bool {
        self.fields.iter().any(|(own, field)| field.is_private() && (is_within(path, own) || is_within(own, path)))
    }

    /// The masked fields, except those named by an alias.
    pub fn masked_paths(&self) -> impl Iterator<Item = &str> {
        let derived = |path: &str| {
            self.settings.substitutions.iter().any(|each| each.alias.as_deref().map(reference).as_deref() == Some(path))
        };
        let masked = self
            .fields
            .iter()
            .filter(move |(path, field)| field.mask.is_some() && self.source_path(path) == *path && !derived(path));
        masked.map(|(path, _)| path.as_str())
    }

    /// A masked or excluded field strictly inside `path`.
    pub fn hidden_inside(&self, path: &str) -> Option<&str> {
        let hidden = self.masked_paths().chain(self.exclude.iter().map(String::as_str));
        hidden.into_iter().find(|inner| *inner != path && is_within(inner, path)).filter(|_| self.mask(path).is_none())
    }

    pub fn is_excluded(&self, path: &str) -> bool {
        self.exclude.iter().any(|excluded| is_within(path, excluded))
    }

    pub fn is_selected(&self, path: &str) -> bool {
        self.select.is_empty() || self.select.iter().any(|selected| is_within(path, selected))
    }

    /// Whether anything in the object or list at `path` is kept.
    pub fn keeps_part_of(&self, path: &str) -> bool {
        !self.is_excluded(path)
            && (self.is_selected(path) || self.select.iter().any(|selected| is_within(selected, path)))
    }

    pub fn is_json(&self, path: &str) -> bool {
        self.field(path).is_some_and(|field| field.data_type == Some(DataType::Json))
    }

    pub fn has_json_cells(&self) -> bool {
        self.fields.iter().any(|(_, field)| field.data_type == Some(DataType::Json))
    }

    pub fn is_substituted(&self, path: &str) -> bool {
        self.settings.substitutions.iter().any(|each| self.source_path(&each.column) == path)
    }

    /// The XML elements that the settings say are lists.
    pub fn declared_lists(&self) -> impl Iterator<Item = String> {
        self.settings
            .lists
            .iter()
            .chain(self.settings.children.keys())
            .chain(&self.settings.split_on)
            .map(|path| reference(path))
    }

    /// Every setting that names a field, with the name as written.
    pub fn named_fields(&self) -> Vec<(&'static str, &String)> {
        let settings = &self.settings;
        let lists: [(_, Vec<&String>); 6] = [
            ("select", settings.select.iter().collect()),
            ("exclude", settings.exclude.iter().collect()),
            ("fields", settings.fields.keys().collect()),
            ("substitutions", settings.substitutions.iter().map(|each| &each.column).collect()),
            ("children", settings.children.keys().collect()),
            ("split_on", settings.split_on.iter().collect()),
        ];
        let derived = |name: &str| {
            settings.substitutions.iter().any(|each| each.alias.as_deref().map(reference) == Some(reference(name)))
        };
        let named = lists.into_iter().flat_map(|(setting, names)| names.into_iter().map(move |name| (setting, name)));
        named.filter(|(_, name)| !derived(name)).collect()
    }

    /// The names, folded, that no delivered column may take in a table.
    pub fn reserved_names(&self, is_child: bool) -> impl Iterator<Item = String> {
        let keys = self.settings.keys.iter().filter(move |_| is_child).map(|key| {
            let alias = self.field(&reference(key)).and_then(|field| field.alias.as_ref());
            alias.map_or_else(|| reference(key), |alias| fold(alias))
        });
        ADDED_COLUMNS.iter().map(|name| (*name).to_owned()).chain(keys)
    }

    /// Whether some other field has `name` as its alias.
    pub fn is_alias_of_other(&self, name: &str, path: &str) -> bool {
        let aliases = self.fields.iter().filter(|(own, _)| own != path).filter_map(|(_, field)| field.alias.as_ref());
        aliases
            .chain(self.settings.substitutions.iter().filter_map(|each| each.alias.as_ref()))
            .any(|alias| fold(alias) == name)
    }
}
