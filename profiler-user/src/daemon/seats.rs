//! A bound on connections that idle ones cannot hog.
//!
//! When all seats are taken, a newcomer gets that of the connection that has been useless for
//! longest. A connection that makes progress keeps its seat.

use std::cell::Cell;
use std::rc::Rc;
use std::time::Duration;

use tokio::task::JoinHandle;
use tokio::time::Instant;

/// How long progress protects a seat.
const PROTECTION: Duration = Duration::from_secs(10);

/// The time until which a connection is safe. One that has done nothing yet is not.
#[derive(Clone)]
pub struct Seat(Rc<Cell<Instant>>);

impl Seat {
    pub fn note_progress(&self) {
        self.0.set(Instant::now() + PROTECTION);
    }
}

pub struct Seats {
    capacity: usize,
    taken: Vec<(Seat, JoinHandle<()>)>,
}

impl Seats {
    pub fn new(capacity: usize) -> Self {
        let taken = Vec::new();
        Self { capacity, taken }
    }

    /// Frees a seat if need be. False if all are in active use.
    pub fn make_room(&mut self) -> bool {
        self.taken.retain(|(_, task)| !task.is_finished());
        if self.taken.len() < self.capacity {
            return true;
        }
        let safe_until = self.taken.iter().map(|(seat, _)| seat.0.get());
        match safe_until.zip(0..).min() {
            Some((until, place)) if until <= Instant::now() => {
                self.taken.remove(place).1.abort();
                true
            }
            _ => false,
        }
    }

    /// Runs a connection in the seat that `make_room` found.
    pub fn spawn<F: Future<Output = ()> + 'static>(&mut self, serve: impl FnOnce(Seat) -> F) {
        let seat = Seat(Rc::new(Cell::new(Instant::now())));
        let task = tokio::task::spawn_local(serve(seat.clone()));
        self.taken.push((seat, task));
    }
}

/// Paces an accept loop: lets the other tasks run, and backs off while descriptors are short.
pub async fn accepted<T>(accept: impl Future<Output = std::io::Result<T>>) -> Option<T> {
    tokio::task::yield_now().await;
    let connection = accept.await.ok();
    if connection.is_none() {
        tokio::time::sleep(Duration::from_millis(100)).await;
    }
    connection
}

#[cfg(test)]
mod tests {
    use std::rc::Rc;

    use tokio::task::{LocalSet, yield_now};
    use tokio::time::Instant;

    use super::{Seat, Seats};

    /// The seat is shared with its task for as long as that lives.
    fn sit(seats: &mut Seats) -> Seat {
        assert!(seats.make_room());
        seats.spawn(|seat| async move {
            std::future::pending::<()>().await;
            drop(seat);
        });
        seats.taken.last().unwrap().0.clone()
    }

    #[tokio::test]
    async fn only_a_useless_connection_loses_its_seat() {
        let test = async {
            let mut seats = Seats::new(2);
            let (active, silent) = (sit(&mut seats), sit(&mut seats));
            active.note_progress();
            let newcomer = sit(&mut seats);
            newcomer.note_progress();
            yield_now().await;
            assert_eq!(Rc::strong_count(&silent.0), 1);
            assert_eq!(Rc::strong_count(&active.0), 3);
            assert!(!seats.make_room());
            active.0.set(Instant::now());
            assert!(seats.make_room());
        };
        LocalSet::new().run_until(test).await;
    }
}
