//! The checking mode on real processes: what it reports, what it does not, and what it defers.

mod assertions;
mod conflicts;
mod deferral;
mod silence;

use std::cell::Cell;

use transom::raw::{Assertions, Element, Hints, Op, Request, Window};
use transom::{Launch, Result, World};

const NONE: Assertions = Assertions::empty();
const WORDS: usize = 64;
const ROUTES: [(&str, &str); 3] =
    [("TRANSOM_ROUTE", "auto"), ("TRANSOM_ROUTE", "messages"), ("TRANSOM_RANKS_PER_NODE", "1")];

fn checked(ranks: usize, (name, value): (&str, &str)) -> Launch {
    Launch::new(ranks).env("TRANSOM_CHECK", "on").env(name, value)
}

/// Runs a program with mistakes on each of `routes`. Only its exit status may make the job fail.
fn with_mistakes(ranks: usize, routes: &[(&str, &str)], body: impl Fn(&Job) -> Result<()>) {
    for &route in routes {
        let outcome = checked(ranks, route).run(|world| Job::run(world, &body));
        let failure = outcome.expect_err("a job that has made a report fails").to_string();
        assert!(failure.lines().next().unwrap().ends_with("status 66"), "{route:?}: {failure}");
    }
}

fn without_mistakes(ranks: usize, body: impl Fn(&Job) -> Result<()>) {
    for route in ROUTES {
        let outcome = checked(ranks, route).run(|world| Job::run(world, &body));
        outcome.unwrap_or_else(|failure| panic!("{route:?}: {failure}"));
    }
}

/// One rank's end of a zeroed window of `u32`.
struct Job<'a> {
    world: &'a World,
    window: Window,
    rank: usize,
    seen: Cell<usize>,
}

impl<'a> Job<'a> {
    fn run(world: &'a World, body: impl Fn(&Job) -> Result<()>) -> Result<()> {
        let window = Window::allocate_zeroed(world.raw(), 4 * WORDS, 4, &Hints::default())?;
        window.set_name("grid");
        let job = Self { world, window, rank: world.rank(), seen: Cell::new(0) };
        body(&job)?;
        job.expect_none()?;
        job.window.free()
    }

    /// What all ranks have reported since the last such call. Collective.
    fn reports(&self) -> Result<Vec<String>> {
        let own = self.window.engine().reports();
        let new = own[self.seen.replace(own.len())..].join("\n");
        let all = self.world.raw().allgather_varying(new.as_bytes())?;
        let all = String::from_utf8(all.join(&b'\n')).unwrap();
        Ok(all.lines().filter(|line| !line.is_empty()).map(String::from).collect())
    }

    #[track_caller]
    fn expect_one(&self, words: &[&str]) -> Result<()> {
        let reports = self.reports()?;
        let [report] = &reports[..] else { panic!("expected one with {words:?}: {reports:#?}") };
        let has_words = words.iter().all(|word| report.contains(word));
        assert!(report.starts_with("transom: check: ") && has_words, "{words:?}: {report}");
        Ok(())
    }

    #[track_caller]
    fn expect_none(&self) -> Result<()> {
        assert_eq!(self.reports()?, [""; 0]);
        Ok(())
    }

    /// Runs `body` in a fence epoch of its own.
    fn fenced(&self, body: impl FnOnce() -> Result<()>) -> Result<()> {
        self.window.fence(NONE)?;
        body()?;
        self.window.fence(NONE)
    }

    fn word(&self, at: usize) -> &Cell<u32> {
        assert!(at < WORDS);
        // SAFETY: the window has the word, and this thread touches it only through the cell.
        unsafe { &*self.window.base().cast::<Cell<u32>>().add(at) }
    }
}

// These are macros, so that each use is a place of its own. Every test keeps the cells that it
// gives them until the operations are complete.

macro_rules! put {
    ($job:expr, $from:expr, $rank:expr, $at:expr) => {{
        let from: &std::cell::Cell<u32> = &$from;
        // SAFETY: the cell has four bytes.
        unsafe { $job.window.put_bytes(from.as_ptr().cast(), 4, $rank, $at) }
    }};
}

macro_rules! get {
    ($job:expr, $to:expr, $rank:expr, $at:expr) => {{
        let to: &std::cell::Cell<u32> = &$to;
        // SAFETY: the cell has four bytes, and outlives the operation.
        unsafe { $job.window.get_bytes(to.as_ptr().cast(), 4, $rank, $at) }
    }};
}

use {get, put};

/// Accumulates one element whose lowest byte is 1.
fn update(window: &Window, element: Element, op: Op, rank: usize, at: usize) -> Result<()> {
    static ONE: u128 = 1;
    // SAFETY: the number is as long as any element that the tests use.
    unsafe { window.accumulate_elements((&raw const ONE).cast(), 1, element, op, rank, at) }
}

fn fetch_add(window: &Window, to: &Cell<u32>, rank: usize, at: usize) -> Result<Request> {
    static ONE: u32 = 1;
    let (from, to) = ((&raw const ONE).cast(), to.as_ptr().cast());
    // SAFETY: both have four bytes, and the cell outlives the operation.
    unsafe { window.fetch_and_op(from, to, Element::U32, Op::Sum, rank, at) }
}
