"""Structural similarity of pictures, times 100, with the Gaussian window of Wang and others."""

from npumake.evaluate.scoring.pictures import PictureQuality


class Ssim(PictureQuality):
    name, agreement = "SSIM", ("SSIM", "SSIM to float")


METRIC = Ssim
