// Turns each bit slot into two rows of a selector: itself for the digits of b, and itself times
// -s for the digits of a.
#include "tree.cuh"

struct SelectorNode {
  static constexpr int POLYS = 1;
  static DEVICE constexpr Gadget gadget() { return EXPAND; }

  const u32 *own, *rows;
  u32* a_row;

  DEVICE SelectorNode(const TreeArgs& args, u32 node) {
    const int query = node / args.nodes, bit_slot = node % args.nodes;
    own = args.slot(query, args.rows + bit_slot);
    rows = args.key(query, KEY_COUNT - 1);
    a_row = args.selector(query, bit_slot / FOLD.digits) + bit_slot % FOLD.digits * CIPHERTEXT;
  }

  DEVICE Stored source(int) const { return {own}; }

  DEVICE void write(Values& slot, Values& image, int limb, int half, u32*, bool) const {
    if (half == 0) {
      Values b;
      load(b, own + POLY + limb * N);
      UNROLL (i, 16) image[i] += b[i];
    }
    UNROLL (i, 16) {
      image[i] = shift_words(image[i], 1, PRIMES[limb]);
      slot[i] = shift_words(slot[i], 1, PRIMES[limb]);
    }
    store(image, a_row + half * POLY + limb * N);
    store(slot, a_row + FOLD.digits * CIPHERTEXT + half * POLY + limb * N);
  }
};

TREE_KERNELS(complete_selectors, SelectorNode)
