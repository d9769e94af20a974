//! Noisy neighbours: how a row's miss rate goes with who ran before it, or beside it.
//!
//! A tracker sorts each slice into a [`Case`]. A slice may have several neighbours, and booking it
//! to all would convict whoever is always around. So a first pass scores each neighbour by how far
//! the row's count exceeds its own average in that neighbour's presence, and a second books each
//! slice to the highest scorer present. The groups then add up to the row.

mod corunner;
mod output;
mod predecessor;
#[cfg(test)]
mod tests;

use std::ops::AddAssign;

use anyhow::{Result, bail};
use rustc_hash::FxHashMap;

use self::corunner::Corunners;
use self::predecessor::Predecessors;
use super::rows::{RowFinder, entries};
use crate::model::summary::columns::{Column, lead_event};
use crate::model::summary::{Key, Query, Row, Sort, Summary, group_tasks};
use crate::model::{Loss, Owner, Role, Slice, Target, TaskUsage, WrongCall};
use crate::trace::{Excerpt, Record};

/// Fewer undisturbed slices than this make too noisy a baseline.
const LEAST_BASELINE_SLICES: u64 = 5;

/// What a count is divided by, to compare slices.
#[derive(Clone, Copy, Debug, PartialEq, Eq, clap::ValueEnum)]
pub enum Per {
    /// 1000 instructions
    Instructions,
    /// A millisecond on the CPU
    #[value(alias = "time")]
    Ms,
    /// A slice, which suits threads that do the same work at each wake-up
    Slice,
}

/// A sum of measured slices.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
struct Tally {
    slices: u64,
    cpu_ns: u64,
    count: u64,
    /// In units of [`Per`].
    work: f64,
}

impl AddAssign for Tally {
    fn add_assign(&mut self, other: Self) {
        self.slices += other.slices;
        self.cpu_ns = self.cpu_ns.saturating_add(other.cpu_ns);
        self.count = self.count.saturating_add(other.count);
        self.work += other.work;
    }
}

impl Tally {
    fn rate(&self) -> Option<f64> {
        (self.work > 0.0).then(|| self.count as f64 / self.work)
    }

    /// How much more it counted than it would have at the baseline's rate.
    fn excess_over(&self, baseline: &Self) -> Option<f64> {
        Some(self.count as f64 - baseline.rate()? * self.work)
    }

    fn without(&self, part: &Self) -> Self {
        let slices = self.slices - part.slices;
        Self {
            slices,
            cpu_ns: self.cpu_ns - part.cpu_ns,
            count: self.count - part.count,
            work: if slices == 0 {
                0.0
            } else {
                self.work - part.work
            },
        }
    }
}

/// A slice whose count is to be explained, and its row.
#[derive(Clone, Copy)]
struct Subject {
    row: usize,
    tally: Tally,
}

#[derive(Clone, Copy)]
struct Presence {
    neighbour: usize,
    /// The share of the slice that it touched.
    weight: f64,
    on_sibling: bool,
}

#[derive(Clone, Copy)]
enum Case<'a> {
    /// Warm, or alone under its cache.
    Undisturbed,
    /// Only with tasks of its own group.
    Own,
    Migrated,
    /// Its first slice, or near a loss or a missed switch.
    Unknown,
    With(&'a [Presence]),
}

/// A slice, with its task's place among the neighbours.
struct Step<'a> {
    slice: &'a Slice,
    owner: Owner<'a>,
    group: Option<usize>,
    subject: Option<Subject>,
}

impl Step<'_> {
    /// Whether someone may have run that the trace does not name.
    fn hides_someone(&self) -> bool {
        self.slice.uncertain || matches!(self.owner, Owner::Untracked)
    }
}

