//! Simulated time: it jumps to the next timer whenever every task waits.

use std::cell::{Cell, RefCell};
use std::collections::BTreeMap;
use std::pin::pin;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::task::{Context, Poll, Wake, Waker};

use tokio::sync::oneshot;

pub type Micros = u64;
pub const MS: Micros = 1000;

#[derive(Default)]
pub struct Clock {
    now: Cell<Micros>,
    /// Those of the same moment fire in the order in which they were set.
    timers: RefCell<BTreeMap<(Micros, u64), oneshot::Sender<()>>>,
    set: Cell<u64>,
}

struct Woken(AtomicBool);

impl Wake for Woken {
    fn wake(self: Arc<Self>) {
        self.0.store(true, Ordering::Relaxed);
    }
}

impl Clock {
    pub fn now(&self) -> Micros {
        self.now.get()
    }

    pub async fn until(&self, time: Micros) {
        let (fire, fired) = oneshot::channel();
        self.timers.borrow_mut().insert((time.max(self.now()), self.set.replace(self.set.get() + 1)), fire);
        fired.await.expect("the clock outlives its timers");
    }

    pub async fn sleep(&self, span: Micros) {
        self.until(self.now() + span).await;
    }

    /// Says whether the event came before the time.
    pub async fn before(&self, time: Micros, event: impl Future<Output = ()>) -> bool {
        tokio::select! {
            biased;
            () = event => true,
            () = self.until(time) => false,
        }
    }

    /// Runs the future to its end, and calls `between_steps` in each state that it passes through.
    pub fn run(&self, future: impl Future<Output = ()>, mut between_steps: impl FnMut()) {
        let (mut future, woken) = (pin!(future), Arc::new(Woken(true.into())));
        let waker = Waker::from(woken.clone());
        loop {
            if !woken.0.swap(false, Ordering::Relaxed) {
                between_steps();
                let ((time, _), fire) = self.timers.borrow_mut().pop_first().expect("some task waits for a timer");
                self.now.set(time);
                _ = fire.send(());
            } else if future.as_mut().poll(&mut Context::from_waker(&waker)) == Poll::Ready(()) {
                return;
            }
        }
    }
}
