//! A throwaway MySQL or MariaDB server, with a row binlog and otherwise its own defaults.

use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::{fmt, fs};

use mysql::prelude::Queryable;
use mysql::{Conn, OptsBuilder, Value};
use tempfile::TempDir;

use super::install::{cached, conda_program, system_program};
use super::process::{Port, Process, read_text, run, scratch_dir, tail};
use super::{PATIENCE, holds_within, wait_for};

/// The daemon's account, which has the three documented grants and no more.
pub const USER: &str = "unstale";
pub const PASSWORD: &str = "pw-that-must-not-show";

/// Each cell as `SELECT` prints it, with `NULL` for a null.
pub type Rows = Vec<Vec<String>>;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Flavor {
    MySql57,
    MySql80,
    MySql84,
    MySql96,
    /// Whichever version is on `PATH`.
    MariaDb,
}

impl Flavor {
    pub const ALL: [Self; 5] = [Self::MySql57, Self::MySql80, Self::MySql84, Self::MySql96, Self::MariaDb];

    pub fn name(self) -> &'static str {
        match self {
            Self::MySql57 => "mysql-5.7",
            Self::MySql80 => "mysql-8.0",
            Self::MySql84 => "mysql-8.4",
            Self::MySql96 => "mysql-9.6",
            Self::MariaDb => "mariadb",
        }
    }

    /// The flags that turn GTIDs on or off. MariaDB always has them.
    pub fn gtid_flags(self, on: bool) -> &'static [&'static str] {
        match (self, on) {
            (Self::MariaDb, _) => &[],
            (_, true) => &["--gtid-mode=ON", "--enforce-gtid-consistency=ON"],
            (_, false) => &["--gtid-mode=OFF", "--enforce-gtid-consistency=OFF"],
        }
    }

    /// Whether it says `SOURCE` and `REPLICA`, and no longer `MASTER` and `SLAVE`.
    fn has_new_wording(self) -> bool {
        matches!(self, Self::MySql84 | Self::MySql96)
    }

    fn server(self) -> PathBuf {
        let package = match self {
            Self::MySql57 => "mysql=5.7.20",
            Self::MySql80 => "mysql-server=8.0.33",
            Self::MySql84 => "mysql-server=8.4.2",
            Self::MySql96 => "mysql-server=9.6.0",
            Self::MariaDb => return system_program("mariadbd"),
        };
        conda_program(self.name(), package, "mysqld")
    }

    /// A command for one of its programs, with the flags that creating a data folder and serving it must agree on.
    fn command(self, program: PathBuf, data: &Path) -> Command {
        let mut command = Command::new(program);
        command.arg("--no-defaults").arg(format!("--datadir={}", data.display()));
        // A small redo log makes the data folder quick to copy.
        command.arg(match self {
            Self::MySql57 | Self::MariaDb => "--innodb-log-file-size=16M",
            _ => "--innodb-redo-log-capacity=32M",
        });
        if self == Self::MySql57 {
            // This build looks for its messages and plugins in the wrong folders.
            let bin = self.server().with_file_name("");
            command.arg(format!("--lc-messages-dir={}../share/mysql", bin.display()));
            command.arg(format!("--plugin-dir={}../lib/plugin", bin.display()));
        }
        if scratch_dir().path().metadata().is_ok_and(|folder| folder.uid() == 0) {
            command.arg("--user=root");
        }
        command
    }

    /// A new data folder, made once and then copied. MySQL 8 fixes `lower_case_table_names` when it makes one.
    fn template(self, flags: &[&str]) -> PathBuf {
        let fixed = flags.iter().find(|flag| flag.starts_with("--lower-case-table-names"));
        let banner = run(Command::new(self.server()).arg("--version"));
        let version = banner.split_whitespace().skip_while(|word| *word != "Ver").nth(1).expect("a version");
        cached(&format!("data-{version}{}", fixed.unwrap_or(&"")), |data| {
            let (program, flags): (_, &[_]) = match self {
                Self::MariaDb => (
                    system_program("mariadb-install-db"),
                    &["--skip-test-db", "--force", "--auth-root-authentication-method=normal"],
                ),
                _ => (self.server(), &["--initialize-insecure"]),
            };
            run(self.command(program, data).args(flags).args(fixed));
            // Without this file, each copy picks a server UUID of its own.
            let _ = fs::remove_file(data.join("auto.cnf"));
        })
    }
}

impl fmt::Display for Flavor {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self.name())
    }
}

pub struct Database {
    pub flavor: Flavor,
    /// Server flags, which override the harness's own. A change takes effect at the next [`Self::restart`].
    pub flags: Vec<String>,
    /// Added to the server's environment at the next [`Self::restart`].
    pub env: Vec<(String, String)>,
    process: Option<Process>,
    port: Port,
    dir: TempDir,
}