/// Takes all slices in time order, and gives each subject its case.
trait Tracker {
    fn slice(&mut self, step: &Step<'_>, judge: &mut impl FnMut(Subject, Case<'_>));
    fn loss(&mut self, loss: &Loss, judge: &mut impl FnMut(Subject, Case<'_>));
    fn finish(self, judge: &mut impl FnMut(Subject, Case<'_>));
}

/// The slices of one row that are booked to one neighbour.
#[derive(Clone, Copy, Default)]
struct Booking {
    neighbour: usize,
    tally: Tally,
    sibling_slices: u64,
    excess: Option<f64>,
}

/// One row's slices, by case.
#[derive(Clone, Default)]
struct Profile {
    undisturbed: Tally,
    own: Tally,
    migrated: Tally,
    unknown: Tally,
    with_others: Tally,
    /// The worst first.
    bookings: Vec<Booking>,
}

impl Profile {
    /// The slices in which its neighbours are known, and nothing else made it cold.
    fn comparable(&self) -> Tally {
        let mut sum = self.undisturbed;
        sum += self.own;
        sum += self.with_others;
        sum
    }

    fn has_baseline(&self) -> bool {
        self.undisturbed.slices >= LEAST_BASELINE_SLICES
    }

    /// What a part of the comparable slices is held against: the undisturbed, or else the rest.
    fn baseline(&self, part: &Tally) -> Tally {
        if self.has_baseline() {
            self.undisturbed
        } else {
            self.comparable().without(part)
        }
    }

    fn worst_excess(&self) -> f64 {
        self.bookings
            .first()
            .and_then(|worst| worst.excess)
            .unwrap_or_default()
    }
}

pub struct Neighbours {
    relation: Key,
    event: usize,
    per: Per,
    /// What a neighbour is.
    grouping: Query,
    groups: Vec<Row>,
    /// In the order of the summary's rows.
    profiles: Vec<Profile>,
}

impl Neighbours {
    /// Puts the summary's rows in the order of their worst neighbour's excess.
    pub fn of(
        excerpt: &Excerpt<'_>,
        summary: &mut Summary,
        own_entries: &[TaskUsage],
        relation: Key,
        per: Option<Per>,
    ) -> Result<Self> {
        let setup = excerpt.setup();
        if !setup.target.is_every_task() {
            bail!(WrongCall(format!(
                "--by {} must see every task, and this trace holds only its target's. Record with \
                 `cacheslice record -a`; -p, --comm and -G then work on `report`",
                relation.name()
            )));
        }
        let sorted = summary.query.sort.and_then(|sort| sort.column.event());
        let event = sorted.unwrap_or(lead_event(&setup.events));
        let instructions = setup.events.iter().enumerate().position(|(place, other)| {
            place != event
                && other.role == Role::Instructions
                && other.scope == setup.events[event].scope
        });
        let per = match (per, instructions) {
            (Some(Per::Instructions), None) => bail!(WrongCall(
                "--per instructions needs a recording with `-e instructions` beside the event, \
                 and with its modifier. Use --per ms or --per slice"
                    .into()
            )),
            (Some(per), _) => per,
            (None, Some(_)) => Per::Instructions,
            (None, None) if relation == Key::Corunner => Per::Ms,
            (None, None) => Per::Slice,
        };

        let everyone = Excerpt {
            filter: &Target::default(),
            ..*excerpt
        };
        let all_entries = entries(&everyone, false)?;
        let grouping = neighbour_query(&summary.query);
        let mut groups = group_tasks(&all_entries, &grouping);
        // Neighbours that always come together score the same. The first of them gets the slice.
        let order = Sort::by(Column::Count(event)).order(&groups);
        groups = order
            .into_iter()
            .map(|place| std::mem::take(&mut groups[place]))
            .collect();
        let mut walk = Walk {
            excerpt,
            rows: RowFinder::new(&summary.rows, own_entries, &summary.query),
            groups: RowFinder::new(&groups, &all_entries, &grouping),
            event,
            per,
            instructions: instructions.unwrap_or_default(),
        };
        let profiles = if relation == Key::Corunner {
            let fresh = Corunners::new(setup, &mut summary.warnings)?;
            walk.profiles(&fresh, summary.rows.len())?
        } else {
            walk.profiles(&Predecessors::default(), summary.rows.len())?
        };

        let mut ranked: Vec<_> = summary.rows.drain(..).zip(profiles).collect();
        ranked.sort_by(|a, b| b.1.worst_excess().total_cmp(&a.1.worst_excess()));
        let profiles;
        (summary.rows, profiles) = ranked.into_iter().unzip();
        Ok(Self {
            relation,
            event,
            per,
            grouping,
            groups,
            profiles,
        })
    }
}

fn neighbour_query(rows: &Query) -> Query {
    let key = [Key::Cgroup, Key::Comm]
        .into_iter()
        .find(|&key| rows.has(key));
    Query {
        cgroup_depth: rows.cgroup_depth,
        ..Query::by(&[key.unwrap_or(Key::Process)])
    }
}

struct Walk<'a> {
    excerpt: &'a Excerpt<'a>,
    rows: RowFinder,
    groups: RowFinder,
    event: usize,
    per: Per,
    instructions: usize,
}

impl Walk<'_> {
    fn profiles(&mut self, fresh: &(impl Tracker + Clone), rows: usize) -> Result<Vec<Profile>> {
        let mut profiles = vec![Profile::default(); rows];
        // The count and the work of a row in a neighbour's presence.
        let mut met = FxHashMap::<(usize, usize), (f64, f64)>::default();
        self.pass(fresh.clone(), |Subject { row, tally }, case| {
            let profile = &mut profiles[row];
            *match case {
                Case::Undisturbed => &mut profile.undisturbed,
                Case::Own => &mut profile.own,
                Case::Migrated => &mut profile.migrated,
                Case::Unknown => &mut profile.unknown,
                Case::With(present) => {
                    for Presence {
                        neighbour, weight, ..
                    } in present
                    {
                        let (count, work) = met.entry((row, *neighbour)).or_default();
                        *count += weight * tally.count as f64;
                        *work += weight * tally.work;
                    }
                    &mut profile.with_others
                }
            } += tally;
        })?;

        let averages: Vec<_> = profiles.iter().map(|it| it.comparable().rate()).collect();
        let mut booked = FxHashMap::<(usize, usize), Booking>::default();
        self.pass(fresh.clone(), |Subject { row, tally }, case| {
            let Case::With(present) = case else {
                return;
            };
            let scored = present.iter().map(|presence| {
                let (count, work) = met.get(&(row, presence.neighbour)).unwrap_or(&(0.0, 0.0));
                (count - averages[row].unwrap_or_default() * work, presence)
            });
            let highest =
                scored.max_by(|a, b| a.0.total_cmp(&b.0).then(b.1.neighbour.cmp(&a.1.neighbour)));
            if let Some((
                _,
                &Presence {
                    neighbour,
                    on_sibling,
                    ..
                },
            )) = highest
            {
                let booking = booked.entry((row, neighbour)).or_default();
                booking.neighbour = neighbour;
                booking.tally += tally;
                booking.sibling_slices += u64::from(on_sibling);
            }
        })?;

        for ((row, _), booking) in booked {
            let profile = &mut profiles[row];
            let excess = booking.tally.excess_over(&profile.baseline(&booking.tally));
            profile.bookings.push(Booking { excess, ..booking });
        }
        profiles
            .iter_mut()
            .for_each(|profile| rank(&mut profile.bookings));
        Ok(profiles)
    }

    fn pass(
        &mut self,
        mut tracker: impl Tracker,
        mut judge: impl FnMut(Subject, Case<'_>),
    ) -> Result<()> {
        let mut records = self.excerpt.trace.in_time_order(&self.excerpt.window);
        while let Some(record) = records.next_record()? {
            match record {
                Record::Slice(slice, owner) => tracker.slice(&self.step(slice, owner), &mut judge),
                Record::Loss(loss) => tracker.loss(loss, &mut judge),
            }
        }
        tracker.finish(&mut judge);
        Ok(())
    }

    fn step<'s>(&mut self, slice: &'s Slice, owner: Owner<'s>) -> Step<'s> {
        let Owner::Task(task) = owner else {
            return Step {
                slice,
                owner,
                group: None,
                subject: None,
            };
        };
        let work = match self.per {
            Per::Instructions => slice.counts[self.instructions] as f64 / 1e3,
            Per::Ms => slice.duration_ns as f64 / 1e6,
            Per::Slice => 1.0,
        };
        let count = slice.counts[self.event];
        let tally = Tally {
            slices: 1,
            cpu_ns: slice.duration_ns,
            count,
            work,
        };
        let is_subject = !slice.unmeasured && self.excerpt.has_slice(slice, owner);
        let row = is_subject
            .then(|| self.rows.find(task, slice.cpu))
            .flatten();
        let subject = row.map(|row| Subject { row, tally });
        Step {
            slice,
            owner,
            group: self.groups.find(task, slice.cpu),
            subject,
        }
    }
}

fn rank(bookings: &mut [Booking]) {
    let excess = |booking: &Booking| booking.excess.unwrap_or_default();
    bookings.sort_by(|a, b| {
        excess(b)
            .total_cmp(&excess(a))
            .then(a.neighbour.cmp(&b.neighbour))
    });
}
