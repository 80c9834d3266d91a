// The gadget product that every node of both trees computes: inverse NTT, digits, NTT, and
// multiply-accumulate with a key or selector. One body serves three kinds of node, either as one
// stage-level kernel or as four operation-level ones.
//
// A Node is made from the arguments and its number in the level, and has:
//   gadget(), POLYS   the gadget, and how many polynomials it decomposes;
//   source(poly)      where each of them comes from;
//   rows              the ciphertexts that meet the digits, in Montgomery form;
//   own               the ciphertext that the product is combined with;
//   write(...)        that combination, for one limb of one half.
#pragma once
#include "crt.cuh"

struct TreeArgs {
  u32 *slots, *selectors, *lanes;
  const u32 *keys, *input;
  const Tables* tables;
  // Scratch for the operation-level kernels.
  u32 *coefficients, *digits, *transformed;
  // The shape, and the words of input for each query.
  u32 slot_count, rows, columns, planes, input_stride;
  // The level or round, its nodes for each query, and the first node of this launch.
  u32 index, nodes, stride, first;

  DEVICE const u32* key(int query, int key) const {
    const u32 slot = __ldg(input + query * input_stride + INPUT_KEY_SLOT);
    return keys + (u64)(slot * KEY_COUNT + key) * EXPAND.digits * CIPHERTEXT;
  }
  DEVICE u32* slot(int query, int slot) const {
    return slots + (u64)(query * slot_count + slot) * CIPHERTEXT;
  }
  DEVICE u32* selector(int query, int round) const {
    return selectors + (u64)(query * (slot_count - rows) + round * FOLD.digits) * 2 * CIPHERTEXT;
  }
};

// A product's image is below this many q. Each term is below 39q · q, which adds less than 7q/8 to
// the high word, and each Montgomery reduction adds q. More than four digits take two of them.
template <class Node>
DEVICE constexpr int image_bound() {
  const int terms = Node::POLYS * Node::gadget().digits;
  return (7 * terms + 7) / 8 + (terms > 4 ? 2 : 1);
}

DEVICE void prefetch_limb(const u32* limb) {
  if (threadIdx.x < 32) prefetch<N * sizeof(u32)>(limb);
}

template <class Node>
DEVICE void extract_digits(const Values (&y)[LIMBS], u32* planes) {
  constexpr Gadget GADGET = Node::gadget();
  UNROLL for (int v = 0; v < 4; v++) {
    u32 digits[GADGET.digits][4];
    UNROLL for (int e = 0; e < 4; e++) {
      const int i = 4 * v + e;
      const Fraction fraction({y[0][i], y[1][i], y[2][i], y[3][i]}, GADGET.offset);
      UNROLL for (int j = 0; j < GADGET.digits; j++) {
        digits[j][e] = fraction.digit(GADGET, j) - (1 << (GADGET.width[j] - 1));
      }
    }
    UNROLL for (int j = 0; j < GADGET.digits; j++) *(uint4*)share(planes + j * N, v) = join(digits[j]);
  }
}

// One vector of four slots: the sum of `digit(j)` times row j, for one limb of one half.
template <int COUNT, class Digit>
DEVICE void accumulate(u32* image, Digit digit, const u32* rows, const Prime& prime) {
  u64 sum[4] = {};
  UNROLL for (int j = 0; j < COUNT; j++) {
    u32 x[4], row[4];
    split(digit(j), x);
    split(__ldcg((const uint4*)(rows + j * CIPHERTEXT)), row);
    UNROLL for (int e = 0; e < 4; e++) sum[e] = j ? mad_wide(x[e], row[e], sum[e]) : (u64)x[e] * row[e];
  }
  UNROLL for (int e = 0; e < 4; e++) image[e] += montgomery(sum[e], prime);
}

// Transforms COUNT digits side by side, then adds their products to both halves of the image.
template <int COUNT>
DEVICE void multiply_digits(Values (&image)[2], const u32* planes, const u32* rows, int limb,
                            const Tables* tables, u32* tiles) {
  const Prime& prime = PRIMES[limb];
  Values x[COUNT];
  UNROLL for (int j = 0; j < COUNT; j++) {
    load_plane(x[j], planes + j * N);
    UNROLL for (int i = 0; i < 16; i++) x[j][i] += BIAS * prime.q;
  }
  forward_ntt<TREE_TILES>(x, limb, tables, tiles);
  UNROLL for (int v = 0; v < 4; v++) UNROLL for (int half = 0; half < 2; half++) {
    const auto digit = [&](int j) { return join(x[j] + 4 * v); };
    accumulate<COUNT>(image[half] + 4 * v, digit, share(rows + half * POLY + limb * N, v), prime);
  }
}

