# Arm's Ethos-U65-256, in a reference system of Vela's Arm/vela.ini.
toolchain: ethos
accelerator: ethos-u65-256
system_config: Ethos_U65_High_End
memory_mode: Dedicated_Sram
