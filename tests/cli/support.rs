//! Test fixtures: a temporary directory in which jobs run, and assertions on command output.

use std::fs;
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::{Child, Command, ExitStatus, Output, Stdio};
use std::sync::LazyLock;
use std::time::{Duration, Instant};

use bstr::ByteSlice;
use rustix::process::{Pid, Signal};

pub const BINARY: &str = env!("CARGO_BIN_EXE_mrstream");
pub const ROOT: &str = env!("CARGO_MANIFEST_DIR");

/// The `PATH` of test commands. It starts with the directories of the binary and of the Python interpreter, which
/// bypasses any version manager's shim, because a shim takes several times as long to start.
static PATH: LazyLock<String> = LazyLock::new(|| {
    let script = "import os, sys; print(os.path.dirname(sys.executable))";
    let python = Command::new("python3").args(["-c", script]).output().unwrap().stdout;
    let binary = Path::new(BINARY).parent().unwrap().display();
    format!("{binary}:{}:{}", python.trim().as_bstr(), std::env::var("PATH").unwrap())
});

/// A temporary directory for one test. Jobs run in its `work` subdirectory, with `TMPDIR` set to `tmp`.
pub struct TestDirectory {
    root: tempfile::TempDir,
}

impl TestDirectory {
    pub fn new() -> Self {
        let root = tempfile::tempdir().unwrap();
        for name in ["work", "tmp"] {
            fs::create_dir(root.path().join(name)).unwrap();
        }
        Self { root }
    }

    pub fn with_files(files: &[(&str, &str)]) -> Self {
        let directory = Self::new();
        for (name, text) in files {
            directory.write_file(name, text);
        }
        directory
    }

    pub fn path(&self, name: impl AsRef<Path>) -> PathBuf {
        self.root.path().join("work").join(name)
    }

    pub fn write_file(&self, name: impl AsRef<Path>, bytes: impl AsRef<[u8]>) {
        let path = self.path(name);
        fs::create_dir_all(path.parent().unwrap()).unwrap();
        fs::write(path, bytes).unwrap();
    }

    pub fn read_file(&self, name: &str) -> String {
        fs::read(self.path(name)).unwrap_or_else(|error| panic!("{name}: {error}")).to_str_lossy().into()
    }

    pub fn exists(&self, name: &str) -> bool {
        self.path(name).exists()
    }

    pub fn list_directory(&self, name: &str) -> Vec<String> {
        let mut names: Vec<String> = fs::read_dir(self.path(name))
            .unwrap()
            .map(|entry| entry.unwrap().file_name().to_string_lossy().into())
            .collect();
        names.sort();
        names
    }

    pub fn read_parts(&self, directory: &str) -> Vec<String> {
        self.list_directory(directory)
            .iter()
            .filter(|name| name.starts_with("part-"))
            .map(|name| self.read_file(&format!("{directory}/{name}")))
            .collect()
    }

    pub fn create_command(&self, program: &str) -> Command {
        let mut command = Command::new(program);
        command.current_dir(self.path("")).env("PATH", &*PATH).env("TMPDIR", self.root.path().join("tmp"));
        command
            .env("TEST_DIRECTORY", self.root.path())
            .env("PYTHONDONTWRITEBYTECODE", "1")
            .env_remove("PYTHONHASHSEED");
        command.env("MRSTREAM_STATE_DIR", self.root.path().join("state"));
        command.stdin(Stdio::null()).stdout(Stdio::piped()).stderr(Stdio::piped());
        command
    }

    /// Runs a bash script with `mrstream` on its PATH.
    pub fn run_shell(&self, script: &str) -> CommandOutput {
        CommandOutput::new(script, self.create_command("bash").args(["-o", "pipefail", "-c", script]).output().unwrap())
    }

    /// Runs `mrstream` with `arguments`, which are in shell syntax.
    pub fn run_mrstream(&self, arguments: &str) -> CommandOutput {
        self.run_shell(&format!("mrstream {arguments}"))
    }

    /// Starts a job in a process group of its own, as an interactive shell would.
    pub fn spawn_mrstream(&self, arguments: &str) -> BackgroundJob {
        BackgroundJob(
            self.create_command(BINARY).args(shlex::split(arguments).unwrap()).process_group(0).spawn().unwrap(),
        )
    }

    pub fn read_report(&self) -> serde_json::Value {
        serde_json::from_str(&self.read_file("report.json")).unwrap()
    }

    /// Returns the counter `name` from the first group in `report.json` that has it.
    pub fn read_counter(&self, name: &str) -> i64 {
        let report = self.read_report();
        let value = report["counters"].as_object().unwrap().values().find_map(|group| group[name].as_i64());
        value.unwrap_or_else(|| panic!("no counter {name} in {report:#}"))
    }

