//! The files of `cuda/`, which are built into the program, and the kernels in each.
//!
//! To add a kernel file, declare its argument struct in `args.rs`, and list the file here: in
//! [`COMMON`], or with the table format that needs it. A new header goes in [`HEADERS`].

use super::args::*;
use super::variant::Variant;
use super::{constants, select_order};
use crate::{Error, Result};
use std::path::PathBuf;
use std::{env, fs};

/// A file's name and its built-in text.
type Source = (&'static str, &'static str);

/// A `.cu` file. Each is compiled by itself, and all of them in parallel.
pub struct KernelFile {
    source: Source,
    /// Lines that the compiler sees before the file's own.
    prelude: &'static str,
    /// Whether it uses instructions that only Hopper has.
    pub needs_hopper: bool,
    /// Whether only queries with stored keys use it.
    needs_stored_keys: bool,
    /// Each kernel's name, and the struct that it takes.
    pub kernels: &'static [(&'static str, ArgsType)],
}

macro_rules! source {
    ($name:expr) => {
        ($name, include_str!(concat!("../../../cuda/", $name)))
    };
}

/// A file's name, then each argument struct with the kernels that take it.
macro_rules! kernel_file {
    ($name:expr, $($args:ident: [$($kernel:expr),* $(,)?]),* $(,)?) => {
        KernelFile {
            source: source!($name),
            prelude: "",
            needs_hopper: false,
            needs_stored_keys: false,
            kernels: &[$($(($kernel, $args::TYPE),)*)*],
        }
    };
}

/// A tree's file, compiled for its stage-level kernel.
macro_rules! stage_level {
    ($tree:literal) => {
        kernel_file!(concat!($tree, ".cu"), TreeArgs: [concat!($tree, "_stage")]).stored_keys_only()
    };
}

/// A tree's file, compiled for its operation-level kernels.
macro_rules! operation_level {
    ($tree:literal) => {
        KernelFile {
            prelude: "#define OP_KERNELS\n#line 1\n",
            ..kernel_file!(concat!($tree, ".cu"), TreeArgs: [
                concat!($tree, "_inverse"),
                concat!($tree, "_digits"),
                concat!($tree, "_forward"),
                concat!($tree, "_accumulate"),
            ])
            .stored_keys_only()
        }
    };
}

/// The file of the selection's chain, compiled for one of its kernels.
macro_rules! chain {
    ($kernel:literal) => {
        KernelFile {
            prelude: concat!("#define WITH_", $kernel, "\n#line 1\n"),
            ..kernel_file!("select_chain.cu", ChainArgs: [$kernel])
        }
    };
}

const HEADERS: &[Source] = &[
    source!("common.cuh"),
    source!("ptx.cuh"),
    source!("modular.cuh"),
    source!("ntt.cuh"),
    source!("crt.cuh"),
    source!("tree.cuh"),
    source!("fragments.cuh"),
    source!("wgmma.cuh"),
    source!("pipeline.cuh"),
    source!("scan.cuh"),
    source!("prepare.cuh"),
    source!("select.cuh"),
];

/// The files that tables of every format share.
pub const COMMON: &[KernelFile] = &[
    stage_level!("fold_round"),
    stage_level!("expand_level"),
    stage_level!("complete_selectors"),
    operation_level!("fold_round"),
    operation_level!("expand_level"),
    operation_level!("complete_selectors"),
    kernel_file!("unpack.cu",
        KeyArgs: ["unpack_key"],
        QueryArgs: ["unpack_query"],
        PlaintextArgs: ["load_plaintext"],
    )
    .stored_keys_only(),
    kernel_file!("finish.cu", FinishArgs: ["finish"], AddLanesArgs: ["add_lanes"]),
    kernel_file!("ceilings.cu",
        CeilingArgs: ["ceiling_memory", "ceiling_multiply", "ceiling_tensor", "ceiling_ntt"],
    ),
];

