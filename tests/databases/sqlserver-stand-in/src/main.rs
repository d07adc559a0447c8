//! Serves canned results over SQL Server's wire protocol, through Microsoft's mock.
//!
//! It reads `{"statement": {"columns": [["name", "int" or "text"]], "rows": [[…]]}}` from standard
//! input, and prints its port. A statement that is not listed gets no result set.

use mssql_mock_tds::{ColumnDefinition, ColumnValue, MockTdsServer, QueryResponse, Row, SqlDataType};
use serde_json::{Map, Value};

fn response(result: &Value) -> Option<QueryResponse> {
    let columns: Vec<(&str, bool)> = result["columns"]
        .as_array()?
        .iter()
        .map(|column| Some((column[0].as_str()?, column[1] == "int")))
        .collect::<Option<_>>()?;
    let cell = |(value, (_, is_int)): (&Value, &(&str, bool))| match value {
        Value::String(text) => ColumnValue::NVarCharMax(vec![text.encode_utf16().collect()]),
        Value::Null if !is_int => ColumnValue::NVarCharMaxNull,
        _ => value.as_i64().map_or(ColumnValue::Null, ColumnValue::BigInt),
    };
    let row = |row: &Value| Some(Row::new(row.as_array()?.iter().zip(&columns).map(cell).collect()));
    let define = |(name, is_int): &(&str, bool)| {
        ColumnDefinition::new(*name, if *is_int { SqlDataType::BigInt } else { SqlDataType::NVarCharMax })
    };
    Some(QueryResponse::new(
        columns.iter().map(define).collect(),
        result["rows"].as_array()?.iter().map(row).collect::<Option<_>>()?,
    ))
}

#[tokio::main(flavor = "current_thread")]
async fn main() -> std::io::Result<()> {
    let results: Map<String, Value> = serde_json::from_reader(std::io::stdin())?;
    let server = MockTdsServer::new("127.0.0.1:0").await?;
    for (statement, result) in &results {
        let response =
            response(result).ok_or_else(|| std::io::Error::other(format!("malformed result for {statement}")))?;
        server.query_registry().lock().await.register(statement, response);
    }
    println!("{}", server.local_addr().port());
    server.run().await
}
