//! Compile checks, which need only NVRTC, and the shared suite, which needs a card.

use super::device::{Exchange, cards, find};
use super::format::Format;
use super::kernels::Compiler;
use super::nvrtc::Nvrtc;
use super::peer_copy::PeerCopy;
use super::prepare::MAX_GROUP_SLABS;
use super::readback;
use super::row_select::Tiling;
use super::select::{chain_kernel, terms_kernel};
use super::sources::{COMMON, KernelFile, ROW_SELECT, SCAN};
use super::variant::Variant;
use super::versions::{self, Version};
use crate::Preset;
use crate::backend::grid::tests::{
    GRIDS, grids_give_the_unsharded_bytes, scans_give_the_unsharded_bytes,
    stateless_grids_give_the_unsharded_bytes,
};
use crate::backend::suite::{self, Case};
use crate::backend::{shared_keys_suite, stateless_suite};
use crate::engine::backend::Device;
use crate::engine::grid::Grid;
use crate::engine::plan::{MAX_BATCH, RowSelKernel, TreeKernels};
use crate::engine::profile::Profile;
use crate::engine::table_source::TableSource;
use crate::protocol::shape::Shape;
use crate::scan::{DEGREE, MAX_WIDTH, prepare, tiles};
use crate::select::Groups;
use rayon::prelude::*;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

const ROWSELS: [RowSelKernel; 3] =
    [RowSelKernel::Tensor, RowSelKernel::Transposed, RowSelKernel::PMajor];
/// Each built-in profile, and its card's compute capability.
const CARDS: [(&str, u32); 3] = [("a100", 80), ("h100", 90), ("rtx5090", 120)];

/// The number just before `label` in ptxas's report.
fn reported(report: &str, label: &str) -> usize {
    let before =
        &report[..report.find(label).unwrap_or_else(|| panic!("no {label:?} in {report}"))];
    before.split_whitespace().last().unwrap().parse().unwrap()
}

/// C++ that compiles only if each of the file's kernels takes the struct that `sources.rs` names,
/// and that struct has the size and the fields that it has in `args.rs`.
fn argument_checks(file: &KernelFile) -> String {
    let mut checks = String::from("\n");
    for (kernel, args) in file.kernels {
        let name = args.name;
        let mut require = |condition: String, subject: &str| {
            checks += &format!("static_assert({condition}, \"Rust disagrees on {subject}\");\n");
        };
        require(format!("sizeof(static_cast<void (*)({name})>(&{kernel})) > 0"), kernel);
        require(format!("sizeof({name}) == {}", args.bytes), name);
        for (field, offset, bytes) in args.fields {
            // NVRTC has no `offsetof`. This is how its front end spells it.
            let place = format!("__INTADDR__(&(({name}*)0)->{field}) == {offset}");
            let subject = format!("{name}::{field}");
            require(format!("{place} && sizeof({subject}) == {bytes}"), &subject);
        }
        // This fails if C++ has one more field, even one that lies in Rust's padding.
        let fields: Vec<_> = args.fields.iter().map(|field| field.0).collect();
        let body = format!("[[maybe_unused]] auto& [{}] = x;", fields.join(", "));
        checks += &format!("DEVICE void check_{kernel}({name}& x) {{ {body} }}\n");
    }
    checks
}

/// Compiles a file, and checks its kernels' names, arguments and spills.
fn check_file(compiler: &Compiler, variant: &Variant, file: &KernelFile) {
    let mut inputs = file.inputs(variant).unwrap();
    inputs[0].1 += &argument_checks(file);
    let compiled = compiler.compile(&inputs).unwrap();
    assert!(compiled.cubin.starts_with(b"\x7fELF"));
    assert!(!compiled.log.contains("warning"), "{}", compiled.log);
    let reports: Vec<_> = compiled.log.split("Compiling entry function '").skip(1).collect();
    assert_eq!(reports.len(), file.kernels.len(), "{}", compiled.log);
    for &(name, _) in file.kernels {
        let report = reports.iter().find(|report| report.starts_with(&format!("{name}'"))).unwrap();
        let local = reported(report, "bytes stack frame") + reported(report, "bytes spill stores");
        // Two blocks with a few spilled words beat one block with none.
        let may_spill = variant.blocks == 2
            && (name.ends_with("_stage") || ["ceiling_ntt", "select_chain_single"].contains(&name));
        let allowed = if may_spill { 256 } else { 0 };
        assert!(local <= allowed, "{} on sm_{}: {report}", variant.preset, compiler.architecture);
    }
}

