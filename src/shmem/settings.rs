//! The `SHMEM_*` environment variables, and the report that `SHMEM_INFO` asks for.

use super::{Category, NAME, VERSION};
use crate::raw::{Communicator, ErrorClass, Variable, parse_switch, show_switch};
use crate::{Error, Result};

/// What the `SHMEM_*` environment variables set.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Settings {
    /// `SHMEM_SYMMETRIC_SIZE`: the least size that the heap starts with. It grows on demand.
    pub symmetric_size: usize,
    /// `SHMEM_VERSION`: print the version at start-up.
    pub version: bool,
    /// `SHMEM_INFO`: print the version and every setting at start-up.
    pub info: bool,
    /// `SHMEM_TRACE`: the categories to trace. `SHMEM_DEBUG` adds init, memory and team.
    pub trace: Vec<Category>,
    /// `SHMEM_LEAKS`: at the end, list the allocations that were never freed.
    pub leaks: bool,
}

const DEBUG: [Category; 3] = [Category::Init, Category::Memory, Category::Team];
const SWITCH: &str = "on or off";

const VARIABLES: &[Variable<Settings>] = &[
    Variable {
        name: "SHMEM_VERSION",
        values: SWITCH,
        purpose: "prints the version at start-up",
        must_agree: false,
        show: |settings| show_switch(settings.version),
        set: |settings, text| switch(text).map(|on| settings.version = on),
    },
    Variable {
        name: "SHMEM_INFO",
        values: SWITCH,
        purpose: "prints this table at start-up",
        must_agree: false,
        show: |settings| show_switch(settings.info),
        set: |settings, text| switch(text).map(|on| settings.info = on),
    },
    Variable {
        name: "SHMEM_SYMMETRIC_SIZE",
        values: "a size such as 512M or 1.5G",
        purpose: "the least size that the heap starts with",
        must_agree: true,
        show: |settings| settings.symmetric_size.to_string(),
        set: |settings, text| size(text).map(|size| settings.symmetric_size = size),
    },
    Variable {
        name: "SHMEM_TRACE",
        values: "all, or some of init, memory, rma, atomic, sync, lock, collective and team",
        purpose: "the routines to trace",
        must_agree: false,
        show: |settings| {
            settings.trace.iter().map(|category| category.name()).collect::<Vec<_>>().join(",")
        },
        set: |settings, text| categories(text).map(|categories| settings.trace = categories),
    },
    Variable {
        name: "SHMEM_DEBUG",
        values: SWITCH,
        purpose: "also traces init, memory and team",
        must_agree: false,
        show: |settings| {
            show_switch(DEBUG.iter().all(|category| settings.trace.contains(category)))
        },
        set: |settings, text| {
            switch(text).map(|on| settings.trace.extend(DEBUG.iter().filter(|_| on)))
        },
    },
    Variable {
        name: "SHMEM_LEAKS",
        values: SWITCH,
        purpose: "lists at the end what was never freed",
        must_agree: false,
        show: |settings| show_switch(settings.leaks),
        set: |settings, text| switch(text).map(|on| settings.leaks = on),
    },
];

impl Settings {
    /// Reads the environment. The older prefix `SMA_` stands in for `SHMEM_`. Local.
    pub fn from_env() -> Result<Self> {
        Self::parse(|name| Some(std::env::var_os(name)?.to_string_lossy().into_owned()))
    }

    fn parse(lookup: impl Fn(&str) -> Option<String>) -> Result<Self> {
        Ok(Variable::read_all(VARIABLES, |name| {
            let newer = lookup(name).filter(|value| !value.is_empty());
            newer.or_else(|| lookup(&name.replace("SHMEM_", "SMA_")))
        })?)
    }

