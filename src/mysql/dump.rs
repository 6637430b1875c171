//! Asks a server for its log from a position, and hands out the events as bytes.

use std::time::Duration;

use anyhow::{Context, Result, bail};
use mysql_common::packets::{ComBinlogDump, ComBinlogDumpGtid, GnoInterval, Sid, Tag};
use tokio::time::timeout;

use super::Db;
use super::db::PATIENCE;
use super::wire::{Wire, serialized};
use crate::model::gtid::{GtidSet, TaggedUuid};

pub const HEARTBEAT: Duration = Duration::from_millis(500);

#[derive(Clone, Copy)]
pub enum From<'a> {
    Offset(&'a str, u32),
    After(&'a GtidSet),
}

pub struct Dump(Wire);

impl Dump {
    pub async fn open(db: &Db, from: From<'_>) -> Result<Self> {
        timeout(PATIENCE, Self::request(db, from)).await.context("no answer to the replica's login")?
    }

    async fn request(db: &Db, from: From<'_>) -> Result<Self> {
        const COM_QUERY: char = '\x03';
        let mut wire = Wire::connect(db).await?;
        // 'NONE' says that we know of checksums, and spares the first, made-up event one.
        let mut setup = format!(
            "{COM_QUERY}SET @master_binlog_checksum = 'NONE', @source_binlog_checksum = 'NONE', @mariadb_slave_capability = 4, \
             @master_heartbeat_period = {0}, @source_heartbeat_period = {0}, net_write_timeout = 600",
            HEARTBEAT.as_nanos()
        );
        // Far above the ids that people choose, since the server ends an older connection with the same one.
        let server_id = fastrand::u32(1 << 31..);
        let request = match from {
            From::Offset(file, offset) => {
                serialized(&ComBinlogDump::new(server_id).with_filename(file.as_bytes()).with_pos(offset))
            }
            From::After(gtids) if db.server.is_mariadb => {
                setup += &format!(", @slave_connect_state = '{gtids}'");
                serialized(&ComBinlogDump::new(server_id).with_pos(4))
            }
            From::After(gtids) => serialized(&ComBinlogDumpGtid::new(server_id).with_pos(4).with_sids(sids(gtids)?)),
        };
        wire.command(setup.as_bytes()).await?;
        wire.receive().await?;
        wire.command(&request).await?;
        Ok(Self(wire))
    }

    /// The next event, if it has arrived.
    #[inline]
    pub fn next_event(&mut self) -> Result<Option<&[u8]>> {
        match self.0.next_packet()? {
            Some([0, event @ ..]) => Ok(Some(event)),
            Some(_) => bail!("it ended the stream"),
            None => Ok(None),
        }
    }

    /// Waits for more events, and says how many bytes came.
    pub async fn fill(&mut self, limit: Duration) -> Result<usize> {
        timeout(limit, self.0.fill())
            .await
            .with_context(|| format!("no event or heartbeat for {} s", limit.as_secs()))?
    }
}

fn sids(gtids: &GtidSet) -> Result<Vec<Sid<'static>>> {
    let sid = |((uuid, tag), ranges): (&TaggedUuid, &Vec<std::ops::Range<u64>>)| {
        let sid = Sid::new(*uuid)
            .with_intervals(ranges.iter().map(|range| GnoInterval::new(range.start, range.end)).collect());
        Ok(if let Some(tag) = tag { sid.with_tag(Tag::new(tag.to_string())?) } else { sid })
    };
    gtids.servers().map(sid).collect()
}
