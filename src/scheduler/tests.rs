//! The board's decisions in made-up time, where they can be judged exactly.

use std::collections::{BTreeSet, VecDeque};

use super::board::{Board, Cause, Ticket};
use crate::error::Error;

/// Devices that each run one job at a time, and a consumer that takes results in order.
struct Model {
    board: Board,
    /// Seconds a job, for each seat.
    paces: Vec<f64>,
    /// For each seat, the jobs in flight with the times at which they end.
    flights: Vec<VecDeque<(f64, Ticket)>>,
    now: f64,
    /// The seat and the index of each job that has succeeded, in the order of their ends.
    done: Vec<(usize, usize)>,
}

/// What sets the jobs of a model apart.
trait Workload {
    fn home(&mut self, _job: usize) -> Option<usize> {
        None
    }

    /// As a multiple of the seat's pace.
    fn length(&mut self, _seat: usize, _job: usize) -> f64 {
        1.0
    }

    fn failure(&mut self, _seat: usize, _job: usize) -> Option<Cause> {
        None
    }
}

struct Plain;

impl Workload for Plain {}

impl Model {
    /// The board is not told how the devices differ.
    fn new(paces: &[f64]) -> Model {
        Model::sized(paces, &vec![16; paces.len()])
    }

    fn sized(paces: &[f64], multiprocessors: &[usize]) -> Model {
        let mut board = Board::new(multiprocessors.iter().copied());
        board.seats.iter_mut().for_each(|seat| seat.ready_at = Some(0.0));
        let flights = paces.iter().map(|_| VecDeque::new()).collect();
        Model { board, paces: paces.to_vec(), flights, now: 0.0, done: Vec::new() }
    }

    fn run(mut self, jobs: usize, mut workload: impl Workload) -> Model {
        let (mut early, mut taken) = (BTreeSet::new(), 0);
        loop {
            while self.board.is_open() && self.board.room() > 0 {
                self.board.unread = jobs - self.board.posted;
                match self.board.unread {
                    0 => self.board.exhaust(),
                    _ => self.board.post(workload.home(self.board.posted)),
                }
            }
            while (0..self.paces.len()).any(|seat| self.start(seat, &mut workload)) {}

            let ends = (self.flights.iter().enumerate())
                .filter_map(|(seat, flight)| Some((seat, flight.front()?.0)));
            let Some((seat, end)) = ends.min_by(|a, b| a.1.total_cmp(&b.1)) else {
                assert!(self.board.is_spent(), "jobs are left, and no device takes them");
                return self;
            };
            let (_, ticket) = self.flights[seat].pop_front().unwrap();
            self.now = end;
            if let Some(cause) = workload.failure(seat, ticket.index) {
                let error = Error::invalid(ticket.index.to_string());
                self.board.fail(seat, ticket, cause, error, end);
                if cause == Cause::LostCard {
                    self.board.retire(seat, Error::Closed);
                }
                continue;
            }
            self.board.succeed(seat, &ticket, end);
            self.done.push((seat, ticket.index));
            early.insert(ticket.index);
            while early.remove(&taken) {
                taken += 1;
                self.board.release();
            }
        }
    }

    fn start(&mut self, seat: usize, workload: &mut impl Workload) -> bool {
        let Some(ticket) = self.board.take(seat, self.now) else { return false };
        let free_at = self.flights[seat].back().map_or(self.now, |(end, _)| *end);
        let end = free_at + self.paces[seat] * workload.length(seat, ticket.index);
        self.flights[seat].push_back((end, ticket));
        assert!(self.flights[seat].len() <= self.board.in_flight);
        true
    }

    /// The part of the combined rate of all devices that the run reached.
    fn efficiency(&self) -> f64 {
        self.done.len() as f64 / self.now / self.paces.iter().map(|pace| pace.recip()).sum::<f64>()
    }

    fn share(&self, seat: usize) -> usize {
        self.done.iter().filter(|(other, _)| *other == seat).count()
    }
}

#[test]
fn unequal_devices_reach_their_combined_rate() {
    let mut one_slow = [0.001; 8];
    one_slow[0] = 0.01;
    for paces in [&[0.005, 0.0025, 0.001][..], &[0.01, 0.001], &[3.0, 1.0], &one_slow, &[0.001; 8]]
    {
        let efficiency = Model::new(paces).run(1000, Plain).efficiency();
        assert!(efficiency > 0.98, "{paces:?}: {efficiency}");
    }
}

