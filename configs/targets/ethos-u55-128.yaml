# Arm's Ethos-U55-128, in a reference system of Vela's Arm/vela.ini.
toolchain: ethos
accelerator: ethos-u55-128
system_config: Ethos_U55_High_End_Embedded
memory_mode: Shared_Sram
# A guess at a microcontroller's speed in float, for what runs before and after the NPU.
host_gmacs_per_s: 0.25
host_gb_per_s: 0.5