impl Database {
    pub fn start(flavor: Flavor, flags: &[&str]) -> Self {
        let dir = scratch_dir();
        run(Command::new("cp").arg("-R").arg(flavor.template(flags)).arg(dir.path().join("data")));
        let flags = flags.iter().map(ToString::to_string).collect();
        let mut database = Self { flavor, flags, env: Vec::new(), process: None, port: Port::reserve(), dir };
        database.restart();
        database.sql(&format!(
            "SET sql_log_bin = 0;
             CREATE USER {USER}@localhost IDENTIFIED BY '{PASSWORD}';
             GRANT SELECT, REPLICATION SLAVE, REPLICATION CLIENT ON *.* TO {USER}@localhost"
        ));
        database
    }

    /// Starts it again on the same port and data, killing it first if it is running.
    pub fn restart(&mut self) {
        self.kill();
        let mut command = self.flavor.command(self.flavor.server(), &self.data_dir());
        command
            .args([format!("--port={}", self.port()), format!("--server-id={}", self.port())])
            .args([format!("--socket={}", self.socket()), format!("--tmpdir={}", self.dir.path().display())])
            .args(["--bind-address=127.0.0.1", "--loose-mysqlx=OFF", "--max-allowed-packet=256M"])
            .args(["--log-bin=binlog", "--binlog-format=ROW", "--log-slave-updates", "--relay-log=relay"])
            .args(["--sync-binlog=0", "--innodb-flush-log-at-trx-commit=2", "--performance-schema=OFF"])
            .arg("--innodb-use-native-aio=OFF")
            .args(&self.flags)
            .envs(self.env.iter().cloned());
        let mut process = Process::spawn(&mut command, &self.dir.path().join("log"));
        let settled = holds_within(PATIENCE * 4, || !process.alive() || self.try_connect().is_ok());
        assert!(settled && process.alive(), "{} did not start:\n{}", self.flavor, tail(&self.log()));
        self.process = Some(process);
    }

    /// `kill -9`.
    pub fn kill(&mut self) {
        self.process = None;
    }

    /// A clean shutdown.
    pub fn stop(&mut self) {
        let mut process = self.process.take().expect("the server is running");
        process.signal("TERM");
        process.wait(PATIENCE * 2).expect("the server shuts down");
    }

    pub fn pause(&self) {
        self.process().signal("STOP");
    }

    pub fn resume(&self) {
        self.process().signal("CONT");
    }

    pub fn process(&self) -> &Process {
        self.process.as_ref().expect("the server is running")
    }

    pub fn port(&self) -> u16 {
        self.port.number
    }

    pub fn data_dir(&self) -> PathBuf {
        self.dir.path().join("data")
    }

    pub fn socket(&self) -> String {
        self.dir.path().join("socket").display().to_string()
    }

    pub fn log(&self) -> String {
        read_text(&self.dir.path().join("log"))
    }

    /// The URL for the daemon.
    pub fn url(&self) -> String {
        Self::url_at(self.port())
    }

    /// The URL for the daemon, through a relay's port.
    pub fn url_at(port: u16) -> String {
        format!("mysql://{USER}:{PASSWORD}@127.0.0.1:{port}")
    }

    /// How to connect as root; for threads that outlive a borrow of the server.
    pub fn root_options(&self) -> OptsBuilder {
        OptsBuilder::new().socket(Some(self.socket())).user(Some("root")).init(vec!["SET NAMES utf8mb4"])
    }

    pub fn try_connect(&self) -> mysql::Result<Conn> {
        Conn::new(self.root_options())
    }

    /// A connection as root.
    pub fn connect(&self) -> Conn {
        self.try_connect().unwrap_or_else(|error| panic!("can't connect to {}: {error}", self.flavor))
    }

    /// A connection as root, with `schema` selected.
    pub fn connect_to(&self, schema: &str) -> Conn {
        let mut connection = self.connect();
        query(&mut connection, &format!("USE {schema}"));
        connection
    }

    /// Runs statements, separated by `;`, as root on one new connection, and returns the last one's rows.
    #[track_caller]
    pub fn sql(&self, statements: &str) -> Rows {
        query(&mut self.connect(), statements)
    }

    /// The first cell of [`Self::sql`].
    #[track_caller]
    pub fn value(&self, statements: &str) -> String {
        self.sql(statements).swap_remove(0).swap_remove(0)
    }

    /// One of the server's global status counters, such as `Questions`.
    pub fn counter(&self, name: &str) -> u64 {
        self.sql(&format!("SHOW GLOBAL STATUS LIKE '{name}'"))[0][1].parse().expect("a number")
    }

