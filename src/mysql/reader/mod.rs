//! Reads the log into batches of work.
//!
//! Every event either gives its keys, is known to change no row, or sweeps. A batch's position is past a transaction
//! only if all of that transaction's work is in it or in an earlier one. After a lost connection the reader goes on
//! from its last whole transaction, once it has verified that the log is still the same; if it isn't, or the server
//! is another, the error goes to the caller.

mod range;
mod statements;

use std::cell::RefCell;
use std::rc::Rc;

use anyhow::{Context, Result, bail};
use foldhash::{HashMap, HashSet};

use self::range::Stage;
pub use self::range::{Range, Until};
use super::binlog::event::{Event, EventParser, Header};
use super::binlog::inflate::Inflater;
use super::binlog::progress::Progress;
use super::db::PATIENCE;
use super::dump::{CANNOT_SEND, Dump};
use super::{Db, log, schema};
use crate::model::error::{LogLost, Malformed, SourceChanged, describe, is_mysql, mysql_code, needs_person};
use crate::model::{Charset, Point, Position, ReadCommits};
use crate::pipeline::mapper::Mapper;
use crate::pipeline::retry::Retry;
use crate::rules::{Catalog, Work};
use crate::telemetry::metrics::METRICS;
use crate::telemetry::{report, unix_time};

/// A batch is sent when it has this much work, or sooner, when nothing more has arrived.
const BATCH_BYTES: usize = 64 << 10;

pub struct Batch {
    pub work: Work,
    pub reach: ReadCommits,
    /// The place after the last event read.
    pub at: Point,
    /// The place after the last whole transaction.
    pub head: Position,
    /// XA transactions that ended in it, whose rows lie further back.
    pub finished_xa: Vec<String>,
    /// When the first change in it was committed, in seconds since 1970 by our clock.
    pub committed: f64,
    /// All that was committed before this time has been read.
    pub read_until: f64,
    /// Where the last DDL on a tracked table ended.
    pub last_ddl: Point,
}

pub struct Reader<'a> {
    db: &'a Db,
    /// Without one, the reader follows the log for ever.
    range: Option<Range>,
    stage: Stage,
    progress: Progress,
    mapper: Mapper,
    inflater: Option<Inflater>,
    /// The XA transaction being prepared.
    xid: String,
    collations: HashMap<u16, Charset>,
    last_ddl: Point,
    /// By the server's clock: the latest commit, and the first in the batch.
    commit_time: f64,
    batch_time: f64,
    heard_heartbeat: bool,
    /// Rules that are further on than the reader's start, each with its place. The nearest is last.
    rules_ahead: Vec<(Point, usize)>,
}

impl<'a> Reader<'a> {
    pub fn new(db: &'a Db, catalog: Rc<RefCell<Catalog>>, from: Position, range: Option<Range>) -> Self {
        let mut mapper = Mapper::new(catalog, &from);
        mapper.counts = range.as_ref().is_none_or(|range| range.counts);
        Self {
            db,
            stage: range.as_ref().map_or(Stage::Within, Range::first_stage),
            range,
            progress: Progress::new(db.server.id.clone(), from),
            mapper,
            inflater: None,
            xid: String::new(),
            collations: HashMap::default(),
            last_ddl: Point::default(),
            commit_time: 0.0,
            batch_time: 0.0,
            heard_heartbeat: false,
            rules_ahead: Vec::new(),
        }
    }

    /// Gives no work for each of these rules, by its index, before its place in the log.
    pub fn passing_over(mut self, mut rules_ahead: Vec<(Point, usize)>) -> Self {
        rules_ahead.sort_unstable_by(|a, b| b.cmp(a));
        self.rules_ahead = rules_ahead;
        self
    }

