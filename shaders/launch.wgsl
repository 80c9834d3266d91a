// What every kernel starts from. Each kernel defines its own `Args`.
//
// Bindings 1 to 3 are read-only and 4 to 6 writable, so one layout serves all kernels.

const THREADS = 256u;

struct Launch {
    // This dispatch runs the kernel's workgroups from `first_group` up to `end_group`.
    first_group: u32,
    end_group: u32,
    // The squad's place in the batch, its queries in this batch, and the most it can have.
    first_query: u32,
    queries: u32,
    width: u32,
    // Words of `input` for each query.
    input_stride: u32,
    @align(16) args: Args,
}

@group(0) @binding(0) var<uniform> launch: Launch;
// Twiddles, then each level's X^-(2^level).
@group(0) @binding(1) var<storage> tables: array<vec4u>;
@group(0) @binding(2) var<storage> input: array<u32>;

struct Invocation {
    @builtin(workgroup_id) group: vec3u,
    @builtin(num_workgroups) groups: vec3u,
    @builtin(local_invocation_index) thread: u32,
}

// Undoes the fold into two dimensions. The last row may run past `end_group`.
fn group_of(id: Invocation) -> u32 {
    return launch.first_group + id.group.y * id.groups.x + id.group.x;
}

// Where a query of this squad starts in `input`.
fn input_of(query: u32) -> u32 {
    return (launch.first_query + query) * launch.input_stride;
}

// The word of a limb that holds an NTT slot. A thread's slots 16t to 16t + 15 lie in four
// vectors, 256 apart, so that neighbouring threads touch neighbouring vectors.
fn position(slot: u32) -> u32 {
    return ((slot >> 2u) & 3u) * 1024u + (slot >> 4u) * 4u + (slot & 3u);
}
