//! Follows offsets, GTIDs and transactions through a stream. The position that it gives is always between two
//! transactions, and can always be asked of the server.

use std::rc::Rc;

use super::event::{Header, TransactionStart, fingerprint};
use crate::model::gtid::{Gtid, GtidSet, GtidSource};
use crate::model::{Anchor, Point, Position, ReadCommits};

pub struct Progress {
    server: Rc<str>,
    file: Rc<str>,
    at: Point,
    /// The last place between two transactions. Its `gtids` are only those from before the reader began.
    boundary: Position,
    boundary_point: Point,
    /// GTIDs that are known to lie before a point, for a reader that began without any.
    adoptable: Option<(Point, GtidSet)>,
    /// What has been read since the reader began. Its `gtids` lack the open transaction.
    read: ReadCommits,
    open: Option<OpenTransaction>,
}

struct OpenTransaction {
    gtid: Option<Gtid>,
    begun: bool,
}

impl Progress {
    pub fn new(server: Rc<str>, from: Position) -> Self {
        let boundary_point = if from.server == server { from.point() } else { Point::default() };
        Self {
            server,
            file: Rc::default(),
            at: Point::default(),
            boundary: from,
            boundary_point,
            adoptable: None,
            read: ReadCommits::default(),
            open: None,
        }
    }

    /// A position without GTIDs takes them from the end of the log, once it gets there.
    pub fn expect(&mut self, end: &Position) {
        self.adoptable = match (&self.boundary.gtids, &end.gtids) {
            (None, Some(gtids)) => Some((end.point(), gtids.clone())),
            _ => None,
        };
    }

    /// The place after the last event.
    pub fn at(&self) -> Point {
        self.at
    }

    pub fn in_transaction(&self) -> bool {
        self.open.is_some()
    }

    /// Whether the transaction needs a COMMIT, rather than ending with its one statement.
    pub fn has_begun(&self) -> bool {
        self.open.as_ref().is_some_and(|open| open.begun)
    }

    pub fn position(&self) -> Position {
        let mut position = self.boundary.clone();
        if let Some(gtids) = &mut position.gtids {
            gtids.extend(&self.read.gtids);
        }
        position
    }

    pub fn has_read(&self, gtids: &GtidSet) -> bool {
        self.read.gtids.contains(gtids)
    }

    /// Returns the commits that have been read, counting the transaction that is still open.
    pub fn read_commits(&self) -> ReadCommits {
        let mut read = self.read.clone();
        if let Some(open) = &self.open {
            read.point = self.at;
            if let Some(gtid) = &open.gtid {
                read.gtids.add(gtid.clone());
            }
        }
        read
    }

    /// Forgets the half-read transaction, before a new connection sends it again.
    pub fn rewind(&mut self) {
        if self.open.take().is_some_and(|open| is_anonymous(&open.gtid)) {
            self.read.anonymous -= 1;
        }
    }

    /// Moves `at` behind an event, whose header holds only the low 32 bits of that offset.
    #[inline]
    pub fn advance(&mut self, header: &Header) {
        const WRAP: u64 = 1 << u32::BITS;
        if header.end != 0 {
            let offset = self.at.offset & !u64::from(u32::MAX) | u64::from(header.end);
            // Offsets wrap at 4 GB, and a transaction can take a file past that.
            let wrapped = offset < self.at.offset.saturating_sub(WRAP / 2) && header.is_in_file();
            self.at.offset = if wrapped { offset.saturating_add(WRAP) } else { offset.max(self.at.offset) };
        } else if self.open.is_some() {
            // MariaDB 11.4 and later give no offsets inside a transaction.
            self.at.offset = self.at.offset.saturating_add(header.size.into());
        }
    }

    pub fn rotate(&mut self, file: &[u8], offset: u64) {
        // A transaction that a crash cut off has no end, and was rolled back.
        self.rewind();
        self.file = String::from_utf8_lossy(file).into();
        self.at = Point::new(&self.file, offset);
    }

    pub fn is_in(&self, file: &[u8]) -> bool {
        self.file.as_bytes() == file
    }

