//! The part of `pipeline::lane` that affects order: what piles up is merged, and taken all at once.

use std::cell::RefCell;

use tokio::sync::Notify;

use crate::consistency::ticket::Ticket;

#[derive(Default)]
pub struct WorkQueue {
    queued: RefCell<Option<(Vec<usize>, Ticket)>>,
    changed: Notify,
}

impl WorkQueue {
    pub fn push(&self, keys: Vec<usize>, ticket: &Ticket) {
        let mut queued = self.queued.borrow_mut();
        let (all, merged) = queued.get_or_insert_with(|| (Vec::new(), ticket.clone()));
        all.extend(keys);
        merged.merge(ticket);
        self.changed.notify_waiters();
    }

    pub async fn take(&self) -> (Vec<usize>, Ticket) {
        loop {
            if let Some(queued) = self.queued.take() {
                return queued;
            }
            self.changed.notified().await;
        }
    }
}
