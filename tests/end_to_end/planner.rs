//! The choice of kernels, as `Server::plan` reports it.

use crate::support::{assert_refused, cpu, database, noise};
use gpir::{Format, Options, PlanReport, Preset, RowSelKernel, Server, TreeKernels};

fn compact() -> Options {
    let mut options = cpu();
    options.preset = Some(Preset::Compact);
    options
}

fn plan(options: &Options) -> PlanReport {
    Server::plan(&database(&noise(2 << 20), Format::Records(2000)), options).unwrap()
}

fn with_threshold(bytes: u64) -> Options {
    let mut options = compact();
    options.profile.as_mut().unwrap().threshold_bytes = bytes;
    options
}

#[test]
fn each_level_switches_exactly_at_the_threshold() {
    for (i, level) in plan(&compact()).levels.iter().enumerate() {
        let kernels = |threshold| plan(&with_threshold(threshold)).levels[i].kernels;
        assert_eq!(kernels(level.working_set_bytes + 1), TreeKernels::Op, "{}", level.name);
        assert_eq!(kernels(level.working_set_bytes), TreeKernels::Stage, "{}", level.name);
    }
}

#[test]
fn a_working_set_is_nodes_times_batch_times_digits_times_polynomial_bytes() {
    for (preset, expand_digits, fold_digits) in [(Preset::Paper, 5, 10), (Preset::Compact, 4, 4)] {
        let mut options = compact();
        options.preset = Some(preset);
        options.max_batch = Some(3);
        let levels = plan(&options).levels;
        assert_eq!([&levels[11].name, &levels[12].name], ["expand 11", "selectors"]);
        assert_eq!(levels[13].name, "fold 0");
        for level in levels {
            let digits = if level.name.starts_with("fold") { fold_digits } else { expand_digits };
            assert_eq!(level.working_set_bytes, level.nodes as u64 * 3 * digits * 65_536);
        }
    }
}

#[test]
fn a_forced_kind_overrides_the_threshold() {
    for (forced, threshold) in [(TreeKernels::Op, 0), (TreeKernels::Stage, u64::MAX)] {
        let mut options = with_threshold(threshold);
        options.kernels = Some(forced);
        assert!(plan(&options).levels.iter().all(|level| level.kernels == forced));
    }
    for forced in [RowSelKernel::PMajor, RowSelKernel::Transposed, RowSelKernel::Tensor] {
        let mut options = compact();
        options.rowsel = Some(forced);
        assert_eq!(plan(&options).rowsel, forced);
    }
}

#[test]
fn a_plan_follows_from_shape_and_profile_alone_and_is_what_loads() {
    let choices =
        |plan: &PlanReport| format!("{:?}", (&plan.levels, plan.rowsel, plan.device_bytes));
    let options = with_threshold(8 << 20);
    let other_data = database(&vec![0; 2 << 20], Format::Records(2000));
    let server = Server::load(&other_data, &options).unwrap();
    assert_eq!(choices(&plan(&options)), choices(server.report()));
    assert_ne!(choices(&plan(&compact())), choices(server.report()));
}

#[test]
fn a_profile_past_its_limits_is_refused() {
    let mut options = compact();
    options.profile.as_mut().unwrap().tile_polys = 48;
    let refusal = Server::plan(&database(b"ash", Format::Lines), &options);
    assert_refused(refusal, "tile_polys must be 8, 16, 32 or 64");
}
