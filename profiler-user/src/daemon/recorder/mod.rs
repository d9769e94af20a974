//! Slices, encoded once, for the flight recorder and for every recording client.
//!
//! The unit is a [`Span`], from one checkpoint to the next. Any run of spans behind the checkpoint
//! that precedes them is a trace whose slices and totals agree.

mod feed;
mod flight;

use std::rc::{Rc, Weak};

use anyhow::{Context as _, Result, ensure};

pub use feed::Feed;
use flight::Flight;

use crate::model::{Lost, Setup, Totals};
use crate::trace::{Chunk, Encoder, Kind};

/// Dumps and recordings at a time. Each can keep memory alive that would otherwise be free.
const MAX_FEEDS: usize = 8;

pub type Sink = Encoder<Vec<Chunk>>;

/// A checkpoint, and the parts of it that are needed without unpacking it.
#[derive(Clone)]
struct Mark {
    chunk: Chunk,
    time_ns: u64,
    lost: Lost,
}

struct Span {
    from: Mark,
    slices: Vec<Chunk>,
    to: Mark,
}

impl Span {
    fn duration_ns(&self) -> u64 {
        self.to.time_ns.saturating_sub(self.from.time_ns)
    }
}

pub struct Recorder {
    setup: Rc<Setup>,
    encoder: Sink,
    latest: Option<Mark>,
    flight: Option<Flight>,
    feeds: Vec<Weak<Feed>>,
}

impl Recorder {
    pub fn new(setup: &Setup, flight_bytes: Option<u64>) -> Result<Self> {
        Ok(Self {
            setup: Rc::new(setup.clone()),
            encoder: Encoder::new(setup, Vec::new())?,
            latest: None,
            flight: flight_bytes.map(Flight::new),
            feeds: Vec::new(),
        })
    }

    /// Takes slices between checkpoints.
    pub fn sink(&mut self) -> &mut Sink {
        &mut self.encoder
    }

    /// Ends a span, as [`Encoder::checkpoint`] does. What precedes the first call is discarded.
    pub fn checkpoint(&mut self, totals: &Totals, drain: impl FnOnce(&mut Sink)) -> Result<()> {
        self.encoder.checkpoint(totals, drain)?;
        let chunks = self.encoder.sink();
        let is_checkpoint = |chunk: &Chunk| chunk.head.kind == Kind::CHECKPOINT;
        let place = chunks.iter().position(is_checkpoint);
        let slices = chunks
            .drain(..place.context("a checkpoint went missing")?)
            .collect();
        let to = Mark {
            chunk: chunks.remove(0),
            time_ns: totals.end_ns,
            lost: totals.lost,
        };
        let Some(from) = self.latest.replace(to.clone()) else {
            return Ok(());
        };
        let span = Span { from, slices, to };
        for feed in self.feeds.iter().filter_map(Weak::upgrade) {
            feed.offer(&span)?;
        }
        if let Some(flight) = &mut self.flight {
            flight.push(span);
        }
        Ok(())
    }

    /// A trace that begins at the latest checkpoint, and grows until it is closed.
    pub fn record(&mut self) -> Result<Rc<Feed>> {
        self.feeds.retain(|feed| feed.strong_count() > 0);
        ensure!(
            self.feeds.len() < MAX_FEEDS,
            "{MAX_FEEDS} dumps and recordings are under way: try again when one has ended"
        );
        let feed = Rc::new(Feed::new(self.setup.clone())?);
        self.feeds.push(Rc::downgrade(&feed));
        Ok(feed)
    }

    /// A whole trace that ends at the latest checkpoint.
    pub fn dump(&mut self, last_ns: Option<u64>) -> Result<Rc<Feed>> {
        let feed = self.record()?;
        for span in self.flight.iter().flat_map(|flight| flight.last(last_ns)) {
            feed.push(span);
        }
        feed.close(None)?;
        Ok(feed)
    }

    pub fn has_flight(&self) -> bool {
        self.flight.is_some()
    }

    /// The bytes and the time that the flight recorder holds, if there is one.
    pub fn held(&self) -> Option<(u64, u64)> {
        self.flight.as_ref().map(Flight::held)
    }

    /// Whether any client has yet to receive the end of a trace.
    pub fn is_feeding(&self) -> bool {
        self.feeds.iter().any(|feed| feed.strong_count() > 0)
    }

    pub fn close_all(&self, warning: &str) -> Result<()> {
        let mut feeds = self.feeds.iter().filter_map(Weak::upgrade);
        feeds.try_for_each(|feed| feed.close(Some(warning)))
    }
}

#[cfg(test)]
mod tests;
