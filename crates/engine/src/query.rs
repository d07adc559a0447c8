//! Runs a query. Names match in any letter case: the engine sees every name in lower case, and the
//! result gets its spellings back.

use std::{collections::HashMap, sync::Arc};

use arrow::array::RecordBatch;
use datafusion::{
    catalog::MemorySchemaProvider,
    common::{Column, TableReference},
    datasource::{MemTable, ViewTable},
    execution::{SessionState, context::SQLOptions},
    logical_expr::{LogicalPlan, LogicalPlanBuilder},
    prelude::{Expr, SessionContext},
    sql::parser::Statement,
};
use headwater_lake::Zone;
use headwater_spec::{Error, Result, parse_time};
use headwater_store::block_on;

use crate::{
    Frame, Memory, Rows,
    catalog::{self, Catalog, Moment, View, same_name},
    dialect, is_out_of_memory,
    lexer::{Kind, Token, bare_froms, tokens},
    lineage::Label,
    session::{failed, session},
};

/// Makes one of the `system.*` tables.
type SystemTables<'a> = &'a dyn Fn(&str) -> Result<RecordBatch>;

/// Runs one read-only statement over a project's lake.
pub fn query(catalog: Catalog, system: SystemTables, sql: &str, memory: Memory) -> Result<Rows> {
    let mut query = Query { system: Some(system), ..Query::new(Some(catalog), memory)? };
    let (mut plan, names) = query.plan(sql)?;
    let version = plan.schema().qualified_field_with_unqualified_name("_commit_version").map(Column::from);
    if let Some(version) = version.ok().filter(|_| !tokens(sql).iter().any(|token| token.is("order"))) {
        plan = LogicalPlanBuilder::from(plan)
            .sort_by([Expr::Column(version)])
            .and_then(|plan| plan.build())
            .map_err(failed)?;
    }
    let mut rows = Rows::run(&query.state(), memory, &plan, &names, false)?;
    match rows.fill() {
        Err(error) if is_out_of_memory(&error) && !memory.is_frugal => {
            drop(rows);
            self::query(catalog, system, sql, memory.frugal())
        }
        started => started.map(|()| rows),
    }
}

/// The tables of the lake that a query may name. A word with no zone before it counts as a table of silver.
pub fn tables_in(catalog: Catalog, sql: &str) -> Vec<(Zone, String)> {
    let tokens = tokens(sql);
    let table = |position: usize| {
        let (first, dot) = hyphenated(&tokens[position..]);
        let dot = position + dot;
        let follows = |words: &[&str]| position > 0 && words.iter().any(|word| tokens[position - 1].is(word));
        match tokens.get(dot) {
            Some(next) if next.is(".") => Some((catalog.zone(&first)?, hyphenated(&tokens[dot + 1..]).0)),
            _ if position > 1 && tokens[position - 2].is("table_changes") => {
                catalog.split(&first).ok().map(|(zone, name)| (zone, name.to_owned()))
            }
            _ => follows(&["from", "join"]).then_some((Zone::Silver, first)),
        }
    };
    (0..tokens.len()).filter_map(table).collect()
}

/// Whether a query reads from a name with a zone before it, or from the change feed.
pub fn names_lake_tables(sql: &str) -> bool {
    let names_table = |three: &[Token]| {
        (three[0].is("from") || three[0].is("join"))
            && (three[2].is(".") || three[2].is("-") || three[1].is("table_changes"))
    };
    tokens(sql).windows(3).any(names_table)
}

/// The query, unless it has spellings that only [`Query`] can make the parser take.
pub(crate) fn parsable(sql: &str) -> Option<String> {
    let tokens = tokens(sql);
    let is_special = |pair: &[Token]| {
        let names_zone = pair[0].written.starts_with(|c: char| c.is_ascii_digit()) && pair[0].written.contains('_');
        names_zone || (pair[0].is("as") && pair[1].is("of")) || (pair[1].is("-") && pair[0].after.is_empty())
    };
    (!tokens.windows(2).any(is_special) && bare_froms(&tokens).is_empty()).then(|| sql.to_owned())
}

