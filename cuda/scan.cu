// The scan: cutting queries into byte planes, and the GEMM on mma.sync.
#include "scan.cuh"

struct VectorArgs {
  uint4* vectors;
  const u32* queries;  // The first query's values, which its key follows.
  u32 input_stride, width, chunks, batch;
};

// A thread takes one chunk of one query. Grid: the chunks in 32s, by whole groups' queries in 8s.
KERNEL void __launch_bounds__(THREADS) scan_vectors(VectorArgs args) {
  const u32 query = blockIdx.y * 8 + threadIdx.x % 8, chunk = blockIdx.x * 32 + threadIdx.x / 8;
  const u32* words = args.queries + (u64)query * args.input_stride;
  u32 planes[3][4] = {};
  if (query < args.batch) {
    UNROLL (i, 16) {
      const u32 column = 16 * chunk + i, past = column - args.width;
      u32 value;
      if (column < args.width) {
        value = field(words, column, 24);
      } else {
        const int low = args.width + past % DEGREE * 2;
        const u64 key = (u64)field(words, low + 1, 24) << 24 | field(words, low, 24);
        value = ((key << past / DEGREE * 8) + (1 << 23)) >> 24;
      }
      UNROLL (p, 3) planes[p][i / 4] |= (value >> 8 * p & 0xff) << i % 4 * 8;
    }
  }
  uint4* to = args.vectors + (query / GROUP_QUERIES * args.chunks + chunk) * GROUP_PLANES;
  UNROLL (p, 3) to[query % GROUP_QUERIES / 8 * 24 + 8 * p + query % 8] = join(planes[p]);
}

// A stage holds four chunks of a tile, and of half a group.
constexpr int STAGES = 4, CHUNKS = 4, PLANES = GROUP_PLANES / 2;
constexpr int STAGE = CHUNKS * (TILE_ROWS + PLANES);

// A warp takes 64 rows and 16 queries. Grid: the queries in 32s, then the tiles.
KERNEL void __launch_bounds__(THREADS, 1) scan_tensor(ScanArgs args) {
  const int halves = (args.batch + 31) / 32, half = blockIdx.x % halves, tile = blockIdx.x / halves;
  const uint4* table = args.table + (u64)tile * args.chunks * TILE_ROWS + threadIdx.x;
  const uint4* vectors = args.vectors + half / 2 * args.chunks * GROUP_PLANES + half % 2 * PLANES;
  uint4* shared = (uint4*)dynamic_shared();
  const int steps = args.chunks / CHUNKS, lane = threadIdx.x % 32;
  const int first_row = warp_index() % 4 * 64, first_plane = warp_index() / 4 * 48;

  const auto fetch = [&](int step) {
    uint4* stage = shared + step % STAGES * STAGE;
    if (step < steps) {
      UNROLL (c, CHUNKS) {
        copy_async(stage + c * TILE_ROWS + threadIdx.x, table + (step * CHUNKS + c) * TILE_ROWS);
      }
      UNROLL (i, 2) {
        const int at = threadIdx.x + i * THREADS, chunk = step * CHUNKS + at / PLANES;
        if (at < CHUNKS * PLANES) {
          copy_async(stage + CHUNKS * TILE_ROWS + at, vectors + chunk * GROUP_PLANES + at % PLANES);
        }
      }
    }
    end_copy_group();
  };
  UNROLL (step, STAGES - 1) fetch(step);

  u32 sums[4][6][4] = {};
#pragma unroll 1
  for (int step = 0; step < steps; step++) {
    wait_for_copies<STAGES - 2>();
    __syncthreads();
    const uint4* stage = shared + step % STAGES * STAGE;
    const uint4* rows = stage + lane / 16 * TILE_ROWS + first_row + lane % 16;
    const uint4* planes = stage + CHUNKS * TILE_ROWS + lane / 8 * PLANES + first_plane + lane % 8;
    uint4 b[6];
    UNROLL (n, 6) b[n] = load_four_blocks(planes + 8 * n);
    UNROLL (i, 8) {
      const int m = i % 4, k = i / 4;
      const uint4 a = load_four_blocks(rows + 2 * k * TILE_ROWS + 16 * m);
      UNROLL (n, 6) {
        mma_signed(sums[m][n], a, k == 0 ? make_uint2(b[n].x, b[n].y) : make_uint2(b[n].z, b[n].w));
      }
      if (i == 0) fetch(step + STAGES - 1);
    }
  }
  UNROLL (m, 4)
    UNROLL (n, 2) {
      store_sums(args, sums[m][3 * n], tile * TILE_ROWS + first_row + 16 * m,
                 half * 32 + first_plane / 3 + 8 * n);
    }
}