#[test]
fn every_kernel_compiles_for_every_card_and_fits_it() {
    let nvrtc = Arc::new(Nvrtc::load(13).expect("scripts/test installs NVRTC"));
    for (card, architecture) in CARDS {
        for preset in Preset::ALL {
            let profile = Profile::built_in(card).unwrap();
            let variant = Variant::new(preset, &profile).unwrap();
            assert!(card == "h100" || variant.blocks == 1, "only the H100 may spill");
            assert!(variant.stage_bytes() <= profile.shared_bytes);
            let compiler = Compiler::new(nvrtc.clone(), architecture);
            let format = Format::of(preset.server().table_format(RowSelKernel::Tensor));
            // The common files are the same text for `scan` as for `compact`.
            let common = if preset == Preset::Scan { &[] } else { COMMON };
            common
                .par_iter()
                .chain(format.files)
                .filter(|file| compiler.supports(file))
                .for_each(|file| check_file(&compiler, &variant, file));
        }
    }
}

#[test]
fn nvrtc_lists_the_cards_that_it_compiles_for() {
    let nvrtc = Nvrtc::load(13).expect("scripts/test installs NVRTC");
    let check = |card| versions::check_card(card, nvrtc.version, &nvrtc.architectures);
    assert_eq!(CARDS.map(|(_, architecture)| check(architecture)), [const { Ok(()) }; 3]);
    assert!(check(990).is_err());
}

#[test]
fn hopper_with_an_old_nvrtc_leaves_out_only_the_warpgroup_kernels() {
    let left_out = |version| -> Vec<_> {
        let mut nvrtc = Nvrtc::load(13).expect("scripts/test installs NVRTC");
        nvrtc.version = version;
        let compiler = Compiler::new(Arc::new(nvrtc), 90);
        let files = COMMON.iter().chain(ROW_SELECT).chain(SCAN);
        files.filter(|file| !compiler.supports(file)).map(|file| file.kernels[0].0).collect()
    };
    assert_eq!(left_out(Version(12, 3)), ["row_select_hopper_2", "scan_hopper"]);
    assert!(left_out(Version(12, 4)).is_empty() && left_out(Version(13, 0)).is_empty());
}

/// With `GPIR_NVRTC`, this also tries another version of NVRTC on the H100's kernels.
#[test]
#[cfg(feature = "service")]
#[ignore = "compiles the H100's kernels a second time"]
fn compiling_ahead_caches_every_file_once() {
    let folder = tempfile::tempdir().unwrap();
    let nvrtc = Arc::new(Nvrtc::load(13).expect("scripts/test installs NVRTC"));
    let compiler = Compiler { cache: Some(folder.path().join("gpir")), ..Compiler::new(nvrtc, 90) };
    let variant = Variant::new(Preset::Scan, &Profile::built_in("h100").unwrap()).unwrap();
    let fill = |files| {
        compiler.fill_cache(variant, &super::sources::needed(files, true)).unwrap();
        let entries = folder.path().join("gpir").read_dir().unwrap().map(Result::unwrap);
        let written = entries.map(|it| (it.path(), it.metadata().unwrap().modified().unwrap()));
        std::collections::BTreeSet::from_iter(written)
    };
    let (for_scan, for_both) = (fill(SCAN), fill(ROW_SELECT));
    let files = COMMON.iter().chain(SCAN).chain(ROW_SELECT);
    assert_eq!(for_both.len(), files.filter(|file| compiler.supports(file)).count());
    assert!(for_scan.is_subset(&for_both) && fill(SCAN) == for_both);
}

#[test]
fn every_gemm_tiling_covers_its_batch_and_fits_its_card() {
    for (card, _) in CARDS {
        for tile_polys in [8, 16, 32, 64] {
            let profile = Profile { tile_polys, ..Profile::built_in(card).unwrap() };
            for (rows, batch) in
                (1..=1024).step_by(31).flat_map(|rows| (1..=MAX_BATCH).map(move |b| (rows, b)))
            {
                let tiling = Tiling::new(
                    &Shape { preset: Preset::Compact, rows, columns: 1, planes: 1, width: 1 },
                    batch,
                    &profile,
                    profile.warpgroups,
                );
                let queries_in_block = 4 * tiling.teams * tiling.tiles;
                assert!(
                    (batch..batch + queries_in_block).contains(&(tiling.blocks * queries_in_block))
                );
                assert!(
                    tiling.tiles <= 4
                        && tiling.teams <= 2
                        && tiling.shared_bytes <= profile.shared_bytes
                );
            }
        }
    }
}

