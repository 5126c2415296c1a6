"""Runs a good deal of the interpreter, the same way every time."""


def powers(count):
    return {key: key**30 // 7 for key in range(count)}


table = powers(40)
chosen = sorted(table.values(), reverse=True)[::3]
for key in list(table)[::2]:
    chosen.insert(key, table.pop(key) % 1009)
