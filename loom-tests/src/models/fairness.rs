//! The bound on barging. Times are microseconds.

use crate::fairness::{Claim, Claimant};
use crate::harness::Model;
use crate::lock::Want::{self, All, Exclusive, Shared};

fn newcomer_may_attempt(claim: &Claim, want: Want, now: u64) -> bool {
    Claimant::new(want, now).may_attempt(claim, now)
}

#[test]
fn a_claim_holds_back_exactly_the_attempts_that_conflict() {
    let attempts = [Shared(0), Exclusive(0), Shared(1), Exclusive(1), All];
    for (starving, allowed) in [
        (Shared(0), [true, false, true, true, true]),
        (Exclusive(0), [false, false, true, true, false]),
        (All, [true, false, true, false, true]),
    ] {
        Model::of(1).run(move |claim: &Claim, _| {
            assert!(Claimant::new(starving, 0).may_attempt(claim, 1_000));
            assert_eq!(attempts.map(|want| newcomer_may_attempt(claim, want, 1_001)), allowed);
        });
    }
}

#[test]
fn a_claim_lapses_and_is_followed_by_a_pause() {
    Model::of(1).run(|claim: &Claim, _| {
        let mut writer = Claimant::new(Exclusive(0), 0);
        for (now, is_open) in [(999, true), (1_000, false), (2_000, true), (3_000, false)] {
            assert!(writer.may_attempt(claim, now));
            assert_eq!(newcomer_may_attempt(claim, All, now), is_open, "at {now}");
        }
        writer.withdraw(claim);
        assert!(!claim.is_raised());
    });
}

#[test]
fn the_older_claim_outlives_a_younger_one_that_comes_and_goes() {
    Model::of(2).run_then(
        |claim: &Claim, rank| {
            let mut waiter = Claimant::new(Exclusive(rank), 2_000 * rank as u64);
            assert!(waiter.may_attempt(claim, 4_000));
            if rank == 1 {
                waiter.withdraw(claim);
            }
        },
        |claim, _| assert!(!newcomer_may_attempt(claim, Shared(0), 4_001)),
    );
}

#[test]
fn clearing_a_lapsed_claim_spares_a_new_one() {
    Model::of(2).run_then(
        |claim: &Claim, rank| {
            if rank == 0 {
                Claimant::new(All, 0).may_attempt(claim, 1_000);
                newcomer_may_attempt(claim, All, 9_000);
            } else {
                assert!(Claimant::new(Exclusive(0), 0).may_attempt(claim, 9_000));
            }
        },
        |claim, _| assert!(!newcomer_may_attempt(claim, Shared(0), 9_001)),
    );
}

#[test]
fn a_claim_names_the_holders_that_it_waits_for() {
    Model::of(1).run(|claim: &Claim, _| {
        assert!(!claim.waits_for(Exclusive(0)));
        Claimant::new(All, 0).may_attempt(claim, 1_000);
        assert!(claim.waits_for(Exclusive(3)) && !claim.waits_for(Shared(3)));
    });
}
