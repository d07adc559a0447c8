//! Looks up the names in models, and reports what is wrong with them as far as the YAML alone can tell.

use std::collections::HashMap;

use super::{LATEST, Mapping, Model, key_column};
use crate::{
    DataType, Entity, Error, Normalization, Problems, Result,
    names::{self, SEPARATOR},
    pipeline::Origin,
};

pub fn resolve(models: &mut [Model], entities: &[&Entity]) -> Problems {
    let mut problems = Vec::new();
    for model in models.iter_mut() {
        let mut rules = Rules { origin: model.origin.clone(), problems: &mut problems };
        rules.attributes(model);
        (0..model.mappings.len()).for_each(|position| rules.mapping(model, position, entities));
        rules.preferences(model);
    }
    let (targets, mut tables) = (models.to_vec(), HashMap::new());
    for model in models {
        let mut rules = Rules { origin: model.origin.clone(), problems: &mut problems };
        rules.relationships(model, &targets);
        for (zone, names) in [("base", model.base_tables()), ("core", model.core_tables())] {
            let mut claim = |name: &&String| tables.insert((zone, name.to_lowercase().replace('-', "_")), ()).is_some();
            if let Some(name) = names.iter().find(&mut claim) {
                rules.report(
                    &["name"],
                    format!("two tables would be named {zone}.{name}"),
                    "rename a model or a mapping",
                );
                break;
            }
        }
    }
    problems
}

struct Rules<'a> {
    origin: Origin,
    problems: &'a mut Problems,
}

/// The declared spelling of `name`.
fn declared<'a>(name: &str, what: &str, known: impl Iterator<Item = &'a String> + Clone) -> Result<String> {
    known.clone().find(|own| names::fold(own) == names::fold(name)).cloned().ok_or_else(|| {
        Error::definition(format!("there is no {what} `{name}`"))
            .remedy(names::suggest(name, known.map(String::as_str)))
    })
}

/// The entity that a table belongs to, and the table's name.
fn table_of<'a>(name: &str, entities: &[&'a Entity]) -> Result<(&'a Entity, String)> {
    let name = name.strip_prefix("silver.").unwrap_or(name).replace('.', SEPARATOR);
    let owner = |end: usize| {
        let entity = entities.iter().find(|entity| entity.name.to_lowercase() == name[..end].to_lowercase())?;
        let is_possible = end == name.len() || entity.settings.normalization != Normalization::Single;
        is_possible.then(|| (*entity, format!("{}{}", entity.name, &name[end..])))
    };
    let mut ends = [name.len()].into_iter().chain(name.rmatch_indices(SEPARATOR).map(|(end, _)| end));
    ends.find_map(owner).ok_or_else(|| {
        let remedy = match name.contains(SEPARATOR) {
            true => "a child table needs `normalization: lists` on its entity".to_owned(),
            false => names::suggest(&name, entities.iter().map(|entity| entity.name.as_str())),
        };
        Error::definition(format!("there is no entity `{name}`")).remedy(remedy)
    })
}

