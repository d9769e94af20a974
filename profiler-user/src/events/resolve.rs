//! Turns a parsed name into an [`Event`] for the CPUs that are watched.

use std::cell::OnceCell;

use anyhow::{Result, anyhow};
use perf_event_open_sys::bindings::PERF_TYPE_SOFTWARE;

use super::event::{Event, Meaning};
use super::software::{self, Levels};
use super::suggest::did_you_mean;
use super::syntax::{self, Body, Spec, Term};
use super::{generic, portable, terms, tracepoint};
use crate::host::{Host, Pmu, PmuKind, Problem, Processor, Tracefs, format_cpu_list};
use crate::model::{Encoding, EventInfo, Role, Scope, WrongCall};

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Purpose {
    Counting,
    Sampling,
}

pub(super) struct Resolver<'a> {
    pub host: &'a Host,
    pub cpus: &'a [u32],
    pub pmus: Vec<Pmu>,
    pub processor: Processor,
    purpose: Purpose,
    tracefs: OnceCell<Result<Tracefs, Problem>>,
}

impl<'a> Resolver<'a> {
    pub fn new(host: &'a Host, cpus: &'a [u32], purpose: Purpose) -> Self {
        Self {
            host,
            cpus,
            pmus: host.pmus(),
            processor: host.processor(),
            purpose,
            tracefs: OnceCell::new(),
        }
    }

    pub fn one(&self, text: &str) -> Result<Event> {
        let mut events = Vec::new();
        for spec in syntax::parse(text)? {
            events.extend(self.resolve(&spec)?);
        }
        match <[Event; 1]>::try_from(events) {
            Ok([event]) => Ok(event),
            Err(events) => Err(WrongCall(format!(
                "`{}` is {} events. Name one",
                syntax::printable(text),
                events.len()
            ))
            .into()),
        }
    }

    /// Gives several events only for a tracepoint pattern.
    pub fn resolve(&self, spec: &Spec) -> Result<Vec<Event>> {
        let verb = if self.purpose == Purpose::Counting {
            "count"
        } else {
            "sample"
        };
        self.lookup(spec)
            .map_err(|error| match error.is::<WrongCall>() {
                true => error,
                false => error.context(format!("cannot {verb} `{}`", spec.text)),
            })
    }

    pub fn cores(&self) -> impl Iterator<Item = &Pmu> {
        self.pmus.iter().filter(|pmu| pmu.kind == PmuKind::Core)
    }

    pub fn is_watched(&self, pmu: &Pmu) -> bool {
        self.cpus.iter().any(|&cpu| pmu.covers(cpu))
    }

    fn lookup(&self, spec: &Spec) -> Result<Vec<Event>> {
        if spec.modifiers.precise > 0 && self.purpose == Purpose::Counting {
            return Err(wrong(
                spec,
                "`:p` is for sampling, and counts are exact without it. Leave it out",
            ));
        }
        match &spec.body {
            Body::Name(name) => Ok(vec![self.named(spec, name)?]),
            Body::Pmu { pmu, terms } => Ok(vec![self.with_terms(spec, pmu, terms)?]),
            Body::Tracepoint { system, event } => self.tracepoints(spec, system, event),
        }
    }

    fn named(&self, spec: &Spec, name: &str) -> Result<Event> {
        if let Some(portable) = portable::find(name) {
            return self.on_cores(spec, portable.as_str(), |pmu| {
                portable::meaning(portable, self.processor, pmu)
            });
        }
        if let Some(generic) = generic::find(name) {
            return self.on_cores(spec, &generic.name, |pmu| {
                Ok(generic.meaning(self.processor, pmu))
            });
        }
        if let Some(software) = software::find(name) {
            self.check_levels(spec, software.levels)?;
            return Ok(self.anywhere(spec, software.name, "software", software.meaning()));
        }
        let lower = name.to_ascii_lowercase();
        let as_terms = [Term {
            key: lower.clone(),
            value: None,
        }];
        if terms::raw_code(&lower).is_some() || self.cores().any(|pmu| pmu.event(name).is_some()) {
            self.check_topdown(&as_terms)?;
            let mut event = self.on_cores(spec, &lower, |pmu| {
                terms::encode(pmu, &as_terms).map_err(|_| {
                    Problem::new(format!("the {} PMU has no such event", pmu.name), "")
                })
            })?;
            if terms::raw_code(&lower).is_some()
                && self.cores().filter(|pmu| self.is_watched(pmu)).count() > 1
            {
                event.caveat = Some(format!(
                    "`{lower}` is programmed on every type of core, and may mean something else on each; choose one type with -C"
                ));
            }
            return Ok(event);
        }
        match self.pmus.iter().find(|pmu| pmu.event(name).is_some()) {
            Some(pmu) => self.with_terms(spec, &pmu.name, &as_terms),
            None => Err(self.unknown(name)),
        }
    }

