//! One run: load, warm up, time, then check.

use super::clients::{self, Clients};
use super::data;
use super::report::{PhaseMs, Rates, Report, Shares};
use crate::engine;
use crate::traffic::Traffic;
use anyhow::Result;
use gpir::{Answers, Client, Database, Mode, Options, Phases, Server};
use std::collections::HashSet;
use std::sync::mpsc::{self, Receiver, Sender};
use std::thread;
use std::time::{Duration, Instant};

/// The settings of one benchmark run.
#[derive(Clone)]
pub struct Run {
    pub options: Options,
    /// Batches before the clock starts.
    pub warm_up: usize,
    /// Batches in each timed pass.
    pub batches: usize,
    /// Whether throughput comes from a second pass, with two batches in flight.
    pub overlap: bool,
}

/// How long a run's batches took.
struct Timings {
    /// The wall time of each batch in the pass that runs them one at a time.
    latencies: Vec<Duration>,
    /// The device's times for those same batches.
    phases: Vec<Phases>,
    /// The wall time of the whole pass that gives the throughput.
    pass: Duration,
}

impl Run {
    /// Loads a server, times it and checks its replies. `opening` is the time that it took to open
    /// the database, which counts towards the load time.
    pub fn measure(
        &self,
        database: &Database,
        opening: Duration,
        clients: &mut Clients,
    ) -> Result<Report> {
        let start = Instant::now();
        let mut server = engine::load(database, &engine::for_one_kind(database, &self.options)?)?;
        let loading = opening + start.elapsed();
        let (layout, plan) = (server.layout().clone(), server.report().clone());

        let batches = self.warm_up + self.batches * if self.overlap { 2 } else { 1 };
        let traffic = Traffic::of(&layout, plan.mode);
        let held = batches * plan.max_batch * traffic.later_lookup_bytes();
        data::check_host_memory(held as u64, "the queries and replies", "--batches")?;
        let clients = clients.take(database, &layout, plan.mode, plan.max_batch)?;
        let mut distinct_keys = 0;
        if plan.mode == Mode::StoredKeys {
            clients.iter().try_for_each(|client| server.add_keys(client.keys()))?;
            distinct_keys = clients.iter().map(Client::keys).collect::<HashSet<_>>().len();
        }
        let trials = clients::make_trials(clients, database, batches)?;
        let batch = |i: usize| trials.iter().map(|trials| trials[i].lookup.query()).collect();
        let queries: Vec<_> = (0..batches).map(batch).collect();

        // The bytes are not zeros, so that every page is mapped before the clock starts.
        let buffers = vec![vec![1; traffic.reply_bytes]; batches * plan.max_batch];
        let (timings, replies) = thread::scope(|scope| {
            let (answered, answers) = mpsc::channel();
            let keeper = scope.spawn(|| keep_replies(answers, buffers));
            let timings = self.time(&mut server, &queries, answered);
            (timings, keeper.join().expect("copying replies does not panic"))
        });
        let timings = timings?;
        let shard_ms = server.shard_times()?.into_iter().map(|time| median_ms([time])).collect();
        let ceilings = server.ceilings()?.map(Rates::from);

        let outcomes = clients::check_replies(clients, &trials, &replies, database);
        let verified = outcomes.iter().flatten().filter(|outcome| outcome.right).count();
        let phase = |time: fn(&Phases) -> Duration| median_ms(timings.phases.iter().map(time));
        let phase_ms = PhaseMs {
            scan: phase(|phases| phases.scan),
            expand: phase(|phases| phases.expand),
            row_select: phase(|phases| phases.row_select),
            fold: phase(|phases| phases.fold),
            terms: phase(|phases| phases.terms),
            select: phase(|phases| phases.select),
            finish: phase(|phases| phases.finish),
        };
        Ok(Report {
            device: plan.device.name.clone(),
            backend: plan.device.backend.to_string(),
            preset: layout.preset().to_string(),
            mode: plan.mode.to_string(),
            kernels: engine::kernels_name(self.options.kernels),
            rowsel: plan.rowsel.to_string(),
            tables: (&layout).into(),
            db_bytes: database.bytes(),
            record_bytes: database.longest_record(),
            device_bytes: plan.device_bytes,
            load_s: loading.as_secs_f64(),
            batch: plan.max_batch,
            batches: self.batches,
            distinct_keys,
            qps: (self.batches * plan.max_batch) as f64 / timings.pass.as_secs_f64(),
            batch_ms: median_ms(timings.latencies),
            phase_ms,
            grid: plan.grid.clone(),
            shard_ms,
            ceilings,
            share_of_ceiling: ceilings
                .filter(|_| plan.grid.is_none())
                .map(|rates| Shares::new(&plan, &phase_ms, &rates)),
            client_query_ms: median_ms(trials[0].iter().map(|trial| trial.query_time)),
            client_decode_ms: median_ms(outcomes[0].iter().map(|outcome| outcome.decode_time)),
            traffic,
            misses: layout.is_keyed().then(|| {
                trials.iter().flatten().filter(|trial| trial.probe.is_miss(database)).count()
            }),
            oprf: None,
            verified,
            wrong: batches * plan.max_batch - verified,
        })
    }

    /// Runs the warm-up, the serial pass and the overlapped pass. Nothing comes between them, since
    /// a GPU would lower its clock in a pause. Every batch's answers go to `answered`.
    fn time(
        &self,
        server: &mut Server,
        batches: &[Vec<&[u8]>],
        answered: Sender<Answers>,
    ) -> Result<Timings> {
        let (warm_up, timed) = batches.split_at(self.warm_up);
        let (serial, overlapped) = timed.split_at(self.batches);
        two_in_flight(server, warm_up, &answered)?;

        let (mut latencies, mut phases) = (Vec::new(), Vec::new());
        for queries in serial {
            let start = Instant::now();
            let batch = server.answer(queries)?;
            latencies.push(start.elapsed());
            phases.push(batch.phases);
            answered.send(batch)?;
        }

        let start = Instant::now();
        two_in_flight(server, overlapped, &answered)?;
        let pass = if self.overlap { start.elapsed() } else { latencies.iter().sum() };
        Ok(Timings { latencies, phases, pass })
    }
}

/// Answers the batches, submitting each before the one ahead of it is collected.
fn two_in_flight(
    server: &mut Server,
    batches: &[Vec<&[u8]>],
    answered: &Sender<Answers>,
) -> Result<()> {
    let Some((first, rest)) = batches.split_first() else { return Ok(()) };
    server.submit(first)?;
    for queries in rest {
        server.submit(queries)?;
        answered.send(server.collect()?)?;
    }
    Ok(answered.send(server.collect()?)?)
}

/// Copies each batch's replies into `buffers` and frees the originals, as a service frees those
/// that it has sent. If a run held the originals, the server would need fresh pages for every
/// batch, and their faults would count as its time.
fn keep_replies(
    answers: Receiver<Answers>,
    mut buffers: Vec<Vec<u8>>,
) -> Vec<Vec<gpir::Result<Vec<u8>>>> {
    let mut keep = |reply: gpir::Result<Vec<u8>>| {
        let mut buffer = buffers.pop().unwrap_or_default();
        buffer.clone_from(&reply?);
        Ok(buffer)
    };
    answers.into_iter().map(|batch| batch.replies.into_iter().map(&mut keep).collect()).collect()
}

pub fn median_ms(times: impl IntoIterator<Item = Duration>) -> f64 {
    let mut times: Vec<Duration> = times.into_iter().collect();
    times.sort_unstable();
    ((times[(times.len() - 1) / 2] + times[times.len() / 2]) / 2).as_nanos() as f64 / 1e6
}
