#!/usr/bin/env bash
# Installs the last commit from Git and from `cargo package`, and runs each binary's demo outside the checkout.
#
#     simulations/scripts/install.sh
set -euo pipefail

project=$(realpath "$(dirname "$0")/../..") work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT
cd "$work"
export CARGO_TARGET_DIR=${CARGO_TARGET_DIR:-$work/target} AWS_LC_SYS_NO_JITTER_ENTROPY=1

cargo install --quiet --locked --root from-git --git "file://$project" spinney

git clone --quiet "$project" clone
(cd clone && cargo package --quiet --locked --no-verify -p spinney-spider -p spinney)
version=$(from-git/bin/spinney --version | cut -d' ' -f2)
for crate in spinney spinney-spider; do tar -xzf "$CARGO_TARGET_DIR/package/$crate-$version.crate"; done
rm -rf clone
# Until both are in a registry, the one has to be told where the other is.
beside=(--config "patch.crates-io.spinney-spider.path='$work/spinney-spider-$version'")
cargo update --quiet "${beside[@]}" --manifest-path "spinney-$version/Cargo.toml" --workspace
cargo install --quiet "${beside[@]}" --locked --root from-package --path "spinney-$version"
rm -rf "spinney-$version" "spinney-spider-$version"

for root in from-git from-package; do
  "$root/bin/spinney" demo >"$root/demo.txt"
  echo "ok: $root: $(tail -n 1 "$root/demo.txt")"
done
