use std::{
    fs,
    path::PathBuf,
    process::{Command, Stdio},
};

use serde_json::Value;

/// A project in a folder of its own.
pub struct Project(tempfile::TempDir);

pub struct Output {
    pub code: i32,
    pub stdout: String,
    pub stderr: String,
}

impl Project {
    pub fn empty() -> Self {
        Self(tempfile::tempdir().unwrap())
    }

    /// With one entity, `e`, and a key.
    pub fn new(settings: &str) -> Self {
        let project = Self::empty();
        project.set_entity(&format!("settings: {settings}"));
        project
    }

    /// Writes the project file. The entity `e` reads `staging/e`, and `lines` may give its `settings` and `config`.
    pub fn set_entity(&self, lines: &str) {
        let indented =
            |line: &str| if line.starts_with("config:") { format!("      {line}\n") } else { format!("    {line}\n") };
        let entity: String = lines.lines().map(indented).collect();
        self.write("headwater.yaml", format!("name: test\nsources: [{{name: in, type: staging}}]\nentities:\n  - name: e\n    source:\n      name: in\n{entity}"));
        if !self.path(".env").exists() {
            self.succeed(&["init"]);
        }
    }

    pub fn path(&self, name: &str) -> PathBuf {
        self.0.path().join(name)
    }

    pub fn write(&self, name: &str, content: impl AsRef<[u8]>) {
        fs::create_dir_all(self.path(name).parent().unwrap()).unwrap();
        fs::write(self.path(name), content).unwrap();
    }

    /// The files under a folder, relative to the project, sorted.
    pub fn files(&self, folder: &str) -> Vec<String> {
        let entries = walkdir::WalkDir::new(self.path(folder)).sort_by_file_name().into_iter().flatten();
        entries
            .filter(|entry| entry.file_type().is_file())
            .map(|entry| entry.path().strip_prefix(self.0.path()).unwrap().display().to_string())
            .collect()
    }

    pub fn command(&self, arguments: &[&str]) -> Command {
        let mut command = Command::new(env!("CARGO_BIN_EXE_headwater"));
        command
            .args(arguments)
            .current_dir(self.0.path())
            .env_remove("HEADWATER_KEY")
            .stdout(Stdio::piped())
            .stderr(Stdio::piped());
        command
    }

    pub fn execute(&self, arguments: &[&str]) -> Output {
        let output = self.command(arguments).output().unwrap();
        let text = |bytes| String::from_utf8(bytes).unwrap();
        Output { code: output.status.code().unwrap_or(-1), stdout: text(output.stdout), stderr: text(output.stderr) }
    }

    #[track_caller]
    pub fn succeed(&self, arguments: &[&str]) -> String {
        let output = self.execute(arguments);
        assert_eq!(output.code, 0, "{arguments:?}: {}", output.stderr);
        output.stdout
    }

    #[track_caller]
    pub fn fail(&self, arguments: &[&str], expected: &str) {
        let output = self.execute(arguments);
        assert!(
            output.code == 1 && output.stderr.contains(expected),
            "exit {}, and no `{expected}` in: {}",
            output.code,
            output.stderr
        );
    }

    /// Runs the project, and gives the entity's report.
    #[track_caller]
    pub fn run(&self) -> Value {
        serde_json::from_str::<Value>(&self.succeed(&["run", "--json"])).unwrap()["entities"][0].take()
    }

    /// A query's rows as CSV, without the header.
    #[track_caller]
    pub fn rows(&self, query: &str) -> Vec<String> {
        self.succeed(&["sql", "--format", "csv", query]).lines().skip(1).map(str::to_owned).collect()
    }
}