#[test]
fn every_selection_kernel_that_a_card_takes_fits_it() {
    for (card, _) in CARDS {
        let shared_bytes = Profile::built_in(card).unwrap().shared_bytes;
        for groups in [5, 17, 33, 65, 129, 193, 683, 16_384].map(Groups::of) {
            assert!(4 * terms_kernel(groups.span, shared_bytes).1 <= shared_bytes, "{card}");
            assert!(chain_kernel(groups, true, shared_bytes).1 <= shared_bytes, "{card}");
        }
    }
}

/// Only one test uses the card at a time, so that a sanitizer never sees one's graph capture beside
/// another's module load.
fn lock_card() -> MutexGuard<'static, ()> {
    static CARD: Mutex<()> = Mutex::new(());
    CARD.lock().unwrap_or_else(PoisonError::into_inner)
}

fn open() -> Box<dyn Device> {
    find().unwrap().swap_remove(0).device
}

/// The suite is cut into small tests, so that racecheck can run each in a process of its own.
macro_rules! on_the_card {
    ($($name:ident: $check:ident($profile:expr, $rowsels:expr);)*) => {$(
        #[test]
        #[ignore = "needs a CUDA device"]
        fn $name() {
            let _lock = lock_card();
            suite::$check(&open, &$profile, $rowsels);
        }
    )*};
}

/// Another card's profile, within the shared memory of this one.
fn profile_of(card: &str) -> Profile {
    let profile = Profile::built_in(card).unwrap();
    Profile { shared_bytes: profile.shared_bytes.min(open().profile().shared_bytes), ..profile }
}

on_the_card! {
    steps_match_with_own_profile: every_step_matches_the_reference(open().profile(), &ROWSELS);
    steps_match_as_a100: every_step_matches_the_reference(profile_of("a100"), &ROWSELS);
    steps_match_as_rtx5090: every_step_matches_the_reference(profile_of("rtx5090"), &ROWSELS);
    scans_match_with_own_profile: every_scan_matches_the_reference(open().profile(), &[]);
    scans_match_as_rtx5090: every_scan_matches_the_reference(profile_of("rtx5090"), &[]);
    plans_agree_with_tensor: every_plan_gives_the_same_replies(open().profile(), &ROWSELS[..1]);
    plans_agree_with_transposed: every_plan_gives_the_same_replies(open().profile(), &ROWSELS[1..2]);
    plans_agree_with_p_major: every_plan_gives_the_same_replies(open().profile(), &ROWSELS[2..]);
}

#[test]
#[ignore = "needs a CUDA device"]
fn preprocessing_gives_the_hosts_bytes() {
    let _lock = lock_card();
    let card = cards().unwrap().swap_remove(0);
    let write_cell = |slab: usize, column: usize, out: &mut [u8]| match (slab, column % 2) {
        // The extremes make the largest hints.
        (0, 0) => out.fill(0x80),
        (0, _) => out.fill(0x7F),
        _ => {
            let mut hasher = blake3::Hasher::new();
            hasher.update(bytemuck::bytes_of(&[slab, column])).finalize_xof().fill(out);
        }
    };
    // Runs of cells that hold several slabs, that end inside one, and that are part of one.
    for (width, rows) in [(DEGREE, MAX_GROUP_SLABS + 1), (3 * DEGREE, 3), (MAX_WIDTH, 2)] {
        let mut plan = Case::new(Preset::Scan, [1, 1, 1], 1).plan(None, ROWSELS[2], card.profile());
        plan.shape = Shape { width, rows, ..plan.shape };
        let reported = Mutex::new(Vec::new());
        let keep_a = |slab, a: &[u8]| reported.lock().unwrap().push((slab, a.to_vec()));
        let shard = card
            .load(&plan, TableSource::new(&plan.shape, &write_cell).reporting_to(&keep_a))
            .unwrap();
        let reported = reported.into_inner().unwrap();
        assert!(reported.iter().map(|&(slab, _)| slab).eq(0..rows));
        for (slab, a) in reported {
            let mut expected = vec![0; tiles::slab_bytes(width)];
            prepare::slab(width, |column, out| write_cell(slab, column, out), &mut expected);
            let found = [readback::read_matrix(&shard.launcher, slab), a].concat();
            let first_difference = found.iter().zip(&expected).position(|(x, y)| x != y);
            assert_eq!((found.len(), first_difference), (expected.len(), None), "{width}, {slab}");
        }
    }
}

