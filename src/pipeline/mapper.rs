//! Turns table maps and rows into work, and keeps an XA transaction's work back until it commits.

use std::cell::RefCell;
use std::rc::Rc;

use foldhash::HashMap;

use crate::model::error::Malformed;
use crate::model::{Position, TableName};
use crate::mysql::binlog::decoder::{RowBuffers, TableDecoder};
use crate::mysql::binlog::rows::Rows;
use crate::mysql::binlog::table_map::{Stored, TableMap};
use crate::rules::changes::{Binding, RuleCounts};
use crate::rules::{Catalog, Conventions, Plan, Reason, Sweeps, TargetId, Work};

/// Servers hand out new table ids for ever.
const MOST_TABLE_IDS: usize = 20_000;
/// Past this, prepared transactions keep sweeps instead of keys.
const MOST_XA_BYTES: usize = 8 << 20;

enum Mapped {
    Unwatched,
    Bound(TableDecoder, Binding),
    /// The schema doesn't describe these rows.
    Doubtful(Vec<TargetId>),
}

pub struct Mapper {
    pub catalog: Rc<RefCell<Catalog>>,
    plan: Rc<Plan>,
    tables: HashMap<u64, (Box<[u8]>, Mapped)>,
    /// Logged layouts that reading the schema again has not explained.
    explained: HashMap<TableName, Vec<Stored>>,
    buffers: RowBuffers,
    tally: RuleCounts,
    /// Whether rows count in the metrics.
    pub counts: bool,
    pub work: Work,
    preparing: Option<Work>,
    prepared: Vec<(String, Work)>,
    /// Those that have ended since the last batch.
    pub finished_xa: Vec<String>,
    /// XA transactions whose commits were dealt with before the reader began.
    settled: Vec<String>,
}

impl Mapper {
    pub fn new(catalog: Rc<RefCell<Catalog>>, from: &Position) -> Self {
        let plan = catalog.borrow().plan.clone();
        Self {
            catalog,
            tally: RuleCounts::new(&plan),
            plan,
            tables: HashMap::default(),
            explained: HashMap::default(),
            buffers: RowBuffers::default(),
            counts: false,
            work: Work::default(),
            preparing: None,
            prepared: Vec::new(),
            finished_xa: Vec::new(),
            settled: from.open_xa.clone(),
        }
    }

    /// For a new file, which may come from another run of the server, and for a changed schema.
    pub fn forget_tables(&mut self) {
        self.tables.clear();
    }

    #[inline]
    pub fn begin_transaction(&mut self) {
        // An XA transaction that was cut off comes again, or never commits.
        self.preparing = None;
        if self.tables.len() > MOST_TABLE_IDS {
            self.forget_tables();
        }
    }

    #[inline]
    pub fn knows(&self, id: u64, body: &[u8]) -> bool {
        self.tables.get(&id).is_some_and(|(known, _)| **known == *body)
    }

    /// Takes in a table map, or names the table whose schema must be read first. `reread` says that it just was.
    pub fn map_table(&mut self, id: u64, body: &[u8], reread: bool) -> Result<Option<TableName>, Malformed> {
        self.tables.remove(&id);
        let (map, mut catalog) = (TableMap::read(body)?, self.catalog.borrow_mut());
        let name =
            catalog.normal(TableName::new(&String::from_utf8_lossy(map.database), &String::from_utf8_lossy(map.table)));
        let mut mapped = Mapped::Unwatched;
        if catalog.is_tracked(&name) {
            let logged = map.columns()?;
            let Conventions { zone, is_mariadb, .. } = catalog.server.clone();
            let entry = catalog.entry_mut(&name);
            let table = entry.as_ref().and_then(|entry| entry.relation.table().cloned());
            let layout =
                table.as_ref().and_then(|table| TableDecoder::new(table.clone(), &logged, zone.clone(), is_mariadb));
            let is_exact = layout.is_some() && table.as_ref().is_some_and(|table| table.columns.len() == logged.len());
            match entry {
                Some(entry)
                    if reread || (!entry.unsure && (is_exact || self.explained.get(&name) == Some(&logged))) =>
                {
                    entry.used = true
                }
                _ => return Ok(Some(name)),
            }
            mapped = match table.zip(layout) {
                Some((table, layout)) => {
                    Binding::new(&catalog, table).map_or(Mapped::Unwatched, |binding| Mapped::Bound(layout, binding))
                }
                None => {
                    let rules = [catalog.rules_concerned(&name), catalog.rules_below(&name)].concat();
                    Mapped::Doubtful(rules.iter().flat_map(|rule| rule.targets.clone()).collect())
                }
            };
            self.explained.extend((!is_exact).then_some((name, logged)));
        }
        self.tables.insert(id, (body.into(), mapped));
        Ok(None)
    }

