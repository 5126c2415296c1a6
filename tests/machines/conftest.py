import os

# Probes in the kernel's own functions could bring a machine down, so only a guest runs them.
# Nor may a test watch a real machine's first network namespace.
collect_ignore = [] if os.environ.get("DTL_GUEST") else ["test_fbt.py", "test_network.py"]