    /// Hands batches to `sink` until the range ends.
    pub async fn run(mut self, mut sink: impl AsyncFnMut(Batch) -> Result<()>) -> Result<()> {
        let (mut retry, mut failures) = (Retry::default(), 0);
        loop {
            let before = self.progress.position();
            let Err(error) = self.connect_and_read(failures, &mut sink).await else { return Ok(()) };
            self.progress.rewind();
            let got_on = self.progress.position() != before || self.heard_heartbeat;
            if mysql_code(&error) == Some(CANNOT_SEND) && !got_on {
                bail!(LogLost(describe(&error)));
            }
            if !is_mysql(&error) || error.is::<LogLost>() || needs_person(&error) {
                return Err(error);
            }
            (retry, failures) = if got_on { (Retry::default(), 0) } else { (retry, failures + 1) };
            if self.range.is_none() {
                METRICS.set_up("mysql", false);
            }
            self.db.drop_connections();
            retry.after(&error).await;
        }
    }

    async fn connect_and_read(&mut self, failures: u32, sink: &mut impl AsyncFnMut(Batch) -> Result<()>) -> Result<()> {
        self.heard_heartbeat = false;
        let (db, position, end) = (self.db, self.progress.position(), log::end(self.db).await?);
        if !position.file.is_empty() {
            log::verify(db, &position, &end).await?;
        }
        self.progress.expect(&end);
        let from = log::dump_from(&position, &end)?;
        let (mut dump, mut parser) = (Dump::open(db, from).await.with_context(|| db.side())?, EventParser::default());
        // MariaDB is silent while it searches a large file for a GTID.
        let mut patience = PATIENCE * (1 + failures.min(2));
        loop {
            METRICS.binlog_bytes.inc_by(dump.fill(patience).await.with_context(|| db.side())? as u64);
            if self.range.is_none() {
                METRICS.set_up("mysql", true);
            }
            while let Some(raw) = dump.next_event().with_context(|| db.side())? {
                let header = Header::read(raw).with_context(|| db.side())?;
                let event = parser.parse(&header, raw);
                if self.rules_ahead.last().is_some_and(|&(place, _)| self.has_reached(place, &header)) {
                    sink(self.batch()).await?;
                    let reached = self.rules_ahead.partition_point(|&(place, _)| !self.has_reached(place, &header));
                    self.rules_ahead.truncate(reached);
                }
                match event.and_then(|event| self.take_quickly(&header, event, true)) {
                    Ok(None) => {}
                    Ok(Some(Event::Payload(payload))) => self.take_payload(payload, sink).await?,
                    Ok(Some(event)) => self.take_slowly(&header, event).await?,
                    Err(malformed) => self.give_up(malformed),
                }
                self.progress.settle(&header, raw);
                if let Some(range) = &self.range {
                    self.stage = range.after_event(self.stage, &self.progress);
                    if self.stage == Stage::Done {
                        return sink(self.batch()).await;
                    }
                }
                if self.mapper.work.size() >= BATCH_BYTES {
                    sink(self.batch()).await?;
                }
            }
            if self.heard_heartbeat || self.progress.position() != position {
                patience = PATIENCE;
            }
            sink(self.batch()).await?;
        }
    }

    /// Whether the event with this header may lie past a place. A stream by GTID can jump over the place itself.
    fn has_reached(&self, place: Point, header: &Header) -> bool {
        let at = self.progress.at();
        at >= place || (at.file == place.file && u64::from(header.end) > place.offset)
    }

    fn batch(&mut self) -> Batch {
        if !self.rules_ahead.is_empty() {
            let plan = self.mapper.catalog.borrow().plan.clone();
            let ahead: HashSet<_> = self.rules_ahead.iter().map(|&(_, rule)| rule).collect();
            self.mapper.work.remove(|target| ahead.contains(&plan.target(target).rule.index));
        }
        let (head, now) = (Position { open_xa: self.mapper.open_xa(), ..self.progress.position() }, unix_time());
        let ours = |time: f64| (time - self.db.skew).min(now);
        Batch {
            work: std::mem::take(&mut self.mapper.work),
            reach: self.progress.reach(),
            at: self.progress.at(),
            finished_xa: std::mem::take(&mut self.mapper.finished_xa),
            head,
            committed: ours(self.batch_time),
            read_until: ours(self.commit_time),
            last_ddl: self.last_ddl,
        }
    }

