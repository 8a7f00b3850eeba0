"""Other spellings of operators, by family. Each toolchain lists those that its compiler needs."""
