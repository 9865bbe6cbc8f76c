"""The tasks of HIRO (Nachum et al., 2018)."""
