// Hopper's warpgroup matrix product, which needs the sm_90a target.
#pragma once
#include "common.cuh"

// Describes 64 columns of 32 bytes in shared memory. They lie as blocks of 8 columns by 16 bytes:
// the two blocks of the same columns, then the next columns.
DEVICE u64 describe(const u32* shared) {
  return (u32)__cvta_generic_to_shared(shared) / 16 | (128ull / 16) << 16 | (256ull / 16) << 32;
}

// Starts c = a · b + (add ? c : 0) on unsigned bytes. Each of four warps has 16 rows of a and c.
DEVICE void wgmma(u32 (&c)[32], uint4 a, u64 b, bool add) {
#define FOUR(i) "+r"(c[i]), "+r"(c[i + 1]), "+r"(c[i + 2]), "+r"(c[i + 3])
  asm volatile(
      "{ .reg .pred add; setp.ne.u32 add, %37, 0;"
      "wgmma.mma_async.sync.aligned.m64n64k32.s32.u8.u8 "
      "{%0,%1,%2,%3,%4,%5,%6,%7,%8,%9,%10,%11,%12,%13,%14,%15,%16,%17,%18,%19,%20,%21,%22,%23,"
      "%24,%25,%26,%27,%28,%29,%30,%31}, {%32,%33,%34,%35}, %36, add; }"
      : FOUR(0), FOUR(4), FOUR(8), FOUR(12), FOUR(16), FOUR(20), FOUR(24), FOUR(28)
      : "r"(a.x), "r"(a.y), "r"(a.z), "r"(a.w), "l"(b), "r"((u32)add));
#undef FOUR
}

DEVICE void begin_wgmmas() { asm volatile("wgmma.fence.sync.aligned;" ::: "memory"); }

DEVICE void end_wgmmas() { asm volatile("wgmma.commit_group.sync.aligned;" ::: "memory"); }
DEVICE void wait_for_wgmmas() { asm volatile("wgmma.wait_group.sync.aligned 0;" ::: "memory"); }

// A store with no branch around it, so that the sums before it can be interleaved.
DEVICE void store_if(bool condition, uint2* global, uint2 x) {
  asm volatile("{ .reg .pred p; setp.ne.u32 p, %0, 0; @p st.global.v2.u32 [%1], {%2, %3}; }" ::"r"(
                   (u32)condition),
               "l"(global), "r"(x.x), "r"(x.y)
               : "memory");
}

// Keeps the compiler from reading a sum before the wait.
DEVICE void settle(u32 (&c)[32]) {
  UNROLL (i, 32) asm volatile("" : "+r"(c[i])::"memory");
}

// Makes this thread's stores to shared memory visible to the tensor cores.
DEVICE void publish_shared() { asm volatile("fence.proxy.async.shared::cta;" ::: "memory"); }
