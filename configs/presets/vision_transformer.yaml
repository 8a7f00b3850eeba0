# Transformers, whose outliers gather in what attention and the feed-forward layers write.
quantization:
  overrides:
    - {role: attention_output, activation_bits: 16}
    - {role: ffn, activation_bits: 16}
