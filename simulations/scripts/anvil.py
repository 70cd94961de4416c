#!/usr/bin/env python3
"""Follows a real Anvil node on loopback: backfill, hand-over, livefill, reorganisations, and kills at random moments.

    simulations/scripts/anvil.py target/release/spinney

It needs npm, with which it installs Anvil under target/. It ends by itself.
"""

import json
import random
import socket
import subprocess
import sys
import tempfile
import time
import urllib.request
from collections.abc import Callable
from contextlib import ExitStack
from pathlib import Path
from typing import Any

TOOLS = Path(__file__).resolve().parents[2] / "target/interop/anvil"
CONTRACT = "0xAf41a65F786339e7911F4acDAD6BD49426F2Dc6b"
RECIPIENT = "0xAbCdEf0123456789aBcDeF0123456789abCDef01"
TRANSFER = "ddf252ad1be2c89b69c2b068fc378daa952ba7f163c4a11628f55a4df523b3ef"
# Its call data is a count, a recipient and a base. For n from the count down to 1, it logs
# Transfer(caller, recipient, base + n).
CODE = f"0x6000355b8060403501600052602035337f{TRANSFER}60206000a3600190038060035700"
INPUTS = [("from", "address", True), ("to", "address", True), ("value", "uint256", False)]
ABI = [
    {
        "type": "event",
        "name": "Transfer",
        "anonymous": False,
        "inputs": [{"name": name, "type": kind, "indexed": indexed} for name, kind, indexed in INPUTS],
    }
]
CONFIRMATIONS = 5
TOKEN = "secret0token"
KILLS = 25
OPENER = urllib.request.build_opener(urllib.request.ProxyHandler({}))

Json = dict[str, Any]


def check(what: str, holds: object) -> None:
    if not holds:
        sys.exit(f"FAILED: {what}")
    print(f"ok: {what}", flush=True)


def eventually(holds: Callable[[], object]) -> bool:
    deadline = time.monotonic() + 120
    while time.monotonic() < deadline:
        if holds():
            return True
        time.sleep(0.05)
    return False


def start(stack: ExitStack, command: list[str], output: Path) -> "subprocess.Popen[bytes]":
    with output.open("ab") as file:
        process = subprocess.Popen(command, stdout=file, stderr=file)
    stack.callback(process.wait)
    stack.callback(process.kill)
    return process


class Chain:
    def __init__(self, stack: ExitStack, work: Path) -> None:
        if not TOOLS.exists():
            subprocess.run(["npm", "install", "--silent", "--prefix", TOOLS, "@foundry-rs/anvil@1.7.1"], check=True)
        with socket.create_server(("127.0.0.1", 0)) as free:
            port = free.getsockname()[1]
        binary = next(TOOLS.glob("node_modules/@foundry-rs/anvil-*/bin/anvil"))
        start(stack, [str(binary), "--host", "127.0.0.1", "--port", str(port), "--no-mining"], work / "anvil.out")
        eventually(lambda: "Listening" in (work / "anvil.out").read_text())
        self.url, self.value = f"http://127.0.0.1:{port}/?key={TOKEN}", 1_000_000
        self.call("anvil_setCode", CONTRACT, CODE)
        self.sender = self.call("eth_accounts")[0]
        self.mine(CONFIRMATIONS, 0, 0)

    def call(self, method: str, *params: object) -> Any:
        body = json.dumps({"jsonrpc": "2.0", "id": 1, "method": method, "params": params}).encode()
        with OPENER.open(
            urllib.request.Request(self.url, body, {"Content-Type": "application/json"}), timeout=120
        ) as it:
            return json.load(it)["result"]

    def mine(self, blocks: int, transactions: int, logs: int) -> None:
        """Each log has a value of its own, and `self.value` is the last."""
        for _ in range(blocks):
            for _ in range(transactions):
                data = f"0x{logs:064x}{int(RECIPIENT, 16):064x}{self.value:064x}"
                gas = hex(30_000 + 2_000 * logs)
                self.call("eth_sendTransaction", {"from": self.sender, "to": CONTRACT, "data": data, "gas": gas})
                self.value += logs
            self.call("evm_mine")

    def urls(self) -> list[str]:
        logs, chain = (
            self.call("eth_getLogs", {"address": CONTRACT, "fromBlock": "0x0"}),
            int(self.call("eth_chainId"), 16),
        )
        return [
            f"evm://{chain}/{int(it['blockNumber'], 16)}/{it['transactionHash']}/{int(it['logIndex'], 16)}"
            for it in logs
        ]

    def write_config(self, folder: Path) -> str:
        (folder / "token.json").write_text(json.dumps(ABI))
        contract = {"address": CONTRACT, "start_block": 0, "abi": "token.json"}
        chain = {
            "chain_id": int(self.call("eth_chainId"), 16),
            "rpc_url": self.url,
            "confirmations": CONFIRMATIONS,
            "get_logs_range": 50,
            "livefill_threshold": 10,
            "contracts": [contract],
        }
        (folder / "chains.yaml").write_text(json.dumps({"chains": [chain]}, indent=2))
        return f"evm:{folder / 'chains.yaml'}"