impl Rules<'_> {
    fn report(&mut self, path: &[&str], message: impl std::fmt::Display, remedy: impl std::fmt::Display) {
        self.problems.push(self.origin.locate(path, Error::definition(message).remedy(remedy)));
    }

    fn found<T>(&mut self, path: &[&str], found: Result<T>) -> Option<T> {
        found.map_err(|problem| self.problems.push(self.origin.locate(path, problem))).ok()
    }

    /// Those of `names` that are attributes, as they were declared.
    fn attribute_names(&mut self, path: &[&str], names: &[String], model: &Model) -> Vec<String> {
        names.iter().filter_map(|name| self.found(path, declared(name, "attribute", model.attributes.keys()))).collect()
    }

    fn attributes(&mut self, model: &mut Model) {
        let keys = [&model.name].into_iter().chain(model.relationships.keys());
        let mut taken: Vec<String> = Vec::new();
        for name in keys.map(|name| key_column(name)) {
            if taken.contains(&names::fold(&name)) {
                self.report(
                    &["relationships"],
                    format!("two columns would be named `{name}`"),
                    "rename the relationship",
                );
            }
            taken.push(names::fold(&name));
        }
        for (name, attribute) in std::mem::take(&mut model.attributes) {
            let at = ["attributes", name.as_str()];
            if taken.contains(&names::fold(&name)) {
                self.report(&at, format!("two columns would be named `{name}`"), "rename the attribute");
            } else if name.starts_with(SEPARATOR) || name.trim().is_empty() {
                self.report(&at, format!("`{name}` cannot be an attribute's name"), "start it with a letter");
            } else if attribute.data_type == DataType::Json {
                self.report(&at, "an attribute holds one value, so its type cannot be json", "use string");
            }
            taken.push(names::fold(&name));
            model.attributes.insert(names::clean(&name), attribute);
        }
        model.business_key = self.attribute_names(&["business_key"], &model.business_key, model);
        for name in model.business_key.iter().filter(|name| model.attributes[*name].data_type == DataType::Double) {
            self.report(
                &["business_key"],
                format!("`{name}` is a double, which is too inexact for a key"),
                "use integer, decimal or string",
            );
        }
    }

    fn mapping(&mut self, model: &mut Model, position: usize, entities: &[&Entity]) {
        let (number, mut mapping) = (position.to_string(), model.mappings[position].clone());
        let at = |path: &[&'static str]| [&["mappings", number.as_str()], path].concat();
        if let Some((entity, table)) = self.found(&at(&["entity"]), table_of(&mapping.entity, entities)) {
            (mapping.owner, mapping.entity) = (entity.name.clone(), table);
        }
        if mapping.name.is_empty() {
            let is_taken = |name: &str| model.mappings.iter().any(|other| names::fold(&other.name) == name);
            mapping.name = names::unique(&mapping.entity, is_taken);
        }
        let mut has_unknown = false;
        for (name, sql) in std::mem::take(&mut mapping.attributes) {
            let path = ["mappings", &number, "attributes", &name];
            let found = self.found(&path, declared(&name, "attribute", model.attributes.keys()));
            has_unknown |= found.is_none();
            if found.and_then(|own| mapping.attributes.insert(own, sql)).is_some() {
                self.report(&path, format!("`{name}` is mapped twice"), "remove one");
            }
        }
        for key in model.business_key.iter().filter(|key| !mapping.attributes.contains_key(*key) && !has_unknown) {
            let message = format!("the mapping of `{}` leaves out the business key `{key}`", mapping.entity);
            self.report(&at(&["attributes"]), message, format!("add `{key}: <column or expression>`"));
        }
        for (name, namespace) in std::mem::take(&mut mapping.namespaces) {
            let found = self.found(&at(&["namespaces"]), declared(&name, "relationship", model.relationships.keys()));
            mapping.namespaces.extend(found.map(|name| (name, namespace)));
        }
        model.mappings[position] = mapping;
    }

    fn preferences(&mut self, model: &mut Model) {
        for (name, attribute) in &mut model.attributes {
            let (at, written) = (["attributes", name, "prefer"], std::mem::take(&mut attribute.prefer));
            for (position, wanted) in written.iter().enumerate() {
                let named = |name: fn(&Mapping) -> &String| {
                    let is_wanted = |mapping: &&Mapping| names::reference(name(mapping)) == names::reference(wanted);
                    model.mappings.iter().filter(is_wanted).collect::<Vec<_>>()
                };
                let found = Some(named(|mapping| &mapping.name)).filter(|found| !found.is_empty());
                let found = found.unwrap_or_else(|| named(|mapping| &mapping.entity));
                if wanted.eq_ignore_ascii_case(LATEST) && position + 1 == written.len() {
                    attribute.prefer.push(LATEST.to_owned());
                } else if found.is_empty() {
                    let known = model.mappings.iter().map(|mapping| mapping.name.as_str());
                    let remedy = names::suggest(wanted, known.chain((position + 1 == written.len()).then_some(LATEST)));
                    self.report(&at, format!("there is no mapping `{wanted}`"), remedy);
                } else if found.iter().all(|mapping| !mapping.attributes.contains_key(name)) {
                    self.report(&at, format!("`{wanted}` does not map `{name}`"), "map it there, or prefer another");
                } else {
                    attribute.prefer.extend(found.iter().map(|mapping| mapping.name.clone()));
                }
            }
        }
    }

    fn relationships(&mut self, model: &mut Model, models: &[Model]) {
        for (name, mut relationship) in model.relationships.clone() {
            let at = ["relationships", name.as_str()];
            self.found(&at, name.parse::<crate::project::Name>());
            let written = relationship.attributes.len();
            relationship.attributes = self.attribute_names(&at, &relationship.attributes, model);
            let target = self.found(&at, declared(&relationship.model, "model", models.iter().map(|each| &each.name)));
            let target = models.iter().find(|each| Some(&each.name) == target.as_ref());
            let Some(target) = target.filter(|_| written == relationship.attributes.len()) else { continue };
            relationship.model = target.name.clone();
            self.check_key(&at, &relationship.attributes, model, target);
            if !model.mappings.iter().any(|mapping| mapping.maps(&relationship)) {
                let message = format!("no mapping gives all of {}", relationship.attributes.join(", "));
                self.report(&at, message, "map them in one source");
            }
            let is_own = |name: &&String| !model.business_key.contains(name);
            let has_part = |each: &Mapping| {
                each.maps(&relationship)
                    || relationship.attributes.iter().filter(is_own).any(|name| each.attributes.contains_key(name))
            };
            for (position, mapping) in model.mappings.iter_mut().enumerate().filter(|(_, each)| has_part(each)) {
                let exists =
                    |wanted: Option<&String>| target.mappings.iter().any(|each| each.namespace.as_ref() == wanted);
                let own = mapping.namespace.as_ref().filter(|own| exists(Some(own)));
                let chosen = mapping.namespaces.get(&name).or(relationship.namespace.as_ref()).or(own).cloned();
                if !exists(chosen.as_ref()) {
                    let known = target.mappings.iter().filter_map(|each| each.namespace.as_deref());
                    let (message, remedy) = match &chosen {
                        Some(chosen) => {
                            (format!("{} has no namespace `{chosen}`", target.name), names::suggest(chosen, known))
                        }
                        None => (
                            format!("it is not clear which keys of {} `{name}` refers to", target.name),
                            format!("set `namespaces: {{{name}: …}}`; {}", names::suggest("", known)),
                        ),
                    };
                    self.report(&["mappings", &position.to_string(), "namespaces"], message, remedy);
                }
                mapping.namespaces.extend(chosen.map(|chosen| (name.clone(), chosen)));
            }
            model.relationships[&name] = relationship;
        }
    }

    /// Equal values must give equal keys.
    fn check_key(&mut self, at: &[&str], attributes: &[String], model: &Model, target: &Model) {
        if attributes.len() != target.business_key.len() {
            let message = format!("the business key of {} is {}", target.name, target.business_key.join(", "));
            return self.report(at, message, "list one attribute for each of its parts, in that order");
        }
        for (own, theirs) in attributes.iter().zip(&target.business_key) {
            let (have, want) = (model.attributes[own].data_type, target.attributes[theirs].data_type);
            if have != want {
                let message = format!("`{own}` is {have}, but {}.{theirs} is {want}", target.name);
                self.report(at, message, "give them the same type");
            }
        }
    }
}