#[test]
#[ignore = "needs a CUDA device"]
fn the_deepest_tree_matches_the_reference() {
    let _lock = lock_card();
    let case = Case::new(Preset::Compact, [600, 2, 1], 1);
    case.check_steps(open(), &case.plan(None, RowSelKernel::Tensor, open().profile()));
}

#[test]
#[ignore = "needs a CUDA device"]
fn every_gemm_kernel_decodes() {
    let _lock = lock_card();
    let mut case = Case::new(Preset::Compact, [2, 1, 1], 17);
    let (own, sizes) = (open().profile(), [17, 13, 9, 5, 1]);
    let other = Profile { warpgroups: false, ..own.clone() };
    for (rowsel, profile) in [(ROWSELS[0], own), (ROWSELS[0], other.clone()), (ROWSELS[1], other)] {
        let replies = case.check_batches(open(), &case.plan(None, rowsel, profile), &sizes);
        assert_eq!(replies.len(), sizes.iter().sum::<usize>());
    }
}

#[test]
#[ignore = "needs a CUDA device"]
fn every_scan_kernel_decodes_large_batches() {
    let _lock = lock_card();
    // More rows than one 64-bit sum holds.
    let mut case = Case::new(Preset::Scan, [35, 1, 1], MAX_BATCH);
    let sizes = [MAX_BATCH, 1, 33, 64, 65, 129, 200];
    let own = open().profile();
    let other = Profile {
        warpgroups: false,
        graphs: false,
        scan_overlaps: !own.scan_overlaps,
        ..own.clone()
    };
    let [first, second] = [own, other]
        .map(|profile| case.check_batches(open(), &case.plan(None, ROWSELS[2], profile), &sizes));
    assert!(first == second);
}

#[test]
#[ignore = "needs a CUDA device"]
fn large_batches_agree_under_every_profile() {
    let _lock = lock_card();
    let mut case = Case::new(Preset::Compact, [70, 150, 1], 70);
    let sizes = [70, 1, 3, 8, 12, 16, 17, 32, 33];
    let mut replies = Vec::new();
    let profiles = [open().profile(), profile_of("a100"), profile_of("rtx5090")];
    for (profile, tile_polys) in profiles.into_iter().zip([64, 32, 16]) {
        for rowsel in ROWSELS {
            // Also with no graph, with the smallest slices, and with op-level work in pieces.
            let graphs = tile_polys == 64;
            let profile =
                Profile { tile_polys, graphs, slice_points: tile_polys * 8, ..profile.clone() };
            let kernels = (rowsel == RowSelKernel::PMajor).then_some(TreeKernels::Op);
            replies.push(case.check_batches(open(), &case.plan(kernels, rowsel, profile), &sizes));
        }
    }
    assert!(replies.iter().all(|each| *each == replies[0]));
}

/// Each test has these slabs and planes, and runs with this card's profile and then as a card with
/// little shared memory and no fast double precision.
macro_rules! selections_on_the_card {
    ($($name:ident: $slabs:expr, $planes:expr;)*) => {$(
        #[test]
        #[ignore = "needs a CUDA device"]
        fn $name() {
            let _lock = lock_card();
            let profiles = [open().profile(), profile_of("rtx5090")];
            stateless_suite::steps_match_the_reference(&open, &profiles, [$slabs, 1, $planes], 3);
        }
    )*};
}

selections_on_the_card! {
    selection_matches_with_slabs_returned: 3, 2;
    selection_matches_at_span_16: 5, 2;
    selection_matches_at_span_32: 32, 1;
    selection_matches_at_span_64: 43, 1;
    selection_matches_at_span_128: 103, 1;
    large_selection_matches_with_three_groups: 171, 2;
    large_selection_matches_with_two_groups: 385, 1;
    large_selection_matches_with_four_groups: 769, 1;
}

#[test]
#[ignore = "needs a CUDA device"]
fn selection_rounds_ties_as_the_reference_does() {
    let _lock = lock_card();
    stateless_suite::ties_round_as_in_the_reference(&open, &[open().profile(), profile_of("a100")]);
}

#[test]
#[ignore = "needs a CUDA device"]
fn stateless_and_mixed_batches_decode() {
    let _lock = lock_card();
    stateless_suite::batches_decode(&open, &open().profile(), 70);
}

