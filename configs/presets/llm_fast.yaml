# Decoder language models, with min-max ranges, which need no search.
llm: {cache_length: 4096}
quantization: {range: minmax}
