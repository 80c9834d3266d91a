// Preprocessing: from slabs' cells to their matrices and their `a`. The kernels run in this order,
// with the FFT once on the terms and once on the digits.
#include "prepare.cuh"

constexpr int KEY_BITS = 48, DIGIT_BITS = 23, A_BITS = 20;
// τ is X → X^5, and this is the inverse of 5 modulo twice the degree.
constexpr u32 TAU = 5, INVERSE_TAU = 3277;

struct CellsArgs {
  uint4* table;
  const unsigned char* cells;  // A run of cells, one after another.
  u32 first_chunk;             // The run's first cell over 16, counted through the slabs.
  u32 width;
};

// Turns cells into columns of the table. A thread takes one byte of each of 16 cells. Grid: the
// run's chunks, by a slab's tiles.
KERNEL void __launch_bounds__(THREADS) prepare_columns(CellsArgs args) {
  const u32 row = blockIdx.y * TILE_ROWS + threadIdx.x, chunk = args.first_chunk + blockIdx.x;
  const u32 slab = chunk / (args.width / CHUNK), own_chunk = chunk % (args.width / CHUNK);
  const unsigned char* bytes = args.cells + blockIdx.x * CHUNK * SLAB_ROWS + row;
  u32 words[4] = {};
  UNROLL (i, CHUNK) words[i / 4] |= (u32)bytes[i * SLAB_ROWS] << i % 4 * 8;
  row_start(args.table, args.width, slab * SLAB_ROWS + row)[own_chunk * TILE_ROWS] = join(words);
}

// Computes a row's hint: the row at X^-1, times the masks, times X^row. The product is taken with
// the masks at X^-1 instead, and turned round as it is stored. Grid: a half's rows, by the halves.
KERNEL void __launch_bounds__(THREADS) prepare_hints(PrepareArgs args) {
  const PrepareTables& tables = *args.tables;
  const u32 row = blockIdx.x, first_row = blockIdx.y * HALF_ROWS;
  const uint4* chunks = row_start(args.table, args.width, first_row + row);
  u32 sums[HINT_LIMBS][SHARE] = {};
#pragma unroll 1
  for (u32 part = 0; part < args.width / DEGREE; part++) {
    u32 x[HINT_LIMBS][SHARE];
    UNROLL (i, SHARE) {
      const u32 column = part * DEGREE + position(COEFFICIENTS, i);
      const int byte = ((const signed char*)(chunks + column / CHUNK * TILE_ROWS))[column % CHUNK];
      UNROLL (limb, HINT_LIMBS) x[limb][i] = PRIMES[limb].q + byte;
    }
    forward_ntt(x, tables, dynamic_shared());
    UNROLL (limb, HINT_LIMBS)
      UNROLL (i, SHARE) {
        const u32 q = PRIMES[limb].q;
        const Shoup mask = tables.column_masks[part][limb][position(POINTS, i)];
        sums[limb][i] = below(sums[limb][i] + mul_lazy(x[limb][i], mask, q), 2 * q);
      }
  }
  inverse_ntt(sums, tables, dynamic_shared());
  u64* hint = args.terms + (u64)(first_row + bit_reversed(row)) * DEGREE;
  UNROLL (i, SHARE) {
    const u32 exponent = row - position(COEFFICIENTS, i);
    // The factor 64 and the packing's 1024 take the hint from the modulus 2^32 to 2^48.
    hint[exponent % DEGREE] = wrapped(lift(sums, i, tables) << 6, exponent);
  }
}

// One layer of the FFT across a half's rows, whose twiddles are rotations. Grid: a half's
// butterflies, by the halves.
template <class T>
DEVICE void fft_layer(T* rows, u32 distance) {
  const u32 r = blockIdx.x % distance, first = (blockIdx.x - r) * 2 + r;
  T* even = rows + (u64)(blockIdx.y * HALF_ROWS + first) * DEGREE;
  T* odd = even + distance * DEGREE;
  T x[SHARE], y[SHARE];
  UNROLL (i, SHARE) {
    const u32 at = position(COEFFICIENTS, i), source = at - DEGREE / distance * r;
    x[i] = even[at];
    y[i] = wrapped(odd[source % DEGREE], source);
  }
  __syncthreads();
  UNROLL (i, SHARE) {
    even[position(COEFFICIENTS, i)] = x[i] + y[i];
    odd[position(COEFFICIENTS, i)] = x[i] - y[i];
  }
}