    fn unknown(&self, name: &str) -> anyhow::Error {
        let hint = if matches!(name, "duration_time" | "user_time" | "system_time") {
            "Every summary has the duration, and every row its CPU time. ".to_owned()
        } else if name.contains('.') {
            "Give a vendor's event by its code, as `r01d1` or `cpu/event=0xd1,umask=0x01/`; `perf list --details` shows codes. ".to_owned()
        } else {
            let portable = portable::NAMES.iter().map(|name| name.as_str().to_owned());
            let software = software::EVENTS.iter().map(|event| event.name.to_owned());
            let generic = generic::all().into_iter().map(|event| event.name);
            let sysfs = self.cores().flat_map(Pmu::event_names);
            did_you_mean(name, portable.chain(software).chain(generic).chain(sysfs))
        };
        WrongCall(format!(
            "there is no event `{name}`. {hint}`cacheslice list` shows the events of this machine"
        ))
        .into()
    }

    fn tracepoints(&self, spec: &Spec, system: &str, event: &str) -> Result<Vec<Event>> {
        if portable::find(system).is_some()
            || generic::find(system).is_some()
            || software::find(system).is_some()
            || terms::raw_code(system).is_some()
        {
            return Err(wrong(
                spec,
                &format!(
                    "`{event}` is not a modifier. Use `:u` for user space or `:k` for the kernel"
                ),
            ));
        }
        // The kernel ignores `:k`, and under `:u` counts either every hit or none.
        if spec.modifiers.scope() != Scope::All {
            return Err(wrong(
                spec,
                "a tracepoint fires in one place, so `:u` and `:k` cannot divide its count. Leave the modifier out",
            ));
        }
        let tracefs = self
            .tracefs
            .get_or_init(|| self.host.tracefs())
            .as_ref()
            .map_err(Problem::clone)?;
        let found = tracepoint::find(tracefs, system, event)?.into_iter();
        Ok(found
            .map(|(name, meaning)| self.anywhere(spec, &name, "tracepoint", meaning))
            .collect())
    }

    fn with_terms(&self, spec: &Spec, pmu: &str, terms: &[Term]) -> Result<Event> {
        let (labels, terms): (Vec<_>, Vec<_>) =
            terms.iter().cloned().partition(|term| term.key == "name");
        let label = match &labels[..] {
            [] => None,
            [
                Term {
                    value: Some(label), ..
                },
            ] if !label.trim().is_empty() && !label.contains(char::is_control) => Some(label),
            _ => {
                return Err(wrong(
                    spec,
                    "`name=` takes one name on one line, as in name=l1-hits",
                ));
            }
        };
        let spelt = |pmu: &str| terms::spell(pmu, &terms);
        let mut event = match self
            .pmus
            .iter()
            .find(|known| known.name.eq_ignore_ascii_case(pmu))
        {
            Some(pmu) => {
                self.check_source(pmu)?;
                if terms.is_empty() && self.purpose == Purpose::Counting {
                    return Err(wrong(
                        spec,
                        &format!(
                            "no event stands between the slashes. `cacheslice list {}/` shows some",
                            pmu.name
                        ),
                    ));
                }
                let meaning = terms::encode(pmu, &terms).map_err(|why| wrong(spec, &why))?;
                self.on_pmu(spec, &spelt(&pmu.name), pmu, &terms, meaning)?
            }
            None if software::find(pmu).is_some()
                || portable::find(pmu).is_some()
                || generic::find(pmu).is_some() =>
            {
                if !terms.is_empty() {
                    return Err(wrong(
                        spec,
                        &format!(
                            "`{pmu}` takes no term but name=. To sample it, use `record --sample {pmu} -c PERIOD`"
                        ),
                    ));
                }
                self.named(spec, pmu)?
            }
            None => return Err(self.unknown_pmu(spec, &pmu.to_ascii_lowercase())),
        };
        if let Some(label) = label {
            event.info.name.clone_from(label);
        }
        Ok(event)
    }

