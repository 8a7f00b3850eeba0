"""Peak signal to noise ratio of pictures, in dB."""

from npumake.evaluate.scoring.pictures import PictureQuality


class Psnr(PictureQuality):
    name, agreement = "PSNR", ("PSNR", "PSNR to float")


METRIC = Psnr
