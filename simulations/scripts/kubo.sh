#!/usr/bin/env bash
# Stock Kubo finds a provider through our indexer, fetches a block from our gateway, and imports our CAR file.
#
#     sudo simulations/scripts/kubo.sh target/release/spinney
#
# It needs iproute2, jq and micromamba, with which it installs Kubo under target/. Everything then runs in a network
# namespace that has only loopback. It ends by itself.
set -euo pipefail

binary=$(realpath "$1") project=$(realpath "$(dirname "$0")/../..")
readonly KUBO=$project/target/interop/kubo LIFETIME=180
if [ -z "${IN_NAMESPACE:-}" ]; then
  [ -x "$KUBO/bin/ipfs" ] || micromamba create --yes --quiet --prefix "$KUBO" --channel conda-forge kubo=0.40.1
  IN_NAMESPACE=1 exec unshare --net "$0" "$binary"
fi
ip link set lo up
work=$(mktemp -d) processes=()
trap 'kill "${processes[@]}" 2>/dev/null || true; wait; rm -rf "$work"' EXIT
export IPFS_PATH=$work/ipfs IPFS_TELEMETRY=off

ipfs() { timeout 60 "$KUBO/bin/ipfs" "$@"; }
as() { "$binary" --home "$work/$1" --json "${@:2}"; }

check() {
  if "${@:2}"; then echo "ok: $1"; else echo "FAILED: $1" >&2 && exit 1; fi
}

await() {
  for _ in $(seq 300); do "$@" && return; sleep 0.1; done
  return 1
}

start_node() {
  timeout $LIFETIME "$binary" --home "$work/$1" --json node --log warn --listen 127.0.0.1:0 "${@:2}" >"$work/$1.out" &
  processes+=($!)
  await test -s "$work/$1.out"
}

start_node storing
invitation=$(as storing invite | jq -r .invitation)
start_node indexer --join "$invitation" --donate 0 --gateway 127.0.0.1:0 --indexer
start_node mirror --join "$invitation" --donate 0 --gateway 127.0.0.1:0
as publisher index docs "$project/docs" >/dev/null
as publisher join "$invitation" >/dev/null
as mirror mirror "$(as publisher publish docs | jq -r .verify_link)" --as docs >/dev/null
mapfile -t cids < <(as publisher blocks docs | jq -r .cid)
await as publisher providers "${cids[0]}" >/dev/null 2>&1

ipfs init --profile test >/dev/null
ipfs config --json Bootstrap '[]'
for setting in AutoConf.Enabled AutoTLS.Enabled Provide.Enabled; do ipfs config --json $setting false; done
ipfs config Routing.Type delegated
ipfs config --json Routing.DelegatedRouters "[\"http://$(jq -r .gateway "$work/indexer.out")\"]"
timeout $LIFETIME "$KUBO/bin/ipfs" daemon >"$work/ipfs.out" &
processes+=($!)
await grep -q 'Daemon is ready' "$work/ipfs.out"

check "Kubo $(ipfs version -n) finds the mirror through the indexer" \
  test "$(ipfs routing findprovs -n 1 "${cids[0]}")" = "$(jq -r .peer_id "$work/mirror.out")"
ipfs block get "${cids[0]}" >"$work/block"
check "it fetches a block from the mirror's gateway, and gets the same CID from its bytes" \
  test "$(ipfs block put --cid-codec raw --mhtype blake3 "$work/block")" = "${cids[0]}"

as mirror export docs "$work/docs.car" >/dev/null
ipfs dag import "$work/docs.car" >"$work/import.out"
check "it imports the CAR file, and pins its root" grep -q 'Pinned root.*success' "$work/import.out"
check "it then holds all ${#cids[@]} blocks" test -z "$(comm -23 <(printf '%s\n' "${cids[@]}" | sort) <(ipfs refs local | sort))"
