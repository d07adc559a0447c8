//! Starts a project.

use std::{
    fs::{self, File},
    io::Write,
    os::unix::fs::OpenOptionsExt,
    path::{Path, PathBuf},
};

use headwater_lake::Key;
use headwater_spec::{Context, Result};

const EXAMPLE: [(&str, &str); 7] = [
    ("headwater.yaml", include_str!("../example/headwater.yaml")),
    ("warehouse.yaml", include_str!("../example/warehouse.yaml")),
    ("staging/erp_clients/clients.csv", include_str!("../example/clients.csv")),
    ("staging/products/products.csv", include_str!("../example/products.csv")),
    ("staging/customers/customers.csv", include_str!("../example/customers.csv")),
    ("staging/orders/orders-1.jsonl", include_str!("../example/orders-1.jsonl")),
    ("next-day/customers.csv", include_str!("../example/customers-next-day.csv")),
];

pub struct Initialised {
    /// The files that were created or added to.
    pub written: Vec<PathBuf>,
    /// The folder had a project already, so only a missing key or `.gitignore` line was added.
    pub existed: bool,
}

/// Writes a small working project into `folder`. It overwrites nothing.
pub fn init(folder: &Path) -> Result<Initialised> {
    let existed = ["headwater.yaml", "headwater.yml"].iter().any(|name| folder.join(name).exists());
    let mut written = Vec::new();
    let mut append = |name: &str, text: &str, mode: u32| -> Result<()> {
        let path = folder.join(name);
        let file = fs::create_dir_all(path.parent().unwrap_or(folder))
            .and_then(|()| File::options().create(true).append(true).mode(mode).open(&path));
        file.and_then(|mut file| file.write_all(text.as_bytes()).and_then(|()| file.sync_all()))
            .context(format_args!("write {}", path.display()))?;
        written.push(path);
        Ok(())
    };
    let schema = format!("{:#}\n", headwater_spec::json_schema(headwater_spec::FileKind::Project));
    for (name, text) in EXAMPLE
        .into_iter()
        .chain([("headwater.schema.json", &*schema)])
        .filter(|(name, _)| !existed && !folder.join(name).exists())
    {
        append(name, text, 0o666)?;
    }
    let present = |name: &str| String::from_utf8_lossy(&fs::read(folder.join(name)).unwrap_or_default()).into_owned();
    let on_new_line = |present: &str, text: String| {
        if present.is_empty() || present.ends_with('\n') { text } else { format!("\n{text}") }
    };
    let variables = present(".env");
    if !variables.lines().any(|line| line.trim_start().trim_start_matches("export ").starts_with(Key::VARIABLE)) {
        let comment =
            "# Encrypts archived files that hold masked or sensitive fields. Keep a copy: it cannot be recovered.";
        append(".env", &on_new_line(&variables, format!("{comment}\n{}={}\n", Key::VARIABLE, Key::generate())), 0o600)?;
    }
    let ignored = present(".gitignore");
    let missing: String = [".env", "lake/"]
        .iter()
        .filter(|entry| !ignored.lines().any(|line| line.trim() == **entry))
        .map(|entry| format!("{entry}\n"))
        .collect();
    if !missing.is_empty() {
        append(".gitignore", &on_new_line(&ignored, missing), 0o666)?;
    }
    Ok(Initialised { written, existed })
}