// One block takes one node through the whole product. Shared memory holds TREE_PLANES planes of
// digits, then TREE_TILES tiles. Where two polynomials' digits do not fit, they take turns.
template <class Node>
DEVICE void stage(const TreeArgs& args) {
  constexpr int DIGITS = Node::gadget().digits;
  constexpr int TOGETHER = Node::POLYS * DIGITS <= TREE_PLANES ? Node::POLYS : 1;
  constexpr int HELD = TOGETHER * DIGITS;
  u32 *planes = dynamic_shared(), *tiles = planes + TREE_PLANES * N;
  const Node node(args, args.first + blockIdx.x);

  ROLLED for (int first = 0; first < Node::POLYS; first += TOGETHER) {
    ROLLED for (int poly = 0; poly < TOGETHER; poly++) {
      Values y[LIMBS];
      u32* digits = planes + poly * DIGITS * N;
      to_coefficients(y, node.source(first + poly), args.tables, digits, tiles);
      extract_digits<Node>(y, digits);
    }
    const u32* rows = node.rows + first * DIGITS * CIPHERTEXT;
    ROLLED for (int limb = 0; limb < LIMBS; limb++) {
      UNROLL for (int half = 0; half < 2; half++) prefetch_limb(node.own + half * POLY + limb * N);
      Values image[2] = {}, own[2];
      // The registers hold four digits at once, or two beside an image.
      constexpr int LEADING = HELD <= 4 ? HELD : HELD - 2;
      multiply_digits<LEADING>(image, planes, rows, limb, args.tables, tiles);
      if constexpr (LEADING < HELD) {
        multiply_digits<HELD - LEADING>(image, planes + LEADING * N, rows + LEADING * CIPHERTEXT,
                                        limb, args.tables, tiles);
      }
      UNROLL for (int half = 0; half < 2; half++) load(own[half], node.own + half * POLY + limb * N);
      UNROLL for (int half = 0; half < 2; half++) {
        if (TREE_TILES == 1 && half == 1) __syncthreads();
        const bool unfinished = first + TOGETHER < Node::POLYS;
        node.write(own[half], image[half], limb, half, tiles + half % TREE_TILES * N, unfinished);
      }
    }
  }
}

// The operation-level kernels. The grid's y is the node within this launch.

// Grid x: polynomial and limb.
template <class Node>
DEVICE void op_inverse(const TreeArgs& args) {
  const int limb = blockIdx.x % LIMBS;
  const auto source = Node(args, args.first + blockIdx.y).source(blockIdx.x / LIMBS);
  typename decltype(source)::Raw raw;
  Values x;
  source.fetch(raw, limb);
  source.decode(x, raw, PRIMES[limb].q);
  inverse_ntt(x, limb, args.tables, dynamic_shared());
  store(x, args.coefficients + (u64)(blockIdx.y * gridDim.x + blockIdx.x) * N);
}

// Grid x: polynomial.
template <class Node>
DEVICE void op_digits(const TreeArgs& args) {
  const u64 poly = blockIdx.y * Node::POLYS + blockIdx.x;
  Values y[LIMBS];
  UNROLL for (int limb = 0; limb < LIMBS; limb++) load(y[limb], args.coefficients + poly * POLY + limb * N);
  extract_digits<Node>(y, args.digits + poly * Node::gadget().digits * N);
}

// Grid x: digit and limb.
DEVICE void op_forward(const TreeArgs& args) {
  const u64 at = blockIdx.y * gridDim.x + blockIdx.x;
  const int limb = blockIdx.x % LIMBS;
  Values x[1];
  load(x[0], args.digits + at / LIMBS * N);
  UNROLL for (int i = 0; i < 16; i++) x[0][i] += BIAS * PRIMES[limb].q;
  forward_ntt<1>(x, limb, args.tables, dynamic_shared());
  store(x[0], args.transformed + at * N);
}

// Grid x: limb and half.
template <class Node>
DEVICE void op_accumulate(const TreeArgs& args) {
  constexpr int COUNT = Node::POLYS * Node::gadget().digits;
  const int limb = blockIdx.x / 2, half = blockIdx.x % 2;
  const Node node(args, args.first + blockIdx.y);
  const u32* digits = args.transformed + (u64)blockIdx.y * COUNT * POLY + limb * N;
  Values image = {}, own;
  load(own, node.own + half * POLY + limb * N);
  UNROLL for (int v = 0; v < 4; v++) {
    const auto digit = [&](int j) { return __ldcg((const uint4*)share(digits + j * POLY, v)); };
    accumulate<COUNT>(image + 4 * v, digit, share(node.rows + half * POLY + limb * N, v), PRIMES[limb]);
  }
  node.write(own, image, limb, half, dynamic_shared(), false);
}

// Defines one kind of node's kernels: name_stage, name_inverse and so on.
#define TREE_KERNELS(name, Node)                                                                 \
  KERNEL void __launch_bounds__(THREADS, TREE_BLOCKS) name##_stage(TreeArgs a) { stage<Node>(a); } \
  KERNEL void __launch_bounds__(THREADS) name##_inverse(TreeArgs a) { op_inverse<Node>(a); }     \
  KERNEL void __launch_bounds__(THREADS) name##_digits(TreeArgs a) { op_digits<Node>(a); }       \
  KERNEL void __launch_bounds__(THREADS) name##_forward(TreeArgs a) { op_forward(a); }           \
  KERNEL void __launch_bounds__(THREADS) name##_accumulate(TreeArgs a) { op_accumulate<Node>(a); }
