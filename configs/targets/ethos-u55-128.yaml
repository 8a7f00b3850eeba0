# Arm's Ethos-U55-128, in a reference system of Vela's Arm/vela.ini.
toolchain: ethos
accelerator: ethos-u55-128
system_config: Ethos_U55_High_End_Embedded
memory_mode: Shared_Sram
