//! The daemon as a user meets it: a config file, a process and an HTTP port.

use std::path::{Path, PathBuf};
use std::process::Command;
use std::{env, fs};

use tempfile::TempDir;

use super::process::{Port, Process, read_text, scratch_dir, tail};
use super::{PATIENCE, holds_within, wait_for};

/// What the promised 64 MiB leaves above an idle daemon. An unoptimized build starts higher, from its code alone.
pub const MOST_GROWTH_MIB: f64 = 44.0;

/// The program under test.
pub fn binary() -> PathBuf {
    let named = env::var_os("UNSTALE_BIN").or(option_env!("CARGO_BIN_EXE_unstale").map(Into::into));
    std::path::absolute(named.expect("UNSTALE_BIN names the daemon")).expect("a valid path")
}

/// The status and body of a page on a loopback port. The status is 0 if nothing answers.
pub fn http_get(port: u16, path: &str) -> (u16, String) {
    let config = ureq::Agent::config_builder().proxy(None).http_status_as_error(false);
    let agent = config.timeout_global(Some(PATIENCE * 2)).build().new_agent();
    match agent.get(format!("http://127.0.0.1:{port}{path}")).call() {
        Ok(mut reply) => (reply.status().as_u16(), reply.body_mut().read_to_string().unwrap_or_default()),
        Err(_) => (0, String::new()),
    }
}

/// What a finished command left.
#[derive(Debug)]
pub struct Output {
    /// The exit code, or -1 after a signal.
    pub code: i32,
    pub stdout: String,
    pub stderr: String,
}

impl Output {
    /// Runs `command` to its end.
    #[track_caller]
    pub fn of(command: &mut Command) -> Self {
        let dir = scratch_dir();
        let (stdout, stderr) = (dir.path().join("stdout"), dir.path().join("stderr"));
        let status = Process::spawn_split(command, &stdout, &stderr).wait(PATIENCE * 2);
        let (stdout, stderr) = (read_text(&stdout), read_text(&stderr));
        let Some(status) = status else { panic!("{command:?} did not end:\n{}", tail(&stderr)) };
        Self { code: status.code().unwrap_or(-1), stdout, stderr }
    }

    /// Both outputs, one after the other.
    pub fn said(&self) -> String {
        format!("{}{}", self.stdout, self.stderr)
    }
}

/// A folder with a `config.yaml`, and the daemon that runs there. A failing test prints the end of its log.
pub struct Daemon {
    /// Added to the environment of each command.
    pub env: Vec<(String, String)>,
    process: Option<Process>,
    port: Port,
    dir: TempDir,
}

impl Daemon {
    /// Writes the config, and starts nothing.
    pub fn new(config: &str) -> Self {
        let daemon = Self { env: Vec::new(), process: None, port: Port::reserve(), dir: scratch_dir() };
        daemon.write_config(config);
        daemon
    }

    /// Like [`Self::new`], from the two URLs and the config's other sections.
    pub fn between(mysql_url: &str, redis_url: &str, sections: &[&str]) -> Self {
        let sections = sections.join("\n");
        Self::new(&format!("mysql: {{url: '{mysql_url}'}}\nredis: {{url: '{redis_url}'}}\n{sections}"))
    }

    /// Replaces the config, adding an `http` section with this daemon's port unless there is one.
    pub fn write_config(&self, config: &str) {
        let has_http = config.lines().any(|line| line.starts_with("http:"));
        let http = if has_http { String::new() } else { format!("\nhttp: {{listen: '127.0.0.1:{}'}}\n", self.port()) };
        fs::write(self.dir().join("config.yaml"), format!("{config}{http}")).expect("write the config");
    }

    pub fn config(&self) -> String {
        read_text(&self.dir().join("config.yaml"))
    }

    pub fn dir(&self) -> &Path {
        self.dir.path()
    }

    pub fn checkpoint_file(&self) -> PathBuf {
        self.dir().join("unstale.checkpoint")
    }

    pub fn port(&self) -> u16 {
        self.port.number
    }

