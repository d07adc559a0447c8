//! The SQL that reads an entity.

use headwater_spec::{Error, Result, SourceConfig, names, watermark_comparisons};

use super::{
    Column, Dialect, Session,
    catalog::{self, Object},
};

/// Makes a watermark's condition for the column that it is given.
pub(super) type Condition<'a> = &'a dyn Fn(&str) -> String;

pub(super) struct Select {
    source: Source,
    /// The columns that the rows come from, where they had to be looked up.
    pub columns: Vec<Column>,
    /// Wraps the rest, to keep columns from leaving the database.
    outer_columns: Option<String>,
    /// The watermark column, quoted.
    pub watermark: Option<String>,
}

enum Source {
    Relation { sql: String, is_table: bool, columns: String, condition: Option<String> },
    Query(String),
    Procedure(String),
}

/// Brackets that survive a comment at the end of what the user wrote.
fn bracketed(sql: &str) -> String {
    format!("({sql}\n)")
}

fn find<'a>(columns: &'a [Column], name: &str) -> Option<&'a Column> {
    let exact = columns.iter().find(|column| column.name == name);
    exact.or_else(|| columns.iter().find(|column| column.name.to_lowercase() == name.to_lowercase()))
}

fn projected(column: &Column, dialect: &Dialect) -> String {
    let name = dialect.name(&column.name);
    column.exact_form.map_or(name.clone(), |form| format!("{} AS {name}", form.replace("{}", &name)))
}

fn list(items: Vec<String>) -> Result<String> {
    if items.is_empty() {
        Err(Error::definition("`select` and `exclude` leave no column to read"))
    } else {
        Ok(items.join(", "))
    }
}

impl Select {
    /// `keeps` says which columns may leave the database. Without it, all may.
    pub fn plan(
        session: &mut dyn Session,
        config: &SourceConfig,
        keeps: Option<&dyn Fn(&str) -> bool>,
    ) -> Result<Self> {
        let dialect = session.dialect();
        let is_kept = |column: &&Column| keeps.is_none_or(|keeps| keeps(&column.name));
        let query = config.query.as_ref().map(|query| query.trim().trim_end_matches(';').to_owned());
        let mut select = Self {
            source: Source::Query(query.unwrap_or_default()),
            columns: Vec::new(),
            outer_columns: None,
            watermark: None,
        };
        let mut has_expressions = true;
        match config.table.as_ref().map(|table| catalog::resolve(session, table)).transpose()? {
            Some(Object::Procedure(_))
                if keeps.is_some()
                    || config.watermark.is_some()
                    || config.condition.is_some()
                    || !config.columns.is_empty() =>
            {
                return Err(Error::definition("a procedure's rows and columns cannot be chosen inside the database")
                    .remedy("remove `columns`, `where`, `watermark`, `select` and `exclude`, or read from a view or a function"));
            }
            Some(Object::Procedure(call)) => select.source = Source::Procedure(call),
            Some(Object::Relation { sql, is_table }) => {
                let every = if is_table { session.all_columns(&sql)? } else { "*".to_owned() };
                select.columns = session.describe(&format!("SELECT {every} FROM {sql}"))?;
                let all = ["*".to_owned()];
                let mut items = Vec::new();
                has_expressions = false;
                for item in if config.columns.is_empty() { &all[..] } else { &config.columns } {
                    let named: Vec<&Column> = if item == "*" {
                        select.columns.iter().collect()
                    } else {
                        find(&select.columns, item).into_iter().collect()
                    };
                    has_expressions |= named.is_empty();
                    items.extend(named.is_empty().then(|| format!("{item}\n")));
                    items.extend(named.into_iter().filter(is_kept).map(|column| projected(column, dialect)));
                }
                let condition =
                    config.condition.as_ref().map(|condition| match condition.trim().split_once(char::is_whitespace) {
                        Some((keyword, rest)) if keyword.eq_ignore_ascii_case("where") => bracketed(rest),
                        _ => bracketed(condition),
                    });
                select.source = Source::Relation { sql, is_table, columns: list(items)?, condition };
            }
            None if config.watermark.is_some() => select.columns = session.describe(&select.sql(None, None)?)?,
            None => {}
        }
        if has_expressions && keeps.is_some() {
            let columns = session.describe(&select.sql(None, None)?)?;
            let kept: Vec<String> = columns.iter().filter(is_kept).map(|column| projected(column, dialect)).collect();
            select.outer_columns = (kept.len() < columns.len()).then(|| list(kept)).transpose()?;
        }
        if let Some(name) = &config.watermark {
            let column = find(&select.columns, name).ok_or_else(|| {
                Error::definition(format!("the watermark `{name}` is not a column of the source"))
                    .remedy(names::suggest(name, select.columns.iter().map(|column| column.name.as_str())))
            })?;
            select.watermark = Some(dialect.name(&column.name));
        }
        Ok(select)
    }

    /// The table, if the rows come straight from one.
    pub fn table(&self) -> Option<&str> {
        if let Source::Relation { sql, is_table: true, .. } = &self.source { Some(sql) } else { None }
    }

    /// What follows FROM, with the WHERE. `more` is a further condition.
    pub fn rows(&self, since: Option<Condition>, more: Option<&str>) -> Result<String> {
        let mut own = since.zip(self.watermark.as_ref()).map(|(since, column)| since(column));
        let (from, condition) = match &self.source {
            Source::Relation { sql, condition, .. } => (sql.clone(), condition.clone()),
            Source::Query(query) | Source::Procedure(query) => {
                own = own.filter(|_| watermark_comparisons(query).is_ok_and(|found| found.is_empty()));
                (format!("{} q", bracketed(&fill_in(query, since)?)), None)
            }
        };
        let conditions: Vec<String> = [condition, own, more.map(str::to_owned)].into_iter().flatten().collect();
        Ok(if conditions.is_empty() { from } else { format!("{from} WHERE {}", conditions.join(" AND ")) })
    }

    /// The whole statement. `part` is one of the conditions that divide a table.
    pub fn sql(&self, since: Option<Condition>, part: Option<&str>) -> Result<String> {
        let inner = match &self.source {
            Source::Relation { columns, .. } => format!("SELECT {columns} FROM {}", self.rows(since, part)?),
            Source::Query(query) if since.is_some() && watermark_comparisons(query)?.is_empty() => {
                format!("SELECT * FROM {}", self.rows(since, part)?)
            }
            Source::Query(query) | Source::Procedure(query) => fill_in(query, since)?,
        };
        Ok(self
            .outer_columns
            .as_ref()
            .map_or(inner.clone(), |columns| format!("SELECT {columns} FROM {} kept", bracketed(&inner))))
    }
}

/// Replaces each comparison with the watermark as a whole, so that ties and nulls are read however it was written.
fn fill_in(query: &str, since: Option<Condition>) -> Result<String> {
    let mut filled = query.to_owned();
    for (range, column) in watermark_comparisons(query)?.into_iter().rev() {
        filled.replace_range(range, &since.map_or("1 = 1".to_owned(), |since| since(column)));
    }
    Ok(filled)
}
