//! A mapping, planned on the columns of its silver table.

use std::sync::Arc;

use arrow::datatypes::{DataType as Arrow, Field, FieldRef};
use chrono_tz::Tz;
use headwater_engine::{Formula, Formulas, column_names, is_sensitive};
use headwater_formats::{arrow_type, type_name};
use headwater_lake::{Home, Lake, Ledger, Table, Zone, manifest::FeedPosition};
use headwater_spec::{
    DataType, DefaultDatatype, Entity, Error, Model, Problems, Project, Result, SilverType,
    model::Mapping,
    names::{self, reference},
};

use crate::{
    layout::{VALID_FROM, VALID_TO, field},
    typing::{coerce, may_fit},
};

pub struct Source<'a> {
    pub mapping: &'a Mapping,
    /// Of its entity.
    pub home: Home,
    pub table: Table,
    pub plan: Plan,
}

pub struct Plan {
    /// The columns that it reads.
    pub fields: Vec<FieldRef>,
    pub filter: Option<Formula>,
    pub valid_from: Option<Formula>,
    /// In the order of the model's attributes.
    pub attributes: Vec<(String, Formula)>,
    /// The table is `scd2`, so it also holds versions that have ended.
    pub has_periods: bool,
}

/// Plans one of a model's mappings.
struct Planning<'a> {
    model: &'a Model,
    position: usize,
    entity: &'a Entity,
    zone: Tz,
}

/// What is wrong with a model's mappings, given the columns that silver has now or that the settings promise.
pub fn problems(project: &Project, lake: &Lake, model: &Model) -> Problems {
    let of_mapping = |position| match Source::open(project, lake, model, position) {
        Ok(Ok(_)) => Vec::new(),
        Ok(Err(Some(unknown_table))) => vec![unknown_table],
        Ok(Err(None)) => Planning::new(project, model, position).map_or_else(|error| vec![error], |own| own.foresee()),
        Err(problems) => problems,
    };
    (0..model.mappings.len()).flat_map(of_mapping).collect()
}

impl<'a> Source<'a> {
    /// If the table does not exist yet, the inner error says so only where its name looks mistaken.
    pub fn open(
        project: &Project,
        lake: &Lake,
        model: &'a Model,
        position: usize,
    ) -> Result<Result<Self, Option<Error>>, Problems> {
        let (mapping, one) = (&model.mappings[position], |error| vec![error]);
        let planning = Planning::new(project, model, position).map_err(one)?;
        let home = lake.home(&mapping.owner).map_err(one)?;
        let ledger = home.ledger().map_err(one)?;
        let stored = || ledger.table_names(Zone::Silver);
        let Some(name) = stored().find(|name| names::fold(name) == names::fold(&mapping.entity)) else {
            let unknown = Error::definition(format!("{} has no table `{}` so far", mapping.owner, mapping.entity));
            let unknown = planning.locate(&["entity"], unknown.remedy(names::suggest(&mapping.entity, stored())));
            return Ok(Err(stored().next().map(|_| unknown)));
        };
        let table = lake.table(Zone::Silver, name).map_err(one)?;
        let Some((fields, _)) = table.layout() else {
            let missing = Error::system(format!("the table silver.{name} is missing"));
            return Err(vec![missing.remedy(format!("run `headwater rebuild {}`", mapping.owner))]);
        };
        let is_empty = |field: &Field| has_had_no_value(field, name, planning.entity, &home, &ledger);
        let loose = |field: &FieldRef| match is_empty(field) {
            true => Arc::new(Field::clone(field).with_data_type(Arrow::Null)),
            false => field.clone(),
        };
        // Some functions take no untyped null.
        let has_periods = ledger.identity.as_ref().is_some_and(|(silver_type, _)| *silver_type == SilverType::Scd2);
        let plan = planning.plan(&fields.iter().map(loose).collect::<Vec<_>>(), has_periods);
        let plan = match plan.or_else(|problems| planning.plan(&fields, has_periods).or(Err(problems))) {
            // A list that has always been empty has not shown its columns.
            Err(_) if mapping.entity != mapping.owner && table.rows() == Some(0) && table.version() == Some(0) => {
                return Ok(Err(None));
            }
            plan => plan?,
        };
        Ok(Ok(Self { mapping, home, table, plan }))
    }

    /// Where the feed ends now.
    pub fn position(&self) -> FeedPosition {
        let column = |field: &FieldRef| format!("{} {}", field.name(), type_name(field.data_type()));
        FeedPosition {
            entity: self.mapping.owner.clone(),
            table: self.table.id().unwrap_or_default().to_owned(),
            columns: self.plan.fields.iter().map(column).collect::<Vec<_>>().join(", "),
            version: self.table.version().unwrap_or(0),
        }
    }
}

/// Such a column is stored as text, but may yet take any type.
fn has_had_no_value(field: &Field, table: &str, entity: &Entity, home: &Home, ledger: &Ledger) -> bool {
    let is_it = |name: &str| reference(name) == reference(field.name());
    let own = ledger.memory.tables.iter().filter(|own| home.table_name(&own.suffix) == table);
    own.flat_map(|own| &own.columns).any(|column| {
        let is_filled = |name: &String| is_it(name) || reference(name).ends_with(&reference(&column.source_name));
        column.data_type.is_none()
            && is_it(column.alias.as_ref().unwrap_or(&column.name))
            && field.data_type().is_string()
            && !entity.settings.substitutions.iter().any(|each| is_filled(each.alias.as_ref().unwrap_or(&each.column)))
    })
}

