//! A source's log of changes, and what it tells the pipeline as it is read.

use std::rc::Rc;

use anyhow::Result;

use crate::model::gtid::GtidSet;
use crate::model::{Point, Position, ReadCommits, RowChange, Table, TableChange, TableName, VisibleCommits};

pub trait ChangeLog {
    /// Stays the same through a restart of the server, and differs after a failover.
    fn id(&self) -> &str;

    /// The place after all that is committed now.
    async fn end_of_log(&self) -> Result<Point>;

    /// Tells `sink` of every change after `from`, until the range ends. Without a range it follows the log for ever.
    /// It mends a lost connection by itself, and may then repeat the changes of one transaction.
    async fn read_log(&self, from: Position, range: Option<LogRange>, sink: &mut impl LogSink) -> Result<()>;

    /// How much of the log the source's clients can see. `read` was read before this call, and says which signals
    /// are worth asking for.
    async fn visible(&self, read: Option<&ReadCommits>) -> Result<VisibleCommits>;

    /// The names of the other servers that the application reads from.
    fn replicas(&self) -> Vec<String>;

    /// As `visible`, for the replica with this index.
    async fn visible_on_replica(&self, replica: usize, read: Option<&ReadCommits>) -> Result<VisibleCommits>;
}

pub enum Until {
    /// Only `LogRange::end` ends it.
    End,
    /// Through these transactions.
    Gtids(GtidSet),
    /// In seconds since 1970.
    Time(f64),
}

/// A bounded stretch of the log, for a replay or a second pass.
pub struct LogRange {
    /// Transactions before this time are passed over.
    pub since: Option<f64>,
    pub until: Until,
    pub end: Point,
    /// The schema was read here. A DDL between the range and this point shows that it didn't fit the range's rows.
    pub schema_read_at: Point,
    /// Whether its rows count in the metrics.
    pub counts: bool,
}

/// Takes in a log as it is read.
pub trait LogSink {
    /// What the sink works out once for a table, and is given back with each of its rows.
    type Binding;

    /// Whether changes to a table may matter. Those of other tables needn't be decoded.
    fn is_tracked(&self, name: &TableName) -> bool;

    /// A tracked table's schema. It is read again unless the one at hand `fits` the logged rows.
    async fn table(&mut self, name: &TableName, fits: impl Fn(Option<&Table>) -> bool) -> Result<Option<Rc<Table>>>;

    /// `None` if the table's rows concern nobody.
    fn bind(&self, table: &Rc<Table>) -> Option<Self::Binding>;

    fn row(&mut self, binding: &Self::Binding, row: &RowChange<'_>);

    fn event(&mut self, event: LogEvent<'_>);

    /// Says whether it changed a tracked table, after which the bindings must be made again.
    async fn ddl(&mut self, ddl: Ddl) -> Result<bool>;

    /// Whether it wants a `flush` now. It also gets one whenever nothing more has arrived.
    fn is_full(&self) -> bool;

    /// A place before which it wants a `flush` and then a call of `pass_boundary`.
    fn next_boundary(&self) -> Option<Point>;

    fn pass_boundary(&mut self);

    /// Hands on what it has gathered, and may wait for room to do so.
    async fn flush(&mut self, progress: LogProgress) -> Result<()>;
}

/// Everything in a log but rows and DDL.
pub enum LogEvent<'a> {
    /// A transaction begins that was committed at this time, in seconds since 1970 by our clock.
    Begin {
        committed: f64,
    },
    Commit,
    /// The transaction that has begun is an XA transaction, whose rows count only once it commits.
    XaStart,
    XaPrepare {
        xid: &'a str,
    },
    /// A prepared transaction ends, perhaps long after its rows were logged.
    XaFinish {
        xid: &'a str,
        commits: bool,
    },
    /// A statement changed rows that the log doesn't show. It may have reached any table, by a trigger for one.
    UnloggedRows {
        table: Option<TableName>,
    },
    /// The table's schema doesn't describe its logged rows.
    UnreadableRows {
        table: &'a TableName,
    },
    /// The log holds something that isn't understood.
    Unreadable,
}

pub struct Ddl {
    pub scope: DdlScope,
    /// Where the statement ends.
    pub at: Point,
    /// It lies after the range that was asked for, and only shows whether the range was read by the right schema.
    pub is_past_range: bool,
}

pub enum DdlScope {
    Tables(Vec<TableChange>),
    DroppedDatabase(String),
}

/// How far a log has been read.
pub struct LogProgress {
    /// What a server must show for all that was read to be visible on it.
    pub commits: ReadCommits,
    /// The place after the last event.
    pub at: Point,
    /// The place after the last whole transaction.
    pub head: Position,
    /// All that was committed before this time has been read.
    pub read_until: f64,
}