#[test]
#[ignore = "needs a CUDA device"]
fn stateless_grids_agree() {
    let _lock = lock_card();
    stateless_grids_give_the_unsharded_bytes(&cards().unwrap()[0], &GRIDS[..4]);
}

/// A missing wait shows as a wrong reply, if the slow table's ExpandQuery outlasts an upload of
/// evaluation keys.
fn check_shared_keys(preset: Preset, slow: [usize; 2], grids: &[[Grid; 2]]) {
    let _lock = lock_card();
    let cards = [(); 2].map(|()| cards().unwrap().swap_remove(0));
    let cards = cards.each_ref();
    for graphs in [true, false] {
        let profile = Profile { graphs, ..cards[0].profile() };
        shared_keys_suite::keys_change_between_batches(cards, &profile, preset, slow, grids, 8);
    }
}

#[test]
#[ignore = "needs a CUDA device"]
fn large_tables_share_keys_on_one_card() {
    check_shared_keys(Preset::Compact, [500, 32], &[[Grid::ONE; 2]]);
}

#[test]
#[ignore = "needs a CUDA device"]
fn large_tables_share_keys_on_grids() {
    check_shared_keys(Preset::Compact, [500, 32], &shared_keys_suite::GRIDS);
}

#[test]
#[ignore = "needs a CUDA device"]
fn scans_share_keys() {
    check_shared_keys(Preset::Scan, [2, 2], &[[Grid::ONE; 2]]);
}

/// The shards share one card. Without stores, they exchange as those on different cards do.
fn check_grids(
    mut case: Case,
    rowsel: RowSelKernel,
    exchange: Exchange,
    graphs: bool,
    sizes: &[usize],
) {
    let _lock = lock_card();
    let mut card = cards().unwrap().swap_remove(0);
    card.exchange = exchange;
    let plan = case.plan(None, rowsel, Profile { graphs, ..card.profile() });
    grids_give_the_unsharded_bytes(&card, &mut case, &plan, &GRIDS, sizes);
}

#[test]
#[ignore = "needs a CUDA device"]
fn scans_on_grids_agree() {
    let _lock = lock_card();
    scans_give_the_unsharded_bytes(&cards().unwrap()[0], &GRIDS[..4]);
}

#[test]
#[ignore = "needs a CUDA device"]
fn small_grids_agree() {
    check_grids(
        Case::new(Preset::Compact, [5, 3, 2], 5),
        ROWSELS[0],
        Exchange::Copies,
        true,
        &[5, 1],
    );
}

#[test]
#[ignore = "needs a CUDA device"]
fn small_grids_agree_with_staged_copies() {
    let case = Case::new(Preset::Compact, [5, 3, 2], 5);
    check_grids(case, ROWSELS[0], Exchange::Staged, true, &[5, 1]);
}

#[test]
#[ignore = "needs a CUDA device"]
fn stateless_grids_agree_with_staged_copies() {
    let _lock = lock_card();
    let mut card = cards().unwrap().swap_remove(0);
    card.exchange = Exchange::Staged;
    stateless_grids_give_the_unsharded_bytes(&card, &GRIDS[..4]);
}

/// With several cards, this also tests staged copies between them.
#[test]
#[ignore = "needs a CUDA device"]
fn the_test_pattern_arrives() {
    let _lock = lock_card();
    let cards = cards().unwrap();
    let first = cards[0].context().unwrap();
    assert!(PeerCopy::Direct.arrives_intact(first, first).unwrap());
    for card in &cards {
        assert!(PeerCopy::Staged.arrives_intact(first, card.context().unwrap()).unwrap());
    }
}

#[test]
#[ignore = "needs a CUDA device"]
fn large_grids_agree_with_stores() {
    check_grids(
        Case::new(Preset::Compact, [65, 67, 1], 18),
        ROWSELS[0],
        Exchange::Stores,
        true,
        &[18, 5, 1],
    );
}

#[test]
#[ignore = "needs a CUDA device"]
fn large_grids_agree_with_copies_and_no_graph() {
    check_grids(
        Case::new(Preset::Paper, [65, 35, 2], 10),
        ROWSELS[1],
        Exchange::Copies,
        false,
        &[10, 3],
    );
}

#[test]
#[ignore = "needs a CUDA device"]
fn grids_agree_with_p_major() {
    check_grids(
        Case::new(Preset::Compact, [9, 11, 2], 3),
        ROWSELS[2],
        Exchange::Stores,
        true,
        &[3, 1],
    );
}