pub(crate) struct Query<'a> {
    catalog: Option<Catalog<'a>>,
    session: SessionContext,
    /// How each lower-case column name is spelt in its table.
    spellings: HashMap<String, String>,
    views: usize,
    /// It reads a table with sensitive columns.
    pub is_private: bool,
    pub labels: Vec<Label>,
    system: Option<SystemTables<'a>>,
    /// A table that may not be in the lake yet, and is given as it will be.
    stand_in: Option<(Zone, String)>,
}

impl<'a> Query<'a> {
    pub fn new(catalog: Option<Catalog<'a>>, memory: Memory) -> Result<Self> {
        let session = SessionContext::new_with_state(session(memory)?);
        Ok(Self {
            catalog,
            session,
            spellings: HashMap::new(),
            views: 0,
            is_private: false,
            labels: Vec::new(),
            system: None,
            stand_in: None,
        })
    }

    pub fn state(&self) -> SessionState {
        self.session.state()
    }

    /// The plan, and the names of its columns.
    pub fn plan(&mut self, sql: &str) -> Result<(LogicalPlan, Vec<String>)> {
        dialect::check_length(sql)?;
        let tokens = tokens(sql);
        let sql = self.rewrite(&tokens)?;
        let state = self.session.state();
        let mut statement = state.sql_to_statement(&sql, &state.config_options().sql_parser.dialect).map_err(failed)?;
        let references = state.resolve_table_references(&statement).map_err(failed)?;
        let unknown: Vec<Error> =
            references.iter().filter_map(|reference| self.register_unqualified(reference).err()).collect();
        let mut inner = &mut statement;
        while let Statement::Explain(explained) = inner {
            inner = &mut explained.statement;
        }
        if let Statement::Statement(inner) = inner {
            dialect::translate(inner);
        }
        let plan = block_on(state.statement_to_plan(statement))
            .map_err(|cause| unknown.into_iter().next().unwrap_or(failed(cause)))?;
        let read_only = SQLOptions::new().with_allow_ddl(false).with_allow_dml(false).with_allow_statements(false);
        read_only.verify_plan(&plan).map_err(failed)?;
        let plan = dialect::multisets::count_repeats(plan).map_err(failed)?;
        let aliases =
            tokens.windows(2).filter(|pair| pair[0].is("as") && pair[1].is_name()).map(|pair| pair[1].value());
        self.spellings.extend(aliases.map(|alias| (alias.to_lowercase(), alias)));
        let names =
            plan.schema().fields().iter().map(|field| self.spellings.get(field.name()).unwrap_or(field.name()).clone());
        let names = names.collect();
        Ok((plan, names))
    }

    pub fn add_frame(&mut self, name: &str, frame: Frame) -> Result<()> {
        self.add_frame_as(TableReference::bare(name.to_lowercase()), frame)
    }

    pub fn stand_in(&mut self, zone: Zone, name: &str, frame: Frame) -> Result<()> {
        self.stand_in = Some((zone, name.to_owned()));
        self.add_frame_as(self.reference(zone.name(), name)?, frame)
    }

    fn add_frame_as(&mut self, reference: TableReference, frame: Frame) -> Result<()> {
        let columns = frame.columns.iter().map(|column| (column.name.clone(), column.value())).collect();
        self.add_view(reference, frame.plan, columns)
    }

    fn find(&self, zone: Zone, name: &str) -> Result<String> {
        match self.stand_in.as_ref().filter(|(own_zone, own)| *own_zone == zone && same_name(own, name)) {
            Some((_, own)) => Ok(own.clone()),
            None => self.catalog()?.find(zone, name),
        }
    }

    /// A table's name in the engine, in a schema that then exists.
    fn reference(&self, schema: &str, name: &str) -> Result<TableReference> {
        let catalog = self.session.catalog("lake").ok_or_else(|| Error::system("the SQL session has no catalog"))?;
        if catalog.schema(schema).is_none() {
            catalog.register_schema(schema, Arc::new(MemorySchemaProvider::new())).map_err(failed)?;
        }
        Ok(TableReference::partial(schema, name.to_lowercase().replace('-', "_")))
    }

