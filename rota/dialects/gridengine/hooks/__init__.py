"""The parts of this dialect that rota's core loads by name."""
