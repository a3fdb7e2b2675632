//! Random legal programs, against a sequential model.

use super::super::random::random_program;
use super::prelude::*;

pub(super) const CASES: &[Case] = &[case!(random_ones_match_the_model)];

fn random_ones_match_the_model(t: &Trial) -> Result<()> {
    // Each kind of memory and each size of job gets a program of its own.
    random_program(t, (t.size * Memory::ALL.len() + t.memory as usize) as u64)
}
