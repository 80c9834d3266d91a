use super::args::{self, Fields, Header, ShaderStruct};
use super::backend::WgpuBackend;
use super::device::{WgpuDevice, adapters};
use super::launch;
use super::limits::Limits;
use super::schedule::Schedule;
use super::shaders::{Kernel, TreeStep};
use super::table_layout::Tiling;
use crate::Error;
use crate::backend::grid::tests::{GRIDS, grids_give_the_unsharded_bytes};
use crate::backend::grid::{GridDevice, StagedShard};
use crate::backend::shared_keys_suite;
use crate::backend::suite::{self, Case};
use crate::engine::backend::{Array, Backend, Batch, Device, Step, input};
use crate::engine::grid::Grid;
use crate::engine::plan::{CIPHERTEXT_BYTES, MAX_BATCH, Plan, RowSelKernel, TreeKernels};
use crate::engine::profile::Profile;
use crate::engine::table;
use crate::engine::table_source::TableSource;
use crate::protocol::mode::QueryKind;
use crate::protocol::shape::Shape;
use crate::rlwe::Preset;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, LazyLock};

const ROWSELS: [RowSelKernel; 2] = [RowSelKernel::PMajor, RowSelKernel::Transposed];

pub fn default_limits() -> Limits {
    Limits::of(&wgpu::Limits::default())
}

/// An unopened adapter under the default limits. It is a software adapter, if there is one.
fn fresh() -> WgpuDevice {
    WgpuDevice { limits: default_limits(), ..adapters().unwrap().pop().unwrap() }
}

/// The tests share one open device, so that each kernel is compiled once.
pub fn with_limits(limits: Limits) -> WgpuDevice {
    static SHARED: LazyLock<WgpuDevice> = LazyLock::new(|| {
        let device = fresh();
        device.open().unwrap();
        device
    });
    WgpuDevice { limits, ..SHARED.clone() }
}

/// Limits under which a binding holds only this many ciphertexts.
pub fn tiny(ciphertexts: u64, max_workgroups: usize) -> Limits {
    Limits { binding_bytes: ciphertexts * CIPHERTEXT_BYTES, max_workgroups }
}

fn every_step(device: &WgpuDevice) {
    suite::every_step_matches_the_reference(
        &|| Box::new(device.clone()),
        &device.profile(),
        &ROWSELS,
    );
}

fn every_plan(device: &WgpuDevice) {
    suite::every_plan_gives_the_same_replies(
        &|| Box::new(device.clone()),
        &device.profile(),
        &ROWSELS,
    );
}

#[test]
fn every_step_matches_the_reference() {
    every_step(&with_limits(default_limits()));
}

#[test]
fn every_plan_gives_the_same_replies() {
    every_plan(&with_limits(default_limits()));
}

fn every_scan(device: &WgpuDevice) {
    suite::every_scan_matches_the_reference(&|| Box::new(device.clone()), &device.profile(), &[]);
}

#[test]
fn every_scan_matches_the_reference() {
    every_scan(&with_limits(default_limits()));
}

/// These limits give a sub-batch for each query, two pages of leaves, and a page for every two
/// pieces of the table.
#[test]
fn a_scan_can_span_bindings() {
    let device = with_limits(tiny(11, 7));
    let mut case = Case::new(Preset::Scan, [12, 1, 1], 2);
    let plan = case.plan(Some(TreeKernels::Stage), RowSelKernel::PMajor, device.profile());
    assert_eq!(case.check_batches(Box::new(device), &plan, &[2]).len(), 2);
}

/// Ten ciphertexts are the least that hold a selector of `paper`.
#[test]
fn every_step_matches_the_reference_under_tiny_limits() {
    every_step(&with_limits(tiny(10, 7)));
}

/// These limits give sub-batches of two queries, the last half full, and two pages of leaves.
/// Operation-level kernels take a few jobs at a time.
#[test]
#[ignore = "takes a minute on a software adapter"]
fn every_plan_gives_the_same_replies_under_tiny_limits() {
    every_plan(&with_limits(tiny(64, 13)));
}

/// The first batch fills one sub-batch and half of another. The second fills half of one.
#[test]
fn a_batch_can_span_sub_batches() {
    let device = with_limits(tiny(64, 13));
    let mut case = Case::new(Preset::Compact, [2, 2, 1], 3);
    let plan = case.plan(Some(TreeKernels::Stage), RowSelKernel::Transposed, device.profile());
    assert_eq!(case.check_batches(Box::new(device), &plan, &[3, 1]).len(), 4);
}