KERNEL void __launch_bounds__(THREADS) prepare_terms(PrepareArgs args) {
  fft_layer(args.terms, args.distance);
}

KERNEL void __launch_bounds__(THREADS) prepare_digits(PrepareArgs args) {
  fft_layer(args.digits, args.distance);
}

// The top `kept` bits of a value modulo 2^48, rounded and centred.
DEVICE int top(u64 x, int kept) {
  return (long long)((x + (1ull << (KEY_BITS - kept - 1))) << (64 - KEY_BITS)) >> (64 - kept);
}

// Sums τ^k of a half's terms by Horner's rule, with a key switch at each step. Writes the sum's
// `a`, and τ^k of each switch's digit. Grid: the halves.
KERNEL void __launch_bounds__(THREADS, 1) prepare_switches(PrepareArgs args) {
  const PrepareTables& tables = *args.tables;
  const u64* terms = args.terms + (u64)blockIdx.x * HALF_ROWS * DEGREE;
  u32* digits = args.digits + (u64)blockIdx.x * HALF_ROWS * DEGREE;
  u32 *digit = dynamic_shared(), *tiles = digit + DEGREE;
  // 5^k and 5^-k, from k = 1023 down.
  u32 power = INVERSE_TAU, inverse_power = TAU;
  u64 a[SHARE];
  UNROLL (i, SHARE) {
    a[i] = terms[inverse_power / 4 * DEGREE + position(COEFFICIENTS, i)];
    // There is one switch fewer than there are terms.
    digits[bit_reversed(power / 4) * DEGREE + position(COEFFICIENTS, i)] = 0;
  }
#pragma unroll 1
  for (int k = HALF_ROWS - 2; k >= 0; k--) {
    power = power * INVERSE_TAU % (2 * DEGREE), inverse_power = inverse_power * TAU % (2 * DEGREE);
    UNROLL (i, SHARE) {
      const u32 at = position(COEFFICIENTS, i);
      digit[at * TAU % DEGREE] = top(wrapped(a[i], at * TAU), DIGIT_BITS);
      a[i] = terms[inverse_power / 4 * DEGREE + at];
    }
    __syncthreads();
    u32 x[SWITCH_LIMBS][SHARE];
    UNROLL (i, SHARE) {
      const u32 at = position(COEFFICIENTS, i), source = at * inverse_power;
      digits[bit_reversed(power / 4) * DEGREE + at] = wrapped(digit[source % DEGREE], source);
      UNROLL (limb, SWITCH_LIMBS) x[limb][i] = PRIMES[limb].q + digit[at];
    }
    forward_ntt(x, tables, tiles);
    UNROLL (limb, SWITCH_LIMBS)
      UNROLL (i, SHARE) {
        const Shoup mask = tables.key_mask[limb][position(POINTS, i)];
        x[limb][i] = mul_lazy(x[limb][i], mask, PRIMES[limb].q);
      }
    inverse_ntt(x, tables, tiles);
    UNROLL (i, SHARE) a[i] -= lift(x, i, tables);
  }
  UNROLL (i, SHARE) args.a[blockIdx.x * DEGREE + position(COEFFICIENTS, i)] = top(a[i], A_BITS);
}

// Writes the columns that the packing key multiplies: for its coefficient j, the four signed bytes
// of -digits[j mod 1024] · X^j. A thread takes 16 of those in one row. Grid: the key's chunks, by a
// half's tiles, by the halves.
KERNEL void __launch_bounds__(THREADS) prepare_key_columns(PrepareArgs args) {
  const u32 row = blockIdx.y * TILE_ROWS + threadIdx.x;
  const u32* digits = args.digits + (u64)blockIdx.z * HALF_ROWS * DEGREE;
  u32 places[4][4] = {};
  UNROLL (i, CHUNK) {
    const u32 j = blockIdx.x * CHUNK + i, source = row - j;
    const u32 entry = wrapped(digits[j % HALF_ROWS * DEGREE + source % DEGREE], source);
    const u32 bytes = (0x80808080 - entry) ^ 0x80808080;
    UNROLL (place, 4) places[place][i / 4] |= (bytes >> 8 * place & 0xff) << i % 4 * 8;
  }
  uint4* chunks = row_start(args.table, args.width, blockIdx.z * HALF_ROWS + row);
  UNROLL (place, 4) {
    chunks[((args.width + place * DEGREE) / CHUNK + blockIdx.x) * TILE_ROWS] = join(places[place]);
  }
}
