//! Clients take turns at the collector, and it rests between them.
//!
//! A reading interrupts every CPU and scans the task table. However many requests come, they
//! keep the daemon busy for only part of its time, and those that wait together share a reading.

use std::cell::{RefCell, RefMut};
use std::time::{Duration, Instant};

use anyhow::Result;
use tokio::sync::Mutex;

use super::hub::Hub;

const REST_PER_WORK: u32 = 4;
const SHORTEST_REST: Duration = Duration::from_millis(5);
const LONGEST_REST: Duration = Duration::from_millis(250);

pub struct Turns {
    hub: RefCell<Hub>,
    /// When the rest ends. The lock is fair, which makes it the queue.
    rested_at: Mutex<Instant>,
}

impl Turns {
    pub fn new(hub: Hub) -> Self {
        Self {
            hub: RefCell::new(hub),
            rested_at: Mutex::new(Instant::now()),
        }
    }

    /// Out of turn, for the daemon's own use. Never held across an await.
    pub fn hub(&self) -> RefMut<'_, Hub> {
        self.hub.borrow_mut()
    }

    pub async fn take<T>(&self, work: impl FnOnce(&mut Hub) -> T) -> T {
        self.after_rest(&mut *self.rested_at.lock().await, work)
            .await
    }

    /// Runs `work` after a reading that began no earlier than this call.
    pub async fn after_reading<T>(&self, work: impl FnOnce(&mut Hub) -> T) -> Result<T> {
        let asked_at = Instant::now();
        let mut rested_at = self.rested_at.lock().await;
        if self.hub().refreshed_at() > asked_at {
            return Ok(work(&mut self.hub()));
        }
        let work = |hub: &mut Hub| hub.refresh().map(|()| work(hub));
        self.after_rest(&mut rested_at, work).await
    }

    async fn after_rest<T>(&self, rested_at: &mut Instant, work: impl FnOnce(&mut Hub) -> T) -> T {
        if Instant::now() < *rested_at {
            tokio::time::sleep_until((*rested_at).into()).await;
        }
        let began = Instant::now();
        let result = work(&mut self.hub());
        let rest = (began.elapsed() * REST_PER_WORK).clamp(SHORTEST_REST, LONGEST_REST);
        *rested_at = Instant::now() + rest;
        result
    }
}