    /// Deals with the events of an ordinary transaction, and hands back those that may need the server.
    #[inline]
    fn take_quickly<'e>(
        &mut self,
        header: &Header,
        event: Event<'e>,
        in_file: bool,
    ) -> Result<Option<Event<'e>>, Malformed> {
        if in_file && !matches!(event, Event::Heartbeat { file } if !self.progress.is_in(file)) {
            self.progress.advance(header);
        }
        match event {
            Event::Start(start) => {
                // Where the log has only seconds, the commit was within that second.
                self.commit_time =
                    start.committed.map_or(f64::from(header.timestamp) + 1.0, |micros| micros as f64 / 1e6);
                if self.mapper.work.is_empty() {
                    self.batch_time = self.commit_time;
                }
                if let Some(range) = &self.range {
                    self.stage =
                        range.at_transaction(self.stage, self.commit_time - self.db.skew, start.committed.is_some());
                }
                self.mapper.begin_transaction();
                if start.xa && self.stage == Stage::Within {
                    self.mapper.xa_start();
                }
                self.progress.start(start);
            }
            Event::Query(query) if query.text == b"BEGIN" => self.progress.begin(),
            Event::TableMap { id, body } if self.stage != Stage::Within || self.mapper.knows(id, body) => {}
            Event::Rows(rows) if self.stage == Stage::Within => self.mapper.map_rows(rows)?,
            Event::Commit | Event::XaPrepare { one_phase: true } => self.commit(),
            Event::Heartbeat { .. } => (self.heard_heartbeat, self.commit_time) = (true, unix_time() + self.db.skew),
            Event::Rows(_) | Event::Harmless => {}
            other => return Ok(Some(other)),
        }
        Ok(None)
    }

    #[inline]
    fn commit(&mut self) {
        self.mapper.commit();
        self.progress.end_transaction();
    }

    async fn take_slowly(&mut self, header: &Header, event: Event<'_>) -> Result<()> {
        match event {
            Event::Rotate { .. }
                if header.end == 0 && header.server_id.to_string() != self.db.server.setting("server_id") =>
            {
                bail!(SourceChanged)
            }
            Event::Rotate { file, offset } => self.progress.rotate(file, offset),
            Event::Format => self.mapper.forget_tables(),
            Event::TableMap { id, body } => match self.mapper.map_table(id, body, false) {
                Ok(None) => {}
                Ok(Some(name)) => {
                    schema::load(self.db, &self.mapper.catalog.clone(), vec![name]).await?;
                    self.mapper.map_table(id, body, true)?;
                }
                Err(malformed) => self.give_up(malformed),
            },
            Event::Query(query) => self.take_statement(&query).await?,
            Event::XaPrepare { .. } => {
                self.mapper.xa_prepare(std::mem::take(&mut self.xid));
                self.progress.end_transaction();
            }
            _ => self.give_up(Malformed("a compressed transaction holds another")),
        }
        Ok(())
    }

    async fn take_payload(&mut self, payload: &[u8], sink: &mut impl AsyncFnMut(Batch) -> Result<()>) -> Result<()> {
        let (mut inflater, mut parser) = (self.inflater.take().unwrap_or_default(), EventParser::default());
        let taking = async {
            let mut events = inflater.open(payload)?;
            while let Some(raw) = events.next_event()? {
                let header = Header::read(raw)?;
                if let Some(event) = self.take_quickly(&header, parser.parse(&header, raw)?, false)? {
                    self.take_slowly(&header, event).await?;
                }
                if self.mapper.work.size() >= BATCH_BYTES {
                    sink(self.batch()).await?;
                }
            }
            anyhow::Ok(())
        };
        if let Err(error) = taking.await {
            self.give_up(error.downcast()?);
            self.progress.end_transaction();
        }
        self.inflater = Some(inflater);
        Ok(())
    }

    #[cold]
    fn give_up(&mut self, why: Malformed) {
        if self.stage == Stage::Within {
            report("event", &format!("near {}, {why}; every rule is swept", self.progress.position()));
            self.mapper.give_up_on_transaction();
        }
    }
}
