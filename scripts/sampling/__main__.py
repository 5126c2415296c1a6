"""What share of a profile's stacks is whole, at 997 Hz, on each build of each runtime?"""

import argparse

from sampling import flask_shop, javac, typescript
from sampling.profile import WHOLE

WORKLOADS = (flask_shop, javac, typescript)
"""Each has BUILDS, by name, and a measure() that profiles one of them."""


def main():
    builds = {name: each for each in WORKLOADS for name in each.BUILDS}
    parser = argparse.ArgumentParser("scripts/bench-stacks", description=__doc__)
    parser.add_argument("--builds", nargs="+", choices=builds, default=list(builds))
    for name in parser.parse_args().builds:
        samples = builds[name].measure(builds[name].BUILDS[name])
        total = samples.total()
        print(f"{name}: {samples.pop(WHOLE, 0) / total:.2%} of {total:,} samples are whole")
        for reason, count in samples.most_common():
            print(f"  {count:6} {reason}", flush=True)


if __name__ == "__main__":
    main()