/// Five queries are two tiles, so that two shards expand.
#[test]
fn every_grid_gives_the_unsharded_bytes() {
    let (device, mut case) =
        (with_limits(default_limits()), Case::new(Preset::Compact, [5, 3, 1], 5));
    let plan = case.plan(None, RowSelKernel::Transposed, device.profile());
    grids_give_the_unsharded_bytes(&device, &mut case, &plan, &GRIDS, &[5]);
}

/// Shards have queries that start inside a sub-batch and cross into the next, with two planes.
#[test]
fn a_shards_queries_can_span_sub_batches() {
    let (device, mut case) = (with_limits(tiny(96, 13)), Case::new(Preset::Compact, [3, 3, 2], 5));
    let plan = case.plan(Some(TreeKernels::Op), RowSelKernel::PMajor, device.profile());
    grids_give_the_unsharded_bytes(&device, &mut case, &plan, &[(3, 2)], &[5, 1]);
}

/// Under these limits the key slots have several pages.
#[test]
fn tables_share_keys() {
    let device = with_limits(tiny(64, 13));
    let unopened = WgpuDevice { gpu: Arc::default(), ..device.clone() };
    let handles = [&device, &unopened];
    let grids = [[Grid::ONE; 2], shared_keys_suite::GRIDS[0]];
    let (profile, preset) = (device.profile(), Preset::Compact);
    shared_keys_suite::keys_change_between_batches(handles, &profile, preset, [1, 2], &grids, 2);
    assert!(unopened.gpu.get().is_none(), "the borrower opened a device of its own");
}

#[test]
fn every_array_can_span_bindings() {
    let device = with_limits(tiny(10, 3));
    // The first case has two pages of leaves, selectors and lanes, and the second of replies.
    let cases = [
        (Case::new(Preset::Compact, [11, 11, 1], 1), TreeKernels::Op, RowSelKernel::PMajor),
        (Case::new(Preset::Compact, [1, 1, 11], 1), TreeKernels::Stage, RowSelKernel::Transposed),
    ];
    for (case, kernels, rowsel) in cases {
        case.check_steps(
            Box::new(device.clone()),
            &case.plan(Some(kernels), rowsel, device.profile()),
        );
    }
}

/// The name and byte offset of each field of a WGSL struct.
fn wgsl_offsets<'a>(module: &'a naga::Module, name: &str) -> Vec<(&'a str, usize)> {
    let (_, found) = module.types.iter().find(|(_, ty)| ty.name.as_deref() == Some(name)).unwrap();
    let naga::TypeInner::Struct { members, .. } = &found.inner else {
        panic!("{name} is not a struct")
    };
    members.iter().map(|field| (field.name.as_deref().unwrap(), field.offset as usize)).collect()
}

/// The name of each field of a Rust struct, and the byte offset where it is written.
fn rust_offsets(fields: Fields) -> Vec<(&'static str, usize)> {
    let (mut offsets, mut offset) = (Vec::new(), 0);
    for &(name, words) in fields {
        offsets.push((name, offset));
        offset += 4 * words;
    }
    offsets
}

#[test]
fn every_shader_is_valid_and_takes_the_arguments_that_rust_passes() {
    use naga::valid::{Capabilities, ValidationFlags, Validator};
    let trees = [TreeStep::ExpandLevel, TreeStep::CompleteSelectors, TreeStep::FoldRound];
    let by_tree = [Kernel::Stage, Kernel::OpInverseNtt, Kernel::OpDigits, Kernel::OpMultiply];
    let mut kernels = vec![
        Kernel::LoadPlaintext,
        Kernel::UnpackKey,
        Kernel::UnpackQuery,
        Kernel::OpNtt,
        Kernel::Finish,
        Kernel::ClearSums,
        Kernel::Scan { vectors: 1 },
        Kernel::Scan { vectors: 4 },
        Kernel::ScanRowSelect,
        Kernel::GatherSlabs,
        Kernel::SelectTerms,
        Kernel::SelectOperands,
        Kernel::SelectChain,
        Kernel::SelectConstants,
        Kernel::SelectFinish,
        Kernel::ReturnSlabs,
        Kernel::AddSequence,
    ];
    kernels.extend([Tiling::PMajor, Tiling::Transposed].map(Kernel::RowSelect));
    kernels.extend(by_tree.into_iter().flat_map(|kernel| trees.map(kernel)));
    for (kernel, preset) in
        kernels.into_iter().flat_map(|kernel| Preset::ALL.map(|preset| (kernel, preset)))
    {
        let source = kernel.source(preset).unwrap();
        let module = naga::front::wgsl::parse_str(&source).unwrap_or_else(|error| {
            panic!("{kernel:?}, {preset}: {}", error.emit_to_string(&source))
        });
        Validator::new(ValidationFlags::all(), Capabilities::empty())
            .validate(&module)
            .unwrap_or_else(|error| {
                panic!("{kernel:?}, {preset}: {}", error.emit_to_string(&source))
            });
        assert!(module.entry_points.iter().any(|entry| entry.name == kernel.entry_point()));
        if kernel == Kernel::AddSequence {
            assert_eq!(wgsl_offsets(&module, "Sequence"), [("number", 0), ("sum", 4)]);
            continue;
        }

        let mut launch = rust_offsets(Header::FIELDS);
        launch.push(("args", 4 * args::HEADER_WORDS));
        assert_eq!(wgsl_offsets(&module, "Launch"), launch);
        assert_eq!(wgsl_offsets(&module, "Args"), rust_offsets(kernel.arg_fields()), "{kernel:?}");
    }
}

