use serde_json::{Value, json};

use super::routes::{Input, Method, ROUTES, Route};

fn operation(route: &Route) -> Value {
    let text = json!({"type": "string"});
    let in_path =
        route.path.contains("{name}").then(|| json!({"name": "name", "in": "path", "required": true, "schema": text}));
    let in_query = route.parameters.iter().map(|(name, meaning)| {
        json!({"name": name, "in": "query", "description": meaning, "required": meaning.contains("Required"), "schema": text})
    });
    let content = match route.path.starts_with("/api/") {
        true => json!({"application/json": {"schema": {"type": "object"}}}),
        false => json!({"text/plain": {"schema": text}}),
    };
    let mut operation = json!({
        "summary": route.summary,
        "description": if route.method == Method::Change { "The read-only token is refused." } else { "Either token will do." },
        "parameters": Value::from_iter(in_path.into_iter().chain(in_query)),
        "responses": {"2XX": {"description": route.summary, "content": content}, "default": {"$ref": "#/components/responses/Refusal"}},
    });
    match route.input {
        Input::Nothing => {}
        Input::Json(schema) => {
            operation["requestBody"] = json!({"content": {"application/json": {"schema": schema()}}})
        }
        Input::File => {
            operation["requestBody"] = json!({"required": true, "content": {"application/octet-stream": {}}})
        }
    }
    operation
}

pub fn document() -> Value {
    let mut paths =
        json!({"/healthz": {"get": {"security": [], "responses": {"200": {"description": "The server is up"}}}}});
    for route in ROUTES {
        paths[route.path][if route.method == Method::Get { "get" } else { "post" }] = operation(route);
    }
    let text = json!({"type": "string"});
    let error = json!({"type": "object", "required": ["kind", "message"], "properties": {
        "kind": {"enum": ["definition", "data", "system"]},
        "message": text, "file": text, "line": {"type": "integer"}, "column": text, "remedy": text,
    }});
    let refusal =
        json!({"type": "object", "properties": {"ok": {"const": false}, "errors": {"type": "array", "items": error}}});
    json!({
        "openapi": "3.1.0",
        "info": {"title": "Headwater", "version": env!("CARGO_PKG_VERSION")},
        "security": [{"token": []}],
        "paths": paths,
        "components": {
            "securitySchemes": {"token": {"type": "http", "scheme": "bearer"}},
            "responses": {"Refusal": {"description": "What went wrong", "content": {"application/json": {"schema": refusal}}}},
        },
    })
}
