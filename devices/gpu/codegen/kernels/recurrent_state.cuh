// One node's recurrent state in every slot of the slot pool.
template <u64 SLOT_STRIDE>  // in bytes
struct RecurrentState {
  char* base;  // this node's part of slot 0
  DEVICE float* operator[](int slot) const { return aligned<float>(base + slot * SLOT_STRIDE); }
};

// Returns step.sequence(0) of a step of one token. Its address is then constant, which saves a dependent load.
DEVICE Sequence only_sequence(const Step& step) { return *(const Sequence*)((const Token*)(&step + 1) + 1); }