    /// Fails on every PE unless all agree where they must. Collective.
    pub(super) fn check_alike(&self, communicator: &Communicator) -> Result<()> {
        for Variable { name, show, .. } in VARIABLES.iter().filter(|variable| variable.must_agree) {
            let all = communicator.allgather_varying(show(self).as_bytes())?;
            if let Some(pe) = all.iter().position(|theirs| *theirs != all[0]) {
                let [first, other] = [0, pe].map(|pe| String::from_utf8_lossy(&all[pe]));
                let message = format!("{name} differs: PE 0 has {first}, and PE {pe} has {other}");
                return Err(Error::new(ErrorClass::Arg, message));
            }
        }
        Ok(())
    }

    /// What the first PE prints at start-up. It is empty unless asked for.
    pub(super) fn report(&self, n_pes: usize) -> String {
        let mut report = String::new();
        if self.version || self.info {
            report += &format!("{NAME}, OpenSHMEM {}.{}, {n_pes} PEs\n", VERSION.0, VERSION.1);
        }
        for Variable { name, values, purpose, show, .. } in VARIABLES.iter().filter(|_| self.info) {
            report += &format!("  {name:22} {:12} {purpose} ({values})\n", show(self));
        }
        report
    }
}

/// The specification turns a switch on with any value.
fn switch(text: &str) -> Option<bool> {
    parse_switch(text).or(Some(true))
}

fn categories(text: &str) -> Option<Vec<Category>> {
    if text == "all" {
        return Some(Category::NAMED.map(|(_, category)| category).into());
    }
    let words = text.split([',', ' ']).filter(|word| !word.is_empty());
    words.map(|word| Some(Category::NAMED.iter().find(|(name, _)| *name == word)?.1)).collect()
}

/// The specification's rule: a number, then at most one letter that counts.
fn size(text: &str) -> Option<usize> {
    let digits = text.find(|c: char| !c.is_ascii_digit() && c != '.').unwrap_or(text.len());
    let (number, unit) = text.split_at(digits);
    let power = unit.trim_start().chars().next().map_or(Some(0), |unit| "bkmgt".find(unit))?;
    Some((number.parse::<f64>().ok()? * 1024f64.powi(power as i32)).ceil() as usize)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn parse(variables: &[(&str, &str)]) -> Result<Settings> {
        Settings::parse(|name| Some(variables.iter().find(|(key, _)| *key == name)?.1.into()))
    }

    #[test]
    fn sizes_are_read_as_the_specification_says() {
        let sizes = [
            ("3.1M", 3_250_586),
            ("20kk", 20 << 10),
            (".5m", 1 << 19),
            ("1 GiB", 1 << 30),
            ("7", 7),
        ];
        for (text, size) in sizes {
            assert_eq!(parse(&[("SHMEM_SYMMETRIC_SIZE", text)]).unwrap().symmetric_size, size);
        }
    }

    #[test]
    fn a_switch_can_be_set_to_off_and_an_empty_variable_is_not_set() {
        let variables = [("SHMEM_LEAKS", "0"), ("SHMEM_DEBUG", "Off"), ("SHMEM_TRACE", "")];
        assert_eq!(parse(&variables).unwrap(), Settings::default());
        assert!(parse(&[("SHMEM_LEAKS", "yes")]).unwrap().leaks);
    }

    #[test]
    fn the_newer_prefix_wins() {
        let older = ("SMA_SYMMETRIC_SIZE", "1");
        assert_eq!(parse(&[older]).unwrap().symmetric_size, 1);
        assert_eq!(parse(&[older, ("SHMEM_SYMMETRIC_SIZE", "2")]).unwrap().symmetric_size, 2);
    }

    #[test]
    fn names_are_read_in_any_case() {
        let settings = parse(&[("SHMEM_TRACE", "RMA, lock")]).unwrap();
        assert_eq!(settings.trace, [Category::Rma, Category::Lock]);
    }

    #[test]
    fn a_bad_value_is_refused_with_its_variable() {
        for (name, value) in [
            ("SHMEM_SYMMETRIC_SIZE", "-1"),
            ("SHMEM_SYMMETRIC_SIZE", "1e9"),
            ("SHMEM_TRACE", "rma,puts"),
        ] {
            let message = parse(&[(name, value)]).unwrap_err().to_string();
            assert!(message.contains(name) && message.contains(value), "{message}");
        }
    }
}
