# The Hexagon tensor processor of Qualcomm's Snapdragon 8 Gen 3.
toolchain: qnn
soc_model: 57
htp_arch: 75
