"""A folder of GPU results, which holds those of one machine and one version of the code."""

import itertools
import json

from . import report


class Results:
    """`cases[case][framework]` is what a worker reported, and is absent until it has run."""

    def __init__(self, folder, machine):
        self.machine, self.cases, self.path = machine, {}, folder / "results.json"
        folder.mkdir(parents=True, exist_ok=True)
        if not self.path.exists():
            return
        try:
            stored = json.loads(self.path.read_text())
            theirs, cases = dict(stored["machine"]), stored["cases"]
        except (ValueError, KeyError, TypeError):
            raise SystemExit(f"gpu-bench: {self.path} does not hold its results") from None
        if changed := [key for key in theirs | machine if theirs.get(key) != machine.get(key)]:
            names = (folder / f"earlier-{number}.json" for number in itertools.count(1))
            aside = self.path.rename(next(name for name in names if not name.exists()))
            print(f"Starting afresh: the results now in {aside} differ in {', '.join(changed)}.")
        else:
            self.cases = cases

    def of(self, case, framework):
        return self.cases.get(case, {}).get(framework, {})

    def add(self, case, framework, facts):
        self.cases.setdefault(case, {})[framework] = facts
        self.write()

    def text(self):
        machine = ", ".join(f"{key} {value}" for key, value in self.machine.items())
        return f"{machine}\n{report.gpu_tables(self.cases)}"

    def write(self):
        stored = json.dumps({"machine": self.machine, "cases": self.cases}, indent=1)
        for path, text in ((self.path, stored), (self.path.with_suffix(".md"), self.text())):
            (part := path.with_suffix(".part")).write_text(text)
            part.replace(path)  # so that a kill leaves a whole file
