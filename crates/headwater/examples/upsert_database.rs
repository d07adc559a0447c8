//! Keeps a SQLite table up to date from daily files, and shows what a failed check leaves.
//!
//!     cargo run --example upsert_database

use headwater::pipeline::{Input, Mode, Pipeline, Rule, Run, Sink};

fn main() -> Result<(), Box<dyn std::error::Error>> {
    let folder = tempfile::tempdir()?;
    let path = |name: &str| folder.path().join(name).display().to_string();
    let prices = Pipeline::new("prices", Input::file(path("today.csv")))
        .derive_column("sku", "upper(trim(sku))")
        .check(Rule::expression("price > 0"))
        .sink(Sink::database(&path("shop.db"), "prices").with_mode(Mode::Upsert, &["sku"]));

    for day in ["sku,price\ntea,4.5\nmug,12\n", "sku,price\ntea,4.75\n", "sku,price\nmug,-1\n"] {
        std::fs::write(path("today.csv"), day)?;
        let report = prices.run();
        println!("{:?}: {} rows written. {}", report.status, report.rows_written, report.error.unwrap_or_default());
    }

    Pipeline::new("export", Input::query(&path("shop.db"), "select * from prices order by sku"))
        .sink(Sink::file(path("prices.csv")))
        .run()
        .into_result()?;
    print!("{}", std::fs::read_to_string(path("prices.csv"))?);
    Ok(())
}
