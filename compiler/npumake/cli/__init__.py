"""The command line: arguments in, terminal output out."""
