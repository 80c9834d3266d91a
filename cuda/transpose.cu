// Between whole polynomials and the GEMM's operands. A thread reads four points of several
// polynomials, transposes them in registers, and writes whole vectors for each point.
#include "fragments.cuh"

// From four rows' residues to their four 7-bit pieces: byte r of word p is piece p of row r.
DEVICE void cut_into_pieces(u32 (&x)[4]) {
  UNROLL for (int r = 0; r < 4; r++) {
    x[r] = (x[r] & 0x3fff) | (x[r] << 2 & 0x3fff0000);
    x[r] = (x[r] & 0x007f007f) | (x[r] << 1 & 0x7f007f00);
  }
  const u32 low01 = __byte_perm(x[0], x[1], 0x5140), high01 = __byte_perm(x[0], x[1], 0x7362);
  const u32 low23 = __byte_perm(x[2], x[3], 0x5140), high23 = __byte_perm(x[2], x[3], 0x7362);
  x[0] = __byte_perm(low01, low23, 0x5410), x[1] = __byte_perm(low01, low23, 0x7632);
  x[2] = __byte_perm(high01, high23, 0x5410), x[3] = __byte_perm(high01, high23, 0x7632);
}

// Four points of eight rows, as x[point][row / 4][row % 4 or piece]. Rows past `rows` are zero.
DEVICE void gather_rows(u32 (&x)[4][2][4], const u32* first, int stride, int rows, bool tensor) {
  UNROLL for (int row = 0; row < 8; row++) {
    u32 points[4] = {};
    if (row < rows) split(__ldcs((const uint4*)(first + row * stride)), points);
    UNROLL for (int point = 0; point < 4; point++) x[point][row / 4][row % 4] = points[point];
  }
  if (!tensor) return;
  UNROLL for (int point = 0; point < 4; point++) {
    cut_into_pieces(x[point][0]), cut_into_pieces(x[point][1]);
  }
}

// A block covers 32 points for one warp's worth of fragment threads. Each of its own warps reads
// or writes 128-byte lines of polynomials.
struct Place {
  int g, k, point;

  DEVICE Place() : g(threadIdx.x / 32), k(threadIdx.x % 4), point(blockIdx.x * 32 + threadIdx.x % 32 / 4 * 4) {}
  DEVICE int thread() const { return 4 * g + k; }
};

// One tile of the table: `lanes` holds the polynomials of its `lane_count` lanes, and `table`
// points at the tile. Grid: the points / 32 by the steps.
KERNEL void __launch_bounds__(THREADS) transpose_table(GemmArgs args) {
  const Place at;
  const int row = blockIdx.y * 32 + at.k * 8;
  u32 x[2][4][2][4];
  UNROLL for (int upper = 0; upper < 2; upper++) {
    const u32 lane = at.g + 8 * upper;
    const u32* first = args.lanes + (u64)(lane * args.rows + row) * POLY + at.point;
    gather_rows(x[upper], first, POLY, lane < args.lane_count ? (int)args.rows - row : 0, args.tensor);
  }
  UNROLL for (int p = 0; p < 4; p++) UNROLL for (int v = 0; v < 4; v++) {
    const u64 step = (u64)(at.point + p) * args.lane_tiles * args.steps + blockIdx.y;
    args.table[step * TABLE_STEP + v * 32 + at.thread()] =
        args.tensor ? make_uint4(x[0][p][0][v], x[1][p][0][v], x[0][p][1][v], x[1][p][1][v])
                    : join(x[v % 2][p][v / 2]);
  }
}

// Grid: the slice's points / 32, by the steps, by the polynomial tiles.
KERNEL void __launch_bounds__(THREADS) transpose_queries(GemmArgs args) {
  const Place at;
  const int row = blockIdx.y * 32 + at.k * 8;
  const u32 query = blockIdx.z * 4 + at.g / 2;
  const u32* slot = args.slots + (u64)(query * args.slot_count + row) * CIPHERTEXT;
  u32 x[4][2][4];
  gather_rows(x, slot + at.g % 2 * POLY + args.first_point + at.point, CIPHERTEXT,
              query < args.batch ? (int)args.rows - row : 0, args.tensor);
  UNROLL for (int p = 0; p < 4; p++) UNROLL for (int v = 0; v < 2; v++) {
    const u64 step = ((u64)(at.point + p) * args.poly_tiles + blockIdx.z) * args.steps + blockIdx.y;
    args.queries[step * QUERY_STEP + v * 32 + at.thread()] =
        args.tensor ? make_uint4(x[p][0][2 * v], x[p][1][2 * v], x[p][0][2 * v + 1], x[p][1][2 * v + 1])
                    : join(x[p][v]);
  }
}

// Grid: the slice's points / 32, by the lane tiles, by the polynomial tiles.
KERNEL void __launch_bounds__(THREADS) transpose_products(GemmArgs args) {
  const Place at;
  const u32 query = blockIdx.z * 4 + at.k;
  if (query >= args.batch) return;
  u32 x[4][4];
  UNROLL for (int p = 0; p < 4; p++) {
    const u64 tile = ((u64)(at.point + p) * args.poly_tiles + blockIdx.z) * args.lane_tiles + blockIdx.y;
    split(__ldcs(args.products + tile * 32 + at.thread()), x[p]);
  }
  UNROLL for (int e = 0; e < 4; e++) {
    const u32 lane = blockIdx.y * 16 + at.g + e / 2 * 8;
    u32* poly = args.lanes + (u64)(query * args.lane_count + lane) * CIPHERTEXT + e % 2 * POLY;
    if (lane < args.lane_count) {
      __stcs((uint4*)(poly + args.first_point + at.point), make_uint4(x[0][e], x[1][e], x[2][e], x[3][e]));
    }
  }
}
