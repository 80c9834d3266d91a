// Expands one key's masks and unpacks its `b` halves. A thread takes one slot of one row.

struct Args {
    seed_low: vec4u,
    seed_high: vec4u,
    key: u32,
    // The key's first row in `rows`.
    first_row: u32,
}

@group(0) @binding(3) var<storage> packed: array<u32>;
@group(0) @binding(4) var<storage, read_write> rows: array<u32>;

@compute @workgroup_size(THREADS)
fn unpack_key(id: Invocation) {
    let group = group_of(id);
    if group >= launch.end_group {
        return;
    }
    let args = launch.args;
    let digit = group / (N / THREADS);
    let slot = group % (N / THREADS) * THREADS + id.thread;
    let a = mask_slot(args.seed_low, args.seed_high, vec2u((args.key << 8u) | digit, 2u), slot);
    for (var limb = 0u; limb < LIMBS; limb++) {
        let field = (digit * LIMBS + limb) * N + slot;
        let words = field_words(field, RESIDUE_BITS);
        let at = ((args.first_row + digit) * 2u * LIMBS + limb) * N + position(slot);
        rows[at] = a[limb];
        rows[at + LIMBS * N] = field_from(packed[words.x], packed[words.y], field, RESIDUE_BITS);
    }
}
