"""The toolchain for npumake's own instruction set: integer program, code generator and simulator."""
