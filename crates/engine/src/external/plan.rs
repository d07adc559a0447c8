//! A plan as one query, with a named subquery for each step. Every column has a name of its own in all of it.

use datafusion::{
    common::{DFSchema, JoinType, NullEquality},
    logical_expr::{Expr, FetchType, Join, Limit, LogicalPlan, SkipType, SortExpr, Unnest},
};
use headwater_spec::Result;

use super::{Dialect, expression::Scope, fresh_name};
use crate::session::failed;

/// A part of the plan that reads no other. The engine gets it as a view.
pub struct Leaf {
    pub view: String,
    pub plan: LogicalPlan,
    /// Those of its columns. One that has none is given a boolean.
    pub types: Vec<String>,
}

pub struct Relation {
    pub name: String,
    /// In the order of its plan's.
    pub columns: Vec<String>,
}

pub struct Renderer {
    pub dialect: Dialect,
    steps: Vec<String>,
    pub leaves: Vec<Leaf>,
}

impl Renderer {
    pub fn new(dialect: Dialect) -> Self {
        Self { dialect, steps: Vec::new(), leaves: Vec::new() }
    }

    /// It gives the first `width` columns.
    pub fn query(&mut self, plan: &LogicalPlan, order: &[SortExpr], width: usize) -> Result<String> {
        let rows = self.relation(plan)?;
        plan.schema().fields().iter().try_for_each(|field| self.dialect.type_name(field.data_type()).map(drop))?;
        let order = self.order_by(order, Scope::new(plan.schema(), &rows.columns))?;
        Ok(format!(
            "WITH {}\nSELECT {} FROM {} {order}",
            self.steps.join(",\n"),
            rows.columns[..width].join(", "),
            rows.name
        ))
    }

    /// `SELECT values rest`.
    pub fn step(&mut self, values: &[String], rest: &str) -> Relation {
        let relation = Relation { name: fresh_name("t"), columns: values.iter().map(|_| fresh_name("c")).collect() };
        let named =
            Vec::from_iter(values.iter().zip(&relation.columns).map(|(value, name)| format!("{value} AS {name}")));
        let list = if named.is_empty() { format!("1 AS {}", fresh_name("c")) } else { named.join(", ") };
        self.steps.push(format!("{} AS (SELECT {list} {rest})", relation.name));
        relation
    }

    /// A step over one input. `describe` gives its values, and the clauses after FROM.
    fn over(
        &mut self,
        input: &LogicalPlan,
        describe: impl FnOnce(&mut Self, Scope) -> Result<(Vec<String>, String)>,
    ) -> Result<Relation> {
        let rows = self.relation(input)?;
        let (values, rest) = describe(self, Scope::new(input.schema(), &rows.columns))?;
        Ok(self.step(&values, &format!("FROM {} {rest}", rows.name)))
    }

    pub fn relation(&mut self, plan: &LogicalPlan) -> Result<Relation> {
        match plan {
            LogicalPlan::TableScan(_) | LogicalPlan::Values(_) | LogicalPlan::EmptyRelation(_) => self.leaf(plan),
            LogicalPlan::SubqueryAlias(alias) => self.relation(&alias.input),
            LogicalPlan::Projection(step) => {
                self.over(&step.input, |own, scope| Ok((own.values(&step.expr, scope)?, String::new())))
            }
            LogicalPlan::Filter(step) => self.over(&step.input, |own, scope| {
                Ok((scope.all(), format!("WHERE {}", own.value(&step.predicate, scope)?)))
            }),
            LogicalPlan::Window(step) => self.over(&step.input, |own, scope| {
                Ok(([scope.all(), own.values(&step.window_expr, scope)?].concat(), String::new()))
            }),
            // An order matters only to a limit, and at the end.
            LogicalPlan::Sort(sort) => match sort.fetch {
                Some(rows) => self.over(&sort.input, |own, scope| {
                    Ok((scope.all(), format!("{} LIMIT {rows}", own.order_by(&sort.expr, scope)?)))
                }),
                None => self.relation(&sort.input),
            },
            LogicalPlan::Limit(limit) => self.limit(limit),
            LogicalPlan::Aggregate(step) => self.aggregate(step),
            LogicalPlan::Join(join) => self.join(join),
            LogicalPlan::Unnest(step) => self.unnest(step),
            LogicalPlan::Union(union) => {
                let parts = union.inputs.iter().map(|input| self.relation(input)).collect::<Result<Vec<_>>>()?;
                let selects = Vec::from_iter(parts.iter().map(|part| format!("SELECT * FROM {}", part.name)));
                Ok(self.step(&parts[0].columns, &format!("FROM ({}) u", selects.join(" UNION ALL "))))
            }
            other => self.dialect.refuse(other.display().to_string().split(':').next().unwrap_or("this step")),
        }
    }

    fn leaf(&mut self, plan: &LogicalPlan) -> Result<Relation> {
        let fields = plan.schema().fields();
        let mut types =
            fields.iter().map(|field| self.dialect.type_name(field.data_type())).collect::<Result<Vec<_>>>()?;
        let is_too_fine = |field: &&arrow::datatypes::FieldRef| {
            matches!(
                field.data_type(),
                arrow::datatypes::DataType::Timestamp(arrow::datatypes::TimeUnit::Nanosecond, _)
            )
        };
        if let Some(field) = fields.iter().find(is_too_fine) {
            return self.dialect.refuse(format_args!("`{}`, which has nanoseconds,", field.name()));
        }
        types.extend(types.is_empty().then(|| "BOOLEAN".to_owned()));
        let (view, names) = (fresh_name("source"), Vec::from_iter(types.iter().map(|_| fresh_name("c"))));
        // An engine that reads the files in place applies no filter that the scan has taken on.
        let filters = if let LogicalPlan::TableScan(scan) = plan { &scan.filters[..] } else { &[] };
        let filters =
            filters.iter().filter(|filter| filter.column_refs().iter().all(|column| plan.schema().has_column(column)));
        let filters = self.values(&Vec::from_iter(filters.cloned()), Scope::new(plan.schema(), &names))?;
        let condition = filters.into_iter().fold("true".to_owned(), |all, filter| format!("{all} AND {filter}"));
        let rest = format!("FROM (SELECT * FROM {view}) s({}) WHERE {condition}", names.join(", "));
        self.leaves.push(Leaf { view, plan: plan.clone(), types });
        Ok(self.step(&names[..fields.len()], &rest))
    }

