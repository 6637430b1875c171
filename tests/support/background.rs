//! Load that runs beside a test.

use std::ops::RangeInclusive;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicU32, Ordering::Relaxed};
use std::thread::{self, JoinHandle};

use super::{Shop, query, wait_for};

/// Threads that each repeat a step until this is dropped. If a step panics, the test fails at that drop.
pub struct Background {
    stop: Arc<AtomicBool>,
    steps_done: Arc<AtomicU32>,
    threads: Vec<JoinHandle<()>>,
}

impl Background {
    /// Starts a thread for each of `steps`, and returns once they are under way.
    pub fn repeat(steps: impl IntoIterator<Item = impl FnMut() + Send + 'static>) -> Self {
        let mut background = Self { stop: Arc::default(), steps_done: Arc::default(), threads: Vec::new() };
        for mut step in steps {
            let stop = background.stop.clone();
            let steps_done = background.steps_done.clone();
            background.threads.push(thread::spawn(move || {
                while !stop.load(Relaxed) {
                    step();
                    steps_done.fetch_add(1, Relaxed);
                }
            }));
        }
        background.wait_for_steps(1);
        background
    }

    /// Starts `count` writers, which each keep restocking products picked at random from `ids`.
    pub fn writers(shop: &Shop, count: usize, ids: RangeInclusive<u32>) -> Self {
        let mut writers = Vec::new();
        for _ in 0..count {
            let mut connection = shop.connect();
            let ids = ids.clone();
            writers.push(move || {
                let id = fastrand::u32(ids.clone());
                query(&mut connection, &format!("UPDATE product SET stock = stock + 1 WHERE id = {id}"));
            });
        }
        Self::repeat(writers)
    }

    /// Waits until the threads have done this many further steps between them.
    pub fn wait_for_steps(&self, count: u32) {
        let goal = self.steps_done.load(Relaxed) + count;
        wait_for("the background to get on", || self.steps_done.load(Relaxed) >= goal);
    }
}

impl Drop for Background {
    fn drop(&mut self) {
        self.stop.store(true, Relaxed);
        let mut failed = false;
        for thread in self.threads.drain(..) {
            if thread.join().is_err() {
                failed = true;
            }
        }
        // A panic in a test that is already failing would abort the whole program.
        if !thread::panicking() {
            assert!(!failed, "a background thread failed");
        }
    }
}
