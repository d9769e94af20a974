//! One CPU's counters, divided into hardirq work, softirq work and slices.
//!
//! Hardirqs can interrupt every program except their own and `sched_switch`, so no two contexts
//! share a "last reading". Each keeps a total that only it writes. With C a counter, H the
//! hardirq total and S the softirq total, a slice is the growth of C - H - S:
//!
//! ```text
//! hardirq entry   h0 = C          softirq entry   s0 = C - H
//! hardirq exit    H += C - h0     softirq exit    S += (C - H) - s0
//! close           slice = ΔC - ΔH - ΔS   (inside a hardirq C is h0; never inside a softirq)
//! ```
//!
//! C and H must come from one instant. A reader compares the number of interrupt exits before
//! and after it reads, and tries again if one came between.
//!
//! Whatever happens, slices + H + S = [`Account::raw`]. When a read fails the CPU goes
//! [`mode::BLIND`]: slices keep their time and get no counts, until user space starts it again.

#[cfg(test)]
pub(crate) mod tests;

use crate::slice::{Slice, flag};
use crate::{Values, Word, each_event, layout};

/// The CPU's counters. The only way in which accounting touches the machine.
pub trait Counters {
    fn events(&self) -> usize;
    /// Has the top bit set if the read failed.
    fn read(&self, event: usize) -> u64;
}

pub mod mode {
    /// Not watched.
    pub const OFF: u64 = 0;
    pub const COUNTING: u64 = 1;
    /// Watched, but without counters.
    pub const BLIND: u64 = 2;
}

/// How often a softirq edge reads again after a hardirq disturbed it.
const TRIES: usize = 3;

layout! { 27,
    /// The counters and the interrupt totals at one instant.
    pub struct Reading {
        pub time_ns: Word,
        measured: Word,
        exits: Word,
        counters: Values,
        /// Filled in only if an interrupt has ended since the last slice did.
        hardirq: Values,
        softirq: Values,
    }
}

layout! { 94,
    pub struct Account {
        mode: Word,
        /// The tag of the hardirq in progress, or 0. Unlike a depth, it survives nested
        /// handlers and an exit with no entry.
        hardirq_owner: Word,
        in_softirq: Word,
        hardirq_exits: Word,
        softirq_exits: Word,
        /// An interrupt hook saw a read fail.
        read_failed: Word,
        /// The number of slices closed, and of starts.
        closes: Word,
        /// Where the running slice began.
        last: Reading,
        /// h0, and then what the hardirq counted.
        hardirq_edge: Values,
        hardirq: Values,
        softirq_entry: Values,
        /// C - H at the exit, and then what the softirq counted.
        softirq_edge: Values,
        softirq: Values,
        /// What to take from the counters to get their growth while they were counted.
        raw_base: Values,
        /// Scratch for `start`.
        baseline: Values,
        counting_since_ns: Word,
        earlier_measured_ns: Word,
        /// Times it went blind because a read failed.
        pub failures: Word,
        /// Softirq edges that hardirqs disturbed on every try.
        pub unstable_edges: Word,
    }
}

#[inline(always)]
fn is_negative(bits: u64) -> bool {
    (bits as i64) < 0
}

/// The interrupt hooks.
impl Account {
    /// `tag` names the line or vector, and is not 0. Returns false if the last exit was missed.
    #[inline(always)]
    pub fn hardirq_entry(&self, counters: &impl Counters, tag: u64) -> bool {
        let owner = self.hardirq_owner.get();
        if owner == 0 || owner == tag {
            if self.is_counting() {
                each_event!(counters.events(), |i| self.hardirq_edge[i]
                    .set(counters.read(i)));
            }
            self.hardirq_owner.set(tag);
        }
        owner != tag
    }

    /// Returns what the hardirq counted, if this exit ends one.
    #[inline(always)]
    pub fn hardirq_exit(&self, counters: &impl Counters, tag: u64) -> Option<&Values> {
        if self.hardirq_owner.get() != tag {
            return None;
        }
        self.hardirq_owner.set(0);
        self.hardirq_exits.add(1);
        if !self.is_counting() {
            return None;
        }
        let mut signs = 0;
        each_event!(counters.events(), |i| {
            let (now, then) = (counters.read(i), self.hardirq_edge[i].get());
            let spent = now.wrapping_sub(then);
            signs |= now | then | spent;
            self.hardirq_edge[i].set(spent);
        });
        if is_negative(signs) {
            self.read_failed.set(1);
            return None;
        }
        each_event!(counters.events(), |i| self.hardirq[i]
            .add(self.hardirq_edge[i].get()));
        Some(&self.hardirq_edge)
    }

    /// Returns false if an interrupt's exit was missed.
    #[inline(always)]
    pub fn softirq_entry(&self, counters: &impl Counters) -> bool {
        let paired = self.in_softirq.get() | self.hardirq_owner.get() == 0;
        self.in_softirq.set(1);
        // No softirq begins inside a handler, so any owner is stale.
        self.hardirq_owner.set(0);
        if self.is_counting() {
            self.read_less_hardirq::<true>(counters, &self.softirq_entry);
        }
        paired
    }