    #[inline]
    pub fn start(&mut self, start: TransactionStart) {
        self.end_transaction();
        self.read.anonymous += u64::from(is_anonymous(&start.gtid));
        if start.gtid.is_none() {
            self.boundary.gtids = None;
            self.adoptable.take_if(|(point, _)| *point <= self.at);
        }
        self.open = Some(OpenTransaction { gtid: start.gtid, begun: start.begins });
    }

    #[inline]
    pub fn begin(&mut self) {
        match &mut self.open {
            Some(open) => open.begun = true,
            None => self.start(TransactionStart { begins: true, ..TransactionStart::default() }),
        }
    }

    #[inline]
    pub fn end_transaction(&mut self) {
        if let Some(open) = self.open.take() {
            self.read.point = self.at;
            if let Some(gtid) = open.gtid {
                self.read.gtids.add(gtid);
            }
        }
    }

    /// Moves the position behind this event, unless a transaction is open.
    #[inline]
    pub fn settle(&mut self, header: &Header, raw: &[u8]) {
        if self.open.is_some() || self.at <= self.boundary_point {
            return;
        }
        // No server can be asked for an offset past 4 GB. The next file begins soon after.
        let Ok(offset) = u32::try_from(self.at.offset) else { return };
        if self.boundary_point.file != self.at.file {
            self.boundary.server = self.server.clone();
            self.boundary.file = self.file.clone();
            self.boundary.anchor = None;
        }
        if header.is_in_file() && header.end == offset {
            self.boundary.anchor =
                Some(Anchor { offset: offset.saturating_sub(header.size), fingerprint: fingerprint(raw) });
        }
        self.boundary.offset = self.at.offset;
        self.boundary_point = self.at;
        if let Some((_, gtids)) = self.adoptable.take_if(|(point, _)| *point <= self.at) {
            self.boundary.gtids = Some(gtids);
        }
    }
}

fn is_anonymous(gtid: &Option<Gtid>) -> bool {
    !matches!(gtid, Some(Gtid { origin: GtidSource::Server { .. }, .. }))
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::mysql::binlog::codes::event_type::XID_EVENT;
    use crate::mysql::binlog::event::tests::raw_event;

    fn reader() -> Progress {
        let from = Position { server: "a".into(), file: "log.000007".into(), offset: 200, ..Position::default() };
        let mut progress = Progress::new("a".into(), from);
        progress.rotate(b"log.000007", 200);
        progress
    }

    fn pass(progress: &mut Progress, end: u64, commit: bool) {
        let raw = raw_event(XID_EVENT, end as u32, &[0; 12]);
        let header = Header::read(&raw).unwrap();
        progress.advance(&header);
        if commit {
            progress.end_transaction();
        }
        progress.settle(&header, &raw);
    }

    #[test]
    fn the_position_moves_only_between_transactions() {
        let mut progress = reader();
        progress.begin();
        pass(&mut progress, 300, false);
        pass(&mut progress, 0, false);
        assert_eq!((progress.position().offset, progress.read_commits().point.offset), (200, 331));
        pass(&mut progress, 400, true);
        assert_eq!((progress.position().offset, progress.position().anchor.unwrap().offset), (400, 369));
    }

    #[test]
    fn a_file_over_4_gb_is_followed_but_not_resumed_from() {
        let mut progress = reader();
        progress.begin();
        for gigabytes in 1..=9 {
            pass(&mut progress, (gigabytes << 30) + 5, gigabytes == 9);
        }
        assert_eq!((progress.at().offset, progress.position().to_string()), ((9 << 30) + 5, "log.000007:200".into()));
        progress.rotate(b"log.000008", 4);
        pass(&mut progress, 126, false);
        assert_eq!(progress.position().to_string(), "log.000008:126");
    }

    #[test]
    fn an_absurd_offset_in_a_rotation_doesnt_overflow() {
        for end in [0, 1, u32::MAX] {
            let mut progress = reader();
            progress.rotate(b"log.000008", u64::MAX);
            progress.begin();
            pass(&mut progress, end.into(), true);
            assert_eq!((progress.at().offset, progress.position().offset), (u64::MAX, 200));
        }
    }

    #[test]
    fn a_transaction_that_is_sent_again_counts_once() {
        let mut progress = reader();
        progress.begin();
        progress.rewind();
        progress.begin();
        assert_eq!(progress.read_commits().anonymous, 1);
    }
}
