"""The machine model: execution, hazards and timing of instruction bytes."""
