// The NTT of one limb by one block: three passes of four layers on 16 registers, with two
// exchanges through a tile of shared memory. A thread's registers run over the top four bits of
// the index in the outer pass, the middle four in the middle pass, and the low four in the inner.
#pragma once
#include "modular.cuh"

// The twiddles of the middle and inner passes, for one prime and direction. Entry 2^l + g serves
// group g of layer l, and entry 0 is one.
struct TwiddleTable {
  ulonglong2 middle[16][8];
  ulonglong2 inner[8][THREADS];
};

struct Tables {
  TwiddleTable forward[LIMBS], inverse[LIMBS];
  // X^-(2^level) for each vector of four slots. From level 2 on, the four are equal.
  Packed shift[12][LIMBS][N / 4];
};

using Twiddles = Packed[16];

DEVICE void load_twiddles(Twiddles& w, const ulonglong2* pairs, int stride) {
  UNROLL for (int i = 0; i < 8; i++) {
    const ulonglong2 pair = __ldg(pairs + i * stride);
    w[2 * i] = pair.x, w[2 * i + 1] = pair.y;
  }
}

// In the coefficient domain, register i holds coefficient 256 i + home(). A warp covers 8 x 4 of
// the low two nibbles, which keeps its tile accesses free of bank conflicts.
DEVICE int home() {
  const int t = threadIdx.x;
  return (t & 7) + (t >> 2 & 8) + 16 * ((t >> 3 & 3) + (t >> 6) * 4);
}

// A tile has 16 rows of 16 x 16 words. Thread 16 r + c moves line c of row r as four vectors, and
// word k of that line lies at row_key(r) ^ line_key(c) ^ k. A warp's own two rows need only a
// warp barrier.
DEVICE int row_key(int r) { return r * 256 ^ (r & 1) * 16; }
DEVICE int line_key(int c) { return c * 16 ^ (c >> 1 & 3) * 4; }

// base ^ key, where the two share only bank bits: the rest becomes an immediate offset.
DEVICE u32& tile_word(u32* tile, int base, int key) { return tile[(base ^ (key & 31)) + (key & ~31)]; }

DEVICE u32& outer_word(u32* tile, int i) {
  return tile_word(tile, line_key(home() & 15) ^ home() >> 4, row_key(i));
}

DEVICE u32& middle_word(u32* tile, int i) {
  return tile_word(tile, row_key(threadIdx.x >> 4) ^ (threadIdx.x & 15), line_key(i));
}

DEVICE uint4& line_vector(u32* tile, int v) {
  return (uint4&)tile_word(tile, row_key(threadIdx.x >> 4) ^ line_key(threadIdx.x & 15), 4 * v);
}

DEVICE void read_line(Values& x, u32* tile) {
  UNROLL for (int v = 0; v < 4; v++) split(line_vector(tile, v), x + 4 * v);
}

DEVICE void write_line(const Values& x, u32* tile) {
  UNROLL for (int v = 0; v < 4; v++) line_vector(tile, v) = join(x + 4 * v);
}

// Four forward layers on several polynomials, which share each twiddle. A layer moves a value by
// less than 3q/2, so twelve keep an input within q of the bias inside (q, 39q), with no reduction.
template <int POLYS>
DEVICE void forward_pass(Values (&x)[POLYS], const Twiddles& twiddles, u32 q) {
  // One flat loop: the compiler leaves nested loops with varying trip counts rolled.
  UNROLL for (int n = 0; n < 32; n++) {
    const int layer = n / 8, half = 8 >> layer, group = n % 8 / half;
    const int i = 2 * group * half + n % half;
    const Factor w(twiddles[(1 << layer) + group], q);
    UNROLL for (int j = 0; j < POLYS; j++) {
      const u32 sum = add_product(x[j][i], x[j][i + half], w, q);
      x[j][i + half] = x[j][i] + x[j][i] - sum;
      x[j][i] = sum;
    }
  }
}

// Coefficients within q of the bias to lazy slots. `tiles` has room for TILES tiles.
template <int TILES, int POLYS>
DEVICE void forward_ntt(Values (&x)[POLYS], int limb, const Tables* tables, u32* tiles) {
  const u32 q = PRIMES[limb].q;
  const TwiddleTable& table = tables->forward[limb];
  Twiddles w;
  forward_pass(x, PRIMES[limb].top[0], q);
  // Each pass's twiddles are asked for before the exchange, which hides their latency.
  load_twiddles(w, table.middle[threadIdx.x >> 4], 1);
  UNROLL for (int first = 0; first < POLYS; first += TILES) {
    __syncthreads();
    UNROLL for (int j = 0; j < TILES; j++) UNROLL for (int i = 0; i < 16; i++) {
      if (first + j < POLYS) outer_word(tiles + j * N, i) = x[first + j][i];
    }
    __syncthreads();
    UNROLL for (int j = 0; j < TILES; j++) {
      if (first + j < POLYS) read_line(x[first + j], tiles + j * N);
    }
  }
  forward_pass(x, w, q);
  load_twiddles(w, &table.inner[0][threadIdx.x], THREADS);
  UNROLL for (int j = 0; j < POLYS; j++) {
    __syncwarp();
    UNROLL for (int i = 0; i < 16; i++) middle_word(tiles + j % TILES * N, i) = x[j][i];
    __syncwarp();
    read_line(x[j], tiles + j % TILES * N);
  }
  forward_pass(x, w, q);
}

// Four inverse layers. Inputs lie in (-q, 3q/2) around the bias, so sums of 16 stay inside
// (4q, 44q). The LAST pass also scales, and leaves values in [0, q).
template <bool LAST>
DEVICE void inverse_pass(Values& x, const Twiddles& twiddles, u32 q) {
  const u32 bias = BIAS * q;
  UNROLL for (int n = 0; n < 32; n++) {
    const int layer = 3 - n / 8, half = 8 >> layer, group = n % 8 / half;
    const int i = 2 * group * half + n % half;
    const Factor w(twiddles[(1 << layer) + group], q);
    const u32 difference = x[i] - x[i + half] + bias;
    x[i] = x[i] + x[i + half] - bias;
    x[i + half] = LAST && layer == 0 ? multiply(difference, w, q) : add_product(bias, difference, w, q);
  }
  // Registers 4 to 7 hold sums of two products, which the float estimates leave small enough.
  const Factor scale(twiddles[0], q);
  UNROLL for (int i = 0; i < (FLOAT_QUOTIENTS && !LAST ? 4 : 8); i++) {
    x[i] = LAST ? multiply(x[i], scale, q) : mad(scale.quotient(x[i]), -q, x[i] + bias);
  }
}

// Slots within q of the bias to coefficients, each times (Q / q)^-1 as the CRT wants them.
DEVICE void inverse_ntt(Values& x, int limb, const Tables* tables, u32* tile) {
  const u32 q = PRIMES[limb].q;
  const TwiddleTable& table = tables->inverse[limb];
  Twiddles inner, middle;
  load_twiddles(inner, &table.inner[0][threadIdx.x], THREADS);
  inverse_pass<false>(x, inner, q);
  load_twiddles(middle, table.middle[threadIdx.x >> 4], 1);
  __syncthreads();
  write_line(x, tile);
  __syncwarp();
  UNROLL for (int i = 0; i < 16; i++) x[i] = middle_word(tile, i);
  inverse_pass<false>(x, middle, q);
  __syncwarp();
  write_line(x, tile);
  __syncthreads();
  UNROLL for (int i = 0; i < 16; i++) x[i] = outer_word(tile, i);
  inverse_pass<true>(x, PRIMES[limb].top[1], q);
}