    /// Returns the PID and `/proc` state of each live process that was started from this directory.
    pub fn list_processes(&self) -> Vec<(Pid, char)> {
        let marker = format!("TEST_DIRECTORY={}\0", self.root.path().display());
        let parse_matching_process = |entry: fs::DirEntry| {
            let pid = Pid::from_raw(entry.file_name().to_str()?.parse().ok()?)?;
            let state = fs::read_to_string(entry.path().join("stat")).ok()?.rsplit_once(") ")?.1.chars().next()?;
            fs::read(entry.path().join("environ")).ok()?.contains_str(&marker).then_some((pid, state))
        };
        fs::read_dir("/proc").unwrap().flatten().filter_map(parse_matching_process).collect()
    }

    pub fn list_temporary_files(&self) -> Vec<String> {
        [
            self.list_directory("../tmp"),
            self.list_directory("").into_iter().filter(|name| name.starts_with(".mrstream")).collect(),
        ]
        .concat()
    }

    #[track_caller]
    pub fn assert_no_leaks(&self) {
        wait_until("all processes have exited", || self.list_processes().is_empty());
        assert_eq!(self.list_temporary_files(), [""; 0]);
    }
}

impl Drop for TestDirectory {
    fn drop(&mut self) {
        if std::thread::panicking() {
            for (pid, _) in self.list_processes() {
                send_signal(pid, Signal::KILL);
            }
        }
    }
}

pub fn send_signal(pid: Pid, signal: Signal) {
    let _ = rustix::process::kill_process(pid, signal);
}

/// Polls `condition` until it is true. The 30-second timeout is long because the benchmarks, not tests, measure speed.
#[track_caller]
pub fn wait_until(description: &str, mut condition: impl FnMut() -> bool) {
    let start_time = Instant::now();
    while !condition() {
        assert!(start_time.elapsed() < Duration::from_secs(30), "gave up waiting until {description}");
        std::thread::sleep(Duration::from_millis(5));
    }
}

pub fn format_number_lines(range: std::ops::RangeInclusive<u32>) -> String {
    range.map(|number| format!("{number}\n")).collect()
}

pub fn sort_lines(text: &str) -> String {
    let mut lines: Vec<_> = text.lines().collect();
    lines.sort_unstable();
    lines.iter().flat_map(|line| [line, "\n"]).collect()
}

/// An `mrstream` process started by [`TestDirectory::spawn_mrstream`].
pub struct BackgroundJob(pub Child);

impl BackgroundJob {
    pub fn pid(&self) -> Pid {
        Pid::from_child(&self.0)
    }

    pub fn wait(self) -> CommandOutput {
        CommandOutput::new("a job in the background", self.0.wait_with_output().unwrap())
    }
}

/// The exit status and captured output of a command, with chainable assertions.
pub struct CommandOutput {
    script: String,
    pub status: ExitStatus,
    pub stdout_bytes: Vec<u8>,
    pub stdout: String,
    pub stderr: String,
}

impl CommandOutput {
    pub fn new(script: &str, output: Output) -> Self {
        let stdout = output.stdout.to_str_lossy().into();
        let stderr = output.stderr.to_str_lossy().into();
        Self { script: script.to_owned(), status: output.status, stdout_bytes: output.stdout, stdout, stderr }
    }

    #[track_caller]
    fn assert_condition(&self, condition: bool, expectation: String) -> &Self {
        let truncate_text = |text: &str| text.chars().take(3000).collect::<String>();
        assert!(
            condition,
            "expected {}\nfrom: {}\n{}\nstdout:\n{}\nstderr:\n{}",
            truncate_text(&expectation),
            self.script,
            self.status,
            truncate_text(&self.stdout),
            truncate_text(&self.stderr)
        );
        self
    }

    #[track_caller]
    pub fn assert_exit_code(&self, exit_code: i32) -> &Self {
        self.assert_condition(self.status.code() == Some(exit_code), format!("exit status {exit_code}"))
    }

    /// Asserts that the exit code is 0 and that stdout equals `expected`.
    #[track_caller]
    pub fn assert_stdout(&self, expected: impl AsRef<[u8]>) -> &Self {
        self.assert_exit_code(0).assert_condition(
            self.stdout_bytes == expected.as_ref(),
            format!("the output {:?}", expected.as_ref().as_bstr()),
        )
    }

    #[track_caller]
    pub fn assert_stderr_contains(&self, fragment: &str) -> &Self {
        self.assert_condition(self.stderr.contains(fragment), format!("{fragment:?} on stderr"))
    }

    #[track_caller]
    pub fn assert_stderr_contains_once(&self, fragment: &str) -> &Self {
        self.assert_condition(self.stderr.matches(fragment).count() == 1, format!("{fragment:?} just once on stderr"))
    }

    #[track_caller]
    pub fn assert_stderr_lacks(&self, fragment: &str) -> &Self {
        self.assert_condition(!self.stderr.contains(fragment), format!("no {fragment:?} on stderr"))
    }

    #[track_caller]
    pub fn assert_stderr_empty(&self) -> &Self {
        self.assert_condition(self.stderr.is_empty(), "nothing on stderr".to_owned())
    }
}
