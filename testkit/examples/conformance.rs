//! Runs the conformance suite case by case, and shows what each took.
//!
//! `cargo run --release --example conformance [RANKS [PART_OF_A_NAME]]`

use std::env;
use std::error::Error;
use std::time::Instant;

use transom_testkit::conformance::{case_names, check_cases};

fn main() -> Result<(), Box<dyn Error>> {
    let ranks = env::args().nth(1).unwrap_or("3".into());
    let ranks = ranks.parse().map_err(|_| format!("{ranks} is not a number of ranks"))?;
    let part = env::args().nth(2).unwrap_or_default();
    let names: Vec<_> = case_names().filter(|name| name.contains(&part)).collect();
    if names.is_empty() {
        return Err(format!("no case has {part} in its name").into());
    }
    Ok(transom::Launch::new(ranks).or_join().run(|world| {
        for name in names {
            let began = Instant::now();
            let report = check_cases(world, &[name])?;
            match report.skipped.first() {
                _ if world.rank() != 0 => {}
                Some((_, why)) => println!("   skipped {name}: {why}"),
                None => println!("{:>7} ms {name}", began.elapsed().as_millis()),
            }
        }
        Ok(())
    })?)
}
