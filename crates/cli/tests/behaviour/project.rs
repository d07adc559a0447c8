use std::{
    fs,
    path::PathBuf,
    process::{Command, Stdio},
    sync::LazyLock,
};

use headwater_store as store;
use serde_json::Value;

/// A project in a folder of its own. Its lake is there too, or under the URL in `HEADWATER_TEST_STORE`.
pub struct Project(tempfile::TempDir);

static STORE: LazyLock<Option<PathBuf>> = LazyLock::new(|| {
    let url = std::env::var("HEADWATER_TEST_STORE").ok()?;
    Some(store::connect(&url, [], &Default::default()).unwrap())
});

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

    fn root_of(&self, name: &str) -> PathBuf {
        let store = STORE.as_ref().filter(|_| name == "lake" || name.starts_with("lake/"));
        store.map_or(self.0.path().to_owned(), |store| {
            store.join(format!("p{}", self.0.path().file_name().unwrap().display()))
        })
    }

    pub fn path(&self, name: &str) -> PathBuf {
        self.root_of(name).join(name)
    }

    pub fn write(&self, name: &str, content: impl AsRef<[u8]>) {
        if store::is_remote(&self.path(name)) {
            return store::write(&self.path(name), content.as_ref().to_vec()).unwrap();
        }
        fs::create_dir_all(self.path(name).parent().unwrap()).unwrap();
        fs::write(self.path(name), content).unwrap();
    }

    pub fn read(&self, name: &str) -> Vec<u8> {
        store::read(&self.path(name)).unwrap().unwrap().into()
    }

    pub fn remove(&self, name: &str) {
        assert!(store::has_file(&self.path(name)).unwrap() || store::has_folder(&self.path(name)).unwrap(), "{name}");
        store::remove(&self.path(name)).unwrap();
    }

    /// The files under a folder, relative to the project, sorted.
    pub fn files(&self, folder: &str) -> Vec<String> {
        let files = store::walk(&self.path(folder)).unwrap();
        files.iter().map(|file| file.path.strip_prefix(self.root_of(folder)).unwrap().display().to_string()).collect()
    }

    /// Another project with the same files.
    pub fn copy(&self) -> Self {
        let copy = Self::empty();
        let own = self.files("").into_iter().filter(|name| !name.starts_with("lake/"));
        own.chain(self.files("lake")).for_each(|name| copy.write(&name, self.read(&name)));
        copy
    }

    pub fn command(&self, arguments: &[&str]) -> Command {
        let mut command = Command::new(env!("CARGO_BIN_EXE_headwater"));
        command
            .args(arguments)
            .current_dir(self.0.path())
            .env_remove("HEADWATER_KEY")
            .env("HEADWATER_LAKE", self.path("lake"))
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
