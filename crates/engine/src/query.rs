//! Runs a query. Names match in any letter case: the engine sees every name in lower case, and the
//! result gets its spellings back.

use std::{collections::HashMap, sync::Arc};

use arrow::{
    array::RecordBatch,
    datatypes::{Schema, SchemaRef},
};
use datafusion::{
    catalog::MemorySchemaProvider,
    common::{Column, TableReference},
    error::DataFusionError,
    execution::{SendableRecordBatchStream, context::SQLOptions},
    prelude::{DataFrame, Expr, SessionConfig, SessionContext},
};
use deltalake_core::delta_datafusion::planner::DeltaPlanner;
use futures::StreamExt;
use headwater_lake::{Lake, Zone, block_on};
use headwater_spec::{Error, Project, Result, parse_time};

use crate::{
    catalog::{Catalog, Moment, View},
    lexer::{Kind, Token, tokens},
};

/// A query's result, read as it is iterated.
pub struct Rows {
    schema: SchemaRef,
    stream: SendableRecordBatchStream,
}

impl Rows {
    pub fn schema(&self) -> SchemaRef {
        self.schema.clone()
    }
}

impl Iterator for Rows {
    type Item = Result<RecordBatch>;

    fn next(&mut self) -> Option<Self::Item> {
        let batch = block_on(self.stream.next())?.map_err(failed);
        Some(
            batch
                .and_then(|batch| RecordBatch::try_new(self.schema(), batch.columns().to_vec()).map_err(Error::system)),
        )
    }
}

/// A query that cannot be planned is the user's to correct; one that fails while running is not.
pub(crate) fn failed(cause: DataFusionError) -> Error {
    let cause = cause.find_root();
    let message = cause.strip_backtrace();
    let message = message.split("\nThis issue was likely").next().unwrap_or("");
    match cause {
        DataFusionError::SQL(..)
        | DataFusionError::Plan(_)
        | DataFusionError::SchemaError(..)
        | DataFusionError::NotImplemented(_) => Error::definition(message),
        _ => Error::data(message),
    }
}

pub(crate) fn session() -> SessionContext {
    let mut config = SessionConfig::new().with_default_catalog_and_schema("lake", "silver");
    config.options_mut().sql_parser.enable_ident_normalization = false;
    let state = datafusion::execution::SessionStateBuilder::new().with_config(config).with_default_features();
    SessionContext::new_with_state(state.with_query_planner(DeltaPlanner::new()).build())
}

/// Runs one read-only statement over the project's lake.
pub fn query(project: &Project, lake: &Lake, sql: &str) -> Result<Rows> {
    let mut planner =
        Planner { catalog: Catalog { project, lake }, session: session(), spellings: HashMap::new(), views: 0 };
    let tokens = tokens(sql);
    let sql = planner.rewrite(&tokens)?;
    planner.register_unqualified(&sql)?;
    let read_only = SQLOptions::new().with_allow_ddl(false).with_allow_dml(false).with_allow_statements(false);
    let mut frame = block_on(planner.session.sql_with_options(&sql, read_only)).map_err(failed)?;
    let version = frame.schema().qualified_field_with_unqualified_name("_commit_version").map(Column::from);
    if let Some(version) = version.ok().filter(|_| !tokens.iter().any(|token| token.is("order"))) {
        frame = frame.sort_by(vec![Expr::Column(version)]).map_err(failed)?;
    }
    let stream = block_on(frame.execute_stream()).map_err(failed)?;
    let aliases = tokens.windows(2).filter(|pair| pair[0].is("as") && pair[1].is_name()).map(|pair| pair[1].value());
    planner.spellings.extend(aliases.map(|alias| (alias.to_lowercase(), alias)));
    let schema = stream.schema();
    let fields = schema
        .fields()
        .iter()
        .map(|field| field.as_ref().clone().with_name(planner.spellings.get(field.name()).unwrap_or(field.name())));
    Ok(Rows { schema: Arc::new(Schema::new(fields.collect::<Vec<_>>())), stream })
}

struct Planner<'a> {
    catalog: Catalog<'a>,
    session: SessionContext,
    /// How each lower-case column name is spelt in its table.
    spellings: HashMap<String, String>,
    views: usize,
}

