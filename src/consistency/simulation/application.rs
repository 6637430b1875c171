//! Readers that fill the cache and writers that change rows. No writer clears a key itself.

use futures_util::future::join_all;

use super::clock::{MS, Micros};
use super::setup::WINDOW;
use super::world::{Change, KEYS, Row, Value, World};

#[derive(Clone, Copy)]
pub enum Load {
    /// Several readers that stall at random, and changes in bursts.
    Mixed,
    /// One change to a key that is read again as soon as it is missing.
    HotKey,
    /// The same, and one reader that has the old row and stores it late.
    HotKeyAndStraggler,
}

impl Load {
    /// Ends after the last change.
    pub async fn write(self, world: &World) {
        world.clock.sleep(100 * MS).await;
        if matches!(self, Self::Mixed) {
            for _ in 0..=world.below(8) {
                world.clock.sleep(world.span(3 * WINDOW)).await;
                change(world, world.below(KEYS.len() as u64) as usize);
            }
            return;
        }
        let old = world.row_at(0, 0);
        world.misses.set(0);
        append(world, Change { key: 0, row: Some(Row { price: 1, note: None }), logs_rows: true });
        if matches!(self, Self::HotKeyAndStraggler) {
            world.clock.sleep(world.span(world.setup.longest_stall)).await;
            world.set(0, Some(Value::Row(old)));
        }
    }

    /// Never ends.
    pub async fn read(self, world: &World) {
        if matches!(self, Self::Mixed) {
            join_all((0..2 * KEYS.len()).map(|nth| read_at_random(world, nth % KEYS.len()))).await;
        }
        loop {
            fetch(world, 0, 1).await;
            if world.get(0).is_some() {
                world.clock.before(world.clock.now() + 200 * MS, world.emptied.notified()).await;
            }
        }
    }
}

fn change(world: &World, key: usize) {
    let (old, price) = (world.row_at(world.head(), key), world.below(3) as u8);
    let row = match old {
        Some(_) if world.one_in(8) => None,
        Some(old) if world.one_in(2) => Some(Row { note: old.note.xor(Some(price)), ..old }),
        _ => Some(Row { price, note: old.and_then(|old| old.note) }),
    };
    append(world, Change { key, row, logs_rows: !world.setup.statements || world.one_in(2) });
}

fn append(world: &World, change: Change) {
    world.log.borrow_mut().push(change);
    world.note(format_args!("change {} is logged: {change:?}", world.head()));
    world.logged.notify_waiters();
}

/// Most reads come just after a change or a delete, since the others can't race with anything.
async fn read_at_random(world: &World, key: usize) {
    loop {
        let roused = async {
            tokio::select! {
                biased;
                () = world.logged.notified() => {}
                () = world.emptied.notified() => {}
            }
        };
        world.clock.before(world.clock.now() + world.below(WINDOW), roused).await;
        world.clock.sleep(world.span(100 * MS)).await;
        if world.one_in(8) {
            world.set(key, None);
        }
        fetch(world, key, world.setup.longest_stall).await;
    }
}

async fn fetch(world: &World, key: usize, longest_stall: Micros) {
    if let Some(found) = world.call(|| world.get(key)).await {
        if world.setup.renews && matches!(found, Value::Row(_)) {
            world.call(|| world.get(key).inspect(|&value| world.set(key, Some(value)))).await;
        }
        return;
    }
    let lease = world.setup.leases.then(|| Value::Lease(world.below(u64::MAX)));
    if lease.is_some() && !world.call(|| world.get(key).is_none().then(|| world.set(key, lease)).is_some()).await {
        return;
    }
    world.misses.set(world.misses.get() + 1);
    let server = world.below(world.visible.len() as u64) as usize;
    let row = world.call(|| world.select(server, key)).await;
    if world.one_in(2) {
        world.clock.sleep(world.span(longest_stall)).await;
    }
    world.call(|| (lease.is_none() || world.get(key) == lease).then(|| world.set(key, Some(Value::Row(row))))).await;
}
