"""Arm Ethos-U: a TFLite file in integers, compiled by Vela."""