#[test]
fn a_much_slower_device_does_not_end_the_run() {
    for jobs in 12..200 {
        let model = Model::new(&[10.0, 1.0]).run(jobs, Plain);
        // The best there is: the slow device runs one job for every ten of the other's.
        let best = (jobs - jobs / 11) as f64;
        assert!(model.now <= best + 1.0, "{jobs} jobs took {}, not {best}", model.now);
    }
}

#[test]
fn a_device_slower_than_the_window_allows_seldom_holds_it_up() {
    let model = Model::new(&[0.3, 0.001]).run(100_000, Plain);
    assert!(model.efficiency() > 0.9, "{}", model.efficiency());
}

#[test]
fn a_few_jobs_are_spread_and_a_lone_one_goes_to_the_largest_device() {
    assert_eq!(Model::new(&[1.0; 8]).run(8, Plain).now, 1.0);
    assert_eq!(Model::new(&[1.0; 8]).run(16, Plain).now, 2.0);
    assert_eq!(Model::sized(&[5.0, 2.5, 1.0], &[16, 32, 80]).run(1, Plain).done, [(2, 0)]);
}

#[test]
fn a_device_that_started_slowly_gets_its_share() {
    struct SlowStart;
    impl Workload for SlowStart {
        fn length(&mut self, _: usize, job: usize) -> f64 {
            if job == 1 { 500.0 } else { 1.0 }
        }
    }
    let model = Model::new(&[0.001; 2]).run(4000, SlowStart);
    assert!(model.share(0).abs_diff(model.share(1)) < 100, "{} of 4000", model.share(0));
}

#[test]
fn jobs_stay_at_home_unless_that_is_far_behind() {
    struct Homes(fn(usize) -> usize);
    impl Workload for Homes {
        fn home(&mut self, job: usize) -> Option<usize> {
            Some(self.0(job))
        }
    }
    let even = Model::new(&[1.0; 4]).run(400, Homes(|job| 3 - job % 4));
    assert!(even.done.iter().all(|&(seat, job)| seat == 3 - job % 4));
    assert!(Model::new(&[1.0; 4]).run(400, Homes(|_| 2)).efficiency() > 0.95);
    assert!(Model::new(&[10.0, 1.0]).run(400, Homes(|job| job % 2)).efficiency() > 0.95);
}

#[test]
fn whatever_happens_each_job_before_the_first_failure_succeeds_once() {
    struct Random {
        random: fastrand::Rng,
        seats: usize,
        tries: Vec<usize>,
    }
    impl Workload for &mut Random {
        fn home(&mut self, _: usize) -> Option<usize> {
            self.random.bool().then(|| self.random.usize(..self.seats))
        }

        fn length(&mut self, _: usize, job: usize) -> f64 {
            self.tries[job] += 1;
            (4.0 * self.random.f64()).exp()
        }

        fn failure(&mut self, _: usize, _: usize) -> Option<Cause> {
            match self.random.u32(..1000) {
                0 => Some(Cause::Final),
                1..6 => Some(Cause::LostCard),
                6..80 => Some(Cause::Memory),
                _ => None,
            }
        }
    }
    let mut complete = 0;
    for seed in 0..2000 {
        let mut random = fastrand::Rng::with_seed(seed);
        let (seats, jobs) = (random.usize(1..=8), random.usize(..200));
        let paces: Vec<f64> = (0..seats).map(|_| 0.01 * (5.0 * random.f64()).exp()).collect();
        let sizes: Vec<usize> = (0..seats).map(|_| random.usize(8..132)).collect();
        let mut model = Model::sized(&paces, &sizes);
        model.board.in_flight = random.usize(1..5);
        model.board.window = random.bool().then(|| random.usize(1..20));
        model.board.most_retries = if random.bool() { usize::MAX } else { random.usize(..3) };
        let mut workload = Random { random, seats, tries: vec![0; jobs] };
        let model = model.run(jobs, &mut workload);

        let done: BTreeSet<usize> = model.done.iter().map(|&(_, job)| job).collect();
        assert_eq!(done.len(), model.done.len(), "seed {seed}");
        let most_tries = model.board.most_retries.saturating_add(1).min(2 * seats);
        assert!(workload.tries.iter().all(|&tries| tries <= most_tries), "seed {seed}");
        let first_missing = (0..jobs).find(|job| !done.contains(job));
        match model.board.error() {
            None => assert_eq!(first_missing, None, "seed {seed}"),
            Some(_) if model.board.live_seats().next().is_none() => {}
            Some(error) => assert_eq!(first_missing, error.to_string().parse().ok(), "seed {seed}"),
        }
        complete += usize::from(first_missing.is_none());
    }
    assert!((200..1800).contains(&complete), "{complete} runs were complete");
}
