// All that has no plain C++ spelling.
#pragma once

DEVICE u32* dynamic_shared() {
  extern __shared__ uint4 memory[];
  return (u32*)memory;
}

// c += a · b on unsigned bytes, for a 16 x 32 and a 32 x 8 matrix held across the warp.
DEVICE void mma(u32 (&c)[4], uint4 a, uint2 b) {
  asm("mma.sync.aligned.m16n8k32.row.col.s32.u8.u8.s32 {%0,%1,%2,%3}, {%4,%5,%6,%7}, {%8,%9}, "
      "{%0,%1,%2,%3};"
      : "+r"(c[0]), "+r"(c[1]), "+r"(c[2]), "+r"(c[3])
      : "r"(a.x), "r"(a.y), "r"(a.z), "r"(a.w), "r"(b.x), "r"(b.y));
}

// x · y + z in one instruction, which the compiler may not take apart.
DEVICE u64 mad_wide(u32 x, u32 y, u64 z) {
#ifdef FUSED_WIDE
  asm("{.reg .u32 l, h; mov.b64 {l, h}, %0; mad.lo.cc.u32 l, %1, %2, l; madc.hi.u32 h, %1, %2, h; mov.b64 %0, {l, h};}" : "+l"(z) : "r"(x), "r"(y));
#else
  asm("mad.wide.u32 %0, %1, %2, %0;" : "+l"(z) : "r"(x), "r"(y));
#endif
  return z;
}

DEVICE u32 mad(u32 x, u32 y, u32 z) {
  asm("mad.lo.u32 %0, %1, %2, %0;" : "+r"(z) : "r"(x), "r"(y));
  return z;
}

DEVICE void copy_async(uint4* shared, const uint4* global) {
  const u32 address = (u32)__cvta_generic_to_shared(shared);
  asm volatile("cp.async.cg.shared.global [%0], [%1], 16;" ::"r"(address), "l"(global));
}

DEVICE void wait_for_copies() { asm volatile("cp.async.wait_all;" ::: "memory"); }

// A whole warp asks for BYTES, a multiple of 2 KiB, to be brought into L2.
template <int BYTES>
DEVICE void prefetch(const void* global) {
  const int lane = threadIdx.x % 32;
#if __CUDA_ARCH__ == 900 && !defined(PLAIN_PREFETCH)
  if (lane == 0) asm volatile("cp.async.bulk.prefetch.L2.global [%0], %1;" ::"l"(global), "n"(BYTES));
#else
  UNROLL for (int at = 0; at < BYTES; at += 2048) {
    asm volatile("prefetch.global.L2 [%0];" ::"l"((const char*)global + at + 64 * lane));
  }
#endif
}

// The warp's number, in a form that the compiler knows to be the same across the warp.
DEVICE int warp_index() { return __shfl_sync(~0u, threadIdx.x / 32, 0); }

// The thread's number, read anew. What follows from it is computed where it is used, and not
// held in registers across a whole loop.
DEVICE int fresh_thread_index() {
  int index;
  asm volatile("mov.u32 %0, %%tid.x;" : "=r"(index));
  return index;
}