    /// The end of the binlog, as `FILE:OFFSET`.
    pub fn position(&self) -> String {
        let status = if self.flavor.has_new_wording() { "SHOW BINARY LOG STATUS" } else { "SHOW MASTER STATUS" };
        self.sql(status)[0][..2].join(":")
    }

    /// The GTIDs in the binlog.
    pub fn gtids(&self) -> String {
        let variable = if self.flavor == Flavor::MariaDb { "gtid_binlog_pos" } else { "gtid_executed" };
        self.value(&format!("SELECT @@GLOBAL.{variable}"))
    }

    /// Starts a new binlog file and removes all earlier ones.
    pub fn purge_log(&self) {
        self.sql("FLUSH BINARY LOGS");
        // A file stays for as long as a replica reads it, or crash recovery needs it.
        wait_for("the old binlogs to go", || {
            let position = self.position();
            let (file, _) = position.split_once(':').expect("a position");
            self.sql(&format!("FLUSH ENGINE LOGS; PURGE BINARY LOGS TO '{file}'; SHOW BINARY LOGS")).len() == 1
        });
    }

    /// Forgets the binlog and its GTIDs, and starts again at the first file.
    pub fn reset_log(&self) {
        self.sql(if self.flavor.has_new_wording() { "RESET BINARY LOGS AND GTIDS" } else { "RESET MASTER" });
    }

    /// Runs replication statements written with `SOURCE` and `REPLICA`, in the words that this server knows.
    pub fn replication_sql(&self, statements: &str) -> Rows {
        if self.flavor.has_new_wording() {
            return self.sql(statements);
        }
        self.sql(
            &statements.replace("REPLICATION SOURCE", "MASTER").replace("SOURCE", "MASTER").replace("REPLICA", "SLAVE"),
        )
    }

    /// Makes this server a replica of `source`, by GTID where they are on, and waits until it has caught up.
    pub fn follow(&self, source: &Self) {
        let start = match self.flavor {
            Flavor::MariaDb => ", MASTER_USE_GTID = current_pos",
            _ if self.has_gtids() => ", SOURCE_AUTO_POSITION = 1",
            _ => "",
        };
        let login = match self.flavor {
            Flavor::MariaDb | Flavor::MySql57 => "",
            _ => ", GET_SOURCE_PUBLIC_KEY = 1",
        };
        self.replication_sql(&format!(
            "STOP REPLICA;
             CHANGE REPLICATION SOURCE TO SOURCE_HOST = '127.0.0.1', SOURCE_PORT = {}, SOURCE_USER = '{USER}',
                 SOURCE_PASSWORD = '{PASSWORD}', SOURCE_CONNECT_RETRY = 1 {start} {login};
             START REPLICA",
            source.port()
        ));
        self.catch_up(source);
    }

    /// Waits until this replica has applied all that `source` has logged.
    pub fn catch_up(&self, source: &Self) {
        let seconds = PATIENCE.as_secs();
        let reached = match self.flavor {
            Flavor::MariaDb => format!("MASTER_GTID_WAIT('{}', {seconds}) = 0", source.gtids()),
            _ if self.has_gtids() => format!("WAIT_FOR_EXECUTED_GTID_SET('{}', {seconds}) = 0", source.gtids()),
            _ => format!("SOURCE_POS_WAIT('{}, {seconds}) >= 0", source.position().replace(':', "', ")),
        };
        let caught_up = self.replication_sql(&format!("SELECT {reached}"))[0][0] == "1";
        assert!(caught_up, "the replica did not catch up:\n{}", tail(&self.log()));
    }

    /// Makes this replica a writable server that follows nobody.
    pub fn promote(&self) {
        self.replication_sql("STOP REPLICA; RESET REPLICA ALL; SET GLOBAL read_only = OFF");
    }

    fn has_gtids(&self) -> bool {
        self.flavor == Flavor::MariaDb || self.value("SELECT @@gtid_mode") == "ON"
    }
}

/// Runs statements, separated by `;`, and returns the last one's rows.
#[track_caller]
pub fn query(connection: &mut Conn, statements: &str) -> Rows {
    let text = |value| match value {
        Value::Bytes(bytes) => String::from_utf8_lossy(&bytes).into_owned(),
        other => other.as_sql(true),
    };
    let last_rows = connection.query_iter(statements).and_then(|mut results| {
        let mut rows = Rows::new();
        while let Some(set) = results.iter() {
            rows = set.map(|row| Ok(row?.unwrap().into_iter().map(text).collect())).collect::<mysql::Result<_>>()?;
        }
        Ok(rows)
    });
    match last_rows {
        Ok(rows) => rows,
        Err(error) => panic!("{error} from version {:?} in: {statements:.2000}", connection.server_version()),
    }
}
