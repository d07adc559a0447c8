use std::{collections::HashMap, path::Path, sync::Arc};

use parking_lot::Mutex;

use crate::{Error, Result, SecretProvider, Secrets, surroundings::FetchSecret};

/// The values that `${NAME}` can refer to: `--var` first, then those of a workflow or an environment, then the
/// process's environment, then `.env`.
#[derive(Clone, Default)]
pub struct Variables {
    given: HashMap<String, String>,
    defined: HashMap<String, String>,
    dot_env: HashMap<String, String>,
    /// `${X:-default}` takes an empty X as it is, as QuickETL does. A shell would take the default.
    keeps_empty_values: bool,
    store: Option<(Secrets, FetchSecret)>,
    /// The secrets that have been read, by reference.
    secrets: Arc<Mutex<HashMap<String, Option<String>>>>,
}

impl Variables {
    pub fn new(given: impl IntoIterator<Item = (String, String)>) -> Self {
        Self::default().over(given)
    }

    /// Adds values that win over all others.
    pub(crate) fn over(mut self, values: impl IntoIterator<Item = (String, String)>) -> Self {
        self.given.extend(values);
        self
    }

    /// Adds values that `--var` wins over.
    pub(crate) fn under(mut self, values: impl IntoIterator<Item = (String, String)>) -> Self {
        self.defined.extend(values);
        self
    }

    pub(crate) fn keeping_empty_values(self) -> Self {
        Self { keeps_empty_values: true, ..self }
    }

    pub(crate) fn with_secrets(self, secrets: Secrets, fetch: FetchSecret, known: &crate::Files) -> Self {
        Self { store: Some((secrets, fetch)), secrets: Arc::new(known.secrets.clone().into()), ..self }
    }

    pub(crate) fn known_secrets(&self) -> HashMap<String, Option<String>> {
        self.secrets.lock().clone()
    }

    /// Adds the `.env` in `folder`, if there is one.
    pub fn with_dot_env(mut self, folder: &Path) -> Result<Self> {
        let path = folder.join(".env");
        if !path.is_file() {
            return Ok(self);
        }
        for entry in dotenvy::from_read_iter(crate::files::read_text(&path)?.as_bytes()) {
            // The library's message quotes the line, which may hold a secret.
            let (name, value) = entry.map_err(|_| {
                Error::definition(format!("setting number {} cannot be read", self.dot_env.len() + 1))
                    .in_file(path.display())
                    .remedy("write NAME=value, with single quotes around a value that holds spaces")
            })?;
            self.dot_env.insert(name, value);
        }
        Ok(self)
    }

    pub fn get(&self, name: &str) -> Option<String> {
        let from_environment = || std::env::var(name).ok();
        self.given
            .get(name)
            .or(self.defined.get(name))
            .cloned()
            .or_else(from_environment)
            .or_else(|| self.dot_env.get(name).cloned())
    }

    /// Fills in `${X}`, `${X:-default}` and `${secret:path}`. `$${` stands for a literal `${`.
    pub fn expand(&self, text: &str) -> Result<String> {
        let mut expanded = String::new();
        let mut rest = text;
        while let Some((before, after)) = rest.split_once("${") {
            expanded.push_str(before);
            if before.ends_with('$') {
                expanded.push('{');
                rest = after;
                continue;
            }
            let (reference, tail) = after.split_once('}').ok_or_else(|| {
                Error::definition("`${` is never closed").remedy("add `}`, and put the whole value in quotes")
            })?;
            expanded.push_str(&self.resolve(reference)?);
            rest = tail;
        }
        Ok(expanded + rest)
    }

    fn resolve(&self, reference: &str) -> Result<String> {
        let (name, default) = match reference.split_once(":-") {
            Some((name, default)) => (name, Some(default)),
            None => (reference, None),
        };
        let (secret, name) = (name.strip_prefix("secret:"), name.strip_prefix("env:").unwrap_or(name));
        match (secret.map_or_else(|| Ok(self.get(name)), |path| self.secret(path))?, default, secret) {
            (Some(value), None, _) => Ok(value),
            (Some(value), Some(_), _) if !value.is_empty() || self.keeps_empty_values => Ok(value),
            (_, Some(default), _) => Ok(default.to_owned()),
            (None, None, Some(path)) => Err(Error::definition(format!("the secret {path} is not set"))
                .remedy("set it in the environment or in .env, or in the store that `secrets` names")),
            (None, None, None) => Err(Error::definition(format!("the variable {name} is not set")).remedy(format!(
                "set it in the environment or in .env, pass --var {name}=…, or write ${{{name}:-default}}"
            ))),
        }
    }

    /// `path`, or `path:key` for one value of a secret that holds a JSON object.
    fn secret(&self, reference: &str) -> Result<Option<String>> {
        if let Some(known) = self.secrets.lock().get(reference) {
            return Ok(known.clone());
        }
        // An AWS ARN has six colons of its own.
        let own_colons = if reference.starts_with("arn:") { 6 } else { 0 };
        let keyed = reference.rsplit_once(':').filter(|_| reference.matches(':').count() > own_colons);
        let value = match (keyed, &self.store) {
            (Some((path, key)), _) => self.secret(path)?.and_then(|text| {
                let value = serde_json::from_str::<serde_json::Value>(&text).ok()?.get(key)?.clone();
                Some(value.as_str().map_or_else(|| value.to_string(), str::to_owned))
            }),
            (None, Some((store, fetch))) if store.provider != SecretProvider::Env => fetch(store, reference)?,
            (None, store) => {
                let prefix = store.as_ref().and_then(|(store, _)| store.prefix.as_deref());
                self.get(&format!("{}{reference}", prefix.unwrap_or("")))
            }
        };
        self.secrets.lock().insert(reference.to_owned(), value.clone());
        Ok(value)
    }

    /// Takes the secrets that have been read out of a message.
    pub fn scrub(&self, mut error: Error) -> Error {
        // A very short one would blot out parts of ordinary words.
        for secret in self.secrets.lock().values().flatten().filter(|secret| secret.len() >= 4) {
            let texts = [Some(&mut error.message), error.remedy.as_mut(), error.place.file.as_mut()];
            // SQL lowers names, and messages escape quotes.
            let escaped = |text: &str| {
                [text.to_owned(), text.replace('"', "\"\""), text.replace('\'', "''"), text.escape_debug().to_string()]
            };
            let spellings =
                [escaped(secret), escaped(&secret.to_lowercase()), escaped(&secret.to_uppercase())].concat();
            for text in texts.into_iter().flatten() {
                spellings.iter().for_each(|spelling| *text = text.replace(spelling, "****"));
            }
        }
        error
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn expands_values_defaults_secrets_and_escapes() {
        let given = [("A", "${B}"), ("EMPTY", ""), ("DB_PASS", "s")];
        let variables = Variables::new(given.map(|(name, value)| (name.to_owned(), value.to_owned())));
        assert_eq!(variables.expand("${A}/${EMPTY:-d}/${secret:DB_PASS}/$${A}").unwrap(), "${B}/d/s/${A}");
        assert!(variables.expand("${HEADWATER_UNSET}").unwrap_err().message.contains("HEADWATER_UNSET"));
    }
}
