//! The CPU's make and model, and whether it is virtual.

use std::fs::File;
use std::io::{BufRead, BufReader};

use super::Host;

/// What decides the meaning of an event code.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Processor {
    Intel { family: u32, model: u32 },
    Amd { family: u32, model: u32 },
    Arm { implementer: u32, part: u32 },
    Other,
}

/// One CPU's lines of /proc/cpuinfo.
struct CpuInfo(Vec<(String, String)>);

impl CpuInfo {
    fn text(&self, key: &str) -> Option<&str> {
        self.0
            .iter()
            .find(|(name, _)| name == key)
            .map(|(_, value)| value.as_str())
    }

    fn number(&self, key: &str) -> Option<u32> {
        let text = self.text(key)?;
        match text.strip_prefix("0x") {
            Some(hex) => u32::from_str_radix(hex, 16).ok(),
            None => text.parse().ok(),
        }
    }

    fn processor(&self) -> Option<Processor> {
        if let Some(implementer) = self.number("CPU implementer") {
            return Some(Processor::Arm {
                implementer,
                part: self.number("CPU part")?,
            });
        }
        let (family, model) = (self.number("cpu family")?, self.number("model")?);
        match self.text("vendor_id")? {
            "GenuineIntel" => Some(Processor::Intel { family, model }),
            "AuthenticAMD" => Some(Processor::Amd { family, model }),
            _ => None,
        }
    }
}

impl Host {
    /// The first CPU. An Intel hybrid has one model number, and Arm's common events need none.
    pub fn processor(&self) -> Processor {
        self.cpu_info().processor().unwrap_or(Processor::Other)
    }

    pub fn cpu_name(&self) -> String {
        let info = self.cpu_info();
        match (info.processor(), info.text("model name")) {
            (Some(Processor::Arm { implementer, part }), _) => match arm_name(implementer, part) {
                Some(name) => format!("Arm {name}"),
                None => format!("Arm implementer {implementer:#x}, part {part:#x}"),
            },
            (_, name) => name.unwrap_or("unknown").to_owned(),
        }
    }

    /// `Some` in a virtual machine, with the hypervisor's name where it can be told.
    pub fn hypervisor(&self) -> Option<String> {
        let clocks = self
            .read("/sys/devices/system/clocksource/clocksource0/available_clocksource")
            .unwrap_or_default();
        let dmi = |file| {
            self.read(&format!("/sys/class/dmi/id/{file}"))
                .unwrap_or_default()
        };
        let (vendor, product) = (dmi("sys_vendor"), dmi("product_name"));
        let board = self
            .read("/sys/firmware/devicetree/base/compatible")
            .unwrap_or_default();
        let name = if self
            .read("/sys/hypervisor/type")
            .is_some_and(|kind| kind == "xen")
        {
            "Xen"
        } else if clocks.contains("kvm-clock") || product.contains("KVM") {
            "KVM"
        } else if clocks.contains("hyperv") || product == "Virtual Machine" {
            "Hyper-V"
        } else if vendor.contains("VMware") {
            "VMware"
        } else if vendor == "QEMU" || board.contains("dummy-virt") {
            "QEMU"
        } else if vendor == "Amazon EC2" && !product.contains("metal") {
            "Amazon EC2"
        } else if self
            .cpu_info()
            .text("flags")?
            .split(' ')
            .any(|flag| flag == "hypervisor")
        {
            "unknown hypervisor"
        } else {
            return None;
        };
        Some(name.to_owned())
    }

    /// Stops after the first CPU: the kernel makes the rest on demand, slowly on a large machine.
    fn cpu_info(&self) -> CpuInfo {
        let file = File::open(self.path("/proc/cpuinfo")).into_iter();
        let lines = file.flat_map(|file| BufReader::new(file).lines().map_while(Result::ok));
        let pairs = lines
            .take_while(|line| !line.is_empty())
            .filter_map(|line| {
                let (key, value) = line.split_once(':')?;
                Some((key.trim().to_owned(), value.trim().to_owned()))
            });
        CpuInfo(pairs.collect())
    }
}

/// Arm's own designs, from the kernel's arch/arm64/include/asm/cputype.h.
fn arm_name(implementer: u32, part: u32) -> Option<&'static str> {
    Some(match (implementer, part) {
        (0x41, 0xd03) => "Cortex-A53",
        (0x41, 0xd05) => "Cortex-A55",
        (0x41, 0xd07) => "Cortex-A57",
        (0x41, 0xd08) => "Cortex-A72",
        (0x41, 0xd0b) => "Cortex-A76",
        (0x41, 0xd0c) => "Neoverse N1",
        (0x41, 0xd40) => "Neoverse V1",
        (0x41, 0xd41) => "Cortex-A78",
        (0x41, 0xd49) => "Neoverse N2",
        (0x41, 0xd4f) => "Neoverse V2",
        (0x41, 0xd84) => "Neoverse V3",
        (0x41, 0xd8e) => "Neoverse N3",
        _ => return None,
    })
}
