// The selection's chain of key switches, for the plaintext that holds a query's own scan result.
//
// The chain is serial, so one block takes one plane of one query, and keeps the ciphertext in
// registers. The block keeps τ^k of the ciphertext, so neither the ciphertext nor the terms are
// ever permuted: the operands are read rotated. The first pair of operands, the key-switching key
// and group 0's selector, is multiplied by the digit and a term.
#include "select.cuh"

struct ChainArgs {
  u32* results;
  const int* terms;
  const uint4* operands;
  const SelectTables* tables;
  u32 span;
  u32 groups;
  u32 planes;
  u32 inverse_power;  // τ^-1 is X → X^this.
  u32 rotation;       // τ is X → X^(17^this).
};

// A key switch's digit. Ties round away from zero.
DEVICE int digit(long long x) { return (x + (1 << (DIGIT_SHIFT - 1)) + (x >> 63)) >> DIGIT_SHIFT; }

// With MORE_PAIRS there may be several groups. With STAGED, the first pair of operands stays in
// shared memory. Grid: each plane of each query.
template <bool MORE_PAIRS, bool STAGED>
DEVICE void chain(const ChainArgs& args) {
  const Prime& prime = own_prime();
  const int pairs = args.groups / 2 + 1, unit = 2 * DEGREE / args.span;
  const uint4* operands = args.operands + (u64)(blockIdx.x / args.planes) * pairs * RESIDUES;
  const int* terms = args.terms + (u64)blockIdx.x * args.groups * args.span * DEGREE + home();
  u32* tiles = dynamic_shared();
  uint4* staged = (uint4*)(tiles + 2 * TILE);
  if (STAGED) {
    UNROLL (i, 16) staged[i * THREADS + threadIdx.x] = operands[i * THREADS + threadIdx.x];
  }

  // Both halves stay at or below 2q: a pair's two products are below 44q² < 2^32 q.
  Values a = {}, b = {}, x[2] = {};
  const auto dot = [&](int i, u32 first, u32 second) {
    return montgomery(mad_wide(x[0][i], first, (u64)x[1][i] * second), prime);
  };
  const auto add = [&](u32& sum, u32 more) { sum = min(sum + more, sum + more - 2 * prime.q); };
  // The coefficients of the next two factors.
  int next[2][8];
  const auto transform_next = [&] {
    UNROLL (j, 2)
      UNROLL (i, 16) x[j][i] = next[j][i % 8] + FORWARD_BIAS * (i < 8 ? Q0 : Q1);
    forward_ntts(x, args.tables, tiles);
  };

  // τ^k is X → X^power. Only the low twelve bits of `power` count.
  u32 power = args.inverse_power;
  for (int k = args.span - 1; k >= 0; k--, power *= args.inverse_power) {
    const int row = -((power - 1) >> (__ffs(unit) - 1)) & (args.span - 1), by = k * args.rotation;
    // The zero operand that pads the last pair is multiplied by the last group's term again.
    const auto fetch = [&](int j, u32 group) {
      const int* term = terms + (min(group, args.groups - 1) * args.span + row) * DEGREE;
      UNROLL (i, 8) next[j][i] = __ldcg(term + 256 * i);
    };
    fetch(1, 0);
    inverse_ntt(a, args.tables, tiles);
    UNROLL (i, 8) next[0][i] = digit(lift(a[i], a[i + 8]));
    transform_next();
    if (MORE_PAIRS && pairs > 1)
      UNROLL (j, 2) fetch(j, 1 + j);
    UNROLL (i, 16) {
      const uint4 w = STAGED ? staged[rotated(i, by)] : __ldg(operands + rotated(i, by));
      a[i] = dot(i, w.x, w.y);
      add(b[i], dot(i, w.z, w.w));
    }
    for (int pair = 1; MORE_PAIRS && pair < pairs; pair++) {
      uint4 w[16];
      UNROLL (i, 16) w[i] = __ldg(operands + pair * RESIDUES + rotated(i, by));
      __syncthreads();
      transform_next();
      if (pair + 1 < pairs)
        UNROLL (j, 2) fetch(j, 2 * pair + 1 + j);
      UNROLL (i, 16) {
        add(a[i], dot(i, w[i].x, w[i].y));
        add(b[i], dot(i, w[i].z, w[i].w));
      }
    }
  }
  u32* results = args.results + ((u64)blockIdx.x + 1) * RESULT_POLYS * RESIDUES;
  store_line(b, (uint4*)(results - 2 * RESIDUES) + 4 * threadIdx.x);
  store_line(a, (uint4*)(results - RESIDUES) + 4 * threadIdx.x);
}

// Each kernel is slow to compile, so the host picks one at a time, and compiles all in parallel.
#if defined(WITH_select_chain_single)
KERNEL void __launch_bounds__(THREADS, 2) select_chain_single(ChainArgs args) {
  chain<false, true>(args);
}
#elif defined(WITH_select_chain_staged)
KERNEL void __launch_bounds__(THREADS, 1) select_chain_staged(ChainArgs args) {
  chain<true, true>(args);
}
#else
// The chain for cards whose shared memory cannot hold a pair of operands beside the tiles.
KERNEL void __launch_bounds__(THREADS, 1) select_chain_lean(ChainArgs args) {
  chain<true, false>(args);
}
#endif
