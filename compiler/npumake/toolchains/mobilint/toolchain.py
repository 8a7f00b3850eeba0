"""The Mobilint toolchain: the vendor's own compiler places and quantizes the model. It has no runner."""

from npumake.toolchains.interface import Toolchain
from npumake.toolchains.mobilint.hand_over import HandOver, VendorPackage, hand_over


class MobilintToolchain(Toolchain[HandOver, VendorPackage]):
    def emit(self, job: HandOver) -> VendorPackage:
        return hand_over(job)


TOOLCHAIN = MobilintToolchain()
