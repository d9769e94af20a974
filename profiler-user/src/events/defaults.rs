//! What is counted when no event is named.

use anyhow::Result;

use super::event::Event;
use super::health::Fit;
use super::resolve::Resolver;

/// Misses and accesses, from the last level inwards.
const CACHE_LEVELS: [[&str; 2]; 3] = [
    ["llc-misses", "llc-accesses"],
    ["l2-misses", "l2-accesses"],
    ["l1d-misses", "l1d-accesses"],
];
const SOFTWARE: [&str; 4] = ["page-faults", "major-faults", "cpu-migrations", "cpu-clock"];

/// The outermost cache level that every watched CPU can count, with instructions and cycles, cut
/// down until a counter stays free for other tools. `fit` tries a group on a CPU.
pub(super) fn choose(
    resolver: &Resolver,
    fit: impl Fn(&[Event], u32) -> Fit,
) -> Result<(Vec<Event>, Vec<String>)> {
    let one_of_each = resolver.one_cpu_of_each_type();
    let gives =
        |events: &[Event], verdict| one_of_each.iter().any(|&cpu| fit(events, cpu) == verdict);
    let usable = |name: &str| {
        resolver
            .one(name)
            .ok()
            .filter(|event| !gives(std::slice::from_ref(event), Fit::Unsupported))
    };

    let cache = CACHE_LEVELS
        .iter()
        .find_map(|[misses, accesses]| Some((usable(misses)?, usable(accesses))));
    let (misses, accesses) =
        cache.map_or((None, None), |(misses, accesses)| (Some(misses), accesses));
    let mut warnings = Vec::new();
    match &misses {
        Some(misses) if misses.name() != CACHE_LEVELS[0][0] => {
            warnings.push(format!(
                "this CPU cannot count last-level cache misses for a task, so the default is `{}`",
                misses.name()
            ));
        }
        Some(_) => {}
        None => {
            warnings.push("this PMU has no cache events, so no cache misses are counted".to_owned())
        }
    }
    let wanted = [misses, accesses, usable("instructions"), usable("cycles")];
    let all: Vec<_> = wanted.iter().flatten().cloned().collect();
    if all.is_empty() {
        return software(resolver);
    }
    // Places in `wanted`, from the whole set to the least that is of use.
    let subsets: [&[usize]; 4] = [&[0, 1, 2, 3], &[0, 2, 3], &[0, 2], &[0]];
    let sets = subsets.map(|places| {
        places
            .iter()
            .filter_map(|&place| wanted[place].clone())
            .collect::<Vec<_>>()
    });
    // A second copy of the first event stands for another tool's.
    let has_room = |set: &[Event], spare: usize| {
        !set.is_empty() && !gives(&[set, &set[..spare]].concat(), Fit::NoRoom)
    };
    let chosen = [1, 0]
        .into_iter()
        .find_map(|spare| sets.iter().find(|set| has_room(set, spare)));
    // If nothing fits, opening the whole set will say who has the counters.
    let chosen = chosen.unwrap_or(&all).clone();
    let left_out: Vec<_> = all
        .iter()
        .map(Event::name)
        .filter(|name| chosen.iter().all(|event| event.name() != *name))
        .collect();
    if !left_out.is_empty() {
        warnings.push(format!("few of the PMU's counters are free, so the default leaves out {}; choose events with -e", left_out.join(" and ")));
    }
    Ok((chosen, warnings))
}

fn software(resolver: &Resolver) -> Result<(Vec<Event>, Vec<String>)> {
    let cause = match resolver.cores().next() {
        None => resolver.host.explain_missing_pmu().cause,
        Some(_) => "the PMU counts none of the default events".to_owned(),
    };
    let warning = format!(
        "{cause}, so software events are counted instead of the caches; `cacheslice doctor` says more"
    );
    Ok((
        SOFTWARE
            .iter()
            .map(|name| resolver.one(name))
            .collect::<Result<_>>()?,
        vec![warning],
    ))
}