    fn limit(&mut self, limit: &Limit) -> Result<Relation> {
        let (SkipType::Literal(skip), FetchType::Literal(rows)) =
            (limit.get_skip_type().map_err(failed)?, limit.get_fetch_type().map_err(failed)?)
        else {
            return self.dialect.refuse("a limit that is computed");
        };
        let (input, order) = match &*limit.input {
            LogicalPlan::Sort(sort) if sort.fetch.is_none_or(|fetch| rows.is_some_and(|rows| fetch >= skip + rows)) => {
                (&sort.input, &sort.expr[..])
            }
            LogicalPlan::TableScan(_) => (&limit.input, &[][..]),
            _ if skip > 0 => return self.dialect.refuse("an offset without an order of its own"),
            _ => (&limit.input, &[][..]),
        };
        let rows = rows.map(|rows| format!("LIMIT {rows}")).unwrap_or_default();
        self.over(input, |own, scope| {
            Ok((scope.all(), format!("{} {rows} OFFSET {skip}", own.order_by(order, scope)?)))
        })
    }

    fn join(&mut self, join: &Join) -> Result<Relation> {
        let (left, right) = (self.relation(&join.left)?, self.relation(&join.right)?);
        let (left_scope, right_scope) =
            (Scope::new(join.left.schema(), &left.columns), Scope::new(join.right.schema(), &right.columns));
        let mut conditions = vec!["true".to_owned()];
        for (own, other) in &join.on {
            let (own, other) = (self.value(own, left_scope)?, self.value(other, right_scope)?);
            conditions.push(match join.null_equality {
                _ if join.null_aware => format!("coalesce({own} = {other}, true)"),
                NullEquality::NullEqualsNull => format!("({own} IS NOT DISTINCT FROM {other})"),
                NullEquality::NullEqualsNothing => format!("{own} = {other}"),
            });
        }
        let both = [&left.columns[..], &right.columns].concat();
        if let Some(filter) = &join.filter {
            let schema: DFSchema = join.left.schema().join(join.right.schema()).map_err(failed)?;
            conditions.push(self.value(filter, Scope::new(&schema, &both))?);
        }
        let condition = conditions.join(" AND ");
        let on = |first: &Relation, kind: &str, second: &Relation| {
            format!("FROM {} {kind} JOIN {} ON {condition}", first.name, second.name)
        };
        Ok(match join.join_type {
            kind @ (JoinType::Inner | JoinType::Left | JoinType::Right | JoinType::Full) => {
                self.step(&both, &on(&left, &kind.to_string(), &right))
            }
            JoinType::LeftSemi => self.step(&left.columns, &on(&left, "SEMI", &right)),
            JoinType::LeftAnti => self.step(&left.columns, &on(&left, "ANTI", &right)),
            JoinType::LeftMark if !join.null_aware => {
                let mark = format!("EXISTS (SELECT 1 FROM {} WHERE {condition})", right.name);
                self.step(&[&left.columns[..], &[mark]].concat(), &format!("FROM {}", left.name))
            }
            other => return self.dialect.refuse(format_args!("a join of the kind {other}")),
        })
    }

    /// Its lists can only have been written out, so none is null or empty.
    fn unnest(&mut self, step: &Unnest) -> Result<Relation> {
        let lists = Vec::from_iter(step.list_type_columns.iter().map(|(position, _)| *position));
        if step.schema.fields().len() != step.input.schema().fields().len()
            || step.list_type_columns.iter().any(|(_, own)| own.depth != 1)
        {
            return self.dialect.refuse("this unnest");
        }
        let dialect = self.dialect;
        self.over(&step.input, |_, scope| {
            let mut values = scope.all();
            let (names, items): (Vec<String>, Vec<String>) =
                lists.iter().map(|&list| (values[list].clone(), fresh_name("c"))).unzip();
            for (&list, item) in lists.iter().zip(&items) {
                values[list] = dialect.either(format!("unnest({})", values[list]), item.clone());
            }
            Ok((
                values,
                dialect.either(
                    String::new(),
                    format!("LATERAL VIEW inline(arrays_zip({})) z AS {}", names.join(", "), items.join(", ")),
                ),
            ))
        })
    }

    pub fn values(&mut self, values: &[Expr], scope: Scope) -> Result<Vec<String>> {
        values.iter().map(|value| self.value(value, scope)).collect()
    }

    /// Empty if there are no keys.
    pub fn order_by(&mut self, keys: &[SortExpr], scope: Scope) -> Result<String> {
        let key = |key: &SortExpr| {
            let (direction, nulls) =
                (if key.asc { "ASC" } else { "DESC" }, if key.nulls_first { "FIRST" } else { "LAST" });
            Ok(format!("{} {direction} NULLS {nulls}", self.value(&key.expr, scope)?))
        };
        Ok(clause("ORDER BY", &keys.iter().map(key).collect::<Result<Vec<_>>>()?))
    }
}

pub fn clause(keyword: &str, items: &[String]) -> String {
    if items.is_empty() { String::new() } else { format!("{keyword} {}", items.join(", ")) }
}
