//! Every `TRANSOM_*` variable, in one table, and the settings read from them.

use std::env;
use std::time::Duration;

use crate::{Error, Result};

/// How operations reach a target on the same node.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Route {
    /// By loads and stores wherever the target's memory can be mapped.
    #[default]
    Auto,
    /// Always by packets, as between nodes.
    Messages,
}

/// Which windows the MPI preload library takes. The others stay the MPI's.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Windows {
    /// All that it can serve well.
    #[default]
    All,
    /// Only those that get the direct table.
    Direct,
    /// No window.
    None,
}

/// The engine's settings. All ranks must agree on `route`, `ranks_per_node` and `check`.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Settings {
    /// How operations reach a target on the same node.
    pub route: Route,
    /// Treats each run of this many ranks on a machine as a node of its own.
    pub ranks_per_node: Option<usize>,
    /// How long a rank waits before it says what it is waiting for.
    pub stuck_after: Duration,
    /// Says which function table each window got, and why.
    pub log: bool,
    /// Says at the end how many windows got each table.
    pub report: bool,
    /// Which windows the MPI preload library takes. The engine itself ignores it.
    pub windows: Windows,
    /// Gives every window the checking table, which reports the program's mistakes.
    pub check: bool,
}

impl Default for Settings {
    fn default() -> Self {
        Self {
            route: Route::Auto,
            ranks_per_node: None,
            stuck_after: Duration::from_secs(30),
            log: false,
            report: false,
            windows: Windows::All,
            check: false,
        }
    }
}

/// An environment variable that holds one of the settings `S`.
pub struct Variable<S = Settings> {
    /// Its name.
    pub name: &'static str,
    /// The values that it takes.
    pub values: &'static str,
    /// What it does.
    pub purpose: &'static str,
    /// Its value in the given settings.
    pub show: fn(&S) -> String,
    /// Whether all ranks must give it alike.
    pub must_agree: bool,
    /// Takes a value in lower case, unless it is not one of its values.
    pub set: fn(&mut S, &str) -> Option<()>,
}

impl<S: Default> Variable<S> {
    /// The settings that `lookup` gives for `variables`. Case and surrounding space do not matter, and an empty
    /// variable counts as unset. Local.
    pub fn read_all(variables: &[Self], lookup: impl Fn(&str) -> Option<String>) -> Result<S> {
        let mut settings = S::default();
        for &Variable { name, values, set, .. } in variables {
            let value = lookup(name).unwrap_or_default();
            let text = value.trim().to_lowercase();
            if !text.is_empty() {
                set(&mut settings, &text).ok_or(Error::Setting {
                    name,
                    value,
                    expected: values,
                })?;
            }
        }
        Ok(settings)
    }
}

/// Long enough never to pass, and short enough to add to an `Instant`.
const NEVER: Duration = Duration::from_secs(u32::MAX as u64);

/// Names that are not settings of the engine, but are not mistakes either.
const OTHER_VARIABLES: &[&str] = &["TRANSOM_JOB", "TRANSOM_RANK", "TRANSOM_SEED", "TRANSOM_SIZE"];
/// Variables of tests and of the launcher's own use.
const OTHER_PREFIXES: &[&str] = &["TRANSOM_JOB_", "TRANSOM_TEST_"];

impl Settings {
    /// The variables that [`from_env`](Self::from_env) reads.
    pub const VARIABLES: &[Variable] = &[
        Variable {
            name: "TRANSOM_ROUTE",
            values: "auto or messages",
            purpose: "with messages, everything travels as packets, as between nodes",
            must_agree: true,
            show: |settings| format!("{:?}", settings.route).to_lowercase(),
            set: |settings, text| {
                settings.route = match text {
                    "auto" => Route::Auto,
                    "messages" => Route::Messages,
                    _ => return None,
                };
                Some(())
            },
        },
        Variable {
            name: "TRANSOM_RANKS_PER_NODE",
            values: "a positive number, or all",
            purpose: "treats each run of this many ranks as a node of its own",
            must_agree: true,
            show: |settings| {
                settings.ranks_per_node.map_or("all".into(), |ranks| ranks.to_string())
            },
            set: |settings, text| {
                settings.ranks_per_node = match text {
                    "all" => None,
                    _ => Some(text.parse().ok().filter(|&ranks| ranks > 0)?),
                };
                Some(())
            },
        },
        Variable {
            name: "TRANSOM_STUCK_AFTER",
            values: "a time such as 30, 500ms or 2 min, or never",
            purpose: "how long a rank waits before it says what it is waiting for",
            must_agree: false,
            show: |settings| match settings.stuck_after {
                NEVER => "never".into(),
                time => humantime::format_duration(time).to_string(),
            },
            set: |settings, text| parse_time(text).map(|time| settings.stuck_after = time),
        },
        Variable {
            name: "TRANSOM_LOG",
            values: "on or off",
            purpose: "says which function table each window got, and why",
            must_agree: false,
            show: |settings| show_switch(settings.log),
            set: |settings, text| parse_switch(text).map(|on| settings.log = on),
        },
        Variable {
            name: "TRANSOM_REPORT",
            values: "on or off",
            purpose: "says at the end how many windows got each table",
            must_agree: false,
            show: |settings| show_switch(settings.report),
            set: |settings, text| parse_switch(text).map(|on| settings.report = on),
        },
        Variable {
            name: "TRANSOM_WINDOWS",
            values: "all, direct or none",
            purpose: "which windows the preload library takes from the MPI",
            must_agree: false,
            show: |settings| format!("{:?}", settings.windows).to_lowercase(),
            set: |settings, text| {
                settings.windows = match text {
                    "all" => Windows::All,
                    "direct" => Windows::Direct,
                    "none" => Windows::None,
                    _ => return None,
                };
                Some(())
            },
        },
        Variable {
            name: "TRANSOM_CHECK",
            values: "on or off",
            purpose: "reports conflicting accesses and other mistakes of the program",
            must_agree: true,
            show: |settings| show_switch(settings.check),
            set: |settings, text| parse_switch(text).map(|on| settings.check = on),
        },
    ];

