"""Diagnoses the toolchain. Whatever may be broken is imported only in another process, by `probe`."""