    /// `unstale ARGS` in the daemon's folder, where it finds the config by default.
    pub fn command(&self, args: &[&str]) -> Command {
        let mut command = Command::new(binary());
        command.args(args).current_dir(self.dir()).env_remove("UNSTALE_CONFIG").envs(self.env.iter().cloned());
        command
    }

    /// Runs `unstale ARGS` to its end.
    #[track_caller]
    pub fn cli(&self, args: &[&str]) -> Output {
        Output::of(&mut self.command(args))
    }

    /// Starts `unstale run` without waiting, killing an earlier one first.
    pub fn spawn(&mut self) {
        self.spawn_with(&["run"]);
    }

    pub fn spawn_with(&mut self, args: &[&str]) {
        self.kill();
        self.process = Some(Process::spawn(&mut self.command(args), &self.dir().join("log")));
    }

    /// Starts `unstale run` and waits until it is ready.
    #[track_caller]
    pub fn start(&mut self) {
        self.spawn();
        self.wait_until_ready();
    }

    /// [`Self::start`], for use in an expression.
    #[track_caller]
    pub fn started(mut self) -> Self {
        self.start();
        self
    }

    #[track_caller]
    pub fn wait_until_ready(&mut self) {
        let settled = holds_within(PATIENCE, || !self.alive() || self.get("/readyz").0 == 200);
        assert!(settled && self.alive(), "the daemon did not get ready");
    }

    /// Waits until it has found that another daemon leads.
    #[track_caller]
    pub fn wait_until_standby(&self) {
        wait_for("the daemon to stand by", || self.get("/healthz").0 == 200 && self.status()["state"] == "standby");
    }

    /// Sends SIGTERM, and returns the exit code.
    #[track_caller]
    pub fn stop(&mut self) -> i32 {
        self.signal("TERM");
        self.exit_code()
    }

    /// Waits for it to end. The code is -1 after a signal.
    #[track_caller]
    pub fn exit_code(&mut self) -> i32 {
        let mut process = self.process.take().expect("the daemon was started");
        process.wait(PATIENCE).expect("the daemon exits").code().unwrap_or(-1)
    }

    /// `kill -9`.
    pub fn kill(&mut self) {
        self.process = None;
    }

    /// Sends a signal by name: `HUP`, `STOP`, `CONT`.
    pub fn signal(&self, name: &str) {
        self.process().signal(name);
    }

    pub fn alive(&mut self) -> bool {
        self.process.as_mut().is_some_and(Process::alive)
    }

    pub fn process(&self) -> &Process {
        self.process.as_ref().expect("the daemon was started")
    }

    pub fn peak_mib(&self) -> f64 {
        self.process().peak_mib()
    }

    /// Both outputs of every `run` so far.
    pub fn log(&self) -> String {
        read_text(&self.dir().join("log"))
    }

    /// See [`http_get`].
    pub fn get(&self, path: &str) -> (u16, String) {
        http_get(self.port(), path)
    }

    #[track_caller]
    pub fn status(&self) -> serde_json::Value {
        serde_json::from_str(&self.get("/status").1).expect("/status is JSON")
    }

    /// The sum of a metric's series, narrowed by any labels given: `unstale_sweeps_total{reason="ddl"}`.
    /// It is 0 where there is no such series yet.
    #[track_caller]
    pub fn metric(&self, selector: &str) -> f64 {
        let (status, page) = self.get("/metrics");
        assert_eq!(status, 200, "/metrics");
        let (name, labels) = name_and_labels(selector);
        let value = |line: &str| {
            let (series, value) = line.rsplit_once(' ')?;
            let (its_name, its_labels) = name_and_labels(series);
            (its_name == name && labels.iter().all(|label| its_labels.contains(label))).then(|| value.parse().ok())?
        };
        page.lines().filter_map(value).fold(0.0, |sum, value: f64| sum + value)
    }
}

fn name_and_labels(series: &str) -> (&str, Vec<&str>) {
    match series.split_once('{') {
        Some((name, labels)) => (name, labels.trim_end_matches('}').split(',').map(str::trim).collect()),
        None => (series, Vec::new()),
    }
}

impl Drop for Daemon {
    fn drop(&mut self) {
        if std::thread::panicking() {
            eprintln!("--- the daemon's log ends:\n{}\n---", tail(&self.log()));
        }
    }
}
