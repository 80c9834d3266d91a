//! The kernels' arguments. Each kernel takes one struct, which is declared both here and in `cuda/`
//! with the same name and fields. The comments on the fields are in `cuda/`.
//!
//! The test that compiles the kernels checks, with no card, that the two declarations agree.

/// An address in device memory. A pointer that the kernel does not read may be 0.
pub type Address = u64;

/// A struct that a kernel takes by value.
pub trait KernelArgs: Copy {
    const TYPE: ArgsType;
}

/// Describes one of the argument structs.
pub struct ArgsType {
    pub name: &'static str,
    #[cfg(test)]
    pub bytes: usize,
    /// Each field's name, offset and size.
    #[cfg(test)]
    pub fields: &'static [(&'static str, usize, usize)],
}

macro_rules! kernel_args {
    ($($(#[$doc:meta])* struct $name:ident { $($field:ident: $type:ty,)* })*) => {$(
        $(#[$doc])*
        #[repr(C)]
        #[derive(Clone, Copy)]
        pub struct $name {
            $(pub $field: $type,)*
        }

        impl KernelArgs for $name {
            const TYPE: ArgsType = ArgsType {
                name: stringify!($name),
                #[cfg(test)]
                bytes: size_of::<Self>(),
                #[cfg(test)]
                fields: &[$((
                    stringify!($field),
                    std::mem::offset_of!(Self, $field),
                    size_of::<$type>(),
                )),*],
            };
        }
    )*};
}

/// The most buffers that one launch can transpose queries into.
pub const TARGETS: usize = 8;

kernel_args! {
    /// See `cuda/unpack.cu`.
    struct KeyArgs {
        rows: Address,
        message: Address,
    }

    /// See `cuda/unpack.cu`.
    struct QueryArgs {
        leaves: Address,
        input: Address,
        twiddles: Address,
        leaf_count: u32,
        input_stride: u32,
        traces: u32,
    }

    /// See `cuda/unpack.cu`.
    struct PlaintextArgs {
        polys: Address,
        plaintexts: Address,
        twiddles: Address,
    }

    /// See `cuda/prepare.cu`.
    struct CellsArgs {
        table: Address,
        cells: Address,
        first_chunk: u32,
        width: u32,
    }

    /// See `cuda/prepare.cuh`.
    struct PrepareArgs {
        table: Address,
        a: Address,
        terms: Address,
        digits: Address,
        tables: Address,
        width: u32,
        distance: u32,
    }

    /// See `cuda/tree.cuh`.
    struct TreeArgs {
        leaves: Address,
        selectors: Address,
        lanes: Address,
        keys: Address,
        input: Address,
        twiddles: Address,
        coefficients: Address,
        digits: Address,
        transformed: Address,
        leaf_count: u32,
        rows: u32,
        columns: u32,
        planes: u32,
        input_stride: u32,
        index: u32,
        nodes: u32,
        stride: u32,
        first: u32,
        multiprocessors: u32,
    }

    /// See `cuda/finish.cu`.
    struct FinishArgs {
        replies: Address,
        lanes: Address,
        twiddles: Address,
        columns: u32,
    }

    /// See `cuda/finish.cu`.
    struct AddLanesArgs {
        lanes: Address,
        addends: Address,
    }

    /// See `cuda/fragments.cuh`.
    struct GemmArgs {
        table: Address,
        queries: Address,
        products: Address,
        leaves: Address,
        lanes: Address,
        leaf_count: u32,
        rows: u32,
        lane_count: u32,
        batch: u32,
        steps: u32,
        lane_tiles: u32,
        poly_tiles: u32,
        first_point: u32,
        teams: u32,
    }

    /// See `cuda/transpose.cu`.
    struct TransposeQueriesArgs {
        targets: [Address; TARGETS],
        leaves: Address,
        leaf_count: u32,
        rows: u32,
        batch: u32,
        first_point: u32,
    }

    /// See `cuda/scan.cu`.
    struct VectorArgs {
        vectors: Address,
        queries: Address,
        input_stride: u32,
        width: u32,
        chunks: u32,
        batch: u32,
    }

    /// See `cuda/scan.cuh`.
    struct ScanArgs {
        table: Address,
        vectors: Address,
        sums: Address,
        chunks: u32,
        rows: u32,
        batch: u32,
    }

    /// See `cuda/scan_row_select.cu`.
    struct ScanRowSelectArgs {
        lanes: Address,
        leaves: Address,
        a: Address,
        b: Address,
        twiddles: Address,
        leaf_count: u32,
        rows: u32,
    }

    /// See `cuda/select_terms.cu`.
    struct TermsArgs {
        input: Address,
        output: Address,
        slabs: u32,
        span: u32,
        groups: u32,
    }

    /// See `cuda/select_operands.cu`.
    struct OperandsArgs {
        operands: Address,
        bytes: Address,
        queries: Address,
        masks: Address,
        tables: Address,
        input_stride: u32,
        span: u32,
        groups: u32,
        chunks: u32,
    }

    /// See `cuda/select_operands.cu`.
    struct ConstantsArgs {
        results: Address,
        matrices: Address,
        bytes: Address,
        span: u32,
        chunks: u32,
        batch: u32,
    }

    /// See `cuda/select_chain.cu`.
    struct ChainArgs {
        results: Address,
        terms: Address,
        operands: Address,
        tables: Address,
        span: u32,
        groups: u32,
        planes: u32,
        inverse_power: u32,
        rotation: u32,
    }

    /// See `cuda/select_finish.cu`.
    struct SelectFinishArgs {
        replies: Address,
        results: Address,
        tables: Address,
    }

    /// See `cuda/select_finish.cu`.
    struct ReturnSlabsArgs {
        replies: Address,
        sums: Address,
    }

    /// See `cuda/select_finish.cu`.
    struct GatherArgs {
        gathered: Address,
        received: Address,
        origins: Address,
    }

    /// See `cuda/ceilings.cu`.
    struct CeilingArgs {
        data: Address,
        twiddles: Address,
        sink: Address,
        count: u64,
    }
}