pub fn plan(shape: Shape, max_batch: usize, rowsel: RowSelKernel) -> Plan {
    let profile = Profile::built_in("a100").unwrap();
    Plan {
        shape,
        max_batch,
        key_slots: 300,
        key_sharing: None,
        stateless: false,
        width_is_named: false,
        kernels: None,
        rowsel,
        profile,
        grid: Grid::ONE,
        shard: 0,
    }
}

/// Checks a plan's buffers, and the launches of every kind of batch, against the default limits.
pub fn check_default_limits(plan: &Plan) {
    let limits = default_limits();
    let schedule = Schedule::new(plan, limits).unwrap();
    let memory = &schedule.memory;
    assert!(memory.buffers.iter().all(|&bytes| bytes <= limits.binding_bytes));
    let needed = WgpuBackend::bytes_needed(&schedule);
    let expected = plan.resident_bytes()..plan.resident_bytes() * 5 / 4;
    assert!(expected.contains(&needed), "{needed} bytes for {plan:?}");
    for (kind, queries) in
        plan.kinds().flat_map(|kind| [1, 33, plan.max_batch].map(|it| (kind, it)))
    {
        let steps = table::steps(plan, Batch { kind, queries });
        let launches: Vec<_> =
            steps.into_iter().flat_map(|step| schedule.step(kind, step, 0..queries)).collect();
        assert!(launch::uniforms(&launches).len() as u64 <= schedule.uniforms.bytes);
        for launch in launches {
            assert!(launch.workgroups.iter().all(|&side| side as usize <= limits.max_workgroups));
            assert!(launch.work <= launch::SUBMIT_WORK);
            for range in launch.arrays.bindings(memory) {
                assert!(range.offset + range.bytes <= memory.buffers[range.buffer]);
            }
        }
    }
}

#[test]
fn large_plans_stay_within_the_default_limits() {
    let shapes = [
        Shape { preset: Preset::Compact, rows: 1000, columns: 1100, planes: 1, width: 1 },
        Shape { preset: Preset::Paper, rows: 90, columns: 9, planes: 142, width: 1 },
    ];
    for (shape, rowsel) in shapes.into_iter().zip(ROWSELS.into_iter().rev()) {
        check_default_limits(&plan(shape, MAX_BATCH, rowsel));
    }
}

#[test]
fn plans_that_cannot_run_are_refused() {
    let shape = Shape { preset: Preset::Paper, rows: 3, columns: 2, planes: 1, width: 1 };
    for (rowsel, limits, cause) in [
        (RowSelKernel::Tensor, default_limits(), "tensor cores"),
        (RowSelKernel::PMajor, tiny(9, 7), "a selector needs a binding of 1310720 bytes"),
    ] {
        let refusal = with_limits(limits).bytes_needed(&plan(shape, 1, rowsel));
        assert!(matches!(&refusal, Err(Error::Usage(text)) if text.contains(cause)), "{refusal:?}");
    }
}

#[test]
fn a_refused_allocation_names_the_bytes_needed() {
    // The device is open under the default limits, so it refuses this table's one large page.
    let device = with_limits(Limits { binding_bytes: 1 << 30, ..default_limits() });
    let device = WgpuDevice { gpu: Arc::new(fresh().open().unwrap().into()), ..device };
    let shape = Shape { preset: Preset::Compact, rows: 128, columns: 64, planes: 1, width: 1 };
    let plan = plan(shape, 1, RowSelKernel::PMajor);
    let needed = format!("({} bytes)", device.bytes_needed(&plan).unwrap());
    let refusal = Box::new(device).start(&plan, TableSource::new(&plan.shape, &|_, _, _| ())).err();
    assert!(matches!(&refusal, Some(Error::Device(text)) if text.contains(&needed)), "{refusal:?}");
}

