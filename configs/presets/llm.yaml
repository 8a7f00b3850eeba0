# Decoder language models, with a KV cache.
llm: {cache_length: 4096}
