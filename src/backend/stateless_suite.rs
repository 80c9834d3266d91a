//! The suite that every backend passes for stateless queries.

use super::cpu::CpuDevice;
use super::suite::{Case, Open};
use crate::Preset;
use crate::engine::backend::{Batch, Device, SelectionArray, Step, input};
use crate::engine::grid::Grid;
use crate::engine::plan::{Plan, RowSelKernel};
use crate::engine::profile::Profile;
use crate::engine::table::{self, LoadedTable};
use crate::engine::table_source::{TableSource, WritePrepared};
use crate::protocol::mode::QueryKind::Stateless;
use crate::protocol::shape::Shape;
use crate::scan::{A_BITS, DEGREE, VALUE_BITS, short, tiles};
use crate::select::ring::Q;
use crate::select::{DIGIT_SHIFT, Groups, answer};

/// Stands in for a prepared slab. Only its `a` needs any structure, so this takes no preprocessing.
fn write_random_slab(slab: usize, out: &mut [u8]) {
    blake3::Hasher::new().update(&slab.to_le_bytes()).finalize_xof().fill(out);
    for a in out[tiles::matrix_bytes(DEGREE)..].as_chunks_mut().0 {
        *a = (i32::from_le_bytes(*a) >> (32 - A_BITS)).to_le_bytes();
    }
}

/// Runs a batch up to each of its steps, and gives all that the step wrote.
fn after_each_step(
    device: Box<dyn Device>,
    plan: &Plan,
    write_slab: WritePrepared,
    input: &[u32],
) -> Vec<(Step, Vec<u32>)> {
    let mut source = TableSource::new(&plan.shape, &|_, _, _| unreachable!());
    source.write_prepared = Some(write_slab);
    let mut backend = LoadedTable::load_from(device, plan.clone(), source).unwrap().backend;
    let batch = Batch { kind: Stateless, queries: plan.max_batch };
    let steps = table::steps(plan, batch);
    // The first step is the scan. Every bit of its result that is used shows in the next step's.
    let run = |last: usize| {
        backend.prepare(batch, &steps[..=last], &plan.profile).unwrap();
        backend.submit(batch, input).unwrap();
        let replies = bytemuck::pod_collect_to_vec(&backend.collect().unwrap().bodies);
        let array = match steps[last] {
            Step::SelectTerms => SelectionArray::Terms,
            Step::Select => SelectionArray::Results,
            step => return (step, replies),
        };
        let words = (0..batch.queries).flat_map(|query| backend.read_selection(array, query));
        (steps[last], words.collect())
    };
    (1..steps.len()).map(run).collect()
}

/// A plan for stateless queries alone, on the narrowest slabs.
fn stateless_plan([rows, columns, planes]: [usize; 3], batch: usize) -> Plan {
    Plan {
        shape: Shape { preset: Preset::Scan, rows, columns, planes, width: DEGREE },
        max_batch: batch,
        key_slots: 0,
        key_sharing: None,
        stateless: true,
        width_is_named: false,
        kernels: None,
        rowsel: RowSelKernel::PMajor,
        profile: CpuDevice.profile(),
        grid: Grid::ONE,
        shard: 0,
    }
}

/// Compares every step with the reference, under each profile, on random slabs with these rows,
/// columns and planes. The queries are random too, except that the last has every bit set.
pub fn steps_match_the_reference(
    open: Open,
    profiles: &[Profile],
    dimensions: [usize; 3],
    batch: usize,
) {
    let plan = stateless_plan(dimensions, batch);
    let stride = input::stride(&plan.shape, Stateless);
    let mut input = vec![u32::MAX; batch * stride];
    let random = bytemuck::cast_slice_mut(&mut input[..(batch - 1) * stride]);
    blake3::Hasher::new().finalize_xof().fill(random);
    compare_steps(open, profiles, &plan, &write_random_slab, &input);
}

/// The first coefficients of a plaintext that makes the chain's first digit meet a tie, if it is in
/// slab 0 and the other slabs hold zeros. Every term is then that plaintext.
fn plaintext_with_a_tie(groups: Groups) -> [u8; 3] {
    let mask = answer::mask_operands(groups)[1].substituted(groups.power(groups.span - 1));
    let mask = mask.coefficients();
    let is_tie = |x: u64| x.min(Q - x) % (1 << DIGIT_SHIFT) == 1 << (DIGIT_SHIFT - 1);
    let candidates = (0..1 << 21).map(|n: u64| [n % 128, n / 128 % 128, n / 128 / 128]);
    let mut with_ties = candidates.filter(|[x, y, z]| {
        mask.windows(3).any(|mask| is_tie((x * mask[2] + y * mask[1] + z * mask[0]) % Q))
    });
    with_ties.next().expect("one candidate in 65,000 has a tie").map(|x| x as u8)
}

/// Random inputs almost never meet a tie in a digit's rounding, so this forces one of each sign.
pub fn ties_round_as_in_the_reference(open: Open, profiles: &[Profile]) {
    let plan = stateless_plan([5, 1, 1], 2);
    let plaintext = plaintext_with_a_tie(plan.groups().unwrap());
    let write_slab = |slab: usize, out: &mut [u8]| {
        out.fill(0);
        for (row, byte) in plaintext.into_iter().enumerate().filter(|_| slab == 0) {
            out[tiles::square_at(DEGREE, row, 0)] = byte;
        }
    };
    // These queries' scan results are the slabs' first column, and minus that.
    let (stride, one) =
        (input::stride(&plan.shape, Stateless), 1 << (VALUE_BITS - short::SHORT_B_BITS));
    let mut input = vec![0; 2 * stride];
    (input[0], input[stride]) = (one, (1 << VALUE_BITS) - one);
    compare_steps(open, profiles, &plan, &write_slab, &input);
}

fn compare_steps(
    open: Open,
    profiles: &[Profile],
    plan: &Plan,
    write_slab: WritePrepared,
    input: &[u32],
) {
    let expected = after_each_step(Box::new(CpuDevice), plan, write_slab, input);
    for profile in profiles {
        let plan = Plan { profile: profile.clone(), ..plan.clone() };
        for ((step, found), (_, expected)) in
            after_each_step(open(), &plan, write_slab, input).iter().zip(&expected)
        {
            let wrong = found.iter().zip(expected).position(|(found, expected)| found != expected);
            assert_eq!((wrong, found.len()), (None, expected.len()), "{step:?} under {plan:?}");
        }
    }
}

/// Decodes whole batches of up to `batch` queries, where the slabs are selected and where they are
/// returned. Two batches that have both kinds of query are in flight together.
pub fn batches_decode(open: Open, profile: &Profile, batch: usize) {
    for (dimensions, stride) in [([5, 1, 1], 2), ([1, 2, 2], 1)] {
        let mut case = Case::new(Preset::Scan, dimensions, batch).with_stateless(stride);
        let plan = case.plan(None, RowSelKernel::PMajor, profile.clone());
        let sizes = [batch, 2, 1];
        assert_eq!(case.check_batches(open(), &plan, &sizes).len(), batch + 3);
    }
}

#[test]
fn the_reference_decodes_stateless_and_mixed_batches() {
    batches_decode(&|| Box::new(CpuDevice), &CpuDevice.profile(), 4);
}