    #[inline]
    pub fn map_rows<'a>(&'a mut self, rows: Rows<'a>) -> Result<(), Malformed> {
        let work = self.preparing.as_mut().unwrap_or(&mut self.work);
        let (decoder, binding) = match self.tables.get(&rows.table_id) {
            Some((_, Mapped::Bound(decoder, binding))) => (decoder, binding),
            Some((_, Mapped::Doubtful(targets))) => {
                work.sweeps.add_all(targets.iter().copied(), Reason::Schema);
                return Ok(());
            }
            Some(_) => return Ok(()),
            // A statement can end with an empty event for no table.
            None if rows.data.is_empty() => return Ok(()),
            None => return Err(Malformed("rows come without their table map")),
        };
        let walked = decoder
            .for_each_row(rows, &mut self.buffers, |row| binding.map_row(&self.plan, row, work, &mut self.tally));
        for (rule, count) in self.tally.drain() {
            if self.counts {
                self.plan.rules[rule].metrics.rows.inc_by(count.rows);
                self.plan.rules[rule].metrics.keys.inc_by(count.keys);
            }
        }
        if let Some(work) = &mut self.preparing
            && work.size() + self.prepared.iter().map(|(_, work)| work.size()).sum::<usize>() > MOST_XA_BYTES
        {
            work.collapse(&self.plan);
        }
        walked
    }

    pub fn sweeps(&mut self) -> &mut Sweeps {
        &mut self.preparing.as_mut().unwrap_or(&mut self.work).sweeps
    }

    pub fn sweep_everything(&mut self, reason: Reason) {
        let targets = self.plan.all_targets();
        self.sweeps().add_all(targets, reason);
    }

    /// For an event that can't be read, and so may have been the one that ends an XA transaction.
    pub fn give_up_on_transaction(&mut self) {
        self.preparing = None;
        self.sweep_everything(Reason::UnknownEvent);
    }

    pub fn xa_start(&mut self) {
        self.preparing = Some(Work::default());
    }

    pub fn xa_prepare(&mut self, xid: String) {
        self.prepared.extend(self.preparing.take().map(|work| (xid, work)));
    }

    /// For a transaction that commits without having been prepared.
    #[inline]
    pub fn commit(&mut self) {
        if let Some(work) = self.preparing.take() {
            self.work.append(&work);
        }
    }

    pub fn xa_finish(&mut self, xid: &str, commits: bool) {
        self.preparing = None;
        self.finished_xa.push(xid.into());
        if let Some(nth) = self.prepared.iter().position(|(prepared, _)| prepared == xid) {
            let (_, work) = self.prepared.remove(nth);
            if commits {
                self.work.append(&work);
            }
        } else if let Some(nth) = self.settled.iter().position(|settled| settled == xid) {
            self.settled.remove(nth);
        } else if commits {
            // Its rows were logged before the reader began.
            self.sweep_everything(Reason::PartialRow);
        }
    }

    pub fn open_xa(&self) -> Vec<String> {
        self.settled.iter().chain(self.prepared.iter().map(|(xid, _)| xid)).cloned().collect()
    }
}
