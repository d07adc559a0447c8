//! The few messages of Spark Connect that are sent, with only the fields that are set.

/// The two fields that every request starts with: its session, and the user.
pub fn session(id: &str, user: &str) -> Vec<u8> {
    [text(1, id), field(2, &[&text(1, user)])].concat()
}

/// A field that holds text or another message.
fn field(tag: u32, parts: &[&[u8]]) -> Vec<u8> {
    let mut encoded = Vec::new();
    prost::encoding::bytes::encode(tag, &parts.concat(), &mut encoded);
    encoded
}

fn text(tag: u32, text: &str) -> Vec<u8> {
    field(tag, &[text.as_bytes()])
}

/// `ExecutePlanRequest.plan.command`, which is one of the kinds of `Command`.
fn command(kind: u32, parts: &[&[u8]]) -> Vec<u8> {
    field(3, &[&field(2, &[&field(kind, parts)])])
}

/// `CreateDataFrameViewCommand`, on `Relation.read.data_source`.
pub fn create_view(name: &str, schema: &str, paths: &[String]) -> Vec<u8> {
    let paths: Vec<u8> = paths.iter().flat_map(|path| text(4, path)).collect();
    let read = field(2, &[&field(2, &[&text(1, "parquet"), &text(2, schema), &paths])]);
    command(3, &[&field(1, &[&read]), &text(2, name)])
}

/// `WriteOperation`, of `Relation.sql`.
pub fn write(sql: &str, path: &str) -> Vec<u8> {
    command(2, &[&field(1, &[&field(10, &[&text(1, sql)])]), &text(2, "parquet"), &text(3, path)])
}

/// `ConfigRequest.operation.set`.
pub fn set(pairs: &[(&str, &str)]) -> Vec<u8> {
    let pairs: Vec<u8> = pairs.iter().flat_map(|(key, value)| field(1, &[&text(1, key), &text(2, value)])).collect();
    field(3, &[&field(1, &[&pairs])])
}

/// `InterruptRequest.interrupt_type`, as all of the session's work.
pub fn interrupt_all() -> Vec<u8> {
    let mut encoded = Vec::new();
    prost::encoding::int32::encode(4, &1, &mut encoded);
    encoded
}