    fn on_pmu(
        &self,
        spec: &Spec,
        name: &str,
        pmu: &Pmu,
        terms: &[Term],
        mut meaning: Meaning,
    ) -> Result<Event> {
        if pmu.kind == PmuKind::Core {
            self.check_topdown(terms)?;
            return self.on_cores(spec, name, |core| match core.name == pmu.name {
                true => Ok(meaning.clone()),
                false => Err(Problem::new(
                    format!(
                        "it is an event of the {} PMU, not of {}",
                        pmu.name, core.name
                    ),
                    "",
                )),
            });
        }
        if pmu.type_id == PERF_TYPE_SOFTWARE {
            let software = software::by_config(meaning.config[0]).ok_or_else(|| wrong(spec, "no software event that counts has this number. `cacheslice list software` names them"))?;
            self.check_levels(spec, software.levels)?;
            meaning = software.meaning();
        } else if spec.modifiers.scope() != Scope::All && self.purpose == Purpose::Counting {
            return Err(wrong(
                spec,
                &format!(
                    "the {} PMU cannot tell user space from the kernel. Leave the modifier out",
                    pmu.name
                ),
            ));
        }
        Ok(self.anywhere(spec, name, &pmu.name, meaning))
    }

    fn unknown_pmu(&self, spec: &Spec, name: &str) -> anyhow::Error {
        let cores: Vec<_> = self.cores().map(|pmu| pmu.name.as_str()).collect();
        let is_core = matches!(name, "cpu" | "cpu_core" | "cpu_atom" | "cpu_lowpower")
            || name.starts_with("armv");
        let is_elsewhere = ["msr", "power", "ibs_", "amd_", "uncore_", "cstate_", "arm_"]
            .iter()
            .any(|known| name == *known || (known.ends_with('_') && name.starts_with(known)));
        if is_core && cores.is_empty() {
            anyhow!(self.host.explain_missing_pmu())
        } else if is_core {
            anyhow!(Problem::new(
                format!("this machine has no PMU called {name}"),
                format!("Use {}", cores.join(" or "))
            ))
        } else if is_elsewhere {
            anyhow!(Problem::new(
                format!("this machine has no PMU called {name}"),
                "Choose an event from `cacheslice list`"
            ))
        } else {
            let hint = did_you_mean(
                name,
                self.pmus.iter().map(|pmu| pmu.name.as_str()).chain(["cpu"]),
            );
            wrong(
                spec,
                &format!(
                    "there is no PMU `{name}`. {hint}`cacheslice list` shows the events of this machine"
                ),
            )
        }
    }

    /// Refuses sources whose counts cannot be charged to a task.
    fn check_source(&self, pmu: &Pmu) -> Result<(), Problem> {
        let name = pmu.name.as_str();
        let is_trace =
            matches!(name, "intel_pt" | "intel_bts" | "cs_etm") || name.starts_with("arm_spe");
        if is_trace {
            Err(Problem::new(
                format!("{name} writes a hardware trace, and has no counter"),
                "Use `perf record` for it",
            ))
        } else if pmu.kind == PmuKind::Shared {
            Err(Problem::new(
                format!(
                    "the {name} PMU counts for a whole core, package or device, so its counts cannot be charged to a task"
                ),
                "Use `perf stat -a` for it, or a core's own event such as llc-misses",
            ))
        } else if matches!(name, "breakpoint" | "kprobe" | "uprobe" | "tracepoint") {
            Err(Problem::new(
                format!("the {name} PMU cannot be programmed with terms"),
                "Name a tracepoint as SYSTEM:EVENT; `perf probe` makes one from a function",
            ))
        } else if name.starts_with("ibs_") && self.purpose == Purpose::Counting {
            Err(Problem::new(
                format!("{name} only takes samples"),
                format!("Use `cacheslice record --sample {name}//`"),
            ))
        } else {
            Ok(())
        }
    }

    /// Reading these stops the whole PMU, and they are fractions that do not add up over slices.
    fn check_topdown(&self, terms: &[Term]) -> Result<(), Problem> {
        let is_metric = |term: &Term| term.key == "slots" || term.key.starts_with("topdown-");
        if terms.iter().any(is_metric)
            && matches!(self.processor, Processor::Intel { .. })
            && self.cores().any(|pmu| pmu.event("slots").is_some())
        {
            return Err(Problem::new(
                "top-down metrics cannot be read at every context switch",
                "Use `perf stat --topdown` for them",
            ));
        }
        Ok(())
    }

    fn check_levels(&self, spec: &Spec, levels: Levels) -> Result<()> {
        match (levels, spec.modifiers.scope()) {
            (Levels::SamplesOnly, Scope::User | Scope::Kernel)
                if self.purpose == Purpose::Counting =>
            {
                Err(wrong(
                    spec,
                    "the kernel ignores `:u` and `:k` when it counts a clock, so this would be the whole time. \
                 Leave the modifier out, or use `cycles:u` where there is a PMU",
                ))
            }
            (Levels::KernelOnly, Scope::User) => Err(wrong(
                spec,
                "it happens only in the kernel, so with `:u` it would always be 0. Leave the modifier out",
            )),
            _ => Ok(()),
        }
    }

