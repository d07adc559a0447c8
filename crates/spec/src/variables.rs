use std::{collections::HashMap, path::Path};

use crate::{Error, Result};

/// The values that `${NAME}` can refer to: `--var` first, then the environment, then `.env`.
#[derive(Clone, Default)]
pub struct Variables {
    given: HashMap<String, String>,
    dot_env: HashMap<String, String>,
}

impl Variables {
    pub fn new(given: impl IntoIterator<Item = (String, String)>) -> Self {
        Self { given: given.into_iter().collect(), dot_env: HashMap::new() }
    }

    /// Adds the `.env` in `folder`, if there is one.
    pub fn with_dot_env(mut self, folder: &Path) -> Result<Self> {
        let path = folder.join(".env");
        if !path.is_file() {
            return Ok(self);
        }
        for entry in dotenvy::from_read_iter(crate::load::read_text(&path)?.as_bytes()) {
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
        self.given.get(name).cloned().or_else(from_environment).or_else(|| self.dot_env.get(name).cloned())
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
        let name = name.strip_prefix("secret:").unwrap_or(name);
        match (self.get(name), default) {
            (Some(value), None) => Ok(value),
            (Some(value), Some(_)) if !value.is_empty() => Ok(value),
            (_, Some(default)) => Ok(default.to_owned()),
            (None, None) => Err(Error::definition(format!("the variable {name} is not set")).remedy(format!(
                "set it in the environment or in .env, pass --var {name}=…, or write ${{{name}:-default}}"
            ))),
        }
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
