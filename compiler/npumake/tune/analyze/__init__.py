"""Where a quantized model's noise comes from."""
