// What the preprocessing kernels share. `src/scan/prepare.rs` is their reference, and they give its
// bytes. To keep them apart from thread blocks, a slab's blocks of 1,024 rows are called halves
// here.
#pragma once
#include "scan.cuh"

constexpr int HALF_ROWS = 1024, CHUNK = 16, KEY_CHUNKS = 4 * DEGREE / CHUNK;
// A thread block holds a polynomial with this many coefficients in each thread.
constexpr int SHARE = DEGREE / THREADS;
// Two primes hold a hint, and three hold a key switch's product.
constexpr int HINT_LIMBS = 2, SWITCH_LIMBS = 3, MAX_PARTS = 12;

// A factor with its quotient, floor(value · 2^32 / q).
struct __align__(8) Shoup {
  u32 value, quotient;
};

// `src/backend/cuda/prepare.rs` computes these. The masks are points, divided by the degree.
struct PrepareTables {
  Shoup forward[SWITCH_LIMBS][DEGREE], inverse[SWITCH_LIMBS][DEGREE];
  Shoup key_mask[SWITCH_LIMBS][DEGREE];
  Shoup column_masks[MAX_PARTS][HINT_LIMBS][DEGREE];  // At X^-1.
  Shoup inverses[SWITCH_LIMBS][2];                    // [i][j] is 1 / q_j modulo q_i, for j < i.
};

// The kernels work on a few slabs at a time. `table` and `a` start at the first of those.
struct PrepareArgs {
  uint4* table;
  int* a;
  u64* terms;   // For each half, a polynomial for each row.
  u32* digits;  // Likewise.
  const PrepareTables* tables;
  u32 width;
  u32 distance;  // In a layer of the FFT, the rows between a butterfly's two.
};

// Chunk 0 of a row, counted from the first slab's first. Its next chunk is TILE_ROWS further on.
DEVICE uint4* row_start(uint4* table, u32 width, u32 row) {
  return table + (u64)(row / TILE_ROWS) * (width / CHUNK + KEY_CHUNKS) * TILE_ROWS +
         row % TILE_ROWS;
}

// The row in which the FFT expects its input number `index`.
DEVICE u32 bit_reversed(u32 index) { return __brev(index) >> 22; }

// Since X^2048 is -1, x · X^exponent is this times X^(exponent mod 2048).
template <class T>
DEVICE T wrapped(T x, u32 exponent) {
  return exponent & DEGREE ? -x : x;
}

// The index that this thread's register i holds, when the registers run over the three bits from
// `shift` up.
DEVICE u32 position(int shift, int i) {
  return threadIdx.x >> shift << (shift + 3) | i << shift | (threadIdx.x & ((1 << shift) - 1));
}

// The shifts at which a thread holds coefficients, and points.
constexpr int COEFFICIENTS = 8, POINTS = 0;

// x · w in [0, 2q), for any x.
DEVICE u32 mul_lazy(u32 x, Shoup w, u32 q) { return x * w.value - __umulhi(x, w.quotient) * q; }

// Takes a value from [0, 2 bound) to [0, bound).
DEVICE u32 below(u32 x, u32 bound) { return min(x, x - bound); }

// Moves the registers from one shift to another, through `tiles`, which has room for x.
template <int COUNT>
DEVICE void exchange(u32 (&x)[COUNT][SHARE], int from, int to, u32* tiles) {
  // This order keeps every shift free of bank conflicts.
  const auto word = [](u32 index) { return index ^ (index >> 3 & 31); };
  UNROLL (limb, COUNT)
    UNROLL (i, SHARE) tiles[limb * DEGREE + word(position(from, i))] = x[limb][i];
  __syncthreads();
  UNROLL (limb, COUNT)
    UNROLL (i, SHARE) x[limb][i] = tiles[limb * DEGREE + word(position(to, i))];
}

// The NTT's layer that pairs indices by this bit. A forward layer adds 2q to the bound on a value,
// and an inverse one keeps values below 2q.
template <bool INVERSE, int COUNT>
DEVICE void ntt_layer(u32 (&x)[COUNT][SHARE], int shift, int bit, const PrepareTables& tables) {
  const int step = 1 << (bit - shift);
  UNROLL (limb, COUNT)
    UNROLL (n, SHARE / 2) {
      const int i = n / step * 2 * step + n % step;
      const u32 q = PRIMES[limb].q, low = x[limb][i], high = x[limb][i + step];
      const u32 entry = (DEGREE + position(shift, i - n % step)) >> (bit + 1);
      if (INVERSE) {
        x[limb][i] = below(low + high, 2 * q);
        x[limb][i + step] = mul_lazy(low + 2 * q - high, tables.inverse[limb][entry], q);
      } else {
        const u32 product = mul_lazy(high, tables.forward[limb][entry], q);
        x[limb][i] = low + product;
        x[limb][i + step] = low + 2 * q - product;
      }
    }
}

// The NTT of one polynomial's first COUNT limbs, from coefficients below 2q to unreduced points.
template <int COUNT>
DEVICE void forward_ntt(u32 (&x)[COUNT][SHARE], const PrepareTables& tables, u32* tiles) {
  UNROLL (n, 3) ntt_layer<false>(x, COEFFICIENTS, 10 - n, tables);
  // Other threads may still be reading the tiles of the transform before.
  __syncthreads();
  exchange(x, COEFFICIENTS, 5, tiles);
  UNROLL (n, 3) ntt_layer<false>(x, 5, 7 - n, tables);
  exchange(x, 5, 2, tiles);
  UNROLL (n, 3) ntt_layer<false>(x, 2, 4 - n, tables);
  exchange(x, 2, POINTS, tiles);
  UNROLL (n, 2) ntt_layer<false>(x, POINTS, 1 - n, tables);
}

// Undoes `forward_ntt`, times the degree, with values below 2q. It must follow that transform, so
// that each thread first writes only the words of the tiles that it read last.
template <int COUNT>
DEVICE void inverse_ntt(u32 (&x)[COUNT][SHARE], const PrepareTables& tables, u32* tiles) {
  UNROLL (n, 2) ntt_layer<true>(x, POINTS, n, tables);
  exchange(x, POINTS, 2, tiles);
  UNROLL (n, 3) ntt_layer<true>(x, 2, 2 + n, tables);
  exchange(x, 2, 5, tiles);
  UNROLL (n, 3) ntt_layer<true>(x, 5, 5 + n, tables);
  exchange(x, 5, COEFFICIENTS, tiles);
  UNROLL (n, 3) ntt_layer<true>(x, COEFFICIENTS, 8 + n, tables);
}

// The integer nearest zero that has register i's residues, modulo 2^64, by Garner's mixed radix.
template <int COUNT>
DEVICE u64 lift(const u32 (&x)[COUNT][SHARE], int i, const PrepareTables& tables) {
  u32 digits[COUNT];
  UNROLL (limb, COUNT) {
    const u32 q = PRIMES[limb].q;
    u32 digit = x[limb][i];
    UNROLL (j, COUNT - 1) {
      if (j < limb) digit = mul_lazy(digit + 2 * q - digits[j], tables.inverses[limb][j], q);
    }
    digits[limb] = below(digit, q);
  }
  const u32 last = digits[COUNT - 1], q = PRIMES[COUNT - 1].q;
  u64 sum = last > q / 2 ? (u64)last - q : last;
  UNROLL (n, COUNT - 1) sum = sum * PRIMES[COUNT - 2 - n].q + digits[COUNT - 2 - n];
  return sum;
}
