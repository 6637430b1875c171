//! Saves the checkpoint twice a second while it moves: in Redis, behind the writes that it covers, and in the file.

use std::cell::RefCell;
use std::collections::VecDeque;

use anyhow::Result;
use tokio::sync::Mutex;
use tokio::time::sleep;

use super::{Daemon, TICK};
use crate::consistency::checkpoint::{Checkpoint, Undoable};
use crate::model::Position;
use crate::pipeline::Pipeline;
use crate::redis::marker;
use crate::telemetry::unix_time;

pub struct CheckpointSaver<'a> {
    daemon: &'a Daemon,
    pipeline: &'a Pipeline,
    current: RefCell<Checkpoint>,
    /// Places that the reader has lately been at, each with the time up to which the log had been read there.
    recent: RefCell<VecDeque<(f64, Position)>>,
    marker: Mutex<marker::Writer<'a>>,
    /// The `saved` of the checkpoint in the file.
    in_file: Mutex<Option<u64>>,
}

impl<'a> CheckpointSaver<'a> {
    pub fn new(daemon: &'a Daemon, pipeline: &'a Pipeline, first: Checkpoint, superseded: Vec<String>) -> Self {
        daemon.checkpoint.replace(Some(first.clone()));
        Self {
            daemon,
            pipeline,
            current: first.into(),
            recent: RefCell::default(),
            marker: marker::Writer::new(&pipeline.actions.cache, superseded).into(),
            in_file: Mutex::default(),
        }
    }

    /// A commit is on the disk once the server is seen to have lived on for long enough after it.
    fn note_durable(&self, undoable: &mut Undoable, resume: &Position) {
        let watermarks = &self.pipeline.watermarks;
        let undo_time = self.pipeline.actions.source.db.server.undo_time().unwrap_or_default().as_secs_f64();
        let mut recent = self.recent.borrow_mut();
        if let Some(now) = watermarks.reading().1 {
            if recent.back().is_none_or(|(time, _)| *time < now) {
                recent.push_back((now, watermarks.head()));
            }
            while let Some((time, position)) = recent.front()
                && time + undo_time <= now
            {
                undoable.from = position.clone();
                recent.pop_front();
            }
        }
        if !resume.includes(&undoable.from) {
            undoable.from = resume.clone();
        }
    }

    fn note_debts(&self, checkpoint: &mut Checkpoint) {
        let actions = &self.pipeline.actions;
        for rule in &actions.plan.rules {
            let record = checkpoint.rules.entry(rule.fingerprint.clone()).or_default();
            record.owed = self.pipeline.watermarks.owed(rule.index);
            record.claims = actions.names_in_claims(rule).unwrap_or_default();
        }
    }

    fn note_seen(&self, checkpoint: &mut Checkpoint) {
        let head = self.pipeline.watermarks.head();
        if head.server == checkpoint.seen.server
            && head.point() >= checkpoint.seen.point()
            && head.includes(&checkpoint.seen)
        {
            checkpoint.seen = head;
        }
    }

    fn update(&self) -> Checkpoint {
        let mut current = self.current.borrow_mut();
        let catalog = self.pipeline.actions.source.catalog.borrow();
        let mut new = Checkpoint { resume: self.pipeline.watermarks.checkpoint(), ..current.clone() };
        if new.resume != current.resume {
            new.schema_was_ahead = new.resume.point() < catalog.read_at();
        }
        if let Some(undoable) = &mut new.undoable {
            self.note_durable(undoable, &new.resume);
        }
        new.evictions = self.pipeline.mended_evictions.get();
        new.set_keys(catalog.known_keys());
        self.pipeline.watermarks.settle_debts();
        self.note_debts(&mut new);
        self.note_seen(&mut new);
        if new != *current {
            new.saved = (current.saved + 1).max((unix_time() * 1000.0) as u64);
            *current = new.clone();
            self.daemon.checkpoint.replace(Some(new.clone()));
        }
        new
    }

    async fn save_marker(&self) -> Result<()> {
        // A marker that is written again must not say that a mirror is whole, so a loss is noted first.
        self.check_marker().await?;
        let mut marker = self.marker.lock().await;
        marker.save(&self.update()).await
    }

    /// Fails if Redis has gone back in time, and has the mirrors filled if it was emptied.
    pub async fn check_marker(&self) -> Result<()> {
        let field = self.current.borrow().field();
        if self.marker.lock().await.find_losses(&field).await? {
            self.pipeline.refill_mirrors();
        }
        Ok(())
    }

    async fn save_file(&self) {
        let (mut in_file, checkpoint) = (self.in_file.lock().await, self.current.borrow().clone());
        if self.daemon.save_file(&checkpoint, *in_file != Some(checkpoint.saved)).await {
            *in_file = Some(checkpoint.saved);
        }
    }

    pub async fn save(&self) -> Result<()> {
        self.save_marker().await?;
        self.save_file().await;
        Ok(())
    }

    /// Saves until `finishing` has ended, and once more. A slow disk doesn't hold up the marker.
    pub async fn run(&self, finishing: impl Future<Output = ()>) -> Result<()> {
        let actions = &self.pipeline.actions;
        let writes_values = actions.plan.rules.iter().any(|rule| rule.effect.writes_values());
        let marking = async {
            let mut finishing = std::pin::pin!(finishing);
            loop {
                tokio::select! {
                    () = &mut finishing => break,
                    // Redis also reports the flush of another database, so only the marker can tell.
                    () = self.pipeline.flushed.notified() => {}
                    () = sleep(TICK) => {}
                }
                self.save_marker().await?;
                self.daemon.board.observe();
                for node in actions.cache.primaries.iter().filter(|_| writes_values) {
                    node.read_clock().await?;
                }
            }
            self.save().await
        };
        let filing = async {
            loop {
                sleep(TICK).await;
                self.save_file().await;
            }
        };
        tokio::select! {
            ended = marking => ended,
            never = filing => never,
        }
    }
}

impl Drop for CheckpointSaver<'_> {
    /// The next session must know all that this one saw. The position stays: the work that held it is being dropped.
    fn drop(&mut self) {
        let Some(checkpoint) = &mut *self.daemon.checkpoint.borrow_mut() else { return };
        self.note_seen(checkpoint);
        self.note_debts(checkpoint);
    }
}
