"""The modules of synth.py, the synthetic model generator."""
