//! A queue for one kind of slower work. What piles up in it is merged, and taken all at once.

use std::cell::RefCell;

use tokio::sync::Notify;

use crate::consistency::ticket::Ticket;
use crate::rules::{Plan, Sweeps, Work};

const MOST_BYTES: usize = 1 << 20;

#[derive(Default)]
pub struct WorkQueue {
    queued: RefCell<Option<(Work, Ticket)>>,
    changed: Notify,
}

impl WorkQueue {
    pub fn push(&self, work: Work, ticket: &Ticket) {
        if !work.is_empty() {
            self.push_stretch(work, ticket);
        }
    }

    /// Queues the ticket even with no work.
    pub fn push_stretch(&self, work: Work, ticket: &Ticket) {
        match &mut *self.queued.borrow_mut() {
            Some((queued, merged)) => {
                queued.append(&work);
                merged.merge(ticket);
            }
            empty => *empty = Some((work, ticket.clone())),
        }
        self.changed.notify_waiters();
    }

    /// Waits for room, which is what slows the reader down.
    pub async fn send(&self, work: Work, ticket: &Ticket) {
        while !work.is_empty() && self.queued.borrow().as_ref().is_some_and(|(queued, _)| queued.size() > MOST_BYTES) {
            self.changed.notified().await;
        }
        self.push(work, ticket);
    }

    pub fn is_empty(&self) -> bool {
        self.queued.borrow().is_none()
    }

    pub fn sweeps(&self) -> Sweeps {
        self.queued.borrow().as_ref().map(|(queued, _)| queued.sweeps.clone()).unwrap_or_default()
    }

    /// For a queue whose senders can't wait: past a limit, its keys are traded for sweeps.
    pub fn cap(&self, plan: &Plan) {
        if let Some((queued, _)) = &mut *self.queued.borrow_mut() {
            queued.cap(plan);
        }
    }

    pub async fn take(&self) -> (Work, Ticket) {
        loop {
            if let Some(queued) = self.queued.take() {
                self.changed.notify_waiters();
                return queued;
            }
            self.changed.notified().await;
        }
    }
}

/// The work that waits for each of the slower stages.
#[derive(Default)]
pub struct Queues {
    pub refreshes: WorkQueue,
    pub lookups: WorkQueue,
    /// Sweeps and patterns.
    pub scans: WorkQueue,
    /// The mirrors that are to be filled from their tables.
    pub fills: WorkQueue,
    /// The stretch of the log that is to be cleared again, which is given by the queued ticket.
    pub second_passes: WorkQueue,
}
