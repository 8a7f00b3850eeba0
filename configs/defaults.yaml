# What the example fleet's manifests share.
targets: [aries-rb, regulus-rb, regulus-ra]
gates: {min_npu_share: 0.99}
