//! Holds the work of an XA transaction back until it commits. Its rows are logged when it is prepared, and nobody can
//! see them before the commit, which may come much later.

use crate::rules::{Plan, Work};

/// Past this, prepared transactions keep sweeps instead of keys.
const MOST_BYTES: usize = 8 << 20;

pub struct XaTransactions {
    /// The work of the XA transaction whose rows are being read.
    open: Option<Work>,
    prepared: Vec<(String, Work)>,
    prepared_bytes: usize,
    /// Those that were open where reading began. A checkpoint got there only after their commits were dealt with.
    settled: Vec<String>,
    finished: Vec<String>,
}

impl XaTransactions {
    pub fn new(settled: Vec<String>) -> Self {
        Self { open: None, prepared: Vec::new(), prepared_bytes: 0, settled, finished: Vec::new() }
    }

    pub fn start(&mut self) {
        self.open = Some(Work::default());
    }

    #[inline]
    pub fn open_work(&mut self) -> Option<&mut Work> {
        self.open.as_mut()
    }

    pub fn limit_memory(&mut self, plan: &Plan) {
        if let Some(work) = &mut self.open
            && work.size() + self.prepared_bytes > MOST_BYTES
        {
            work.collapse(plan);
        }
    }

    /// A transaction that was cut off comes again, or never commits.
    #[inline]
    pub fn drop_open(&mut self) {
        self.open = None;
    }

    /// For a transaction that commits without having been prepared.
    #[inline]
    pub fn commit_open(&mut self, committed: &mut Work) {
        if let Some(work) = self.open.take() {
            committed.append(&work);
        }
    }

    pub fn prepare(&mut self, xid: &str) {
        if let Some(work) = self.open.take() {
            self.prepared_bytes += work.size();
            self.prepared.push((xid.into(), work));
        }
    }

    /// Gives the work that a commit calls for, or `None` if the transaction's rows were never seen.
    pub fn finish(&mut self, xid: &str) -> Option<Work> {
        self.open = None;
        self.finished.push(xid.into());
        if let Some(index) = self.prepared.iter().position(|(prepared, _)| prepared == xid) {
            let (_, work) = self.prepared.remove(index);
            self.prepared_bytes -= work.size();
            return Some(work);
        }
        let index = self.settled.iter().position(|settled| settled == xid)?;
        self.settled.remove(index);
        Some(Work::default())
    }

    pub fn unfinished(&self) -> Vec<String> {
        self.settled.iter().chain(self.prepared.iter().map(|(xid, _)| xid)).cloned().collect()
    }

    /// Those that have ended since the last call.
    pub fn take_finished(&mut self) -> Vec<String> {
        std::mem::take(&mut self.finished)
    }
}
