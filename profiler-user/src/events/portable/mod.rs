//! The portable cache names, resolved for each CPU model.

use super::event::Meaning;
use super::generic;
use crate::host::{Pmu, Problem, Processor};
use crate::model::Role;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Name {
    L1dMisses,
    L1dAccesses,
    L1iMisses,
    L2Misses,
    L2Accesses,
    LlcMisses,
    LlcAccesses,
    DtlbMisses,
    ItlbMisses,
}

pub const NAMES: [Name; 9] = [
    Name::L1dMisses,
    Name::L1dAccesses,
    Name::L1iMisses,
    Name::L2Misses,
    Name::L2Accesses,
    Name::LlcMisses,
    Name::LlcAccesses,
    Name::DtlbMisses,
    Name::ItlbMisses,
];

impl Name {
    pub fn as_str(self) -> &'static str {
        match self {
            Self::L1dMisses => "l1d-misses",
            Self::L1dAccesses => "l1d-accesses",
            Self::L1iMisses => "l1i-misses",
            Self::L2Misses => "l2-misses",
            Self::L2Accesses => "l2-accesses",
            Self::LlcMisses => "llc-misses",
            Self::LlcAccesses => "llc-accesses",
            Self::DtlbMisses => "dtlb-misses",
            Self::ItlbMisses => "itlb-misses",
        }
    }

    fn role(self) -> Role {
        match self.as_str().split_once('-') {
            Some((unit, "misses")) => Role::Misses(unit.to_owned()),
            Some((unit, _)) => Role::Accesses(unit.to_owned()),
            None => Role::Other,
        }
    }

    /// The kernel's nearest generic event.
    fn generic(self) -> Option<&'static str> {
        Some(match self {
            Self::L1dMisses => "L1-dcache-load-misses",
            Self::L1dAccesses => "L1-dcache-loads",
            Self::L1iMisses => "L1-icache-load-misses",
            Self::L2Misses | Self::L2Accesses => return None,
            Self::LlcMisses => "LLC-load-misses",
            Self::LlcAccesses => "LLC-loads",
            Self::DtlbMisses => "dTLB-load-misses",
            Self::ItlbMisses => "iTLB-load-misses",
        })
    }
}

pub fn find(name: &str) -> Option<Name> {
    NAMES
        .into_iter()
        .find(|known| known.as_str().eq_ignore_ascii_case(name))
}

pub(super) fn meaning(name: Name, processor: Processor, pmu: &Pmu) -> Result<Meaning, Problem> {
    let generic = name.generic().and_then(generic::find).ok_or_else(|| {
        Problem::new(
            "the kernel has no generic event for it",
            "Give the vendor's code, as `rNNNN`",
        )
    })?;
    Ok(Meaning {
        role: name.role(),
        ..generic.meaning(processor, pmu)
    })
}
