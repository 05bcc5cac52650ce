// Pools a sequence's token rows into one output row: their mean, or the first.
template <class Config>  // poolConfig in pool.go
DEVICE void op_pool(const Step& step, int row, const float* x /* [tokens, Size] */, float* out /* [outputs, Size] */) {
  const Sequence sequence = step.sequence(step.output(row).sequence);
  const int count = Config::Mean ? sequence.token_count : 1;
  block_for<Config::Size>([&](int i) {
    float sum = 0;
    for (int t = 0; t < count; t++) sum += x[(u64)(sequence.first_token + t) * Config::Size + i];
    out[(u64)row * Config::Size + i] = sum / count;
  });
}

// Copies Count consecutive token rows to one output row. A sequence's last output row gets its last token rows.
template <class Config>  // rowShape in row_ops.go
DEVICE void op_merge_rows(const Step& step, int row, const float* x /* [tokens, Width] */, float* out /* [outputs, Count, Width] */) {
  const Sequence sequence = step.sequence(step.output(row).sequence);
  const int end_token = sequence.first_token + sequence.token_count;
  const long long first_token = end_token - (long long)(end_token - step.output(row).token) * Config::Count;
  block_for<Config::Count * Config::Width>([&](int i) {
    const bool is_in_sequence = first_token + i / Config::Width >= sequence.first_token;
    out[(u64)row * Config::Count * Config::Width + i] = is_in_sequence ? x[first_token * Config::Width + i] : 0;
  });
}
