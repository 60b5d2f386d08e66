"""Remedies for faults of IREE's. `tests/workarounds.py` names the test that needs each."""