    /// Reads the settings from the environment. Case and surrounding space do not matter, and an empty variable
    /// counts as unset. Local.
    pub fn from_env() -> Result<Self> {
        Self::from_lookup(|name| {
            env::var_os(name).map(|value| value.to_string_lossy().into_owned())
        })
    }

    fn from_lookup(lookup: impl Fn(&str) -> Option<String>) -> Result<Self> {
        Variable::read_all(Self::VARIABLES, lookup)
    }

    /// A warning for each `TRANSOM_*` variable in the environment that means nothing. Local.
    pub fn warnings() -> Vec<String> {
        env::vars_os().filter_map(|(name, _)| warning_for(&name.to_string_lossy())).collect()
    }
}

fn warning_for(name: &str) -> Option<String> {
    let known = || {
        Settings::VARIABLES
            .iter()
            .map(|variable| variable.name)
            .chain(OTHER_VARIABLES.iter().copied())
    };
    let upper = name.to_uppercase();
    if !upper.starts_with("TRANSOM_")
        || known().any(|other| other == name)
        || OTHER_PREFIXES.iter().any(|prefix| name.starts_with(prefix))
    {
        return None;
    }
    let nearest = known().map(|other| (strsim::damerau_levenshtein(other, &upper), other)).min();
    Some(match nearest {
        Some((..=2, other)) => {
            format!("{name} is not a setting and is ignored: did you mean {other}?")
        }
        _ => format!("{name} is not a setting and is ignored: `transom info` lists the settings"),
    })
}

fn parse_time(text: &str) -> Option<Duration> {
    let time = match text.parse::<f64>() {
        Ok(seconds) => Duration::try_from_secs_f64(seconds).ok()?,
        Err(_) if matches!(text, "never" | "off") => NEVER,
        Err(_) => humantime::parse_duration(text).ok()?,
    };
    Some(if time.is_zero() { NEVER } else { time.min(NEVER) })
}

/// Whether a setting in lower case means on or off. Local.
pub fn parse_switch(text: &str) -> Option<bool> {
    match text {
        "1" | "on" | "yes" | "true" => Some(true),
        "0" | "off" | "no" | "false" => Some(false),
        _ => None,
    }
}

/// What [`parse_switch`] reads back as `on`.
pub fn show_switch(on: bool) -> String {
    if on { "on" } else { "off" }.into()
}

#[cfg(test)]
mod tests {
    use super::*;

    fn with(name: &str, value: &str) -> Result<Settings> {
        Settings::from_lookup(|asked| (asked == name).then(|| value.into()))
    }

    #[test]
    fn values_work_as_people_type_them() {
        assert_eq!(with("TRANSOM_ROUTE", " Messages ").unwrap().route, Route::Messages);
        assert_eq!(with("TRANSOM_ROUTE", "").unwrap(), Settings::default());
        assert!(with("TRANSOM_LOG", "TRUE").unwrap().log);
        for (text, millis) in [("2", 2000), ("0.5", 500), ("250ms", 250), ("2 Min", 120_000)] {
            assert_eq!(with("TRANSOM_STUCK_AFTER", text).unwrap().stuck_after.as_millis(), millis);
        }
    }

    #[test]
    fn a_bad_value_is_refused_with_the_choices() {
        let message = with("TRANSOM_ROUTE", "mesages").unwrap_err().to_string();
        assert!(message.contains("mesages") && message.contains("auto or messages"), "{message}");
        assert!(with("TRANSOM_RANKS_PER_NODE", "0").is_err());
        assert!(with("TRANSOM_STUCK_AFTER", "-1").is_err());
    }

    #[test]
    fn every_shown_value_reads_back() {
        let defaults = Settings::default();
        for variable in Settings::VARIABLES {
            assert_eq!(with(variable.name, &(variable.show)(&defaults)).unwrap(), defaults);
        }
    }

    #[test]
    fn a_misspelt_name_gets_a_suggestion() {
        assert!(warning_for("TRANSOM_RUOTE").unwrap().contains("did you mean TRANSOM_ROUTE"));
        assert!(warning_for("transom_log").unwrap().contains("did you mean TRANSOM_LOG"));
        assert_eq!(warning_for("TRANSOM_ROUTE"), None);
        assert_eq!(warning_for("PATH"), None);
    }
}
