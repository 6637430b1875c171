//! The tables behind the ids that rows events carry.

use anyhow::Result;
use foldhash::HashMap;

use crate::model::error::Malformed;
use crate::model::{Table, TableName};
use crate::mysql::Db;
use crate::mysql::binlog::decoder::{RowBuffers, TableDecoder, layout};
use crate::mysql::binlog::rows::Rows;
use crate::mysql::binlog::table_map::{Stored, TableMap};
use crate::pipeline::ends::{LogEvent, LogSink};

/// Servers hand out new table ids for ever.
const MOST_TABLE_IDS: usize = 20_000;

enum Mapped<B> {
    Unwatched,
    Bound(TableDecoder, B),
    /// The schema doesn't describe these rows.
    Unreadable(TableName),
}

/// `B` is what the sink wants back with each row of a table.
pub struct MappedTables<B> {
    /// Each with the body of its table map, which the server repeats before every statement.
    by_id: HashMap<u64, (Box<[u8]>, Mapped<B>)>,
    /// Logged layouts that still differed from the schema after it was read again, as hidden columns make them.
    unexplained: HashMap<TableName, Vec<Stored>>,
    buffers: RowBuffers,
}

impl<B> MappedTables<B> {
    pub fn new() -> Self {
        Self { by_id: HashMap::default(), unexplained: HashMap::default(), buffers: RowBuffers::default() }
    }

    /// For a new file, which may come from another run of the server, and for a changed schema.
    pub fn forget(&mut self) {
        self.by_id.clear();
    }

    /// For the start of a transaction, where no id is in use.
    #[inline]
    pub fn limit(&mut self) {
        if self.by_id.len() > MOST_TABLE_IDS {
            self.forget();
        }
    }

    #[inline]
    pub fn knows(&self, id: u64, body: &[u8]) -> bool {
        self.by_id.get(&id).is_some_and(|(known, _)| **known == *body)
    }

    /// Takes in a table map.
    pub async fn add(&mut self, db: &Db, sink: &mut impl LogSink<Binding = B>, id: u64, body: &[u8]) -> Result<()> {
        self.by_id.remove(&id);
        let map = TableMap::read(body)?;
        let name = TableName::new(&String::from_utf8_lossy(map.database), &String::from_utf8_lossy(map.table));
        let mapped =
            if sink.is_tracked(&name) { self.bind(db, sink, name, map.columns()?).await? } else { Mapped::Unwatched };
        self.by_id.insert(id, (body.into(), mapped));
        Ok(())
    }

    async fn bind(
        &mut self,
        db: &Db,
        sink: &mut impl LogSink<Binding = B>,
        name: TableName,
        logged: Vec<Stored>,
    ) -> Result<Mapped<B>> {
        let is_exact = |table: Option<&Table>| {
            table.is_some_and(|table| table.columns.len() == logged.len() && layout(table, &logged).is_some())
        };
        let was_read_again = self.unexplained.get(&name) == Some(&logged);
        let table = sink.table(&name, |table| was_read_again || is_exact(table)).await?;
        if !is_exact(table.as_deref()) {
            self.unexplained.insert(name.clone(), logged.clone());
        }
        let Some(table) = table else { return Ok(Mapped::Unreadable(name)) };
        let Some(decoder) = TableDecoder::new(table.clone(), &logged, db.zone().await?, db.server.is_mariadb) else {
            return Ok(Mapped::Unreadable(name));
        };
        Ok(sink.bind(&table).map_or(Mapped::Unwatched, |binding| Mapped::Bound(decoder, binding)))
    }

    /// Tells the sink of each row of an event.
    #[inline]
    pub fn read_rows(&mut self, rows: Rows<'_>, sink: &mut impl LogSink<Binding = B>) -> Result<(), Malformed> {
        match self.by_id.get(&rows.table_id) {
            Some((_, Mapped::Bound(decoder, binding))) => {
                decoder.for_each_row(rows, &mut self.buffers, |row| sink.row(binding, row))?;
            }
            Some((_, Mapped::Unreadable(table))) => sink.event(LogEvent::UnreadableRows { table }),
            Some((_, Mapped::Unwatched)) => {}
            // A statement can end with an empty event for no table.
            None if rows.data.is_empty() => {}
            None => return Err(Malformed("rows come without their table map")),
        }
        Ok(())
    }
}