/// The further files for a table of plaintexts.
pub const ROW_SELECT: &[KernelFile] = &[
    kernel_file!("row_select.cu", GemmArgs: [
        "row_select_tensor_1",
        "row_select_tensor_2",
        "row_select_tensor_3",
        "row_select_tensor_4",
        "row_select_transposed_1",
        "row_select_transposed_2",
        "row_select_transposed_3",
        "row_select_transposed_4",
        "row_select_p_major_1",
        "row_select_p_major_4",
    ]),
    kernel_file!("row_select_hopper.cu", GemmArgs: ["row_select_hopper_2", "row_select_hopper_4"])
        .hopper_only(),
    kernel_file!("transpose.cu",
        GemmArgs: ["transpose_table_tensor", "transpose_table_transposed", "transpose_products"],
        TransposeQueriesArgs: ["transpose_queries_tensor", "transpose_queries_transposed"],
    ),
];

/// The further files for a table of slabs.
pub const SCAN: &[KernelFile] = &[
    kernel_file!("prepare.cu",
        CellsArgs: ["prepare_columns"],
        PrepareArgs: [
            "prepare_hints",
            "prepare_terms",
            "prepare_switches",
            "prepare_digits",
            "prepare_key_columns",
        ],
    ),
    kernel_file!("scan.cu",
        VectorArgs: ["scan_vectors"],
        ScanArgs: ["scan_tensor_1", "scan_tensor_2"],
    ),
    kernel_file!("scan_hopper.cu", ScanArgs: ["scan_hopper", "ceiling_hopper"]).hopper_only(),
    kernel_file!("scan_row_select.cu", ScanRowSelectArgs: ["scan_row_select"]).stored_keys_only(),
    kernel_file!("select_terms.cu", TermsArgs: [
        "select_terms_16",
        "select_terms_32",
        "select_terms_64",
        "select_terms_64_lean",
        "select_terms_first",
        "select_terms_128",
        "select_terms_256",
    ]),
    kernel_file!("select_operands.cu",
        OperandsArgs: ["select_operands"],
        ConstantsArgs: ["select_constants"],
    ),
    chain!("select_chain_single"),
    chain!("select_chain_staged"),
    chain!("select_chain_lean"),
    kernel_file!("select_finish.cu",
        SelectFinishArgs: ["select_finish"],
        ReturnSlabsArgs: ["return_slabs"],
        GatherArgs: ["gather_slabs"],
    ),
];

/// The files to compile for a table: the common ones and its format's. A server that stores no
/// keys leaves out the trees, which take the longest.
pub fn needed(format_files: &'static [KernelFile], stores_keys: bool) -> Vec<&'static KernelFile> {
    let files = COMMON.iter().chain(format_files);
    files.filter(|file| stores_keys || !file.needs_stored_keys).collect()
}

/// GPIR_KERNEL_DIR names a folder whose files replace the built-in ones, to try a kernel without
/// a rebuild.
fn read((name, built_in): Source) -> Result<String> {
    match env::var_os("GPIR_KERNEL_DIR").map(|folder| PathBuf::from(folder).join(name)) {
        Some(path) => fs::read_to_string(&path).map_err(Error::file("read", &path)),
        None => Ok(built_in.to_owned()),
    }
}

impl KernelFile {
    const fn hopper_only(self) -> Self {
        Self { needs_hopper: true, ..self }
    }

    const fn stored_keys_only(self) -> Self {
        Self { needs_stored_keys: true, ..self }
    }

    /// The name and text of all that the compiler reads: this file first, then every header.
    pub fn inputs(&self, variant: &Variant) -> Result<Vec<(&'static str, String)>> {
        let mut inputs = vec![(self.source.0, format!("{}{}", self.prelude, read(self.source)?))];
        for &header in HEADERS {
            inputs.push((header.0, read(header)?));
        }
        inputs.push(("parameters.cuh", constants::header(variant)));
        inputs.push(("select_parameters.cuh", select_order::header()));
        Ok(inputs)
    }
}
