# Rockchip's RK3588.
toolchain: rknn
platform: rk3588