impl Plan {
    pub fn reads_private(&self, formula: &Formula) -> bool {
        self.fields.iter().any(|field| is_sensitive(field) && formula.columns.contains(field.name()))
    }
}

impl<'a> Planning<'a> {
    fn new(project: &'a Project, model: &'a Model, position: usize) -> Result<Self> {
        Ok(Self { model, position, entity: project.entity(&model.mappings[position].owner)?, zone: project.timezone })
    }

    fn mapping(&self) -> &'a Mapping {
        &self.model.mappings[self.position]
    }

    fn locate(&self, path: &[&str], problem: Error) -> Error {
        self.model.origin.locate(&[&["mappings", self.position.to_string().as_str()], path].concat(), problem)
    }

    fn plan(&self, fields: &[FieldRef], has_periods: bool) -> Result<Plan, Problems> {
        let (mut formulas, mapping) = (Formulas::new(fields).map_err(|error| vec![error])?, self.mapping());
        let mut problems = Vec::new();
        let mut plan = |path: &[&str], sql: &str| {
            self.formula(&mut formulas, path, sql).map_err(|error| problems.push(error)).ok()
        };
        let filter = mapping.filter.as_ref().and_then(|sql| plan(&["where"], sql));
        let valid_from = mapping.valid_from.as_deref().or(has_periods.then_some(VALID_FROM));
        let valid_from = valid_from.and_then(|sql| plan(&["valid_from"], sql));
        let attribute =
            |name: &String| Some((name.clone(), plan(&["attributes", name], mapping.attributes.get(name)?)?));
        let attributes: Vec<(String, Formula)> = self.model.attributes.keys().filter_map(attribute).collect();
        let all = || filter.iter().chain(&valid_from).chain(attributes.iter().map(|(_, formula)| formula));
        let is_read = |field: &&FieldRef| {
            (has_periods && field.name() == VALID_TO) || all().any(|formula| formula.columns.contains(field.name()))
        };
        let fields = fields.iter().filter(is_read).cloned().collect();
        if problems.is_empty() {
            Ok(Plan { fields, filter, valid_from, attributes, has_periods })
        } else {
            Err(problems)
        }
    }

    /// The expression at `path`, if its type fits what it is for.
    fn formula(&self, formulas: &mut Formulas, path: &[&str], sql: &str) -> Result<Formula> {
        let (name, wanted) = match path {
            ["attributes", name] => (*name, self.model.attributes[*name].data_type),
            ["where"] => ("where", DataType::Boolean),
            _ => ("valid_from", DataType::Timestamp),
        };
        let checked = formulas.plan(sql).and_then(|formula| {
            let is_untyped =
                self.entity.settings.default_datatype == DefaultDatatype::String || formula.columns.is_empty();
            let is_flag = formula.data_type.is_integer() && wanted == DataType::Boolean && path.len() > 1;
            if !is_flag && !may_fit(&formula.data_type, &arrow_type(wanted), is_untyped) {
                let message = format!("`{name}` must be {wanted}, but `{sql}` is {}", type_name(&formula.data_type));
                let cast =
                    format!("write cast({sql} as {wanted}), with try_cast if a value that does not fit is to be null");
                return Err(Error::definition(message).remedy(if wanted == DataType::Boolean {
                    "compare it with something".to_owned()
                } else {
                    cast
                }));
            }
            if formula.columns.is_empty() {
                let value = formula.evaluate(&headwater_rows::batch::<&str>(1, [])?);
                value
                    .and_then(|value| coerce(&value, &field(name, wanted), self.zone))
                    .map_err(|error| Error::definition(error.message))?;
            }
            Ok(formula)
        });
        checked.map_err(|problem| self.locate(path, problem))
    }

    /// Before the first load, only the fields that the settings name are known.
    fn foresee(&self) -> Problems {
        let (settings, mapping) = (&self.entity.settings, self.mapping());
        let is_made = |name: &str| {
            settings
                .substitutions
                .iter()
                .any(|each| reference(each.alias.as_ref().unwrap_or(&each.column)) == reference(name))
        };
        let typed = settings.fields.iter().filter_map(|(name, own)| {
            let data_type = own
                .data_type
                .filter(|data_type| *data_type != DataType::Json && own.mask.is_none() && !is_made(name))?;
            Some(field(&reference(own.alias.as_ref().unwrap_or(name)), data_type))
        });
        let typed: Vec<FieldRef> = typed.collect();
        let is_left_out = |name: &String| {
            let overlaps = |listed: &String| names::is_within(&reference(name), &reference(listed));
            let is_alias = settings.fields.values().any(|own| own.alias.as_ref().is_some_and(overlaps));
            let is_selected = settings.select.is_empty() || settings.select.iter().chain(&settings.keys).any(overlaps);
            !is_alias
                && !is_made(name)
                && !name.starts_with(names::SEPARATOR)
                && (settings.exclude.iter().any(overlaps) || !is_selected)
        };
        let problem = |(path, sql): (Vec<&str>, &str)| {
            let used = column_names(sql);
            if let Some(name) = used.iter().find(|name| is_left_out(name)) {
                let problem = Error::definition(format!("the settings of {} leave out `{name}`", self.entity.name));
                return Some(
                    self.locate(&path, problem.remedy("check its spelling, and the entity's `select` and `exclude`")),
                );
            }
            let is_known =
                !used.is_empty() && used.iter().all(|name| typed.iter().any(|own| *own.name() == reference(name)));
            is_known
                .then(|| Formulas::new(&typed).and_then(|mut formulas| self.formula(&mut formulas, &path, sql)).err())?
        };
        mapping.expressions().filter(|_| mapping.entity == mapping.owner).filter_map(problem).collect()
    }
}
