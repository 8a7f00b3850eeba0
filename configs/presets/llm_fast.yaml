# Decoder language models. It is the same as llm, which is as quick.
llm: {cache_length: 4096}