    /// If the entry was seen, passes on what the softirq counted, before a flush can get in.
    #[inline(always)]
    pub fn softirq_exit(&self, counters: &impl Counters, counted: impl FnOnce(&Values)) {
        if self.in_softirq.get() == 0 {
            return;
        }
        let mut measured = self.is_counting();
        if measured {
            self.read_less_hardirq::<false>(counters, &self.softirq_edge);
            measured = self.read_failed.get() == 0;
        }
        if measured {
            each_event!(counters.events(), |i| {
                let (now, then) = (self.softirq_edge[i].get(), self.softirq_entry[i].get());
                // Negative only after an unstable edge. The mask keeps the verifier on one path.
                let spent = now.wrapping_sub(then);
                let spent = spent & (spent >> 63).wrapping_sub(1);
                self.softirq_edge[i].set(spent);
                self.softirq[i].add(spent);
            });
            counted(&self.softirq_edge);
        }
        self.softirq_exits.add(1);
        self.in_softirq.set(0);
    }

    /// Stores C - H. If hardirqs disturb every try, the order of the two reads errs toward
    /// under-charging the softirq, which leaves the rest with the task and keeps the sum.
    #[inline(always)]
    fn read_less_hardirq<const ENTRY: bool>(&self, counters: &impl Counters, into: &Values) {
        for _ in 0..TRIES {
            let exits = self.hardirq_exits.get();
            let mut signs = 0;
            each_event!(counters.events(), |i| {
                let before = if ENTRY { self.hardirq[i].get() } else { 0 };
                let counter = counters.read(i);
                let hardirq = if ENTRY { before } else { self.hardirq[i].get() };
                signs |= counter;
                into[i].set(counter.wrapping_sub(hardirq));
            });
            if is_negative(signs) {
                return self.read_failed.set(1);
            }
            if self.hardirq_exits.get() == exits {
                return;
            }
        }
        self.unstable_edges.add(1);
    }
}

/// Slices. Callers make sure that only one of them at a time closes, starts or stops, and that
/// none does inside a softirq.
impl Account {
    /// Forgets interrupts in progress, as none can be at a switch. Returns whether any was.
    #[inline(always)]
    pub fn leave_interrupts(&self) -> bool {
        let stale = self.in_softirq.get() | self.hardirq_owner.get() != 0;
        if stale {
            self.in_softirq.set(0);
            self.hardirq_owner.set(0);
        }
        stale
    }

    /// Takes a reading, apart from its time. Returns false if an interrupt spoilt it.
    #[inline(always)]
    pub fn read(&self, counters: &impl Counters, into: &Reading) -> bool {
        let (events, exits) = (counters.events(), self.exits());
        let measured = self.is_counting();
        into.measured.set(u64::from(measured));
        into.exits.set(exits);
        if !measured {
            return true;
        }
        if self.in_hardirq() {
            each_event!(events, |i| into.counters[i].copy(&self.hardirq_edge[i]));
        } else {
            each_event!(events, |i| into.counters[i].set(counters.read(i)));
        }
        if exits != self.last.exits.get() {
            each_event!(events, |i| {
                into.hardirq[i].copy(&self.hardirq[i]);
                into.softirq[i].copy(&self.softirq[i]);
            });
        }
        self.exits() == exits
    }

    /// Ends the running slice at `reading`, which was taken since the last one ended, and
    /// describes it in `slice`.
    #[inline(always)]
    pub fn close(&self, events: usize, reading: &Reading, slice: &Slice) {
        let last = &self.last;
        let start_ns = last.time_ns.get();
        // A coarse clock must not make slices empty, or their order would be lost.
        let end_ns = reading.time_ns.get().max(start_ns + 1);
        slice.start_ns.set(start_ns);
        slice.duration_ns.set(end_ns - start_ns);
        self.closes.add(1);

        let mut flags = flag::UNMEASURED;
        if reading.measured.get() != 0 {
            match self.measure(events, reading, slice) {
                Some(measured) => flags = measured,
                None => {
                    self.failures.add(1);
                    self.halt(events, mode::BLIND);
                }
            }
        }
        slice.flags.set(flags);
        last.time_ns.set(end_ns);
    }

    /// Fills in the slice's counts and returns its flags, unless a read has failed.
    #[inline(always)]
    fn measure(&self, events: usize, reading: &Reading, slice: &Slice) -> Option<u64> {
        let last = &self.last;
        let mut signs = self.read_failed.get() << 63;
        each_event!(events, |i| {
            let counter = reading.counters[i].get();
            let growth = counter.wrapping_sub(last.counters[i].get());
            signs |= counter | growth;
            slice.counts[i].set(growth);
        });
        let interrupted = reading.exits.get() != last.exits.get();
        if interrupted {
            each_event!(events, |i| {
                let hardirq = reading.hardirq[i].get().wrapping_sub(last.hardirq[i].get());
                let softirq = reading.softirq[i].get().wrapping_sub(last.softirq[i].get());
                let own = (slice.counts[i].get()).wrapping_sub(hardirq.wrapping_add(softirq));
                signs |= own;
                slice.hardirq[i].set(hardirq);
                slice.softirq[i].set(softirq);
                slice.counts[i].set(own);
            });
        }
        if is_negative(signs) {
            return None;
        }
        each_event!(events, |i| last.counters[i].copy(&reading.counters[i]));
        if !interrupted {
            return Some(0);
        }
        last.exits.copy(&reading.exits);
        each_event!(events, |i| {
            last.hardirq[i].copy(&reading.hardirq[i]);
            last.softirq[i].copy(&reading.softirq[i]);
        });
        Some(flag::INTERRUPTED)
    }