impl Planner<'_> {
    /// The query with names in lower case, and with the lake's tables registered under names that the engine can parse.
    fn rewrite(&mut self, tokens: &[Token]) -> Result<String> {
        let mut sql = String::new();
        let mut position = 0;
        while let Some(token) = tokens.get(position) {
            let previous = position.checked_sub(1).map(|previous| &tokens[previous]);
            let rest = &tokens[position..];
            let must_be_table =
                previous.is_some_and(|word| ["from", "join", "describe"].iter().any(|keyword| word.is(keyword)));
            let found = match rest {
                _ if previous.is_some_and(|previous| previous.is(".")) => None,
                [name, open, ..] if name.is("table_changes") && open.is("(") => Some(self.changes(rest)?),
                _ => self.table(rest, must_be_table)?,
            };
            let (text, length) = found.unwrap_or_else(|| {
                (if token.is_name() { token.written.to_lowercase() } else { token.written.to_owned() }, 1)
            });
            position += length;
            sql += &text;
            sql += tokens[position - 1].after;
        }
        Ok(sql)
    }

    /// `zone.table`, with any `VERSION AS OF` or `TIMESTAMP AS OF`, and the number of its tokens.
    fn table(&mut self, tokens: &[Token], must_be_table: bool) -> Result<Option<(String, usize)>> {
        let (schema, dot) = hyphenated(tokens);
        let Some(zone) = self.catalog.zone(&schema).filter(|_| tokens.get(dot).is_some_and(|token| token.is(".")))
        else {
            return Ok(None);
        };
        let (name, length) = hyphenated(&tokens[dot + 1..]);
        let name = match self.catalog.find(zone, &name) {
            Ok(name) => name,
            Err(error) if must_be_table => return Err(error),
            // It is a column of a table whose alias is the name of a zone.
            Err(_) => return Ok(None),
        };
        let mut end = dot + 1 + length;
        let clause = &tokens[end + usize::from(tokens.get(end).is_some_and(|token| token.is("for")))..];
        let view = match clause {
            [kind, first, second, value, ..]
                if (kind.is("version") || kind.is("timestamp")) && first.is("as") && second.is("of") =>
            {
                end = tokens.len() - clause.len() + 4;
                View::AsOf(self.moment(value)?)
            }
            _ => View::Latest,
        };
        Ok(Some((self.register(zone, &name, view)?, end)))
    }

    /// `table_changes('zone.table', from[, to])`, and the number of its tokens.
    fn changes(&mut self, tokens: &[Token]) -> Result<(String, usize)> {
        let usage = || {
            Error::definition("table_changes needs a table and where to start")
                .remedy("write table_changes('silver.orders', 0); an end may follow, and either may be a time")
        };
        let close = tokens.iter().position(|token| token.is(")")).ok_or_else(usage)?;
        let (table, from, to) = match tokens[2..close].split(|token| token.is(",")).collect::<Vec<_>>()[..] {
            [[table], [from]] => (table, from, None),
            [[table], [from], [to]] => (table, from, Some(to)),
            _ => return Err(usage()),
        };
        let table = table.value();
        let (schema, name) = table.split_once('.').unwrap_or(("silver", &table));
        let zone = self
            .catalog
            .zone(schema)
            .ok_or_else(|| Error::data(format!("there is no zone `{schema}`")).remedy("use silver"))?;
        let view = View::Changes(self.moment(from)?, to.map(|to| self.moment(to)).transpose()?);
        Ok((self.register(zone, &self.catalog.find(zone, name)?, view)?, close + 1))
    }

    fn moment(&self, token: &Token) -> Result<Moment> {
        match token.value().parse() {
            Ok(version) => Ok(Moment::Version(version)),
            Err(_) if token.kind == Kind::Text => {
                parse_time(&token.value(), self.catalog.project.timezone).map(Moment::Time)
            }
            Err(_) => Err(Error::definition(format!("`{}` is neither a version nor a time in quotes", token.written))),
        }
    }

    /// Makes a table known to the engine, and gives its name there.
    fn register(&mut self, zone: Zone, name: &str, view: View) -> Result<String> {
        self.views += 1;
        let schema = if matches!(view, View::Latest) {
            zone.name().to_owned()
        } else {
            format!("{}_{}", zone.name(), self.views)
        };
        let table = name.to_lowercase().replace('-', "_");
        let catalog = self.session.catalog("lake").ok_or_else(|| Error::system("the SQL session has no catalog"))?;
        if catalog.schema(&schema).is_none() {
            catalog.register_schema(&schema, Arc::new(MemorySchemaProvider::new())).map_err(failed)?;
        }
        let reference = TableReference::partial(schema.as_str(), table.as_str());
        if !self.session.table_exist(reference.clone()).map_err(failed)? {
            let frame: DataFrame = self.session.read_table(self.catalog.provider(zone, name, view)?).map_err(failed)?;
            let columns = frame.schema().columns();
            for column in &columns {
                self.spellings.entry(column.name.to_lowercase()).or_insert_with(|| column.name.clone());
            }
            let lowered: Vec<Expr> =
                columns.iter().map(|column| Expr::Column(column.clone()).alias(column.name.to_lowercase())).collect();
            self.session
                .register_table(reference, frame.select(lowered).map_err(failed)?.into_view())
                .map_err(failed)?;
        }
        Ok(format!("{schema}.\"{table}\""))
    }

    /// A table with no zone before it is in silver.
    fn register_unqualified(&mut self, sql: &str) -> Result<()> {
        let state = self.session.state();
        let statement = state.sql_to_statement(sql, &state.config_options().sql_parser.dialect).map_err(failed)?;
        for reference in state.resolve_table_references(&statement).map_err(failed)? {
            if let (None, Ok(name)) = (reference.schema(), self.catalog.find(Zone::Silver, reference.table())) {
                self.register(Zone::Silver, &name, View::Latest)?;
            }
        }
        Ok(())
    }
}

/// The name at the start of `tokens`, with any hyphens in it, and the number of its tokens.
fn hyphenated(tokens: &[Token]) -> (String, usize) {
    let continues = |parts: &[Token]| {
        parts[0].after.is_empty() && parts[1].is("-") && parts[1].after.is_empty() && parts[2].kind == Kind::Word
    };
    let length = (1 + 2 * tokens.windows(3).step_by(2).take_while(|parts| continues(parts)).count()).min(tokens.len());
    (tokens[..length].iter().map(Token::value).collect(), length)
}
