// The operands of RowSel's GEMM. For each of the 4N points, it multiplies the table's lanes by
// rows with the queries' rows by polynomials, where polynomial 2 q + h is half h of query q.
//
// Both operands lie in the order in which warps read them, zero-padded to tiles of 16 lanes or 8
// polynomials, and to steps of 32 rows. Thread 4 g + k of a warp has lanes g and g + 8, or
// polynomial g, for rows 8 k to 8 k + 7 of the step, in one vector of each group of 32:
//
//   table     [point][lane tile][step][4][thread]
//   queries   [point][polynomial tile][step][2][thread]
//   products  [point][polynomial tile][lane tile][thread]: lanes g and g + 8 of query k
//
// For 32-bit multiply-adds, a vector is four rows. For tensor cores, each residue is cut into
// four 7-bit pieces, a word is one piece of four rows, and vectors are `mma` fragments.
#pragma once
#include "modular.cuh"

constexpr int TABLE_STEP = 4 * 32, QUERY_STEP = 2 * 32;  // In vectors.

struct GemmArgs {
  uint4 *table, *queries, *products;
  u32 *slots, *lanes;
  u32 slot_count, rows, lane_count, batch;
  u32 steps, lane_tiles, poly_tiles;
  u32 first_point;  // `queries` and `products` hold only the slice of points from here on.
  u32 tensor;       // Which form the operands have.
  u32 teams;        // A block's warps form this many teams, each with its own polynomial tiles.
};