    fn add_view(&mut self, reference: TableReference, plan: LogicalPlan, columns: Vec<(String, Expr)>) -> Result<()> {
        let lowered = columns.into_iter().map(|(name, value)| {
            let lower = name.to_lowercase();
            self.spellings.entry(lower.clone()).or_insert(name);
            value.alias(lower)
        });
        let plan =
            LogicalPlanBuilder::from(plan).project(lowered).and_then(LogicalPlanBuilder::build).map_err(failed)?;
        self.session.register_table(reference, Arc::new(ViewTable::new(plan, None))).map(drop).map_err(failed)
    }

    fn catalog(&self) -> Result<Catalog<'a>> {
        self.catalog.ok_or_else(catalog::no_project)
    }

    /// The query with names in lower case, and with the lake's tables registered under names that the engine can parse.
    fn rewrite(&mut self, tokens: &[Token]) -> Result<String> {
        let mut sql = String::new();
        let (mut position, bare) = (0, bare_froms(tokens));
        while let Some(token) = tokens.get(position) {
            sql += if bare.contains(&position) { "select * " } else { "" };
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
        let Some(zone) = self
            .catalog
            .and_then(|catalog| catalog.zone(&schema))
            .filter(|_| tokens.get(dot).is_some_and(|token| token.is(".")))
        else {
            return Ok(None);
        };
        let (name, length) = hyphenated(&tokens[dot + 1..]);
        let name = match self.find(zone, &name) {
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
        let (zone, name) = self.catalog()?.split(&table)?;
        let view = View::Changes(self.moment(from)?, to.map(|to| self.moment(to)).transpose()?);
        Ok((self.register(zone, &self.catalog()?.find(zone, name)?, view)?, close + 1))
    }

    fn moment(&self, token: &Token) -> Result<Moment> {
        match token.value().parse() {
            Ok(version) => Ok(Moment::Version(version)),
            Err(_) if token.kind == Kind::Text => {
                parse_time(&token.value(), self.catalog()?.project.timezone).map(Moment::Time)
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
        let reference = self.reference(&schema, name)?;
        let shown = format!("{schema}.\"{}\"", reference.table());
        if !self.session.table_exist(reference.clone()).map_err(failed)? {
            let (provider, files) = self.catalog()?.provider(zone, name, view)?;
            self.is_private |= provider.schema().fields().iter().any(|field| catalog::is_sensitive(field));
            self.labels.push(Label::new((provider.clone(), files), format!("{}.{name}", zone.name())));
            let plan = self.session.read_table(provider).map_err(failed)?.into_unoptimized_plan();
            let columns = plan.schema().columns().into_iter().map(|column| (column.name.clone(), Expr::Column(column)));
            let columns = columns.collect();
            self.add_view(reference, plan, columns)?;
        }
        Ok(shown)
    }

    /// A table with no zone before it is in silver.
    fn register_unqualified(&mut self, reference: &TableReference) -> Result<()> {
        let is_function = self.session.state().table_functions().contains_key(reference.table());
        if is_function || self.session.table_exist(reference.clone()).unwrap_or(false) {
            return Ok(());
        }
        if let Some(system) = self.system.filter(|_| reference.schema() == Some("system")) {
            let rows = system(reference.table())?;
            let table = Arc::new(MemTable::try_new(rows.schema(), vec![vec![rows]]).map_err(failed)?);
            return self
                .session
                .register_table(self.reference("system", reference.table())?, table)
                .map(drop)
                .map_err(failed);
        }
        let catalog = self.catalog.ok_or_else(|| {
            Error::definition(format!("there is no table `{reference}`"))
                .remedy("the rows so far are `input`, and the others are named as under `sources`")
        })?;
        let name = reference.to_string();
        let (zone, name) = catalog.split(&name)?;
        self.register(zone, &self.find(zone, name)?, View::Latest).map(drop)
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
