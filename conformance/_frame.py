"""Runs a suite's cases in one process for each core, records each outcome, and prints the counts.

A suite is a function of a `Shard`, which its module hands to `main`:

    def run(shard: Shard) -> None:
        for name in shard.choose(f"sums[{seed}]" for seed in range(1000)):
            with shard.case(name):
                assert ...

    if __name__ == "__main__":
        main(run)

A case that kills its process or overruns its time has failed, and a new process takes the cases after it.
"""

import argparse
import faulthandler
import json
import os
import re
import subprocess
import sys
import zlib
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from pathlib import Path
from unittest import SkipTest

RESULTS = Path(__file__).parents[1] / "target" / "conformance"
SIMULATED = ("sm_80", "sm_90", "gfx90a", "gfx942")
DIED = "its process crashed, or ran out of time"

# By each case's name: `passed`, `failed`, `skipped` or a word of the suite's own, and the reason.
Outcomes = dict[str, tuple[str, str]]


def parser(description: str | None) -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(description=description)
    add = parser.add_argument
    add(
        "--device",
        choices=["cpu", "cuda", "interpreter", *SIMULATED],
        default="cpu",
        help="the last four are simulated",
    )
    add("--simulated", nargs="+", choices=SIMULATED, default=SIMULATED, help="for suites that try several GPUs")
    add("--checkout", action="append", default=[], metavar="NAME=PATH", help="where an outside project lies")
    add("--jobs", type=int, default=os.cpu_count(), help="how many processes to run")
    add("--match", default="", metavar="REGEX", help="run only the cases whose names hold this")
    add("--sample", type=int, metavar="N", help="run N cases of each group: those whose names are equal up to `[`")
    add("--failed", action="store_true", help="run again what failed, and count it with the other recorded outcomes")
    add("--timeout", type=float, default=600, metavar="SECONDS", help="for each case")
    add("--shard", type=int, help=argparse.SUPPRESS)
    return parser


def group(name: str) -> str:
    return name.partition("[")[0]


def _read(log: Path) -> Outcomes:
    return dict(map(json.loads, log.read_text().splitlines())) if log.exists() else {}


class Shard:
    """One process's share of a suite."""

    def __init__(self, options: argparse.Namespace, checkout: Path, record: Path) -> None:
        self.options = options
        # The root of the outside project that the suite named to `main`.
        self.checkout = checkout
        # Where tensors go.
        self.device = "cuda" if options.device == "cuda" else "cpu"
        self._record = record
        self._log = record.with_suffix(f".{options.shard}")

    def choose(self, names: Iterable[str]) -> list[str]:
        """Of all the suite's cases, those that this process is to run. Every process must offer the same names."""
        names = [name for name in names if re.search(self.options.match, name)]
        if self.options.failed:
            failed = {name for name, (outcome, _) in _read(self._record).items() if outcome == "failed"}
            names = [name for name in names if name in failed]
        groups = defaultdict(list)
        for name in sorted(names, key=lambda name: zlib.crc32(name.encode())):
            groups[group(name)].append(name)
        sample = [name for members in groups.values() for name in members[: self.options.sample]]
        mine = set(sample[self.options.shard :: self.options.jobs]) - _read(self._log).keys()
        return [name for name in names if name in mine]

    def begin(self, name: str) -> None:
        self.end(name, "failed", DIED)
        faulthandler.dump_traceback_later(self.options.timeout, exit=True, file=sys.__stderr__ or 2)

    def end(self, name: str, outcome: str, reason: str = "") -> None:
        faulthandler.cancel_dump_traceback_later()
        with self._log.open("a") as log:
            print(json.dumps([name, [outcome, reason]]), file=log)

    @contextmanager
    def case(self, name: str) -> Iterator[None]:
        """The case passes unless the block raises. `unittest.SkipTest` skips it."""
        self.begin(name)
        try:
            yield
        except Exception as error:
            self.end(name, "skipped" if isinstance(error, SkipTest) else "failed", f"{type(error).__name__}: {error}")
        else:
            self.end(name, "passed")


def counts(outcomes: Outcomes) -> str:
    tally = Counter(outcome for outcome, _ in outcomes.values())
    return ", ".join([f"{len(outcomes)} cases", *(f"{count} {outcome}" for outcome, count in tally.most_common())])


def _supervise(module: str, index: int, record: Path) -> Outcomes:
    log = record.with_suffix(f".{index}")
    log.unlink(missing_ok=True)
    outcomes: Outcomes = {}
    while True:
        status = subprocess.call([sys.executable, "-m", module, *sys.argv[1:], f"--shard={index}"])
        before, outcomes = outcomes, _read(log)
        if status == 0:
            return outcomes
        if len(outcomes) == len(before):
            sys.exit(f"{module} stopped outside its cases, with status {status}")


def main(run: Callable[[Shard], None], checkout: str | None = None, report: Callable[[Outcomes], str] = counts) -> None:
    """Runs the suite of the module that Python was started on. `checkout` names the outside project that it needs."""
    module = sys.modules["__main__"]
    assert module.__spec__, "run a suite as `python -m conformance.NAME`"
    suite = module.__spec__.name.removeprefix("conformance.")
    options = parser(module.__doc__).parse_args()
    checkouts = dict(given.partition("=")[::2] for given in options.checkout)
    if checkout and checkout not in checkouts:
        print(f"{suite}: not run, for want of --checkout {checkout}=PATH")
        return
    record = RESULTS / f"{suite}-{options.device}.jsonl"
    if options.shard is not None:
        from rutile._testing import host_executor

        shard = Shard(options, Path(checkouts.get(checkout or "", ".")).expanduser().resolve(), record)
        with host_executor("cpu" if options.device == "cuda" else options.device):
            run(shard)
        return

    RESULTS.mkdir(parents=True, exist_ok=True)
    outcomes = _read(record) if options.failed else {}
    with ThreadPoolExecutor(options.jobs) as pool:
        for part in pool.map(lambda index: _supervise(f"conformance.{suite}", index, record), range(options.jobs)):
            outcomes |= part
    record.write_text("".join(json.dumps(entry) + "\n" for entry in sorted(outcomes.items())))
    failures = Counter(group(name) for name, (outcome, _) in sorted(outcomes.items()) if outcome == "failed")
    for name, count in failures.items():
        print(f"  {count:5} failed in {name}")
    print(f"{suite} on {options.device}: {report(outcomes)}\nEach outcome, with its reason, is in {record}")
    sys.exit(bool(failures))
