#!/usr/bin/env python3
"""Tries the limits on what users bring, at each and past it, under a cap on memory and time.

    simulations/scripts/limits.py target/release/spinney

It then runs the tests of the limits on what peers send, under the same caps. It needs 1 GB of temporary files.
"""

import gzip
import json
import os
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterable
from pathlib import Path

MIB = 1 << 20
MAX_MIB, MAX_SECONDS = 2048, 120
PROJECT = Path(__file__).resolve().parents[2]


def resident_mib(pid: int) -> float:
    return int(Path(f"/proc/{pid}/statm").read_text().split()[1]) * os.sysconf("SC_PAGE_SIZE") / MIB


def capped(label: str, command: list[str], code: int, says: str) -> bool:
    """Runs a command, and kills it at either cap."""
    with tempfile.TemporaryFile("w+") as output:
        started, process = time.monotonic(), subprocess.Popen(command, stdout=output, stderr=output)
        while not (ended := os.wait4(process.pid, os.WNOHANG))[0]:
            if time.monotonic() - started > MAX_SECONDS or resident_mib(process.pid) > MAX_MIB:
                process.kill()
            time.sleep(0.005)
        seconds, found = time.monotonic() - started, os.waitstatus_to_exitcode(ended[1])
        output.seek(0)
        text = output.read()
    holds = found == code and says in text
    print(f"{'ok' if holds else 'FAILED'}: {label}: {seconds:.2f} s, {ended[2].ru_maxrss / 1024:.0f} MiB", flush=True)
    if not holds:
        print(f"  exit code {found}: {text[-600:]}")
    return holds


def record(**fields: object) -> str:
    return json.dumps({"url": "a", "body": "fox", **fields}) + "\n"


def long_record(unit: str, mebibytes: int, url: str = "a") -> list[str]:
    """In pieces, since a child's peak memory counts what this process held when it was started."""
    return [f'{{"url": "{url}", "body": "', *[unit * (MIB // len(unit))] * mebibytes, '"}\n']


class Trials:
    def __init__(self, binary: str, folder: Path) -> None:
        self.binary, self.folder, self.outcomes = binary, folder, list[bool]()

    def run(self, label: str, arguments: list[str], code: int, says: str) -> None:
        self.outcomes.append(capped(label, [self.binary, "--home", str(self.folder / "home"), *arguments], code, says))

    def index(self, label: str, name: str, pieces: Iterable[str], code: int, says: str) -> str:
        """Indexes a file, and gives the index's name."""
        path, index = self.folder / name, f"i{len(self.outcomes)}"
        with gzip.open(path, "wt", compresslevel=6) if name.endswith(".gz") else path.open("w") as file:
            file.writelines(pieces)
        self.run(label, ["index", index, str(path)], code, says)
        path.unlink()
        return index

    def records(self, label: str, pieces: Iterable[str], says: str) -> str:
        return self.index(label, "a.jsonl", [*pieces, record(url="other")], 0, says)


def documents(trials: Trials) -> None:
    kept, skipped = "2 added", "1 skipped"
    trials.records("a text of 64 MiB", long_record("red fox ", 64), kept)
    trials.records("a text of 64 MiB in one word", long_record("a", 64), kept)
    trials.records("a text of 65 MiB", long_record("red fox ", 65), skipped)
    trials.records("a record of 300 MiB", long_record("red fox ", 300), skipped)
    trials.records("a URL of 8,192 bytes", [record(url="a" * 8192)], kept)
    trials.records("a URL of 8,193 bytes", [record(url="a" * 8193)], skipped)
    trials.records("a title of 1 MiB", [record(title="a " * (MIB // 2))], "title")
    trials.records("100,000 tags", [record(tags=[f"t{number}" for number in range(100_000)])], "tags")
    trials.records("JSON nested a million deep", ['{"url": "a", "body": ', "[" * MIB, "]" * MIB, "}\n"], skipped)
    trials.index("HTML nested a million deep", "a.html", ["<div><b>" * MIB, "fox"], 0, "1 added")
    trials.index("Markdown nested a million deep", "a.md", [">" * MIB, " fox ", "[*" * MIB], 0, "1 added")
    trials.index("a page of 129 MiB", "a.html", ["<p>red fox  </p>" * (MIB // 16)] * 129, 2, "128 MiB")
    trials.index("a CSV row of 129 MiB", "a.csv", ["url,body\na,", *["a" * MIB] * 129], 2, "128 MiB")
    trials.index("1 GiB in a gzip of 1 MB", "a.jsonl.gz", [record(), *[" " * (MIB - 1) + "\n"] * 1024], 2, "200")


def queries(trials: Trials) -> None:
    words = [f"w{number}" for number in range(400)]
    pages = (record(url=str(page), body=" ".join(words[page % 7 :])) for page in range(20_000))
    search = ["search", "--index", trials.records("20,000 documents of the same 400 words", pages, "20001 added")]
    for label, query, code, says in [
        ("400 words", " ".join(words), 0, "hits"),
        ("a phrase of 400 words", f'"{" ".join(words)}"', 0, "hits"),
        ("2,000 characters of prefixes", " ".join(f"{word}*" for word in words)[:2000], 0, "hits"),
        ("a query of 2,001 characters", "a" * 2001, 2, "2000 characters"),
        ("32 brackets", "(w9 OR -" * 32 + "w8", 0, "hits"),
        ("33 brackets", "(" * 33 + "w9", 2, "32 brackets"),
    ]:
        trials.run(label, [*search, query], code, says)
    trials.run("10,000 hits", [*search, "--limit", "10000", "w9"], 0, "10,000 of")
    trials.run("10,001 hits", [*search, "--limit", "10001", "w9"], 2, "10000")
    pairs = (piece for page in range(5) for piece in long_record("a b ", 64, str(page)))
    index = trials.records("84 million of one pair of words", pairs, "6 added")
    trials.run("that pair as a phrase", ["search", "--index", index, '"a b"'], 2, "67 million")


def peers() -> bool:
    build = ["cargo", "test", "--workspace", "--no-run", "--message-format", "json"]
    built = map(json.loads, subprocess.check_output(build, cwd=PROJECT, stderr=subprocess.DEVNULL).splitlines())
    (tests,) = (
        it["executable"]
        for it in built
        if it.get("executable") and it["target"]["name"] == "spinney" and it["target"]["kind"] == ["lib"]
    )
    groups = ["limits::", "net::", "providers::"]
    return all(capped(f"the tests of {group}", [tests, group, "--test-threads=1"], 0, "... ok") for group in groups)


def main() -> None:
    with tempfile.TemporaryDirectory() as folder:
        trials = Trials(sys.argv[1], Path(folder))
        documents(trials)
        queries(trials)
    sys.exit(0 if peers() and all(trials.outcomes) else 1)


if __name__ == "__main__":
    main()
