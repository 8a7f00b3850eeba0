# Modelled on Mobilint's ARIES.
# Figures marked "reported" are second-hand. Every other figure is assumed.
cores: 8 # reported
clusters: 2 # reported
clock_mhz: 1250 # reported
array_rows: 64 # assumed; rows × columns × clock gives the reported 80 TOPS over 8 cores
array_columns: 64 # assumed
vector_lanes: 128 # assumed
multi_function_unit: true # reported
sram_bytes: 2097152 # assumed
dram_gb_per_s: 66.7 # reported
dram_efficiency: 0.8 # assumed
dma_setup_cycles: 32 # assumed
dma_burst_bytes: 32 # assumed
sync_cycles: 8 # assumed
fetch_bytes_per_cycle: 16 # assumed
table_values_per_cycle: 64 # assumed: one for each column of the array
addend_bytes_per_cycle: 128 # assumed: one vector
unpacked_weights_per_cycle: 256 # assumed: one vector of packed bytes
max_kernel_taps: 1024 # assumed
max_stride: 256 # assumed
max_reduction: 32768 # assumed
host_gmacs_per_s: 50 # assumed: a desktop CPU
host_gb_per_s: 15 # assumed
