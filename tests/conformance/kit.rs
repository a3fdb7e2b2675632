//! The suite as an embedder uses it.

use std::collections::HashSet;

use transom::{JobHost, Launch, Result};
use transom_testkit::conformance::{case_names, check_cases, check_host};
use transom_testkit::simulation::Simulation;

#[test]
fn the_built_in_host_passes_the_kit() -> Result<()> {
    Launch::new(2).run_main(|| {
        let report = check_host(JobHost::from_env()?)?;
        assert_eq!(report.passed.len() + report.skipped.len(), case_names().count());
        assert!(report.skipped.iter().all(|(_, why)| why.contains("more ranks")), "{report}");
        Ok(())
    })
}

#[test]
fn cases_that_need_a_second_thread_are_reported_as_skipped() {
    let run = Simulation::new(2, 1).run(|world| {
        let report = check_cases(world, &["threads::", "that_computes", "attributes"])?;
        assert_eq!(report.passed, ["creation::attributes_describe_the_window"]);
        assert_eq!(
            report.skipped.len(),
            1 + case_names().filter(|name| name.starts_with("threads::")).count()
        );
        assert!(
            report
                .to_string()
                .contains("that_computes_is_served: the host forbids a second thread")
        );
        Ok(())
    });
    run.unwrap();
}

#[test]
fn a_pattern_that_matches_no_case_is_an_error() {
    let error = Simulation::new(1, 1).run(|world| check_cases(world, &["fense"]).map(drop));
    assert!(error.unwrap_err().to_string().contains("\"fense\""));
}

#[test]
fn no_case_is_listed_twice() {
    assert_eq!(case_names().collect::<HashSet<_>>().len(), case_names().count());
}