class User:
    def __init__(self, work: Path, name: str) -> None:
        self.home, self.output = work / name, work / f"{name}.out"
        self.command = [str(Path(sys.argv[1]).resolve()), "--home", str(self.home), "--json"]

    def lines(self, *arguments: str) -> list[Json]:
        run = subprocess.run([*self.command, *arguments], capture_output=True, text=True, timeout=120, check=False)
        return [json.loads(line) for line in run.stdout.splitlines()]

    def start(self, stack: ExitStack, *arguments: str) -> "subprocess.Popen[bytes]":
        return start(stack, [*self.command, *arguments], self.output)

    def events(self) -> list[Json]:
        return [
            json.loads(line) for line in self.output.read_text().splitlines() if line[:1] == "{" and line[-1] == "}"
        ]

    def marks(self, value: int) -> list[bool]:
        """For each hit of the log with this value, whether it is unconfirmed."""
        return [hit["unconfirmed"] for hit in self.lines("search", f"Transfer {RECIPIENT} {value}")[-1]["hits"]]

    def documents(self) -> int:
        return sum(line["documents"] for line in self.lines("list"))

    def logged(self) -> list[str]:
        return [line["url"] for line in self.lines("log", "logs")]


def main(stack: ExitStack, work: Path) -> None:
    chain, rng = Chain(stack, work), random.Random(7467)
    node, publisher, reader = (User(work, name) for name in ["node", "publisher", "reader"])
    source = chain.write_config(work)
    chain.mine(2000, 5, 10)
    total, started = len(chain.urls()), time.monotonic()
    watcher = publisher.start(stack, "index", "logs", source, "--watch")
    check(
        "the backfill ends",
        eventually(lambda: any(it.get("documents") == total and "edition" in it for it in publisher.events())),
    )
    rate = total / (time.monotonic() - started)
    check(f"it took {total} logs of 10,000 transactions at {rate:.0f} a second, with indexing", rate >= 2000)

    def phases() -> list[str]:
        return [event["phase"] for event in publisher.events() if "phase" in event]

    check("it is handed over to livefill", eventually(lambda: phases()[-1] == "livefill") and phases()[0] == "backfill")

    node.start(stack, "node", "--listen", "127.0.0.1:0")
    eventually(node.events)
    publisher.lines("join", node.lines("invite")[-1]["invitation"])
    reader.lines("subscribe", publisher.lines("publish", "logs")[-1]["link"])
    chain.mine(1, 1, 1)
    check(
        "a subscriber finds a new log by its address, unconfirmed",
        eventually(lambda: reader.marks(chain.value) == [True]),
    )
    check("the log does not have it yet", chain.urls()[-1] not in reader.logged())
    chain.mine(CONFIRMATIONS, 0, 0)
    check("then it is confirmed, and is there once", eventually(lambda: reader.marks(chain.value) == [False]))

    chain.mine(2, 1, 1)
    eventually(lambda: reader.marks(chain.value) == [True])
    chain.call("anvil_reorg", 2, [])
    check(
        "a reorganisation makes a hit disappear for the subscriber", eventually(lambda: reader.marks(chain.value) == [])
    )

    for _ in range(KILLS):
        chain.mine(rng.choice([1, 2, 40]), 2, 20)
        time.sleep(rng.uniform(0, 1.2))
        watcher.kill()
        watcher.wait()
        if rng.random() < 0.3:
            chain.call("anvil_reorg", 1, [])
        watcher = publisher.start(stack, "index", "logs", "--watch")
    urls = chain.urls()
    check(
        f"after {KILLS} kills the subscriber has as many logs as the node",
        eventually(lambda: reader.marks(0) == [] and reader.documents() == len(urls)),
    )
    chain.mine(CONFIRMATIONS, 0, 0)
    check(
        f"and once they are confirmed, exactly those {len(urls)}, in order", eventually(lambda: reader.logged() == urls)
    )

    watcher.kill()
    chain.call("anvil_reorg", CONFIRMATIONS + 3, [])
    chain.mine(CONFIRMATIONS, 0, 0)
    watcher = publisher.start(stack, "index", "logs", "--watch")
    check("a deeper reorganisation stops it", watcher.wait(60) == 2 and "reorganis" in publisher.output.read_text())
    files = [publisher.output, *(path for path in publisher.home.rglob("*") if path.is_file())]
    check(
        "the RPC address is in no output and no file of the home",
        all(TOKEN.encode() not in it.read_bytes() for it in files),
    )


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder, ExitStack() as processes:
        main(processes, Path(folder))