/// The device has no timestamps, so that it also shows the host's clock at work.
#[test]
fn a_lost_device_is_an_error() {
    let device = WgpuDevice { timestamps: false, ..fresh() };
    let case = Case::new(Preset::Compact, [1, 1, 1], 1);
    let plan = case.plan(None, RowSelKernel::PMajor, device.profile());
    let mut backend = case.stepper(Box::new(device.clone()), &plan).backend;
    let input = vec![0; input::stride(&plan.shape, QueryKind::StoredKeys)];
    backend.prepare(suite::stored_keys(1), &[Step::RowSelect], &plan.profile).unwrap();
    backend.submit(suite::stored_keys(1), &input).unwrap();
    let phases = backend.collect().unwrap().phases;
    assert!(!phases.row_select.is_zero() && phases.expand.is_zero(), "{phases:?}");

    backend.submit(suite::stored_keys(1), &input).unwrap();
    device.open().unwrap().device.destroy();
    let outcomes = [backend.collect().map(drop), backend.submit(suite::stored_keys(1), &input)];
    for outcome in outcomes {
        assert!(
            matches!(&outcome, Err(Error::Device(text)) if text.contains("lost")),
            "{outcome:?}"
        );
    }
}

/// Runs `work` twice on a device of its own. The second time, submission number `dropped`, counted
/// from 1, is reported as done without having run.
fn with_a_dropped_submission(
    dropped: isize,
    work: impl Fn(&mut WgpuBackend, &[u32]) -> crate::Result<()>,
) -> crate::Result<()> {
    let device = WgpuDevice { timestamps: false, ..fresh() };
    let shape = Shape { preset: Preset::Compact, rows: 1, columns: 1, planes: 1, width: 1 };
    let plan = Plan { key_slots: 1, ..plan(shape, 1, RowSelKernel::PMajor) };
    let (gpu, schedule) = (device.open()?, Schedule::new(&plan, device.limits)?);
    let mut backend = WgpuBackend::new(gpu.clone(), schedule, None)?;
    let input = vec![0; input::stride(&shape, QueryKind::StoredKeys)];
    work(&mut backend, &input).unwrap();
    gpu.drop_submission.store(dropped, Relaxed);
    work(&mut backend, &input)
}

#[test]
fn work_that_the_device_drops_in_silence_is_an_error() {
    let batch = |backend: &mut WgpuBackend, input: &[u32]| {
        let (batch, profile) = (suite::stored_keys(1), backend.schedule.plan.profile.clone());
        backend.prepare(batch, &[Step::RowSelect, Step::Finish], &profile)?;
        backend.submit(batch, input)?;
        backend.collect().map(drop)
    };
    let as_a_shard = |backend: &mut WgpuBackend, input: &[u32]| {
        backend.upload(QueryKind::StoredKeys, input)?;
        backend.run(&[Step::RowSelect], 0..1)?;
        backend.import(Array::Lanes, 0, 0..1, &[0; CIPHERTEXT_BYTES as usize / 4])?;
        backend.export(Array::Lanes, 0, 0..1).map(drop)
    };
    // Each makes three submissions, of which the last is the download.
    for work in [batch, as_a_shard] {
        for dropped in 1..=3 {
            let outcome = with_a_dropped_submission(dropped, work);
            assert!(
                matches!(&outcome, Err(Error::Device(text)) if text.contains("dropped")),
                "{dropped}: {outcome:?}"
            );
        }
        with_a_dropped_submission(4, work).unwrap();
    }
}

#[test]
#[ignore = "needs a hardware adapter"]
fn a_hardware_adapter_passes_the_suite() {
    let best = adapters().unwrap().swap_remove(0);
    assert!(best.is_hardware(), "the best adapter is {}", best.name());
    every_step(&best);
    every_plan(&best);
    every_step(&WgpuDevice { limits: tiny(10, 7), ..best.clone() });
    every_plan(&WgpuDevice { limits: tiny(64, 13), ..best.clone() });

    let mut case = Case::new(Preset::Compact, [37, 41, 2], 9);
    let plan = case.plan(None, RowSelKernel::Transposed, best.profile());
    grids_give_the_unsharded_bytes(&best, &mut case, &plan, &GRIDS, &[9, 2]);

    // Over 512 leaves give the deepest tree that a query can have.
    let mut case = Case::new(Preset::Compact, [530, 37, 1], 37);
    let sizes = [37, 2];
    let plan = case.plan(None, RowSelKernel::PMajor, best.profile());
    let expected = case.check_batches(Box::new(crate::backend::cpu::CpuDevice), &plan, &sizes);
    for limits in [best.limits, default_limits()] {
        for (kernels, rowsel) in [(None, ROWSELS[1]), (Some(TreeKernels::Op), ROWSELS[0])] {
            let (device, plan) =
                (WgpuDevice { limits, ..best.clone() }, case.plan(kernels, rowsel, best.profile()));
            assert!(
                case.check_batches(Box::new(device), &plan, &sizes) == expected,
                "under {limits:?}, {plan:?}"
            );
        }
    }
}
