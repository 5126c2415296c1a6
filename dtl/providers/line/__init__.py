"""The line provider: `line$target:MODULE:FILE:LINE`.

Its probes stand on instructions, so the pid provider plans them with its own. That is what makes a
function's entry, its lines and its return fire in that order when they share an instruction.
"""
