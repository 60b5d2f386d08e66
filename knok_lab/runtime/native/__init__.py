"""A call on the CPU: one entry into machine code, which runs a plan's steps on one pool.

`executor.py`, `pool.py` and `blocks.py` are not run by Python. `translator.py` turns them into
LLVM IR, and `language.py` says what they may use.
"""
