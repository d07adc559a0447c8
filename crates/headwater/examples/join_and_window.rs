//! Joins two files, ranks each customer's orders, and keeps the rows in memory.
//!
//!     cargo run --example join_and_window

use headwater::{
    Format,
    pipeline::{
        Input, Pipeline, PipelineOptions, Rule, Run,
        transform::{JoinKind, Window, WindowColumn, WindowFunction},
    },
};

fn main() -> Result<(), Box<dyn std::error::Error>> {
    let folder = tempfile::tempdir()?;
    let path = |name: &str| folder.path().join(name).display().to_string();
    std::fs::write(path("orders.csv"), "order,customer,amount\n1,a,30\n2,b,10\n3,a,45\n")?;
    std::fs::write(path("customers.jsonl"), r#"{"customer": "a", "city": "Lund"}"#)?;

    let place = WindowColumn {
        name: "place".into(),
        func: WindowFunction::Rank,
        partition_by: vec!["customer".into()],
        order_by: vec!["amount desc".into()],
        ..WindowColumn::default()
    };
    let batches = Pipeline::new("largest orders", Input::file(path("orders.csv")))
        .with_source("customers", Input::file(path("customers.jsonl")))
        .join("customers", &["customer"], JoinKind::Left)
        .transform(Window { columns: vec![place] })
        .filter("place = 1")
        .select(&["customer", "city", "amount"])
        .check(Rule::unique(&["customer"]))
        .collect(&PipelineOptions::default())?;

    let schema = batches.first().ok_or("there are no rows")?.schema();
    Ok(headwater::write_rows(schema, batches.into_iter().map(Ok), Format::Table, &mut std::io::stdout())?)
}