    /// An event that is the same on every CPU.
    fn anywhere(&self, spec: &Spec, name: &str, pmu: &str, meaning: Meaning) -> Event {
        let Meaning {
            kind,
            config,
            vendor_event,
            description,
            stand_in,
            role,
        } = meaning;
        let encodings = vec![Encoding {
            pmu: pmu.to_owned(),
            kind,
            config,
            vendor_event,
            cpus: Vec::new(),
        }];
        let scope = spec.modifiers.scope();
        let (letter, only) = match scope {
            Scope::All => ("", ""),
            Scope::User => ("u", "; in user space only"),
            Scope::Kernel => ("k", "; in the kernel only"),
        };
        // After a slash perf takes a modifier with or without the colon: keep what was typed.
        let colon = if letter.is_empty() || (name.ends_with('/') && !spec.text.contains("/:")) {
            ""
        } else {
            ":"
        };
        Event {
            host: self.host.clone(),
            info: EventInfo {
                name: format!("{name}{colon}{letter}"),
                description: description + only,
                stand_in,
                role,
                scope,
                encodings,
            },
            is_hardware: false,
            precise: Some(spec.modifiers.precise).filter(|&level| level > 0),
            caveat: None,
        }
    }

    /// An event of the core PMUs. Every watched CPU must be able to count it.
    fn on_cores(
        &self,
        spec: &Spec,
        name: &str,
        meaning: impl Fn(&Pmu) -> Result<Meaning, Problem>,
    ) -> Result<Event> {
        let is_hybrid = self.cores().count() > 1;
        let (mut able, mut refusal) = (Vec::new(), None);
        for pmu in self.cores() {
            match meaning(pmu) {
                Ok(meaning) => able.push((pmu, meaning)),
                Err(problem) if self.is_watched(pmu) || !is_hybrid => {
                    refusal = refusal.or(Some((pmu, problem)))
                }
                Err(_) => {}
            }
        }
        if let Some((pmu, problem)) = refusal {
            let watched = |pmu: &Pmu| {
                self.cpus
                    .iter()
                    .copied()
                    .filter(|&cpu| pmu.covers(cpu))
                    .collect::<Vec<_>>()
            };
            let mut others: Vec<_> = able.iter().flat_map(|(pmu, _)| watched(pmu)).collect();
            if others.is_empty() {
                others.extend(able.iter().flat_map(|(pmu, _)| pmu.cpus.iter().flatten()));
            }
            return Err(anyhow!(match able.is_empty() {
                true => problem,
                false => Problem::new(
                    format!(
                        "CPUs {} cannot count it: {}",
                        format_cpu_list(&watched(pmu)),
                        problem.cause
                    ),
                    format!(
                        "Watch only the CPUs that can, with `-C {}`",
                        format_cpu_list(&others)
                    ),
                ),
            }));
        }
        let mut shown: Vec<_> = able
            .iter()
            .filter(|(pmu, _)| self.is_watched(pmu))
            .collect();
        if shown.is_empty() {
            shown.extend(&able);
        }
        let Some((_, first)) = shown.first() else {
            return Err(self.host.explain_missing_pmu().into());
        };
        let mut merged = Meaning {
            stand_in: shown.iter().any(|(_, meaning)| meaning.stand_in),
            ..first.clone()
        };
        if shown
            .iter()
            .any(|(_, meaning)| meaning.description != first.description)
        {
            let parts: Vec<_> = shown
                .iter()
                .map(|(pmu, meaning)| format!("On {}: {}", pmu.name, meaning.description))
                .collect();
            merged.description = parts.join(". ");
        }
        if shown.iter().any(|(_, meaning)| meaning.role != first.role) {
            merged.role = match &first.role {
                Role::Misses(_) => Role::Misses(name.to_owned()),
                _ => Role::Other,
            };
        }
        let encoding = |(pmu, meaning): (&Pmu, Meaning)| Encoding {
            pmu: pmu.name.clone(),
            kind: meaning.kind,
            config: meaning.config,
            vendor_event: meaning.vendor_event,
            cpus: pmu.cpus.clone().filter(|_| is_hybrid).unwrap_or_default(),
        };
        let mut event = self.anywhere(spec, name, "", merged);
        event.info.encodings = able.into_iter().map(encoding).collect();
        event.is_hardware = true;
        Ok(event)
    }
}

fn wrong(spec: &Spec, why: &str) -> anyhow::Error {
    WrongCall(format!("cannot use the event `{}`: {why}", spec.text)).into()
}
