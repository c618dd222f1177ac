"""Turns scalar graphs into machine code. It holds no calculus: derivatives arrive as more graph."""
