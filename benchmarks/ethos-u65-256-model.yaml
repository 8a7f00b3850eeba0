# Arm's Ethos-U65-256 as a native target, for vela.py. The figures are Vela's own, from Arm/vela.ini
# (Ethos_U65_High_End, Dedicated_Sram_384KB) and architecture_features.py. None is fitted to Vela's results.
cores: 1
clusters: 1
clock_mhz: 1000
array_rows: 16 # The chip's 256 MACs are 4 pixels × 8 inputs × 8 outputs. Our array has no axis of pixels.
array_columns: 16
vector_lanes: 32 # Depthwise work has 4 pixels × 8 channels.
multi_function_unit: true
sram_bytes: 393216
dram_gb_per_s: 3.75
dram_efficiency: 1 # 24 outstanding reads of 128 bytes hide the latency.
dma_setup_cycles: 500 # DRAM's read latency
dma_burst_bytes: 128
sync_cycles: 8 # assumed
fetch_bytes_per_cycle: 3.75 # Commands lie in DRAM.
table_values_per_cycle: 1
addend_bytes_per_cycle: 1.33 # An addition takes 0.75 cycles a value.
max_kernel_taps: 1024 # assumed, as are the two below
max_stride: 256
max_reduction: 32768