    /// Begins to watch the CPU, without counters, with a slice that starts at `time_ns`.
    #[inline(always)]
    pub fn watch(&self, time_ns: u64) {
        self.last.time_ns.set(time_ns.max(self.last.time_ns.get()));
        self.closes.add(1);
        self.mode.set(mode::BLIND);
    }

    /// Goes from blind to counting, unless a read fails. Returns false if an interrupt came
    /// between the baseline and the hooks' knowing of it.
    #[inline(always)]
    pub fn start(&self, counters: &impl Counters) -> bool {
        let (events, exits) = (counters.events(), self.exits());
        let mut signs = 0;
        each_event!(events, |i| {
            let counter = counters.read(i);
            signs |= counter;
            self.baseline[i].set(counter);
            // The rest of an interrupt in progress is its own.
            self.hardirq_edge[i].set(counter);
        });
        if is_negative(signs) {
            self.failures.add(1);
            return true;
        }
        self.read_failed.set(0);
        self.counting_since_ns.copy(&self.last.time_ns);
        self.mode.set(mode::COUNTING);
        if self.exits() != exits {
            self.halt(events, mode::BLIND);
            return false;
        }
        self.last.exits.set(exits);
        each_event!(events, |i| {
            let counter = self.baseline[i].get();
            self.raw_base[i].add(counter.wrapping_sub(self.last.counters[i].get()));
            self.last.counters[i].set(counter);
        });
        true
    }

    /// Turns the interrupt hooks off at `reading`, which is then closed, and followed by
    /// [`Self::halt`]. Returns false, and leaves them on, if an interrupt has ended since.
    #[inline(always)]
    pub fn freeze(&self, reading: &Reading) -> bool {
        if reading.measured.get() == 0 {
            return true;
        }
        self.mode.set(mode::BLIND);
        let still = self.exits() == reading.exits.get();
        if !still {
            self.mode.set(mode::COUNTING);
        }
        still
    }

    /// Stops counting where the last slice ended. Interrupts since then stay in their totals.
    #[inline(always)]
    pub fn halt(&self, events: usize, mode: u64) {
        self.mode.set(mode);
        self.earlier_measured_ns.set(self.measured_ns());
        self.counting_since_ns.set(0);
        let last = &self.last;
        each_event!(events, |i| {
            let (hardirq, softirq) = (self.hardirq[i].get(), self.softirq[i].get());
            let counted = last.hardirq[i].get().wrapping_add(last.softirq[i].get());
            self.raw_base[i].add(counted.wrapping_sub(hardirq.wrapping_add(softirq)));
            last.hardirq[i].set(hardirq);
            last.softirq[i].set(softirq);
        });
    }
}

/// The state. Totals are as of the end of the last slice.
impl Account {
    #[inline(always)]
    pub fn mode(&self) -> u64 {
        self.mode.get()
    }

    #[inline(always)]
    fn is_counting(&self) -> bool {
        self.mode() == mode::COUNTING
    }

    #[inline(always)]
    pub fn in_hardirq(&self) -> bool {
        self.hardirq_owner.get() != 0
    }

    #[inline(always)]
    pub fn in_softirq(&self) -> bool {
        self.in_softirq.get() != 0
    }

    #[inline(always)]
    fn exits(&self) -> u64 {
        self.hardirq_exits.get() + self.softirq_exits.get()
    }

    /// Differs for every running slice.
    #[inline(always)]
    pub fn slice_number(&self) -> u64 {
        self.closes.get()
    }

    #[inline(always)]
    pub fn time_ns(&self) -> u64 {
        self.last.time_ns.get()
    }

    #[inline(always)]
    pub fn measured_ns(&self) -> u64 {
        let since_ns = self.counting_since_ns.get();
        let lately = if since_ns == 0 {
            0
        } else {
            self.time_ns() - since_ns
        };
        self.earlier_measured_ns.get() + lately
    }

    /// The counter's own growth.
    #[inline(always)]
    pub fn raw(&self, event: usize) -> u64 {
        (self.last.counters[event].get()).wrapping_sub(self.raw_base[event].get())
    }

    #[inline(always)]
    pub fn hardirq(&self) -> &Values {
        &self.last.hardirq
    }

    #[inline(always)]
    pub fn softirq(&self) -> &Values {
        &self.last.softirq
    }
}
