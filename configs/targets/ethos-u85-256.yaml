# Arm's Ethos-U85-256, in a reference system of Vela's Arm/vela.ini.
toolchain: ethos
accelerator: ethos-u85-256
system_config: Ethos_U85_SYS_DRAM_Low
memory_mode: Dedicated_Sram
# A guess at a microcontroller's speed in float, for what runs before and after the NPU.
host_gmacs_per_s: 0.25
host_gb_per_s: 0.5
