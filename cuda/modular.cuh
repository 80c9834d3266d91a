// Arithmetic modulo one prime q, where 45q < 2^32.
#pragma once
#include "common.cuh"

// Lazy values are unsigned and lie around BIAS · q, which leaves them room to drift both ways.
constexpr u32 BIAS = 20;

// A product x · w is reduced by subtracting an estimate of x · w / q, times q, modulo 2^32. The
// result is exactly congruent whatever the estimate. The estimate only decides its range.
#if FLOAT_QUOTIENTS
// The estimate runs on the double-precision units, which halves the integer multiplier's load.
// A u32 under a zero high word is the subnormal x · 2^-1074, and a product with it rounds to a
// whole multiple of 2^-1074, so no conversion is needed. Products lie within q/2 + 64 of zero.
struct Factor {
  u32 value;
  double ratio;  // value / q

  DEVICE Factor(Packed packed, u32 q) : ratio(__longlong_as_double(packed)) { value = quotient(q); }
  DEVICE u32 quotient(u32 x) const {
    return __double2loint(__dmul_rn(__hiloint2double(0, x), ratio));
  }
};
#else
// Shoup's method with a rounded quotient. Products lie in (-q/2, 3q/2).
struct Factor {
  u32 value;
  u32 ratio;  // value · 2^32 / q

  DEVICE Factor(Packed packed, u32) : value(packed), ratio(packed >> 32) {}
  DEVICE u32 quotient(u32 x) const { return __umulhi(x, ratio); }
};
#endif

// addend + x · w, for any x.
DEVICE u32 add_product(u32 addend, u32 x, Factor w, u32 q) {
  return mad(w.quotient(x), -q, mad(x, w.value, addend));
}

// From [0, BOUND · q) to [0, q).
template <int BOUND>
DEVICE u32 canonical(u32 x, u32 q) {
  UNROLL for (int step = 16; step > 0; step /= 2) {
    if (step < BOUND) x = min(x, x - step * q);
  }
  return x;
}

// x · w in [0, q), for any x.
DEVICE u32 multiply(u32 x, Factor w, u32 q) {
  constexpr int BOUND = FLOAT_QUOTIENTS ? 2 : 3;
  return canonical<BOUND>(add_product(q, x, w, q), q);
}

// x / 2^32, in (0, x / 2^32 + q].
DEVICE u32 montgomery(u64 x, const Prime& prime) {
  return (u32)(x >> 32) - __umulhi((u32)x * prime.inverse, prime.q) + prime.q;
}

// x · 2^(32 word) in [0, q), for any x.
DEVICE u32 shift_words(u32 x, int word, const Prime& prime) {
  return multiply(x, Factor(prime.word[word], prime.q), prime.q);
}

// Any u64 to [0, q).
DEVICE u32 reduce_wide(u64 x, const Prime& prime) {
  return canonical<2>(shift_words(x, 0, prime) + shift_words(x >> 32, 1, prime), prime.q);
}
